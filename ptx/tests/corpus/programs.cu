// Small whole algorithms, written as people write them.
#include "corpus.cuh"

KERNEL(bitonic_sort) {
    __shared__ u32 keys[BLOCK];
    keys[t.rank] = t.noise();
    for (u32 size = 2; size <= BLOCK; size *= 2) {
        for (u32 stride = size / 2; stride > 0; stride /= 2) {
            __syncthreads();
            u32 other = t.rank ^ stride;
            if (other > t.rank && (keys[t.rank] > keys[other]) == !(t.rank & size)) {
                u32 own = keys[t.rank];
                keys[t.rank] = keys[other], keys[other] = own;
            }
        }
    }
    __syncthreads();
    t << keys[t.rank];
}

KERNEL(prefix_sums) {
    __shared__ u64 sums[2][BLOCK];
    u32 side = 0;
    sums[0][t.rank] = t.ul(0);
    for (u32 step = 1; step < BLOCK; step *= 2, side ^= 1) {
        __syncthreads();
        sums[side ^ 1][t.rank] = sums[side][t.rank] + (t.rank >= step ? sums[side][t.rank - step] : 0);
    }
    t << sums[side][t.rank];
}

KERNEL(histogram) {
    __shared__ u32 bins[50];
    if (t.rank < 50) bins[t.rank] = 0;
    __syncthreads();
    for (u32 k = 0; k < 8; k++) atomicAdd(&bins[u8(t.ul(2) >> 8 * k) % 50], 1);
    __syncthreads();
    if (t.rank < 50) atomicAdd(t.scratch + t.rank, bins[t.rank]);
}

KERNEL(tiled_product) {
    __shared__ float a[8][17], b[16][16];
    u32 row = t.rank / 16, column = t.rank % 16;
    float sum = 0;
    for (u32 tile = 0; tile < 3; tile++) {
        a[row][column] = float(t.noise() >> tile) / 3e7f;
        b[row][column] = float(t.i(tile)), b[row + 8][column] = 1.f / (t.id + 1);
        __syncthreads();
        for (u32 k = 0; k < 16; k++) sum = fmaf(a[row][k], b[k][column], sum);
        __syncthreads();
    }
    t << sum;
}

// The block that ends last adds up what all have found.
KERNEL(sum_in_one_pass) {
    __shared__ bool is_last;
    __shared__ u64 partial[BLOCK];
    partial[t.rank] = t.ul(0);
    for (u32 step = BLOCK / 2; step > 0; step /= 2) {
        __syncthreads();
        if (t.rank < step) partial[t.rank] += partial[t.rank + step];
    }
    volatile u64* sums = t.scratch + 2;
    if (t.rank == 0) {
        sums[blockIdx.x] = partial[0];
        __threadfence();
        is_last = atomicAdd(t.scratch, 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last && t.rank < gridDim.x) atomicAdd(t.scratch + 1, sums[t.rank]);
}

// Each block waits for the one that started before it.
KERNEL(chained_blocks) {
    if (t.rank != 0) return;
    u64 ticket = atomicAdd(t.scratch, 1);
    volatile u64* chain = t.scratch + 1;
    while (ticket > 0 && chain[ticket - 1] == 0) {}
    chain[ticket] = ticket > 0 ? chain[ticket - 1] * 3 + 1 : 5;
}

KERNEL(mandelbrot) {
    double re = fma(double(t.id % 32), 0.08, -2.0), im = fma(double(t.id / 32), 0.07, 0.0), x = 0, y = 0;
    u32 steps = 0;
    for (; steps < 200 && fma(x, x, __dmul_rn(y, y)) < 4; steps++) {
        double next = fma(x, x, fma(-y, y, re));
        y = fma(x + x, y, im), x = next;
    }
    t << steps << x;
}

KERNEL(binary_search_and_checksum) {
    u32 low = 0, high = 65535, crc = t.u(0);
    while (low < high) {
        u32 middle = (low + high + 1) / 2;
        if (middle * middle <= t.u(0)) low = middle;
        else high = middle - 1;
    }
    for (u32 bit = 0; bit < 32; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    t << low << crc;
}
