// A stand-in for another profiler, such as AMD's SDK, which is not packaged. It does what the SDK does to a
// queue: it gives each kernel a signal of its own, and passes the packet's signal on through a barrier.
//
// It is an HSA tool, and a library that rocprofiler-register can load in the SDK's place.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "hsa_table.h"

static CoreApiTable core;
static AmdExtTable amd;
static std::atomic<long> kernels, tables;

static void rewrite(const void *packets, uint64_t count, uint64_t, void *, hsa_amd_queue_intercept_packet_writer write) {
    static thread_local hsa_kernel_dispatch_packet_t out[2 * 1024];
    uint64_t written = 0;
    for (uint64_t i = 0; i < count; i++) {
        auto &packet = out[written++] = ((const hsa_kernel_dispatch_packet_t *)packets)[i];
        if ((packet.header & 0xff) != HSA_PACKET_TYPE_KERNEL_DISPATCH) continue;
        kernels++;
        hsa_signal_t original = packet.completion_signal;
        amd.hsa_amd_signal_create_fn(1, 0, nullptr, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &packet.completion_signal);
        if (!original.handle) continue;
        auto &barrier = out[written++] = {};
        barrier.header = HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER;
        barrier.completion_signal = original;
    }
    write(out, written);
}

static hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                                 void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data,
                                 uint32_t private_bytes, uint32_t group_bytes, hsa_queue_t **queue) {
#ifdef ONLY_WATCH
    return core.hsa_queue_create_fn(agent, size, type, on_error, data, private_bytes, group_bytes, queue);
#endif
    hsa_status_t status = amd.hsa_amd_queue_intercept_create_fn(agent, size, type, on_error, data, private_bytes, group_bytes, queue);
    return status == HSA_STATUS_SUCCESS ? amd.hsa_amd_queue_intercept_register_fn(*queue, rewrite, nullptr) : status;
}

extern "C" bool OnLoad(HsaApiTable *table, uint64_t, uint64_t, const char *const *) {
    memcpy(&core, table->core_, sizeof core);
    memcpy(&amd, table->amd_ext_, std::min<size_t>(sizeof amd, table->amd_ext_->version.minor_id));
    table->core_->hsa_queue_create_fn = create_queue;
    tables++;
    return true;
}

extern "C" int rocprofiler_set_api_table(const char *library, uint64_t, uint64_t, void **given, uint64_t) {
    // This call binds to the first `OnLoad` in the process, which is the probe's.
    if (!strcmp(library, "hsa")) OnLoad((HsaApiTable *)given[0], 0, 0, nullptr);
    else tables++;
    return 0;
}

__attribute__((destructor)) static void report() {
    if (tables) printf("the other tool got %ld tables and saw %ld kernels\n", tables.load(), kernels.load());
}
