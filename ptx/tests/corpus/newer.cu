// nvcc: -arch=compute_90
#include <cuda_bf16.h>
#include <cuda_pipeline.h>

#include <cuda/atomic>

#include "corpus.cuh"

static __device__ u32 bits(__nv_bfloat16 value) { return __hisnan(value) ? 0xffff : __bfloat16_as_ushort(value); }
static __device__ u32 bits(__nv_bfloat162 value) { return bits(value.x) | bits(value.y) << 16; }

KERNEL(brain_floats) {
    __nv_bfloat16 a = __float2bfloat16(t.f(0)), b = __float2bfloat16_rz(t.f(1)), c = __double2bfloat16(t.d(2));
    t << bits(a) << bits(b) << bits(c) << __bfloat162float(a) << bits(__hadd_rn(a, b)) << bits(__hmul_rn(a, b)) << bits(__hfma(a, b, c));
    t << bits(__hfma_relu(a, b, c)) << bits(__hmax(a, b)) << bits(__hmin_nan(a, b)) << bits(__hneg(a)) << __hlt(a, b);
    t << __bfloat162int_rn(a) << bits(__int2bfloat16_ru(t.i(0))) << bits(hfloor(a));
    __nv_bfloat162 x = __floats2bfloat162_rn(t.f(0), t.f(1)), y = __halves2bfloat162(c, a);
    t << bits(x) << bits(__hsub2_rn(x, y)) << bits(__hfma2(x, y, x)) << bits(__hge2(x, y)) << bits(__habs2(x));
}

KERNEL(newer_floats) {
    float a = t.f(0), b = t.f(1);
    u32 x = t.h(0) | t.h(1) << 16, y = t.h(1) | t.h(2) << 16;
    t << F2("max.NaN.f32", a, b) << F2("min.xorsign.abs.f32", a, b) << R2("max.f16x2", x, y) << R3("fma.rn.relu.f16x2", x, y, y);
    t << ASM(u32, "r", "cvt.rn.relu.f16x2.f32 %0, %1, %2;", "f"(a), "f"(b)) << ASM(u16, "h", "cvt.rn.satfinite.f16.f32 %0, %1;", "f"(a));
}

KERNEL(newer_integers) {
    u32 a = t.u(0), b = t.u(1), c = t.u(2);
    t << __vimax3_s32(a, b, c) << __vimin_s32_relu(a, b) << __viaddmax_s16x2_relu(a, b, c) << __vimin3_u16x2(a, b, c);
    t << R3("cvt.pack.sat.u8.s32.b32", a, b, c) << R3("cvt.pack.sat.s4.s32.b32", a, b, c) << R2("cvt.pack.sat.s16.s32", a, b);
}

KERNEL(warp_reductions) {
    u32 a = t.u(0), half = t.lane < 16 ? 0xffff : 0xffff0000;
    t << __reduce_add_sync(ALL, a) << __reduce_min_sync(ALL, i32(a)) << __reduce_max_sync(half, a);
    t << __reduce_and_sync(half, a | 0xff0) << __reduce_or_sync(ALL, a & t.id) << __reduce_xor_sync(ALL, t.noise());
}

KERNEL(pipelined_copies) {
    __shared__ uint4 staged[2][BLOCK];
    const uint4* from = reinterpret_cast<const uint4*>(t.in) + t.id;
    __pipeline_memcpy_async(&staged[0][t.rank], from, 16);
    __pipeline_memcpy_async(&staged[1][t.rank], from + THREADS, 16, 8);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    t << staged[0][t.rank ^ 99].z << staged[1][t.rank ^ 1].x << staged[1][t.rank].z;
}

KERNEL(ordered_atomics) {
    cuda::atomic_ref<u64, cuda::thread_scope_device> own(t.scratch[t.id]), all(t.scratch[THREADS]);
    own.store(t.ul(0), cuda::memory_order_release);
    t << own.fetch_add(t.ul(1), cuda::memory_order_acq_rel) << own.exchange(t.id) << own.load(cuda::memory_order_acquire);
    all.fetch_max(t.noise(), cuda::memory_order_relaxed);
    atomicAdd(reinterpret_cast<float2*>(t.scratch + 600), float2{1, float(t.id)});
}

KERNEL(approximate_newer_instructions) {
    t.near(F1("tanh.approx.f32", t.f(0)), 1 << 13);
    t.near(ASM(float, "f", "{ .reg .b16 h; ex2.approx.f16 h, %1; cvt.f32.f16 %0, h; }", "h"(t.h(0))), 1 << 14, 0x1p-24f);
}
