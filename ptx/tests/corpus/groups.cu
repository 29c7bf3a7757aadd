#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "corpus.cuh"

namespace cg = cooperative_groups;

KERNEL(tiles) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    u32 a = t.noise();
    t << tile.thread_rank() << tile.meta_group_rank() << tile.shfl(a, 3) << tile.shfl_down(a, 2) << tile.ballot(a & 1) << tile.any(a % 9 == 0);
    t << cg::reduce(tile, a, cg::plus<u32>()) << cg::reduce(tile, t.l(0), cg::greater<i64>()) << cg::exclusive_scan(tile, a);
}

KERNEL(partitions) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    auto alike = cg::labeled_partition(warp, t.noise() % 3);
    t << alike.size() << alike.thread_rank() << alike.shfl(t.id, 0) << cg::reduce(alike, t.id, cg::plus<u32>());
    auto side = cg::binary_partition(warp, t.noise() & 16);
    t << side.ballot(t.id & 1) << cg::inclusive_scan(side, t.id);
}

KERNEL(aggregated_atomics) {
    if (t.noise() % 3 == 0) return;
    auto active = cg::coalesced_threads();
    u64 first = active.thread_rank() == 0 ? atomicAdd(t.scratch, active.size()) : 0;
    t.scratch[1 + active.shfl(first, 0) + active.thread_rank()] = 1;
}

KERNEL(tiles_of_several_warps) {
    __shared__ cg::block_tile_memory<BLOCK> memory;
    __shared__ u32 values[BLOCK];
    auto tile = cg::tiled_partition<64>(cg::this_thread_block(memory));
    values[t.rank] = t.noise();
    tile.sync();
    t << values[t.rank ^ 40] << cg::reduce(tile, t.id, cg::plus<u32>());
}

KERNEL(group_copies) {
    __shared__ alignas(16) u64 staged[BLOCK];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, staged, t.in->wide[0] + blockIdx.x * BLOCK, sizeof staged);
    cg::wait(block);
    t << staged[BLOCK - 1 - t.rank];
}
