// Those kernels as a code object, to load or to swap in.
#include <hip/hip_runtime.h>

#include "computing.h"
