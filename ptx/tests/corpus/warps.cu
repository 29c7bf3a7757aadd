#include "corpus.cuh"

KERNEL(shuffles) {
    u32 a = t.noise();
    for (int width = 32; width >= 2; width /= 4) {
        t << __shfl_sync(ALL, a, t.u(1), width) << __shfl_up_sync(ALL, a, 3, width);
        t << __shfl_down_sync(ALL, a, t.id / 32, width) << __shfl_xor_sync(ALL, a, t.id / 32 + 1, width);
    }
    t << __shfl_xor_sync(ALL, t.d(0), 7) << __shfl_up_sync(ALL, t.ul(0), 1);
    u32 value, is_in_range;
    asm volatile("{ .reg .pred p; shfl.sync.down.b32 %0|p, %2, 5, 0x101f, -1; selp.u32 %1, 1, 0, p; }" : "=r"(value), "=r"(is_in_range) : "r"(a));
    t << value << is_in_range;
}

KERNEL(votes) {
    bool holds = t.noise() % 32 < t.id / 12;
    t << __ballot_sync(ALL, holds) << __all_sync(ALL, holds) << __any_sync(ALL, holds) << __uni_sync(ALL, holds);
    u32 quarter = 0xffu << t.lane / 8 * 8;
    t << (__ballot_sync(quarter, holds) & quarter) << __all_sync(quarter, holds) << __any_sync(quarter, holds);
}

KERNEL(matches) {
    int are_equal;
    t << __match_any_sync(ALL, t.noise() % 5) << __match_any_sync(ALL, t.ul(1)) << __match_all_sync(ALL, t.id / 48, &are_equal);
    t << are_equal;
}

KERNEL(shuffles_in_branches) {
    u32 chosen = __ballot_sync(ALL, t.noise() % 3 == 0), value = t.noise();
    if (chosen >> t.lane & 1) {
        t << __shfl_sync(chosen, value, __ffs(chosen) - 1) << __ballot_sync(chosen, value & 8);
    } else {
        t << __shfl_sync(~chosen, value, 31 - __clz(~chosen)) << 0;
    }
    // Since Volta, lanes may meet at different instructions.
    if (t.lane < 16) {
        t << __shfl_xor_sync(ALL, value * 3, 16) + 1;
    } else {
        t << __shfl_xor_sync(ALL, value / 5, 17) * 7 << 1;
    }
}

KERNEL(warp_synchronous_memory) {
    __shared__ u32 values[BLOCK];
    values[t.rank] = t.noise();
    for (u32 step = 16; step > 0; step /= 2) {
        __syncwarp();
        if (t.lane < step) values[t.rank] += values[t.rank + step];
    }
    u32 half = t.lane < 16 ? 0xffff : 0xffff0000;
    __syncwarp();
    values[t.rank] ^= t.id;
    __syncwarp(half);
    t << values[t.rank ^ 9];
}

KERNEL(counting_barriers) {
    t << __syncthreads_count(t.noise() % 3) << __syncthreads_and(t.id != 200) << __syncthreads_or(t.id == 300);
}

// Two warps make values, and the other two take them.
KERNEL(named_barriers) {
    __shared__ u32 values[64];
    for (u32 round = 0; round < 3; round++) {
        if (t.rank < 64) {
            if (round > 0) asm volatile("bar.sync 2, 128;" ::: "memory");
            values[t.rank] = t.noise() + round;
            asm volatile("bar.arrive 1, 128;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 128;" ::: "memory");
            t << values[127 - t.rank];
            asm volatile("bar.sync 3, 64;" ::: "memory");
            if (round < 2) asm volatile("bar.arrive 2, 128;" ::: "memory");
        }
    }
}

KERNEL(a_flag_that_many_set) {
    __shared__ bool is_found;
    if (t.rank == 0) is_found = false;
    __syncthreads();
    if (t.id % 300 < 40) is_found = true;
    __syncthreads();
    t << is_found;
}
