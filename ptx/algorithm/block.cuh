// What the threads of a block compute together. Every block has THREADS threads.
#pragma once

using u8 = unsigned char;
using u32 = unsigned;
using u64 = unsigned long long;

constexpr u32 THREADS = 256;
constexpr u32 WARPS = THREADS / 32;
constexpr u32 ALL_LANES = ~0u;

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

__device__ inline u32 lane() { return threadIdx.x % 32; }
__device__ inline u32 warp() { return threadIdx.x / 32; }

// The sum of `value` over the lanes up to and including this one.
template <class T> __device__ T sum_through_lane(T value) {
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
        T earlier = __shfl_up_sync(ALL_LANES, value, distance);
        if (lane() >= distance) value += earlier;
    }
    return value;
}

template <class T> struct Sums {
    T before, total;
};

// Sums a value of each warp, which its last lane holds. A barrier must lie between two calls.
template <class T> __device__ Sums<T> sum_over_warps(T value) {
    __shared__ T values[WARPS];
    if (lane() == 31) values[warp()] = value;
    __syncthreads();
    Sums<T> sums = {};
#pragma unroll
    for (u32 other = 0; other < WARPS; other++) {
        if (other == warp()) sums.before = sums.total;
        sums.total += values[other];
    }
    return sums;
}
