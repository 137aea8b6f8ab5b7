// A code object with one kernel, named by -DNAME.
#include <hip/hip_runtime.h>

extern "C" __global__ void NAME() {}
