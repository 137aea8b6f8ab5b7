// A rank of a job: ranks MODE [NUMBER]. The virtual GPU runs no code, so a kernel with the name of RCCL's stands in
// for a collective, and lasts as long as the real one would spin.
#include <hip/hip_runtime.h>
#include <roctracer/roctx.h>

#include "modes.h"

__global__ void gemm() {}
__global__ void ncclDevKernel_Generic() {}
__global__ void optimizer() {}

static long rank() {
    for (const char *name : {"RANK", "OMPI_COMM_WORLD_RANK"})
        if (getenv(name)) return atol(getenv(name));
    return 0;
}

// Rank r runs r + 1 times `count` kernels, on one of the GPUs that it sees.
extern "C" void work(long count) {
    int gpus;
    HIP(hipGetDeviceCount(&gpus));
    HIP(hipSetDevice(rank() % gpus));
    for (long i = 0; i < count * (rank() + 1); i++) gemm<<<50, 64>>>();
    HIP(hipDeviceSynchronize());
}

static void steps(long slow_rank) {
    for (int step = 0; step < 10; step++) {
        gemm<<<rank() == slow_rank ? 20'000 : 10'000, 64>>>();
        ncclDevKernel_Generic<<<rank() == slow_rank || slow_rank < 0 ? 1000 : 11'000, 64>>>();
    }
    HIP(hipDeviceSynchronize());
}

// Rank 1 stays in its own code for 20 ms of every step. With `has_collective`, the others spin meanwhile.
extern "C" void late(long has_collective) {
    for (int step = 0; step < 30; step++) {
        if (rank() == 1) pause_us(20'000);
        gemm<<<30'000, 64>>>();
        optimizer<<<1000, 64>>>();
        if (has_collective) ncclDevKernel_Generic<<<rank() == 1 ? 1000 : 21'000, 64>>>();
        HIP(hipDeviceSynchronize());
    }
}

// The fourth collective never ends, because one rank never gets to it.
static void hang(long absent_rank) {
    roctxRangePush("step");
    for (int step = 0; step < 3; step++) ncclDevKernel_Generic<<<100, 64>>>();
    HIP(hipDeviceSynchronize());
    if (rank() == absent_rank) {
        roctxRangePush("load batch");
        puts("stuck");
        pause_us(600'000'000);
    }
    hipStream_t communicates, computes;
    hipEvent_t reduced;
    HIP(hipStreamCreateWithFlags(&communicates, hipStreamNonBlocking));
    HIP(hipStreamCreateWithFlags(&computes, hipStreamNonBlocking));
    HIP(hipEventCreate(&reduced));
    roctxRangePush("all_reduce");
    ncclDevKernel_Generic<<<60'000'000, 64, 0, communicates>>>();
    for (int i = 0; i < 2; i++) ncclDevKernel_Generic<<<100, 64, 0, communicates>>>();
    HIP(hipEventRecord(reduced, communicates));
    HIP(hipStreamWaitEvent(computes, reduced, 0));
    optimizer<<<100, 64, 0, computes>>>();
    puts("stuck");
    HIP(hipStreamSynchronize(computes));
}

// Runs collectives that are partly hidden behind kernels of another stream.
static void overlap(long count) {
    hipStream_t communicates, computes;
    HIP(hipStreamCreateWithFlags(&communicates, hipStreamNonBlocking));
    HIP(hipStreamCreateWithFlags(&computes, hipStreamNonBlocking));
    for (long i = 0; i < count; i++) {
        gemm<<<dim3(1000, 2 + i % 3), 64, 0, computes>>>();
        ncclDevKernel_Generic<<<7000, 64, 0, communicates>>>();
        HIP(hipDeviceSynchronize());
    }
}

// Works once for each line of its input.
static void on_demand(long count) {
    do {
        work(count);
        puts("worked");
    } while (getchar() != EOF);
}

int main(int argc, char **argv) {
    return run_mode(argc, argv, {
        {"work", work}, {"steps", steps}, {"hang", hang}, {"overlap", overlap}, {"on-demand", on_demand},
        {"late", late},
    });
}
