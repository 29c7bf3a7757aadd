#include <cuda_fp16.h>

#include "corpus.cuh"

static __device__ u32 bits(__half value) { return __hisnan(value) ? 0xffff : __half_as_ushort(value); }
static __device__ u32 bits(__half2 value) { return bits(__low2half(value)) | bits(__high2half(value)) << 16; }
static __device__ __half one(Thread& t, int k) { return __ushort_as_half(t.h(k)); }
static __device__ __half2 two(Thread& t, int k) { return __halves2half2(one(t, k), one(t, (k + 1) % 3)); }

KERNEL(half_arithmetic) {
    __half a = one(t, 0), b = one(t, 1), c = one(t, 2);
    t << bits(__hadd_rn(a, b)) << bits(__hsub_rn(a, b)) << bits(__hmul_rn(a, b)) << bits(__hfma(a, b, c)) << bits(__hneg(a)) << bits(__habs(a));
    t << bits(__hadd_sat(a, b)) << bits(__hmul_sat(a, b)) << bits(__hfma_sat(a, b, c));
    t << bits(hfloor(a)) << bits(hceil(a)) << bits(htrunc(a)) << bits(hrint(a));
    t << bits(__ushort_as_half(ASM(u16, "h", "mul.rn.ftz.f16 %0, %1, %2;", "h"(t.h(0)), "h"(t.h(1)))));
}

KERNEL(half_pairs) {
    __half2 a = two(t, 0), b = two(t, 1), c = two(t, 2);
    t << bits(__hadd2_rn(a, b)) << bits(__hsub2_rn(a, b)) << bits(__hmul2_rn(a, b)) << bits(__hfma2(a, b, c)) << bits(__hfma2_sat(a, b, c));
    t << bits(__hneg2(a)) << bits(__habs2(a)) << bits(__lowhigh2highlow(a)) << bits(__highs2half2(a, b)) << bits(h2rint(a));
    t << bits(__shfl_xor_sync(ALL, a, 3));
}

KERNEL(half_comparisons) {
    __half a = one(t, 0), b = one(t, 1);
    __half2 x = two(t, 0), y = two(t, 1);
    t << __heq(a, b) << __hne(a, b) << __hlt(a, b) << __hge(a, b) << __hltu(a, b) << __hneu(a, b) << __hisinf(a);
    t << bits(__heq2(x, y)) << bits(__hgtu2(x, y)) << bits(__hisnan2(x)) << __hble2(x, y) << __hlt2_mask(x, y);
    t << ASM(u32, "r", "{ .reg .pred p, q; setp.lt.f16x2 p|q, %1, %2; selp.u32 %0, 2, 4, p; @q add.u32 %0, %0, 1; }", "r"(bits(x)), "r"(bits(y)));
}

KERNEL(half_conversions) {
    __half a = one(t, 0);
    float x = t.f(0);
    t << __half2float(a) << bits(__float2half_rn(x)) << bits(__float2half_rz(x)) << bits(__float2half_rd(x)) << bits(__float2half_ru(x));
    t << bits(__double2half(t.d(0))) << bits(__floats2half2_rn(x, t.f(1))) << bits(__float2half(__fmul_rn(__half2float(a), 0.37f)));
    t << __half2int_rn(a) << __half2uint_rd(a) << __half2short_ru(a) << __half2ll_rz(a) << __half2ull_rn(a);
    t << bits(__int2half_rn(t.i(0) >> t.lane)) << bits(__uint2half_rz(t.u(0))) << bits(__ll2half_ru(t.l(0))) << bits(__short2half_rd(t.u(0)));
}

KERNEL(half_atomics) {
    atomicAdd(reinterpret_cast<__half*>(t.scratch) + t.noise() % 7, __int2half_rn(t.id % 3));
    atomicAdd(reinterpret_cast<__half2*>(t.scratch + 8) + t.id % 5, __floats2half2_rn(1, t.id % 2));
}

KERNEL(approximate_halves) {
    __half a = one(t, 0);
    for (int k = 0; k < 6; k++) {
        __half result = k == 0 ? __hdiv(a, one(t, 1)) : k == 1 ? hsqrt(a) : k == 2 ? hrcp(a) : k == 3 ? hexp(a) : k == 4 ? hlog(a) : hrsqrt(a);
        t.near(__half2float(result), 1 << 13, 0x1p-24f);
    }
}
