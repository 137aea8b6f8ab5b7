// Copies, fills, streams, events and a graph, each checked. Prints "ok" and exits 0 when all hold.
// On the virtual GPU a kernel lasts VGPU_NS_PER_GROUP (default 1 us) per block.
#include <hip/hip_runtime.h>

#include <cstring>
#include <vector>

#include "check.h"

__global__ void produce(float *out) { *out = 1; }
__global__ void consume(float *out) { *out = 2; }
template <int N> __global__ void stage(float *out) { *out = N; }

static void memory(size_t size) {
    std::vector<unsigned char> in(size), out(size);
    for (size_t i = 0; i < size; i++) in[i] = i * 7 + i / 251;
    unsigned char *a, *b, *pinned;
    HIP(hipMalloc(&a, size));
    HIP(hipMalloc(&b, size + 1));
    HIP(hipHostMalloc(&pinned, size));

    HIP(hipMemcpy(a, in.data(), size, hipMemcpyHostToDevice));
    HIP(hipMemcpy(b + 1, a, size, hipMemcpyDeviceToDevice));
    HIP(hipMemcpy(out.data(), b + 1, size, hipMemcpyDeviceToHost));
    EXPECT(in == out);

    HIP(hipMemset(a + 1, 0x5a, size - 2));
    memset(&in[1], 0x5a, size - 2);
    HIP(hipMemcpyAsync(pinned, a, size, hipMemcpyDeviceToHost, nullptr));
    HIP(hipDeviceSynchronize());
    EXPECT(!memcmp(pinned, in.data(), size));

    HIP(hipHostFree(pinned));
    HIP(hipFree(a));
    HIP(hipFree(b));
}

static void pitched() {
    const size_t width = 100, rows = 37;
    std::vector<unsigned char> in(width * rows), out(width * rows);
    for (size_t i = 0; i < in.size(); i++) in[i] = i * 13;
    void *a, *b;
    size_t pitch;
    HIP(hipMallocPitch(&a, &pitch, width, rows));
    HIP(hipMallocPitch(&b, &pitch, width, rows));
    HIP(hipMemcpy2D(a, pitch, in.data(), width, width, rows, hipMemcpyHostToDevice));
    HIP(hipMemcpy2D(b, pitch, a, pitch, width, rows, hipMemcpyDeviceToDevice));
    HIP(hipMemcpy2D(out.data(), width, b, pitch, width, rows, hipMemcpyDeviceToHost));
    EXPECT(in == out);
    HIP(hipFree(a));
    HIP(hipFree(b));
}

static void streams(float *buffer) {
    hipStream_t first, second;
    hipEvent_t start, middle, end;
    HIP(hipStreamCreate(&first));
    HIP(hipStreamCreate(&second));
    for (hipEvent_t *event : {&start, &middle, &end}) HIP(hipEventCreate(event));

    HIP(hipEventRecord(start, first));
    produce<<<5000, 64, 0, first>>>(buffer);
    HIP(hipEventRecord(middle, first));
    HIP(hipStreamWaitEvent(second, middle, 0));
    consume<<<3000, 64, 0, second>>>(buffer);
    HIP(hipEventRecord(end, second));
    HIP(hipEventSynchronize(end));
    HIP(hipGetLastError());

    float ms;
    HIP(hipEventElapsedTime(&ms, start, end));
    const char *ns_per_group = getenv("VGPU_NS_PER_GROUP");
    EXPECT(ms >= 8000 * (ns_per_group ? atof(ns_per_group) : 1000) / 1e6);
    for (hipEvent_t event : {start, middle, end}) HIP(hipEventDestroy(event));
    HIP(hipStreamDestroy(first));
    HIP(hipStreamDestroy(second));
}

static void graph(float *buffer) {
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t exec;
    HIP(hipStreamCreate(&stream));
    HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (int i = 0; i < 10; i++) {
        stage<1><<<100, 64, 0, stream>>>(buffer);
        stage<2><<<200, 64, 0, stream>>>(buffer);
    }
    HIP(hipStreamEndCapture(stream, &graph));
    HIP(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
    for (int i = 0; i < 5; i++) HIP(hipGraphLaunch(exec, stream));
    HIP(hipStreamSynchronize(stream));
    HIP(hipGraphExecDestroy(exec));
    HIP(hipGraphDestroy(graph));
    HIP(hipStreamDestroy(stream));
}

static void peer_copy(int from, int to) {
    const size_t size = 4 << 20;
    std::vector<unsigned char> in(size, 1 + from), out(size);
    void *a, *b;
    HIP(hipSetDevice(from));
    HIP(hipMalloc(&a, size));
    HIP(hipMemcpy(a, in.data(), size, hipMemcpyHostToDevice));
    HIP(hipSetDevice(to));
    HIP(hipMalloc(&b, size));
    HIP(hipMemcpyPeer(b, to, a, from, size));
    HIP(hipMemcpy(out.data(), b, size, hipMemcpyDeviceToHost));
    EXPECT(in == out);
    HIP(hipFree(a));
    HIP(hipFree(b));
}

int main() {
    int devices, version;
    HIP(hipGetDeviceCount(&devices));
    HIP(hipRuntimeGetVersion(&version));
    printf("HIP runtime %d, %d device(s)\n", version, devices);
    for (int device = 0; device < devices; device++) {
        HIP(hipSetDevice(device));
        for (size_t size : {16, 4099, 1 << 20, (40 << 20) + 3}) memory(size);
        pitched();
        float *buffer;
        HIP(hipMalloc(&buffer, sizeof *buffer));
        streams(buffer);
        graph(buffer);
        HIP(hipFree(buffer));
        if (device) peer_copy(device - 1, device);
    }
    puts("ok");
}
