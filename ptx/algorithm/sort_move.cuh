// The last step of a pass of the radix sort: a block ranks one tile's records and moves them.
#pragma once
#include "records.cuh"

// Longer tiles write longer runs, and leave room for fewer blocks. This was fastest on an H200.
constexpr u32 ITEMS = 12;
constexpr u32 TILE = THREADS * ITEMS;
constexpr u32 DIGITS = 256;
static_assert(DIGITS == THREADS, "a thread looks after one digit");

// Records up to this size are kept in dynamic shared memory, and so are read only once.
constexpr u32 MAX_STAGED_WORDS = 4;

struct Pass {
    u32 shift;
    // The digit that comes first. The last pass starts at that of the least key and wraps around,
    // so that keys such as -1, 0 and 1 take one pass.
    u32 origin;
    // How many consecutive digits can occur. Zero if the pass would change nothing.
    u32 digits;
    // The shift of the next pass, or zero.
    u32 next_shift;
};

// The twin of `Summary` in src/algorithm/sort/radix.rs.
struct Summary {
    u64 least, greatest;
    Pass passes[8];
    // How many records have each digit in the current pass.
    u64 totals[DIGITS];
};

// What the earlier steps of the pass have left.
struct Counts {
    const Summary* summary;
    u32 group_tiles;
    const u32* tile_starts;
    const u64* group_starts;
};

// Each warp has consecutive records. This is the place in the tile of a thread's `item`.
__device__ inline u32 place(u32 item) { return (warp() * ITEMS + item) * 32 + lane(); }

// The lanes among `peers` whose digits agree with this one's in the lowest BITS bits.
template <u32 BITS> __device__ u32 agreeing(u32 peers, u32 digit) {
#pragma unroll
    for (u32 bit = 0; bit < BITS; bit++) {
        // Written out, as the compiler would test the bit twice.
        u32 same;
        asm volatile("{ .reg .pred set; .reg .b32 bit; and.b32 bit, %1, %2; setp.ne.u32 set, bit, 0;"
                     " vote.sync.ballot.b32 %0, set, 0xffffffff; @!set not.b32 %0, %0; }"
                     : "=r"(same)
                     : "r"(digit), "r"(1u << bit));
        peers &= same;
    }
    return peers;
}

// An entry has a record's digit in its lowest byte, its next digit above that, and a position in
// its upper half.
constexpr u32 DROPPED = ~0u;

// Counts the warp's digits, and gives each entry its rank among those of the warp with its digit.
template <u32 BITS> __device__ void rank_in_warp(u32 (&entries)[ITEMS], u32* counts) {
#pragma unroll
    for (u32& entry : entries) {
        const u32 peers = agreeing<BITS>(__ballot_sync(ALL_LANES, entry != DROPPED), entry);
        const u32 through = counts[u8(entry)] + __popc(peers << (31 - lane()));
        __syncwarp();
        if (peers >> lane() == 1) counts[u8(entry)] = through;
        __syncwarp();
        entry |= (through - 1) << 16;
    }
}

// Each warp copies its own records, so no barrier need follow.
__device__ inline void stage_tile(const u32* tile, u32 size, u32 words, uint4* stage) {
    const u32 warp_quads = ITEMS * 32 / 4 * words, first = warp() * warp_quads;
    const u32 quads = size * words / 4, end = min(first + warp_quads, quads);
    uint4 held[ITEMS];
#pragma unroll
    for (u32 i = 0; i < ITEMS; i++)
        if (first + i * 32 + lane() < end) held[i] = ((const uint4*)tile)[first + i * 32 + lane()];
#pragma unroll
    for (u32 i = 0; i < ITEMS; i++)
        if (first + i * 32 + lane() < end) stage[first + i * 32 + lane()] = held[i];
    const u32 odd = 4 * quads + lane();
    if (odd < size * words && quads / warp_quads == warp()) ((u32*)stage)[odd] = tile[odd];
    __syncwarp();
}

struct Scratch {
    union {
        // For each warp and digit, its count, and then its first slot in the sorted tile.
        u32 counts[WARPS][DIGITS];
        // For each slot, its entry, with its place.
        u32 order[TILE];
    };
    // Added to a slot of this digit, it gives the record's index in the target.
    u64 targets[DIGITS];
};

