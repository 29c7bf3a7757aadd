// Kernels for the scheduler's benchmark.
#include <cstdint>

// Keeps the multiprocessors busy for a time in proportion to `rounds`.
extern "C" __global__ void burn(float* out, uint32_t rounds) {
    float x = threadIdx.x, y = 1;
    for (uint32_t round = 0; round < rounds; round++) {
        x = x * 0.9999f + 1;
        y = y * 0.999f + x;
    }
    if (x + y < 0 || (blockIdx.x == 0 && threadIdx.x == 0)) *out = x + y;
}

extern "C" __global__ void affine(const float* in, float* out, size_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2 * in[i] + 1;
}
