// A stable radix sort within one device, lowest digit first. A pass counts the digits in each tile,
// sums the counts, and moves the records. No block waits for another.
//
// The first count also surveys the keys, and the passes are planned here from what it finds, so
// the first move need not wait for the host. Each move leaves the next digit of every record in
// an array of bytes, so later counts do not read the records.
#include "sort_move.cuh"

// What is known of some keys that are kept.
template <class K> struct Extent {
    K least = ~K(0), greatest = 0, ones = 0, zeros = 0;

    __device__ void add(Extent other) {
        least = min(least, other.least), greatest = max(greatest, other.greatest);
        ones |= other.ones, zeros |= other.zeros;
    }

    // Thread 0 gets the extent of the whole block.
    __device__ void gather() {
        __shared__ K warps[WARPS][4];
#pragma unroll
        for (u32 distance = 16; distance; distance /= 2) {
            auto other = [=](K value) { return __shfl_xor_sync(ALL_LANES, value, distance); };
            add({other(least), other(greatest), other(ones), other(zeros)});
        }
        K* own = warps[warp()];
        if (lane() == 0) own[0] = least, own[1] = greatest, own[2] = ones, own[3] = zeros;
        __syncthreads();
        if (threadIdx.x == 0)
            for (K* other : warps) add({other[0], other[1], other[2], other[3]});
    }
};

struct Survey {
    Extent<u64> extent;
    u64 drops;
};

// A block counts a group of consecutive tiles. For each digit it writes the group's count, and the
// count in the group before each tile, if that tile has the digit.
template <class CountTile>
__device__ void count_group(u64 len, u32 group_tiles, u32* tile_starts, u64* group_counts,
                            CountTile count_tile) {
    __shared__ u32 counts[DIGITS];
    u32 before = counts[threadIdx.x] = 0;
    const u64 first = u64(blockIdx.x) * group_tiles;
    for (u64 tile = first; tile < first + group_tiles && tile * TILE < len; tile++) {
        count_tile(tile * TILE, u32(min(len - tile * TILE, u64(TILE))), counts);
        __syncthreads();
        u32 after = counts[threadIdx.x];
        if (after != before) tile_starts[tile * DIGITS + threadIdx.x] = before;
        before = after;
    }
    group_counts[blockIdx.x * DIGITS + threadIdx.x] = before;
}

template <class K>
__device__ void count_keys(const u32* records, u64 len, Key key, u32 shift, u32 group_tiles,
                           u32* tile_starts, u64* group_counts, Survey* surveys) {
    Extent<K> extent;
    bool drops = false;
    count_group(len, group_tiles, tile_starts, group_counts, [&](u64 first, u32 size, u32* counts) {
        const u32* tile = records + first * key.record_words;
        K bits[ITEMS];
#pragma unroll
        for (u32 i = 0; i < ITEMS; i++)
            bits[i] = key.bits<K>(tile, min(i * THREADS + threadIdx.x, size - 1));
        __syncthreads();
#pragma unroll
        for (u32 i = 0; i < ITEMS; i++) {
            K value = key.ordered(bits[i]);
            if (!key.keeps(value)) {
                drops = true;
            } else if (i * THREADS + threadIdx.x < size) {
                extent.add({value, value, value, ~value});
                atomicAdd(&counts[u8(value >> shift)], 1);
            }
        }
    });
    drops = __syncthreads_or(drops);
    extent.gather();
    if (threadIdx.x == 0)
        surveys[blockIdx.x] = {{extent.least, extent.greatest, extent.ones, extent.zeros}, drops};
}

