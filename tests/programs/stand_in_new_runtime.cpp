// A stand-in for runtimes newer than any that is packaged, whose table has `hsa_amd_queue_create` in slot 86.
//
// Built with -DTOOL_SIDE and loaded before the probe, it lengthens the real runtime's table. Built as a
// program, it makes a queue through that slot, as the newest HIP does.
#include <dlfcn.h>

#include "hsa_table.h"
#include "hsa_program.h"

struct Descriptor {
    uint16_t version, placement;
    uint8_t engine, reserved[3];
    uint32_t ring_bytes, priority;
    void *on_error, *on_error_data;
    hsa_queue_t *queue;
    const uint32_t *cu_mask;
    uint32_t type, private_bytes, cu_mask_bits, unassigned[9];
};
using Create = hsa_status_t (*)(hsa_agent_t, Descriptor *, uint32_t);

#ifdef TOOL_SIDE
static struct {
    ApiTableVersion version;
    void *slots[87];
} longer;
static decltype(hsa_queue_create) *plain_create;

extern "C" Create queue_constructor() { return (Create)longer.slots[86]; }

extern "C" bool OnLoad(HsaApiTable *table, uint64_t, uint64_t, const char *const *) {
    memcpy(&longer, table->amd_ext_, table->amd_ext_->version.minor_id);
    longer.version.minor_id = sizeof longer;
    plain_create = table->core_->hsa_queue_create_fn;
    longer.slots[86] = (void *)+[](hsa_agent_t agent, Descriptor *list, uint32_t) {
        return plain_create(agent, list->ring_bytes / 64, list->type, nullptr, nullptr, UINT32_MAX, UINT32_MAX, &list->queue);
    };
    table->amd_ext_ = (AmdExtTable *)&longer;
    return true;
}
#else
int main(int, char **argv) {
    hsa_agent_t gpu = start_runtime();
    auto create = ((Create (*)())dlsym(dlopen(argv[1], RTLD_NOW), "queue_constructor"))();
    const uint32_t mask[2] = {0xf0f, 0};
    Descriptor list[2] = {
        {1, 1, 0, {}, 64 * 1024, HSA_AMD_QUEUE_PRIORITY_HIGH, nullptr, nullptr, nullptr, mask, HSA_QUEUE_TYPE_MULTI, UINT32_MAX, 64},
        {1, 0, 0, {}, 64 * 256, HSA_AMD_QUEUE_PRIORITY_NORMAL, nullptr, nullptr, nullptr, nullptr, HSA_QUEUE_TYPE_MULTI, UINT32_MAX, 0},
    };
    HSA(create(gpu, list, 2));
    Kernel kernel(gpu, "first");
    for (Descriptor &made : list) {
        Queue queue(made.queue);
        EXPECT(made.queue->size == made.ring_bytes / 64);
        for (int i = 0; i < 10; i++) queue.submit(kernel.packet(3));
        queue.finish();
    }
}
#endif
