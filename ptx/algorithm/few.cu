// Sorts a few records in one launch: a record's place is the count of those that come before it.
#include "records.cuh"

// The twin of `MOST` in src/algorithm/sort/few.rs.
constexpr u32 MOST = 1024;

// Moves the records of `from`, which have `words` each, as the keys in `records` say. Those that
// are dropped go to the end. `ordinals` gets the keys in the same order.
template <class K>
__device__ void sort_few(const u32* records, u32 len, Key key, u64* ordinals, const u32* from,
                         u32* to, u32 words) {
    __shared__ K keys[MOST];
    __shared__ u32 places[THREADS];
    for (u32 i = threadIdx.x; i < len; i += THREADS) keys[i] = key.of<K>(records, i);
    __syncthreads();

    const u32 first = blockIdx.x * THREADS, own = first + threadIdx.x;
    if (own < len) {
        const K value = keys[own];
        const bool is_kept = key.keeps(value);
        u32 place = 0;
#pragma unroll 4
        for (u32 i = 0; i < len; i++) {
            const bool is_lower = i < own ? keys[i] <= value : keys[i] < value;
            place += key.keeps(keys[i]) == is_kept ? is_lower : !is_kept;
        }
        places[threadIdx.x] = place;
        ordinals[place] = value;
    }
    __syncthreads();
    auto moves = [&](u32 slot) { return Move{first + slot, places[slot]}; };
    copy_units(from, to, words, min(len - first, THREADS), moves);
}

#define KERNELS(BITS)                                                                              \
    KERNEL sort_few_##BITS(const u32* records, u32 len, Key key, u64* ordinals, const u32* from,   \
                           u32* to, u32 words) {                                                   \
        sort_few<u##BITS>(records, len, key, ordinals, from, to, words);                           \
    }

KERNELS(32)
KERNELS(64)
