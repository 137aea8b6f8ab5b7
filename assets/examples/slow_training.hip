// A training loop with one slow line, which docs/tutorial.md finds: slow_training [STEPS]
//
// The kernels do filler arithmetic under familiar names.
#include <hip/hip_runtime.h>

#include <algorithm>
#include <random>
#include <vector>

#include "check.h"

constexpr int THREADS = 256, LAYERS = 4, STEPS_SO_FAR = 150000;
constexpr size_t MIB = 1 << 20, BATCH_BYTES = 4 * MIB;

__device__ void churn(float *tensor, int rounds) {
    float &cell = tensor[blockIdx.x * blockDim.x + threadIdx.x], value = cell;
    for (int i = 0; i < rounds; i++) value = value * 0.999f + 0.001f;
    cell = value;
}

__global__ void embedding_lookup(float *tensor) { churn(tensor, 500); }
__global__ void layer_norm(float *tensor) { churn(tensor, 500); }
__global__ void gemm_forward(float *tensor) { churn(tensor, 30000); }
__global__ void gemm_backward(float *tensor) { churn(tensor, 30000); }
__global__ void attention_forward(float *tensor) { churn(tensor, 20000); }
__global__ void attention_backward(float *tensor) { churn(tensor, 20000); }
__global__ void gelu(float *tensor) { churn(tensor, 500); }
__global__ void softmax_loss(float *tensor) { churn(tensor, 2000); }
__global__ void reduce_gradients(float *tensor) { churn(tensor, 1000); }
__global__ void adam_update(float *tensor) { churn(tensor, 1000); }

static float *weights, *gradients, *activations;

void forward() {
    embedding_lookup<<<250, THREADS>>>(activations);
    for (int layer = 0; layer < LAYERS; layer++) {
        layer_norm<<<130, THREADS>>>(activations);
        attention_forward<<<480, THREADS>>>(activations);
        gemm_forward<<<850, THREADS>>>(activations);
        gelu<<<160, THREADS>>>(activations);
    }
    softmax_loss<<<600, THREADS>>>(activations);
}

void backward() {
    for (int layer = 0; layer < LAYERS; layer++) {
        gemm_backward<<<1400, THREADS>>>(gradients);
        attention_backward<<<780, THREADS>>>(gradients);
        layer_norm<<<150, THREADS>>>(gradients);
    }
}

void update() {
    reduce_gradients<<<400, THREADS>>>(gradients);
    adam_update<<<1100, THREADS>>>(weights);
}

void log_progress(int step, std::vector<float> losses) {
    std::sort(losses.begin(), losses.end());
    if (step % 100 == 0) printf("step %d: best loss %.4f\n", step, losses[0]);
}

int main(int argc, char **argv) {
    const int steps = argc > 1 ? atoi(argv[1]) : 1000;
    float *batch;
    HIP(hipHostMalloc(&batch, BATCH_BYTES));
    HIP(hipMalloc(&weights, 512 * MIB));
    HIP(hipMalloc(&gradients, 512 * MIB));
    HIP(hipMalloc(&activations, 1024 * MIB));

    // The run resumes from a checkpoint, so it starts with a long history of losses.
    std::minstd_rand random;
    std::normal_distribution<float> next_loss(2.5f, 0.1f);
    std::vector<float> losses(STEPS_SO_FAR);
    for (float &loss : losses) loss = next_loss(random);

    for (int step = 1; step <= steps; step++) {
        HIP(hipMemcpy(activations, batch, BATCH_BYTES, hipMemcpyHostToDevice));
        forward();
        backward();
        update();
        HIP(hipDeviceSynchronize());
        losses.push_back(next_loss(random));
        log_progress(step, losses);
    }
    HIP(hipGetLastError());
    HIP(hipFree(activations));
    HIP(hipFree(gradients));
    HIP(hipFree(weights));
    HIP(hipHostFree(batch));
}
