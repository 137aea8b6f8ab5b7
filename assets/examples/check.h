// Ends the program when a call fails or a condition does not hold.
#pragma once

#include <cstdio>
#include <cstdlib>

#define HIP(call)                                                                        \
    do {                                                                                 \
        hipError_t error_ = (call);                                                      \
        if (error_ != hipSuccess) {                                                      \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, hipGetErrorName(error_)); \
            exit(1);                                                                     \
        }                                                                                \
    } while (0)

#define EXPECT(condition)                                                             \
    do {                                                                              \
        if (!(condition)) {                                                           \
            fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                                  \
        }                                                                             \
    } while (0)
