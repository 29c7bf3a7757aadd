#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "corpus.cuh"

struct Less {
    template <class T> __device__ bool operator()(T a, T b) const { return a < b; }
};

KERNEL(cub_warps) {
    using Reduce = cub::WarpReduce<u64>;
    using Scan = cub::WarpScan<i32, 16>;
    using Odd = cub::WarpReduce<u32, 7>;
    __shared__ Reduce::TempStorage reduce[4];
    __shared__ Scan::TempStorage scan[8];
    __shared__ Odd::TempStorage odd[4];
    u64 sum = Reduce(reduce[t.rank / 32]).Sum(t.ul(0));
    i32 before;
    Scan(scan[t.rank / 16]).ExclusiveSum(t.noise() % 999, before);
    u32 few = t.lane < 7 ? Odd(odd[t.rank / 32]).Sum(t.noise()) : 0;
    t << (t.lane == 0 ? sum + few : 0) << before;
}

KERNEL(cub_block_reduce) {
    using Shuffling = cub::BlockReduce<double, BLOCK>;
    using Raking = cub::BlockReduce<u32, BLOCK, cub::BLOCK_REDUCE_RAKING>;
    __shared__ Shuffling::TempStorage shuffling;
    __shared__ Raking::TempStorage raking;
    double sum = Shuffling(shuffling).Sum(double(t.noise()));
    u32 some = Raking(raking).Sum(t.noise(), 100);
    if (t.rank == 0) t << sum << some;
}

KERNEL(cub_block_scan) {
    using Raking = cub::BlockScan<u32, BLOCK>;
    using Warps = cub::BlockScan<u64, BLOCK, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Raking::TempStorage raking;
    __shared__ Warps::TempStorage warps;
    u32 items[2] = {t.u(0), t.u(1)}, total;
    u64 through;
    Raking(raking).ExclusiveSum(items, items, total);
    Warps(warps).InclusiveSum(t.ul(0), through);
    t << items[0] << items[1] << total << through;
}

KERNEL(cub_radix_sort) {
    using Sort = cub::BlockRadixSort<i16, BLOCK, 2, u32>;
    __shared__ Sort::TempStorage storage;
    i16 keys[2] = {i16(t.noise()), i16(t.u(0))};
    u32 values[2] = {t.id, ~t.id};
    Sort(storage).Sort(keys, values);
    t << i32(keys[0]) << i32(keys[1]) << values[0] << values[1];
}

KERNEL(cub_merge_sort) {
    using Sort = cub::BlockMergeSort<u64, BLOCK, 2>;
    __shared__ Sort::TempStorage storage;
    u64 keys[2] = {t.ul(0), t.noise()};
    Sort(storage).Sort(keys, Less());
    t << keys[0] << keys[1];
}

KERNEL(cub_load_and_store) {
    using Load = cub::BlockLoad<u64, BLOCK, 3, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Store = cub::BlockStore<u64, BLOCK, 3, cub::BLOCK_STORE_TRANSPOSE>;
    __shared__ union {
        Load::TempStorage load;
        Store::TempStorage store;
    } storage;
    u64 items[3];
    Load(storage.load).Load(&t.in->wide[0][0] + blockIdx.x * 300, items, 300, 0);
    __syncthreads();
    items[1] += t.id;
    Store(storage.store).Store(t.scratch + blockIdx.x * 384, items);
}

KERNEL(cub_flags_and_histogram) {
    using Heads = cub::BlockDiscontinuity<u32, BLOCK>;
    using Histogram = cub::BlockHistogram<u32, BLOCK, 2, 32, cub::BLOCK_HISTO_ATOMIC>;
    __shared__ Heads::TempStorage heads;
    __shared__ Histogram::TempStorage histogram;
    __shared__ u32 bins[32];
    u32 items[2] = {t.noise() % 32, t.u(0) % 32}, flags[2];
    Heads(heads).FlagHeads(flags, items, Less());
    Histogram(histogram).Histogram(items, bins);
    __syncthreads();
    t << flags[0] << flags[1] << bins[t.lane];
}
