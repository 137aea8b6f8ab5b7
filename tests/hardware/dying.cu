// Allocates, leaks, faults or hangs on a known line: dying MODE. A test finds a line by the comment at its end.
#include <cuda.h>
#include <cuda_runtime.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <string>

constexpr size_t MIB = 1 << 20;

#define CHECK(call)                                                  \
  if (int status = (call)) {                                         \
    std::fprintf(stderr, "%s gave the error %d\n", #call, status); \
    std::abort();                                                    \
  }

__device__ void spin(unsigned long long ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  while (now - start < ns);
}

__global__ void forward() { spin(2'000'000); }
__global__ void backward() { spin(3'000'000); }
__global__ void wait_for_flag() { spin(9'000'000'000); }
__global__ void look_up(float* table, size_t index) { table[index] = 1; }
__global__ void check_index(int index, int size) { assert(index < size); }

void step() {
  forward<<<1, 1>>>();
  backward<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
}

size_t free_bytes() {
  size_t free, all;
  CHECK(cudaMemGetInfo(&free, &all));
  return free;
}

// Prints by how much the driver's own count of free memory has fallen, at the peak and at the end.
void every_kind() {
  size_t before = free_bytes(), pitch;
  void *plain, *passing, *pitched, *pooled, *managed, *pinned;
  CHECK(cudaMalloc(&plain, 64 * MIB));  // plain
  CHECK(cudaMallocPitch(&pitched, &pitch, 4000, 2048));
  CHECK(cudaMallocAsync(&pooled, 32 * MIB, 0));  // pooled

  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle handle;
  CUdeviceptr range;
  CHECK(cuMemCreate(&handle, 128 * MIB, &properties, 0));  // mapped
  CHECK(cuMemAddressReserve(&range, 128 * MIB, 0, 0, 0));
  CHECK(cuMemMap(range, 128 * MIB, 0, handle, 0));
  CHECK(cuMemRelease(handle));

  CHECK(cudaMalloc(&passing, 512 * MIB));
  size_t at_peak = free_bytes();
  CHECK(cudaFree(passing));
  std::printf("{\"peak\": %zu, \"held\": %zu}\n", before - at_peak, before - free_bytes());

  CHECK(cudaMallocManaged(&managed, 6 * MIB));
  CHECK(cudaMallocHost(&pinned, 10 * MIB));
  CHECK(cudaHostRegister(std::aligned_alloc(4096, 4 * MIB), 4 * MIB, 0));
  step();
}

int main(int, char** arguments) {
  std::string mode = arguments[1];
  for (int count = 0; count < 20; count++) step();
  float* block;
  if (mode == "every_kind") {
    every_kind();
  } else if (mode == "leak") {
    for (int count = 0; count < 400; count++, step()) CHECK(cudaMalloc(&block, 2 * MIB));  // leaks
  } else if (mode == "out_of_memory") {
    for (;; step()) CHECK(cudaMalloc(&block, 8192 * MIB));  // keeps
  } else if (mode == "overflow") {
    CHECK(cudaMalloc(&block, MIB));
    forward<<<1, 1>>>();
    look_up<<<1, 1>>>(block, size_t(1) << 36);  // look_up
    step();
  } else if (mode == "assertion") {
    forward<<<1, 1>>>();
    check_index<<<1, 1>>>(5, 5);  // check_index
    step();
  } else if (mode == "bad_launch") {
    forward<<<1, 4096>>>();  // too wide
    CHECK(cudaGetLastError());
  } else if (mode == "endless") {
    alarm(7);
    wait_for_flag<<<1, 1>>>();  // wait_for_flag
    CHECK(cudaDeviceSynchronize());
  } else if (mode == "reset") {
    CHECK(cudaMalloc(&block, 64 * MIB));
    CHECK(cudaDeviceReset());
    CHECK(cudaMalloc(&block, 16 * MIB));
    step();
  }
}
