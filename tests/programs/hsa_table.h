// The runtime's dispatch table. Its header finds its neighbours only this way when installed.
#pragma once

#define AMD_INTERNAL_BUILD
#include <hsa/hsa_api_trace.h>
