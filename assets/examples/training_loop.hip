// The shape of a transformer's training loop, on every GPU: training_loop [steps]
//
// The kernels do filler arithmetic under familiar names. Each step waits for a slow data loader, and every
// 40th for a checkpoint, so there is idle time to find.
#include <hip/hip_runtime.h>
#include <roctracer/roctx.h>

#include <chrono>
#include <random>
#include <thread>
#include <vector>

#include "check.h"

constexpr int THREADS = 256, LAYERS = 6, MAX_BLOCKS = 1024;
constexpr size_t TENSOR_BYTES = MAX_BLOCKS * THREADS * sizeof(float);

__device__ void churn(float *tensor, int rounds) {
    float &cell = tensor[blockIdx.x * blockDim.x + threadIdx.x], value = cell;
    for (int i = 0; i < rounds; i++) value = value * 0.999f + 0.001f;
    cell = value;
}

__global__ void embedding_lookup(float *tensor) { churn(tensor, 500); }
__global__ void layer_norm(float *tensor) { churn(tensor, 500); }
template <int M, int N> __global__ void gemm(float *tensor) { churn(tensor, M * N); }
__global__ void flash_attention_forward(float *tensor) { churn(tensor, 12000); }
__global__ void flash_attention_backward(float *tensor) { churn(tensor, 24000); }
__global__ void gelu(float *tensor) { churn(tensor, 500); }
__global__ void cross_entropy(float *tensor) { churn(tensor, 2000); }
__global__ void adam_update(float *tensor) { churn(tensor, 1000); }

struct Range {
    explicit Range(const char *name) { roctxRangePush(name); }
    ~Range() { roctxRangePop(); }
};

static void host_work(int microseconds) { std::this_thread::sleep_for(std::chrono::microseconds(microseconds)); }

static void train(int device, int steps) {
    HIP(hipSetDevice(device));
    hipStream_t stream;
    float *tensor, *batch;
    void *weights;
    HIP(hipStreamCreate(&stream));
    HIP(hipMalloc(&tensor, TENSOR_BYTES));
    HIP(hipMalloc(&weights, 512 << 20));
    HIP(hipHostMalloc(&batch, TENSOR_BYTES));
    HIP(hipMemsetAsync(tensor, 0, TENSOR_BYTES, stream));
    std::minstd_rand random(device + 1);

    for (int step = 1; step <= steps; step++) {
        Range whole_step("step");
        // Sequences differ in length, so kernels differ in time.
        const int tokens = 80 + random() % 21;
        auto launch = [&](void (*kernel)(float *), int blocks) {
            hipLaunchKernelGGL(kernel, dim3(blocks * tokens / 100), dim3(THREADS), 0, stream, tensor);
        };
        {
            Range range("load batch");
            host_work(2500 + random() % 3000);
            HIP(hipMemcpyAsync(tensor, batch, TENSOR_BYTES, hipMemcpyHostToDevice, stream));
        }
        {
            Range range("forward");
            launch(embedding_lookup, 60);
            for (int layer = 0; layer < LAYERS; layer++) {
                launch(layer_norm, 18);
                launch(gemm<128, 128>, 310);
                launch(flash_attention_forward, 420);
                launch(gemm<256, 128>, 560);
                launch(gelu, 35);
            }
            launch(cross_entropy, 240);
        }
        {
            Range range("backward");
            for (int layer = 0; layer < LAYERS; layer++) {
                launch(gemm<256, 128>, 620);
                launch(flash_attention_backward, 900);
                launch(gemm<128, 128>, 340);
                launch(layer_norm, 24);
            }
        }
        {
            Range range("optimizer");
            for (int layer = 0; layer < LAYERS; layer++) launch(adam_update, 150);
        }
        HIP(hipMemcpyAsync(batch, tensor, TENSOR_BYTES / 4, hipMemcpyDeviceToHost, stream));
        HIP(hipStreamSynchronize(stream));
        if (step % 40 == 0) {
            Range range("checkpoint");
            host_work(220000);
            if (device == 0) printf("step %d of %d: checkpoint saved\n", step, steps);
        }
    }
    HIP(hipGetLastError());
    HIP(hipHostFree(batch));
    HIP(hipFree(weights));
    HIP(hipFree(tensor));
    HIP(hipStreamDestroy(stream));
}

int main(int argc, char **argv) {
    int steps = argc > 1 ? atoi(argv[1]) : 600, devices;
    HIP(hipGetDeviceCount(&devices));
    printf("training for %d steps on %d GPU(s)\n", steps, devices);
    std::vector<std::thread> workers;
    for (int device = 0; device < devices; device++) workers.emplace_back(train, device, steps);
    for (auto &worker : workers) worker.join();
    puts("done");
}
