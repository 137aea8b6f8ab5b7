// Does known work on an NVIDIA GPU, and saves CUPTI's records of it for the probe's tests:
//
//   nvcc -o record_activity record_activity.cu -lcupti -lcuda && ./record_activity PREFIX
//
// PREFIX.bin has the records as CUPTI wrote them. PREFIX.txt has a line for each, read through NVIDIA's own header:
// its offset, its kind, and its fields.
#include <cuda.h>
#include <cupti.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#define CHECK(call) \
  if (int status = (call)) std::exit(std::fprintf(stderr, "%s: %d\n", #call, status) > 0)

extern "C" __global__ void spin(unsigned long ns) {
  unsigned long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < ns);
}

extern "C" __global__ void shaped(float* out) {
  __shared__ float fixed[256];
  fixed[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = fixed[255 - threadIdx.x];
}

extern "C" __global__ void in_graph() {}
extern "C" __global__ void by_driver() {}

static FILE *bytes, *lines;

static void describe(const CUpti_Activity* record) {
  if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    auto& it = *reinterpret_cast<const CUpti_ActivityKernel10*>(record);
    std::fprintf(lines, "kernel %s %lu %lu %u %u %u %u %lu\n", it.name, it.start, it.end, it.correlationId, it.deviceId,
                 it.streamId, it.registersPerThread, reinterpret_cast<unsigned long>(it.name));
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    auto& it = *reinterpret_cast<const CUpti_ActivityMemcpy6*>(record);
    std::fprintf(lines, "copy - %lu %lu %u %u %u\n", it.start, it.end, it.correlationId, it.deviceId, it.streamId);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    auto& it = *reinterpret_cast<const CUpti_ActivityMemset4*>(record);
    std::fprintf(lines, "fill - %lu %lu %u %u %u\n", it.start, it.end, it.correlationId, it.deviceId, it.streamId);
  } else {
    auto& it = *reinterpret_cast<const CUpti_ActivityAPI*>(record);
    bool is_driver = it.kind == CUPTI_ACTIVITY_KIND_DRIVER;
    const char* name;
    CHECK(cuptiGetCallbackName(is_driver ? CUPTI_CB_DOMAIN_DRIVER_API : CUPTI_CB_DOMAIN_RUNTIME_API, it.cbid, &name));
    std::fprintf(lines, "%s %s %lu %lu %u %u %u\n", is_driver ? "driver" : "runtime", name, it.start, it.end,
                 it.correlationId, it.threadId, it.cbid);
  }
}

static void lend(uint8_t** buffer, size_t* size, size_t* max_records) {
  *size = 1 << 20;
  *buffer = static_cast<uint8_t*>(std::calloc(1, *size));
  *max_records = 0;
}

static void save(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    std::fprintf(lines, "%ld ", std::ftell(bytes) + (reinterpret_cast<uint8_t*>(record) - buffer));
    describe(record);
  }
  std::fwrite(buffer, 1, used, bytes);
  std::free(buffer);
}

int main(int, char** arguments) {
  bytes = std::fopen((std::string(arguments[1]) + ".bin").c_str(), "w");
  lines = std::fopen((std::string(arguments[1]) + ".txt").c_str(), "w");
  float *device, *host;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  cudaFunction_t function;
  CHECK(cudaMalloc(&device, 1 << 20));
  CHECK(cudaMallocHost(&host, 1 << 20));
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaGetFuncBySymbol(&function, reinterpret_cast<void*>(by_driver)));

  CHECK(cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM));
  CHECK(cuptiActivityRegisterCallbacks(lend, save));
  for (auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
                    CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER})
    CHECK(cuptiActivityEnable(kind));

  CHECK(cudaMemsetAsync(device, 0, 4096, stream));
  CHECK(cudaMemcpyAsync(device, host, 65536, cudaMemcpyHostToDevice, stream));
  spin<<<1, 1, 0, stream>>>(2'000'000);
  shaped<<<dim3(5, 3, 2), dim3(32, 4, 2), 512, stream>>>(device);
  CHECK(cuLaunchKernel(function, 7, 1, 1, 64, 1, 1, 0, stream, nullptr, nullptr));
  CHECK(cudaMemcpyAsync(device + 65536, device, 8192, cudaMemcpyDeviceToDevice, stream));
  CHECK(cudaMemcpyAsync(host, device, 1024, cudaMemcpyDeviceToHost, stream));
  CHECK(cudaStreamSynchronize(stream));

  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int node = 0; node < 3; node++) in_graph<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&runnable, graph, 0));
  for (int turn = 0; turn < 2; turn++) CHECK(cudaGraphLaunch(runnable, stream));
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
}
