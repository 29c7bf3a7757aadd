// A module with variables of both kinds.
#include <cstdint>

__constant__ uint32_t weights[3] = {1, 2, 3};
__device__ uint32_t launches;

extern "C" __global__ void weigh(const uint32_t* in, uint32_t* out) {
    *out = in[0] * weights[0] + in[1] * weights[1] + in[2] * weights[2];
}

extern "C" __global__ void count_launch() { launches++; }
