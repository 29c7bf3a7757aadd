// Searches and merges sorted runs of records.
#include "records.cuh"

// Odd, so that threads which merge side by side use different banks.
constexpr u32 ITEMS = 7;
constexpr u32 TILE = THREADS * ITEMS;

// The first index in low..high for which `holds` does not, or `high`.
template <class Index, class Holds> __device__ Index search(Index low, Index high, Holds holds) {
    while (low < high) {
        const Index middle = low + (high - low) / 2;
        if (holds(middle)) low = middle + 1;
        else high = middle;
    }
    return low;
}

// Replaces each probe by the number of keys that are at most that probe.
template <class K>
__device__ void rank(const u32* records, u64 len, Key key, u64* probes, u64 probe_count) {
    const u64 i = u64(blockIdx.x) * THREADS + threadIdx.x;
    if (i >= probe_count) return;
    const K probe = probes[i];
    probes[i] = search(0ull, len, [&](u64 at) { return key.of<K>(records, at) <= probe; });
}

// Indices of records. The twin of `padded` in src/algorithm/sort/merge.rs.
constexpr u32 PLACES = 8;
struct Places {
    u64 at[PLACES];
};

// Writes a row for each start: the last keys of the `count` strides that follow it. Past the end
// of the records, that is the last key of all.
template <class K>
__device__ void sample(const u32* records, u64 len, Key key, const Places& starts, u64 stride,
                       u64 count, u64* rows) {
    const u64 i = u64(blockIdx.x) * THREADS + threadIdx.x;
    if (i >= count) return;
    const u64 end = min(starts.at[blockIdx.y] + (i + 1) * stride, len);
    rows[blockIdx.y * count + i] = key.of<K>(records, end - 1);
}

// Merges sorted runs that lie end to end: a record's place is the count of those before it in each.
template <class K>
__device__ void merge_short(const u32* records, const Places& ends, Key key, const u32* from,
                            u32* to, u32 words) {
    __shared__ u32 places[THREADS];
    const u32 len = ends.at[PLACES - 1], first = blockIdx.x * THREADS, own = first + threadIdx.x;
    if (own < len) {
        const K value = key.of<K>(records, u64(own));
        auto is_before = [&](u32 at) {
            const K other = key.of<K>(records, u64(at));
            return at < own ? other <= value : other < value;
        };
        u32 place = 0, start = 0;
#pragma unroll
        for (const u32 end : ends.at) {
            place += (start <= own && own < end ? own : search(start, end, is_before)) - start;
            start = end;
        }
        places[threadIdx.x] = place;
    }
    __syncthreads();
    auto moves = [&](u32 slot) { return Move{first + slot, places[slot]}; };
    copy_records(from, to, words, min(len - first, THREADS), moves);
}

// Two sorted runs lie end to end. Gives how many of the first `merged` records of their merge come
// from the first run, which wins ties.
template <class Index, class Keys>
__device__ Index cut(Keys keys, Index first_len, Index len, Index merged) {
    const Index fewest = merged - min(merged, len - first_len), most = min(merged, first_len);
    return search(fewest, most, [&](Index at) { return keys(at) <= keys(first_len + merged - at - 1); });
}

template <class K>
__device__ void cut_tiles(const u32* records, u64 first_len, u64 len, Key key, u64* cuts) {
    const u64 tile = u64(blockIdx.x) * THREADS + threadIdx.x;
    if (tile * TILE >= len + TILE) return;
    auto keys = [&](u64 at) { return key.of<K>(records, at); };
    cuts[tile] = cut(keys, first_len, len, min(tile * TILE, len));
}

// Merges by the keys in `records`, and copies the matching records of `from`.
template <class K>
__device__ void merge_tiles(const u32* records, u64 first_len, u64 len, Key key, const u64* cuts,
                            const u32* from, u32* to, u32 words) {
    __shared__ K keys[TILE];
    __shared__ unsigned short order[TILE];
    const u64 start = u64(blockIdx.x) * TILE, first_start = cuts[blockIdx.x];
    const u32 size = min(len - start, u64(TILE)), first_size = cuts[blockIdx.x + 1] - first_start;
    // The tile's shares of the two runs are numbered end to end.
    const u64 second_offset = first_len + (start - first_start) - first_size;
    auto source = [=](u32 at) { return (at < first_size ? first_start : second_offset) + at; };

    K loaded[ITEMS];
#pragma unroll
    for (u32 i = 0; i < ITEMS; i++)
        loaded[i] = key.of<K>(records, source(min(i * THREADS + threadIdx.x, size - 1)));
#pragma unroll
    for (u32 i = 0; i < ITEMS; i++) keys[i * THREADS + threadIdx.x] = loaded[i];
    __syncthreads();

    const u32 own = min(threadIdx.x * ITEMS, size);
    u32 first = cut([&](u32 at) { return keys[at]; }, first_size, size, own);
    u32 second = first_size + own - first;
#pragma unroll
    for (u32 i = 0; i < ITEMS; i++) {
        const bool takes_first = first < first_size && (second >= size || keys[first] <= keys[second]);
        if (own + i < size) order[own + i] = takes_first ? first++ : second++;
    }
    __syncthreads();

    copy_records(from, to, words, size, [&](u32 at) { return Move{source(order[at]), start + at}; });
}

#define KERNELS(BITS)                                                                              \
    KERNEL rank_##BITS(const u32* records, u64 len, Key key, u64* probes, u64 probe_count) {       \
        rank<u##BITS>(records, len, key, probes, probe_count);                                     \
    }                                                                                              \
    KERNEL sample_##BITS(const u32* records, u64 len, Key key, Places starts, u64 stride,          \
                         u64 count, u64* rows) {                                                   \
        sample<u##BITS>(records, len, key, starts, stride, count, rows);                           \
    }                                                                                              \
    KERNEL merge_short_##BITS(const u32* records, Places ends, Key key, const u32* from, u32* to,  \
                              u32 words) {                                                         \
        merge_short<u##BITS>(records, ends, key, from, to, words);                                 \
    }                                                                                              \
    KERNEL cut_tiles_##BITS(const u32* records, u64 first_len, u64 len, Key key, u64* cuts) {      \
        cut_tiles<u##BITS>(records, first_len, len, key, cuts);                                    \
    }                                                                                              \
    KERNEL merge_tiles_##BITS(const u32* records, u64 first_len, u64 len, Key key,                 \
                              const u64* cuts, const u32* from, u32* to, u32 words) {              \
        merge_tiles<u##BITS>(records, first_len, len, key, cuts, from, to, words);                 \
    }

KERNELS(32)
KERNELS(64)