// Puts the entries in order, and returns how many are kept. `total` and `earlier` count the
// records with the thread's `digit` in all tiles, and in those before this one.
__device__ inline u32 order_tile(u32 (&entries)[ITEMS], u32 digit, u64 total, u64 earlier, Scratch& scratch) {
    u32 count = 0;
#pragma unroll
    for (u32 other = 0; other < WARPS; other++) count += scratch.counts[other][digit];
    // One sum serves for both, as a tile has fewer than 2^16 records.
    const u64 both = total << 16 | count, through = sum_through_lane(both);
    const Sums<u64> sums = sum_over_warps(through);
    const u64 before = sums.before + through - both;
    u32 slot = before & 0xffff;
    scratch.targets[digit] = (before >> 16) + earlier - slot;
    if (count) {
#pragma unroll
        for (u32 other = 0; other < WARPS; other++) {
            const u32 own = scratch.counts[other][digit];
            scratch.counts[other][digit] = slot;
            slot += own;
        }
    }
    __syncthreads();
#pragma unroll
    for (u32& entry : entries)
        if (entry != DROPPED) entry += scratch.counts[warp()][u8(entry)] << 16;
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < ITEMS; i++)
        if (entries[i] != DROPPED) scratch.order[entries[i] >> 16] = place(i) << 16 | entries[i] & 0xffff;
    __syncthreads();
    return sums.total & 0xffff;
}

// Moves the records of `from`, which have `words` each, as the keys in `records` say.
template <class K>
__device__ void move_records(const u32* records, u64 len, Key key, Counts counts, u32 pass_index,
                             const u32* from, u32* to, u32 words, u8* next_digits) {
    __shared__ Scratch scratch;
    extern __shared__ uint4 stage[];
    // The count read the last tiles last, so they may still be in the cache.
    const u32 tile = gridDim.x - 1 - blockIdx.x;
    const u64 first = u64(tile) * TILE;
    const u32 size = min(len - first, u64(TILE));

    const Pass pass = counts.summary->passes[pass_index];
    const bool is_staged = from == records && words <= MAX_STAGED_WORDS && u64(from) % 16 == 0;
    if (is_staged) stage_tile(from + first * words, size, words, stage);
    const u32 digit = u8(pass.origin + threadIdx.x);
    u64 total = 0, earlier = 0;
    if (threadIdx.x < pass.digits) {
        total = counts.summary->totals[digit];
        earlier = counts.group_starts[tile / counts.group_tiles * DIGITS + digit] +
                  counts.tile_starts[u64(tile) * DIGITS + digit];
    }
    if (pass.digits == 0) return;

    u32 entries[ITEMS];
    // Called for each kind of memory by itself, so that the compiler knows which it is.
    auto read_keys = [&](const u32* keys) {
#pragma unroll
        for (u32 i = 0; i < ITEMS; i++) {
            const K value = place(i) < size ? key.of<K>(keys, place(i)) : 0;
            const bool is_kept = place(i) < size && key.keeps(value);
            entries[i] = is_kept ? u8(value >> pass.next_shift) << 8 | u8(value >> pass.shift) : DROPPED;
        }
    };
    is_staged ? read_keys((const u32*)stage) : read_keys(records + first * key.record_words);

    u32* own_counts = scratch.counts[warp()];
#pragma unroll
    for (u32 i = 0; i < DIGITS / 32; i++) own_counts[i * 32 + lane()] = 0;
    __syncwarp();
    pass.digits > 4 ? rank_in_warp<8>(entries, own_counts) : rank_in_warp<2>(entries, own_counts);
    __syncthreads();
    const u32 kept = order_tile(entries, digit, total, earlier, scratch);

    const bool leaves_digits = next_digits && pass.next_shift;
    auto moves = [&](u32 slot) {
        const u32 entry = scratch.order[slot];
        const u64 target = scratch.targets[u8(entry)] + slot;
        if (leaves_digits) next_digits[target] = entry >> 8;
        return Move{entry >> 16, target};
    };
    if (!is_staged) return copy_records(from + first * words, to, words, kept, moves);
    if (words == 4 && u64(to) % 16 == 0) return copy_units(stage, (uint4*)to, 1, kept, moves);
    copy_units((const u32*)stage, to, words, kept, moves);
}
