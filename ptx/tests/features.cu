// nvcc: -arch=compute_90
// Kernels that check their own results with `assert`. Each runs as 2 blocks of 128 threads.
#include <alloca.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp8.h>

#include <cassert>
#include <cuda/barrier>

namespace cg = cooperative_groups;
using u32 = unsigned;

// `words` holds 0, 1, 2 and so on.
#define KERNEL(name) extern "C" __global__ void name(const u32* words)

struct Shape {
    __device__ virtual ~Shape() {}
    __device__ virtual u32 corners() const = 0;
};
template <u32 N> struct Polygon : Shape {
    __device__ u32 corners() const override { return N; }
};

KERNEL(objects_on_the_heap) {
    Shape* shape = threadIdx.x % 2 ? static_cast<Shape*>(new Polygon<4>) : new Polygon<3>;
    __syncthreads();
    assert(shape->corners() == 3 + threadIdx.x % 2);
    delete shape;
    assert(malloc(~size_t{99} + words[0]) == nullptr);
}

static __device__ __noinline__ u32 tetrahedral(u32 n) {
    auto terms = static_cast<volatile u32*>(alloca(4 * n));
#pragma unroll 1
    for (u32 i = 0; i < n; i++) terms[i] = i + 1;
    u32 sum = n > 1 ? tetrahedral(n - 1) : 0;
#pragma unroll 1
    for (u32 i = 0; i < n; i++) sum += terms[i];
    return sum;
}

KERNEL(arrays_on_the_stack) {
    // A GPU gives a thread 1 KiB of stack.
    u32 n = threadIdx.x % 4 + 1;
    assert(tetrahedral(n) == n * (n + 1) * (n + 2) / 6);
}

KERNEL(barriers_in_memory) {
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ u32 tile[128];
    if (threadIdx.x == 0) init(&barrier, 128);
    __syncthreads();
#pragma unroll 1
    for (u32 round = 0; round < 3; round++) {
        cuda::memcpy_async(cg::this_thread_block(), tile, words + round, cuda::aligned_size_t<4>(512), barrier);
        barrier.arrive_and_wait();
        assert(tile[127 - threadIdx.x] == 127 - threadIdx.x + round);
        barrier.arrive_and_wait();
    }
}

KERNEL(partial_copies) {
    __shared__ u32 tile[128];
    u32 bytes = threadIdx.x % 5, address = __cvta_generic_to_shared(tile + threadIdx.x);
    static __device__ u32 ones = ~0u;
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2; cp.async.wait_all;" ::"r"(address), "l"(&ones), "r"(bytes) : "memory");
    assert(tile[threadIdx.x] == (1ull << 8 * bytes) - 1);
}

KERNEL(tiles_of_two_warps) {
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    assert(cg::reduce(tile, words[tile.thread_rank()], cg::plus<u32>()) == 63 * 32);
    u32 is_elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(is_elected));
    assert(__syncthreads_count(is_elected) == 4);
}

KERNEL(eight_bit_floats) {
    u32 bits = words[blockIdx.x * 128 + threadIdx.x], exponent = bits >> 3 & 15;
    float magnitude = exponent ? ldexpf(8 + bits % 8, exponent - 10) : ldexpf(bits % 8, -9);
    float value = bits >> 7 ? -magnitude : magnitude;
    __nv_fp8_e4m3 stored;
    stored.__x = bits;
    if (bits % 128 == 127) {
        assert(isnan(float(stored)) && float(__nv_fp8_e4m3(2 * value)) == copysignf(448, value));
    } else {
        assert(float(stored) == value && __nv_fp8_e4m3(value * 1.03f).__x == bits);
    }
    // An `e5m2` is the upper byte of a half.
    __half half = __ushort_as_half(bits << 8);
    assert(bits % 128 >= 124 || __nv_fp8x2_e5m2(float2{1, __half2float(half)}).__x == (bits << 8 | 0x3c));
}

__constant__ u32 table[2] = {1, 2};

KERNEL(address_spaces) {
    const u32* volatile pointer = threadIdx.x % 2 ? table + 1 : words;
    assert(__isConstant(pointer) == threadIdx.x % 2 && __isGlobal(pointer) != threadIdx.x % 2);
}

#define CHECK(text, wanted)                                                   \
    asm(text : "=r"(result) : "r"(0x80ff0302 + zero), "r"(0x01020304), "r"(100)); \
    assert(result == u32(wanted))

KERNEL(selected_bytes) {
    u32 zero = words[0], result;
    CHECK("vadd4.u32.u32.u32.sat %0, %1, %2, %3;", 0x81ff0606);
    CHECK("vsub2.s32.s32.s32 %0.h1, %1.h01, %2, %3;", 0x02000064);
    CHECK("vset4.s32.s32.lt.add %0, %1, %2, %3;", 103);
    CHECK("vmin.s32.s32.u32.add %0, %1.b3, %2.h0, %3;", -28);
    CHECK("vshl.u32.u32.u32.clamp %0.b1, %1.b0, %2.b0, %3;", 0x2064);
    CHECK("vmad.s32.u32.u32 %0, -%1.b2, %2.b1, %3;", 100 - 255 * 3);
}

// The compiler has every thread load `sums[0]`, with no barrier after its write.
KERNEL(a_load_lifted_out_of_its_branch) {
    __shared__ u32 sums[128];
    sums[threadIdx.x] = words[threadIdx.x];
#pragma unroll 1
    for (u32 half = 64; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) assert(sums[0] == 127 * 64);
}
