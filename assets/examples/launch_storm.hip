// Launches tiny kernels as fast as it can: launch_storm [launches] [kernels per graph, 0 for none]
//
// Prints the CPU time per launch, in nanoseconds, of the launching thread and of the whole process.
#include <hip/hip_runtime.h>

#include <ctime>

#include "check.h"

__global__ void tiny(int) {}

static double nanoseconds(clockid_t clock) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
    long launches = argc > 1 ? atol(argv[1]) : 200000, per_graph = argc > 2 ? atol(argv[2]) : 0;
    hipStream_t stream;
    HIP(hipStreamCreate(&stream));
    tiny<<<1, 64, 0, stream>>>(0);
    HIP(hipStreamSynchronize(stream));

    hipGraphExec_t executable = nullptr;
    if (per_graph) {
        hipGraph_t graph;
        HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
        for (long i = 0; i < per_graph; i++) tiny<<<1, 64, 0, stream>>>(i);
        HIP(hipStreamEndCapture(stream, &graph));
        HIP(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
    }

    double thread = nanoseconds(CLOCK_THREAD_CPUTIME_ID), process = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    long done = 0;
    for (; done < launches; done += per_graph ? per_graph : 1) {
        if (per_graph) HIP(hipGraphLaunch(executable, stream));
        else tiny<<<1, 64, 0, stream>>>(done);
    }
    thread = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - thread;
    HIP(hipStreamSynchronize(stream));
    process = nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - process;
    HIP(hipGetLastError());
    printf("thread %.1f process %.1f\n", thread / done, process / done);
}
