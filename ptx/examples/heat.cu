#include <cstdint>

// One Jacobi step for a band of a square plate, whose top side is held at 1 and the others at 0.
// `window` starts one row before the band. Each thread walks down a few rows of one column.
constexpr uint32_t ROWS_PER_THREAD = 8;

extern "C" __global__ void relax(const float* __restrict__ window, float* __restrict__ next,
                                 uint32_t size, uint32_t first_row, uint32_t rows) {
    uint32_t x = blockIdx.x * blockDim.x + threadIdx.x, start = blockIdx.y * ROWS_PER_THREAD;
    if (x >= size) return;
    const float* cell = window + size_t(start + 1) * size + x;
    float above = first_row + start == 0 ? 1 : *(cell - size), here = *cell;
    for (uint32_t step = 0; step < ROWS_PER_THREAD && start + step < rows; step++, cell += size) {
        float left = x > 0 ? cell[-1] : 0, right = x + 1 < size ? cell[1] : 0, below = cell[size];
        next[size_t(start + step) * size + x] = 0.25f * ((left + right) + (above + below));
        above = here;
        here = below;
    }
}

// Replaces each old value with how much it has changed.
extern "C" __global__ void change(const float* now, float* old, size_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) old[i] = fabsf(now[i] - old[i]);
}
