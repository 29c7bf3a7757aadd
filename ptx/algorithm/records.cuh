// Records of any whole number of words, and their keys.
#pragma once
#include "block.cuh"

// Where a record's key lies, and how its bits become an unsigned number that ascends in the
// wanted order. The twin of `RawKey` in src/algorithm/key.rs.
struct Key {
    u64 flip, flip_if_negative;
    // The keys to drop, after flipping. None if the first exceeds the last.
    u64 first_dropped, last_dropped;
    u32 record_words, offset_words;
    // Only the host needs it, to choose a kernel.
    u64 size_in_bits;

    // K is u32 or u64. A record need only be aligned to a word.
    template <class K, class Index> __device__ K bits(const u32* records, Index index) const {
        const u32* field = records + offset_words + index * record_words;
        if constexpr (sizeof(K) == 8) return field[0] | u64(field[1]) << 32;
        else return field[0];
    }

    template <class K> __device__ K ordered(K bits) const {
        bool is_negative = bits >> (8 * sizeof(K) - 1);
        return bits ^ K(flip) ^ (is_negative ? K(flip_if_negative) : 0);
    }

    template <class K, class Index> __device__ K of(const u32* records, Index index) const {
        return ordered(bits<K>(records, index));
    }

    template <class K> __device__ bool keeps(K key) const {
        return key < K(first_dropped) || key > K(last_dropped);
    }
};

// A record's place in the source and in the target.
struct Move {
    u64 from, to;
};

// Neighbouring threads take neighbouring units of a record, and then of the next record.
template <class Unit, class Moves>
__device__ void copy_units(const Unit* from, Unit* to, u32 units, u32 count, Moves moves) {
    constexpr u32 IN_FLIGHT = 4;
    u32 slot = threadIdx.x / units, unit = threadIdx.x % units;
    const u32 slot_step = THREADS / units, unit_step = THREADS % units;
    while (slot < count) {
        Unit values[IN_FLIGHT];
        Unit* targets[IN_FLIGHT];
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++) {
            targets[i] = nullptr;
            if (slot < count) {
                Move move = moves(slot);
                values[i] = from[move.from * units + unit];
                targets[i] = to + move.to * units + unit;
            }
            slot += slot_step, unit += unit_step;
            if (unit >= units) slot++, unit -= units;
        }
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++)
            if (targets[i]) *targets[i] = values[i];
    }
}

// Copies `count` records as `moves(0..count)` say, in the widest units that are aligned.
template <class Moves>
__device__ void copy_records(const u32* from, u32* to, u32 words, u32 count, Moves moves) {
    u32 misalignment = u32(u64(from) | u64(to)) | 4 * words;
    if (misalignment % 16 == 0) copy_units((const uint4*)from, (uint4*)to, words / 4, count, moves);
    else if (misalignment % 8 == 0) copy_units((const u64*)from, (u64*)to, words / 2, count, moves);
    else copy_units(from, to, words, count, moves);
}
