// The kernels that the virtual GPU carries out by their names. A real GPU would run these bodies, to the same effect.
#pragma once

struct Operands { unsigned *out; const unsigned *left, *right; unsigned count; };
struct Node { const Node *next; unsigned value; };

static __device__ void add(const Operands &them) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < them.count) them.out[i] = them.left[i] + them.right[i];
}

extern "C" {
__global__ void vector_add(unsigned *out, const unsigned *left, const unsigned *right, unsigned count) { add({out, left, right, count}); }
__global__ void add_by_structure(Operands them) { add(them); }
__global__ void add_by_table(const Operands *them) { add(*them); }
__global__ void mix_in(unsigned *state, unsigned value) { *state = *state * 31 + value; }

__global__ void reduce_sum(unsigned *out, const unsigned *values, unsigned count) {
    if (blockIdx.x + threadIdx.x > 0) return;
    for (*out = 0; count > 0;) *out += values[--count];
}

__global__ void list_sum(unsigned *out, const Node *node) {
    for (*out = 0; node; node = node->next) *out += node->value;
}
}