// `digits` is padded to whole tiles.
KERNEL count_digits(const u32* digits, u64 len, u32 group_tiles, u32* tile_starts, u64* group_counts) {
    count_group(len, group_tiles, tile_starts, group_counts, [&](u64 first, u32 size, u32* counts) {
        u32 words[ITEMS / 4];
#pragma unroll
        for (u32 i = 0; i < ITEMS / 4; i++) words[i] = digits[first / 4 + i * THREADS + threadIdx.x];
        __syncthreads();
#pragma unroll
        for (u32 i = 0; i < ITEMS; i++)
            if (4 * (i / 4 * THREADS + threadIdx.x) + i % 4 < size)
                atomicAdd(&counts[u8(words[i / 4] >> i % 4 * 8)], 1);
    });
}

// Each pass starts at the lowest bit that differs between keys and has not been sorted.
__device__ void plan_passes(const Survey* surveys, u32 groups, Summary* summary) {
    Extent<u64> extent;
    bool drops = false;
#pragma unroll 4
    for (u32 group = threadIdx.x; group < groups; group += THREADS)
        extent.add(surveys[group].extent), drops |= surveys[group].drops;
    drops = __syncthreads_or(drops);
    extent.gather();
    if (threadIdx.x != 0) return;

    const u64 varying = extent.ones & extent.zeros;
    summary->least = extent.least, summary->greatest = extent.greatest;
    u32 shift = 0;
#pragma unroll 1
    for (Pass& pass : summary->passes) {
        u64 least = extent.least >> shift, span = varying ? (extent.greatest >> shift) - least : 0;
        if (span < DIGITS) {
            pass = {shift, u8(least), span || drops ? u32(span) + 1 : 0, 0};
            return;
        }
        u32 next_shift = shift + 7 + __ffsll(varying >> (shift + 8));
        pass = {shift, 0, u8(varying >> shift) || drops ? DIGITS : 0, next_shift};
        shift = next_shift;
    }
}

// Turns each group's counts into the counts before that group. `parts` blocks, a power of two,
// share the digits, and cut the groups into as many parts. One more block, if any, plans.
KERNEL sum_counts(u64* group_counts, u32 groups, u32 parts, const Survey* surveys, Summary* summary) {
    if (blockIdx.x == parts) return plan_passes(surveys, groups, summary);

    __shared__ u64 sums[THREADS];
    const u32 width = DIGITS / parts, digit = blockIdx.x * width + threadIdx.x % width;
    const u32 part = threadIdx.x / width, part_groups = (groups + parts - 1) / parts;
    const u32 first = part * part_groups, end = min(first + part_groups, groups);
    u64 own = 0;
#pragma unroll 8
    for (u32 group = first; group < end; group++) own += group_counts[group * DIGITS + digit];
    sums[threadIdx.x] = own;
    __syncthreads();
    if (own == 0 && part != parts - 1) return;

    u64 before = 0;
#pragma unroll 8
    for (u32 earlier = 0; earlier < part; earlier++)
        before += sums[earlier * width + threadIdx.x % width];
    if (part == parts - 1) summary->totals[digit] = before + own;
#pragma unroll 8
    for (u32 group = first; group < end; group++) {
        u64 count = group_counts[group * DIGITS + digit];
        group_counts[group * DIGITS + digit] = before;
        before += count;
    }
}

#define KERNELS(BITS)                                                                              \
    KERNEL count_keys_##BITS(const u32* records, u64 len, Key key, u32 shift, u32 group_tiles,     \
                             u32* tile_starts, u64* group_counts, Survey* surveys) {               \
        count_keys<u##BITS>(records, len, key, shift, group_tiles, tile_starts, group_counts,      \
                            surveys);                                                              \
    }                                                                                              \
    extern "C" __global__ void __launch_bounds__(THREADS, 3) move_records_##BITS(                  \
        const u32* records, u64 len, Key key, const Summary* summary, u32 pass, u32 group_tiles,   \
        const u32* tile_starts, const u64* group_starts, const u32* from, u32* to, u32 words,      \
        u8* next_digits) {                                                                         \
        const Counts counts = {summary, group_tiles, tile_starts, group_starts};                   \
        move_records<u##BITS>(records, len, key, counts, pass, from, to, words, next_digits);      \
    }

KERNELS(32)
KERNELS(64)
