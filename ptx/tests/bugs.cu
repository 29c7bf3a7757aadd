// Kernels with a planted bug, which an argument turns on. The tests find lines by their comments.
#include <cassert>
#include <cstdint>

#define KERNEL extern "C" __global__ void

KERNEL copy(const uint32_t* from, uint32_t* to, int32_t from_shift, int32_t to_shift) {
    int32_t i = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t value = from[i + from_shift];  // load
    to[i + to_shift] = value;               // store
}

KERNEL copy_from_byte(const char* from, uint32_t* to, uint32_t byte) {
    *to = *reinterpret_cast<const uint32_t*>(from + byte);  // cast
}

KERNEL accumulate(uint32_t* sums, uint32_t cleared) {
    if (threadIdx.x < cleared) sums[threadIdx.x] = 0;
    __syncthreads();
    sums[threadIdx.x] += 1;  // accumulate
}

KERNEL leak(uint32_t* pointer, uint32_t** place) { *place = pointer; }

KERNEL follow(uint32_t** place) {
    (*place)[3] = 1;  // follow
}

KERNEL count(uint32_t* counters, uint32_t is_system_wide) {
    if (is_system_wide) {
        atomicAdd_system(counters + 2, 1);
    } else {
        atomicAdd(counters + 2, 1);  // count
    }
}

KERNEL reverse(uint32_t* words, uint32_t last, uint32_t waits) {
    __shared__ uint32_t tile[64];
    tile[threadIdx.x] = words[threadIdx.x];  // fill
    if (waits) __syncthreads();
    words[threadIdx.x] = tile[last - threadIdx.x];  // mirror
}

KERNEL spill(uint32_t* words) {
    extern __shared__ uint32_t room[];
    room[threadIdx.x] = words[threadIdx.x];  // spill
    __syncthreads();
    words[threadIdx.x] = room[threadIdx.x ^ 1];
}

KERNEL rotate(uint32_t* words, uint32_t rounds, uint32_t waits) {
    __shared__ uint32_t ring[64];
    uint32_t word = words[threadIdx.x];
#pragma unroll 1
    for (uint32_t round = 0; round < rounds; round++) {
        ring[threadIdx.x] = word;  // refill
        __syncthreads();
        word = ring[(threadIdx.x + 1) % 64];  // neighbour
        if (waits) __syncthreads();
    }
    words[threadIdx.x] = word;
}

KERNEL skip_barrier(uint32_t* words, uint32_t waiting) {
    if (threadIdx.x < waiting) __syncthreads();  // skipped
    words[threadIdx.x] = 1;                      // after
}

KERNEL uneven_loop(uint32_t* words, uint32_t len) {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < len; i += blockDim.x) {
        words[i] += 1;
        __syncthreads();  // inside
    }
    words[threadIdx.x] *= 2;
    __syncthreads();  // outside
}

KERNEL spin(volatile uint32_t* flag) {
    while (*flag == 0) {}  // spin
}

KERNEL insist(uint32_t limit) {
    assert(threadIdx.x < limit);  // insist
}

KERNEL release(void** place, uint32_t times) {
    *place = malloc(16);
#pragma unroll 1
    for (uint32_t time = 0; time < times; time++) free(*place);  // release
}
