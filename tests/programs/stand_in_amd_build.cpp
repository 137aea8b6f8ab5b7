// A stand-in for AMD's own builds of HIP and HSA, which hand their dispatch tables to rocprofiler-register.
// The packaged runtimes do not, so this program does it for them, with the real register library and the
// runtimes' real functions. Arguments: the HIP version to claim, and the code object of the kernel `first`.
#include <rocprofiler-register/rocprofiler-register.h>

#include "check.h"
#include "hip_table.h"
#include "hsa_table.h"

static int hand_over(const char *library, uint32_t version, void *table) {
    rocprofiler_register_library_indentifier_t id;
    return rocprofiler_register_library_api_table(library, nullptr, version, &table, 1, &id);
}

// The runtime calls this before any tool in HSA_TOOLS_LIB, which is when AMD's build calls register.
#ifdef HSA_SIDE
extern "C" bool OnLoad(HsaApiTable *table, uint64_t, uint64_t, const char *const *) {
    printf("register answers HSA with %d\n", hand_over("hsa", 11800, table));
    return true;
}
#else
int main(int, char **argv) {
    static HipDispatchTable hip{sizeof hip};
    hip.hipStreamCreate_fn = hipStreamCreate;
    hip.hipModuleLoad_fn = hipModuleLoad;
    hip.hipModuleGetFunction_fn = hipModuleGetFunction;
    hip.hipModuleLaunchKernel_fn = hipModuleLaunchKernel;
    hip.hipStreamSynchronize_fn = hipStreamSynchronize;
    hip.hipSetDevice_fn = hipSetDevice;
    hip.hipCreateChannelDesc_fn = hipCreateChannelDesc;
    // These two show that floating-point and large arguments arrive whole.
    hip.hipTexRefSetMipmapLevelClamp_fn = [](textureReference *, float low, float high) {
        return low == 1.5f && high == 2.5f ? hipSuccess : hipErrorInvalidValue;
    };
    hip.hipIpcOpenMemHandle_fn = [](void **, hipIpcMemHandle_t handle, unsigned flags) {
        return handle.reserved[0] == 1 && handle.reserved[63] == 2 && flags == 3 ? hipSuccess : hipErrorInvalidValue;
    };
    printf("register answers HIP with %d\n", hand_over("hip", atoi(argv[1]), &hip));

    hipStream_t stream;
    hipModule_t module;
    hipFunction_t kernel;
    HIP(hip.hipStreamCreate_fn(&stream));
    HIP(hip.hipModuleLoad_fn(&module, argv[2]));
    HIP(hip.hipModuleGetFunction_fn(&kernel, module, "first"));
    for (int i = 0; i < 25; i++) HIP(hip.hipModuleLaunchKernel_fn(kernel, 40, 1, 1, 64, 1, 1, 0, stream, nullptr, nullptr));
    HIP(hip.hipStreamSynchronize_fn(stream));
    EXPECT(hip.hipSetDevice_fn(99) == hipErrorInvalidDevice);
    hipChannelFormatDesc format = hip.hipCreateChannelDesc_fn(1, 2, 3, 4, hipChannelFormatKindFloat);
    EXPECT(format.x == 1 && format.w == 4 && format.f == hipChannelFormatKindFloat);
    HIP(hip.hipTexRefSetMipmapLevelClamp_fn(nullptr, 1.5f, 2.5f));
    hipIpcMemHandle_t handle{{1}};
    handle.reserved[63] = 2;
    HIP(hip.hipIpcOpenMemHandle_fn(nullptr, handle, 3));
    printf("stream %lu\n", (unsigned long)stream);
}
#endif
