// Counts keys by how many edges are at most the key.
#include "records.cuh"

constexpr u32 ITEMS = 4;
constexpr u32 TILE = THREADS * ITEMS;
// The first bins are counted in shared memory, and any others in place.
constexpr u32 SHARED_BINS = 4096;

template <class K>
__device__ void histogram(const u32* records, u64 len, Key key, const u64* edges, u32 edge_count,
                          u64* counts) {
    __shared__ u32 own[SHARED_BINS];
    const u32 last_own = min(edge_count, SHARED_BINS - 1);
    for (u32 bin = threadIdx.x; bin <= last_own; bin += THREADS) own[bin] = 0;
    __syncthreads();

    for (u64 first = u64(blockIdx.x) * TILE; first < len; first += u64(gridDim.x) * TILE) {
        const u32 size = min(len - first, u64(TILE));
        K values[ITEMS];
        u32 bins[ITEMS] = {};
#pragma unroll
        for (u32 i = 0; i < ITEMS; i++)
            values[i] = key.of<K>(records, first + min(i * THREADS + threadIdx.x, size - 1));
        // Each key's bin is one of bins[i]..=bins[i] + left.
        for (u32 left = edge_count; left; left /= 2)
#pragma unroll
            for (u32 i = 0; i < ITEMS; i++)
                if (K(edges[bins[i] + (left - 1) / 2]) <= values[i]) bins[i] += left - left / 2;
#pragma unroll
        for (u32 i = 0; i < ITEMS; i++) {
            if (i * THREADS + threadIdx.x >= size || !key.keeps(values[i])) continue;
            if (bins[i] < SHARED_BINS) atomicAdd(&own[bins[i]], 1);
            else atomicAdd(&counts[bins[i]], 1);
        }
    }

    __syncthreads();
    for (u32 bin = threadIdx.x; bin <= last_own; bin += THREADS)
        if (own[bin]) atomicAdd(&counts[bin], own[bin]);
}

#define KERNELS(BITS)                                                                              \
    KERNEL histogram_##BITS(const u32* records, u64 len, Key key, const u64* edges,                \
                            u32 edge_count, u64* counts) {                                         \
        histogram<u##BITS>(records, len, key, edges, edge_count, counts);                          \
    }

KERNELS(32)
KERNELS(64)
