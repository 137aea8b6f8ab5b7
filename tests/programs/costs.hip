// The benchmark's workloads. Each prints `cost`, and then for one operation the nanoseconds of its threads' CPU, of
// the whole process's and of the wall clock; and last the process's peak memory in MiB.
#include <hip/hip_runtime.h>
#include <sys/resource.h>

#include <atomic>
#include <ctime>
#include <vector>

#include "modes.h"

__global__ void tiny(int) {}

static long now(clockid_t clock) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// `prepare` gets a stream, and returns one thread's work.
template <class Prepare> static void measure(long operations, int thread_count, Prepare prepare) {
    std::vector<std::function<void()>> works;
    for (int i = 0; i < thread_count; i++) {
        hipStream_t stream;
        HIP(hipStreamCreate(&stream));
        tiny<<<1, 64, 0, stream>>>(0);
        HIP(hipStreamSynchronize(stream));
        works.push_back(prepare(stream));
    }
    std::atomic<long> own{0};
    std::vector<std::thread> threads;
    long process = now(CLOCK_PROCESS_CPUTIME_ID), wall = now(CLOCK_MONOTONIC);
    for (auto &work : works) threads.emplace_back([&] { work(), own += now(CLOCK_THREAD_CPUTIME_ID); });
    for (auto &thread : threads) thread.join();
    HIP(hipDeviceSynchronize());
    process = now(CLOCK_PROCESS_CPUTIME_ID) - process, wall = now(CLOCK_MONOTONIC) - wall;
    rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    double count = operations;
    printf("cost %f %f %f %f\n", own / count, process / count, wall / count, usage.ru_maxrss / 1024.0);
}

static void launches(long count, int threads, int blocks) {
    measure(count, threads, [=](hipStream_t stream) {
        return [=] {
            for (long i = 0; i < count / threads; i++) tiny<<<blocks, 64, 0, stream>>>(i);
        };
    });
}

static void graphs(long count) {
    measure(count, 1, [=](hipStream_t stream) {
        hipGraph_t graph;
        hipGraphExec_t executable;
        HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
        for (int i = 0; i < 500; i++) tiny<<<1, 64, 0, stream>>>(i);
        HIP(hipStreamEndCapture(stream, &graph));
        HIP(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
        return [=] {
            for (long i = 0; i < count / 500; i++) HIP(hipGraphLaunch(executable, stream));
        };
    });
}

static void calls(long count) {
    measure(count, 1, [=](hipStream_t) {
        return [=] {
            int device;
            for (long i = 0; i < count; i++) HIP(hipGetDevice(&device));
        };
    });
}

// An operation is a microsecond.
static void idle(long count) {
    measure(count, 1, [=](hipStream_t) { return pause_us(300000), [=] { pause_us(count); }; });
}

int main(int argc, char **argv) {
    return run_mode(argc, argv, {
        {"plain", [](long count) { launches(count, 1, 1); }}, {"threads", [](long count) { launches(count, 8, 1); }},
        {"bound", [](long count) { launches(count, 1, 100); }}, {"graphs", graphs}, {"calls", calls}, {"idle", idle},
    });
}
