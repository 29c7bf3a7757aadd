// Sorts a few records in one launch: a record's place is the count of those that come before it.
#include "records.cuh"

// The twin of `MOST` in src/algorithm/sort/few.rs.
constexpr u32 MOST = 1024;

// Moves the records of `from`, which have `words` each, as the keys in `records` say. Those that
// are dropped go to the end. `ordinals` gets the keys in the same order. A block has a record for
// each lane, and its warps share the keys to compare with.
template <class K>
__device__ void sort_few(const u32* records, u32 len, Key key, u64* ordinals, const u32* from,
                         u32* to, u32 words) {
    __shared__ K keys[MOST];
    __shared__ u32 places[32];
    for (u32 i = threadIdx.x; i < len; i += THREADS) keys[i] = key.of<K>(records, i);
    if (warp() == 0) places[lane()] = 0;
    __syncthreads();

    const u32 first = blockIdx.x * 32, own = min(first + lane(), len - 1);
    const K value = keys[own];
    const bool is_kept = key.keeps(value);
    u32 before = 0;
#pragma unroll 4
    for (u32 i = warp(); i < len; i += WARPS) {
        const bool is_lower = i < own ? keys[i] <= value : keys[i] < value;
        before += key.keeps(keys[i]) == is_kept ? is_lower : !is_kept;
    }
    atomicAdd(&places[lane()], before);
    __syncthreads();

    const u32 count = min(len - first, 32u);
    if (threadIdx.x < count) ordinals[places[lane()]] = value;
    copy_units(from, to, words, count, [&](u32 slot) { return Move{first + slot, places[slot]}; });
}

#define KERNELS(BITS)                                                                              \
    KERNEL sort_few_##BITS(const u32* records, u32 len, Key key, u64* ordinals, const u32* from,   \
                           u32* to, u32 words) {                                                   \
        sort_few<u##BITS>(records, len, key, ordinals, from, to, words);                           \
    }

KERNELS(32)
KERNELS(64)
