#include "corpus.cuh"

template <class S, class U> __device__ void arithmetic(Thread& t, U a, U b, U c) {
    t << U(a + b) << U(a - b) << U(1u * a * b) << U(1u * a * b + c) << U(-a) << (S(a) < 0 ? U(-a) : a);
    t << (a < b ? a : b) << (a > b ? a : b) << (S(a) < S(b) ? a : b) << (S(a) > S(b) ? a : b);
    t << U(a & b) << U(a | b) << U(a ^ b) << U(~a);
    u32 by = b % (8 * sizeof(U));
    t << U(a << by) << U(a >> by) << S(S(a) >> by);
    if (b != 0) t << U(a / b) << U(a % b);
    if (b != 0 && S(b) != -1) t << S(S(a) / S(b)) << S(S(a) % S(b));
}

KERNEL(integers_8) { arithmetic<i8, u8>(t, t.u(0), t.u(1), t.u(2)); }
KERNEL(integers_16) { arithmetic<i16, u16>(t, t.u(0), t.u(1), t.u(2)); }
KERNEL(integers_32) { arithmetic<i32, u32>(t, t.u(0), t.u(1), t.u(2)); }
KERNEL(integers_64) { arithmetic<i64, u64>(t, t.ul(0), t.ul(1), t.ul(2)); }

template <class T> __device__ u32 relations(T a, T b) {
    return (a < b) | (a <= b) << 1 | (a == b) << 2 | (a != b) << 3 | (a >= b) << 4 | (a > b) << 5;
}

KERNEL(integer_comparisons) {
    t << relations(t.u(0), t.u(1)) << relations(t.i(0), t.i(1)) << relations(t.ul(0), t.ul(1)) << relations(t.l(0), t.l(1));
    t << relations<i16>(t.u(0), t.u(1)) << relations<u16>(t.u(0), t.u(1));
    u32 a = t.u(0), b = t.u(1), c = t.u(2);
    t << R2("set.lo.u32.u32", a, b) << R2("set.ge.s32.s32", a, b) << ASM(float, "f", "set.ne.f32.b32 %0, %1, %2;", "r"(a), "r"(b));
    t << R3("slct.u32.s32", a, b, c) << R1("cnot.b32", a);
    t << ASM(u32, "r", "{ .reg .pred p, q, r; setp.gt.s32 r, %3, 0; setp.lt.xor.s32 p|q, %1, %2, !r; selp.u32 %0, 2, 4, p; @q add.u32 %0, %0, 1; }", "r"(a), "r"(b), "r"(c));
}

KERNEL(constant_divisors) {
    t << t.u(0) / 7 << t.u(0) % 10 << t.i(0) / 7 << t.i(0) % -3 << t.i(0) / 16 << t.ul(0) / 1000003 << t.l(0) / -9 << t.l(0) % 60;
    t << u16(t.u(0)) / 5 << i16(t.u(0)) % 11;
}

KERNEL(products) {
    u32 a = t.u(0), b = t.u(1), c = t.u(2);
    t << __umulhi(a, b) << __mulhi(a, b) << __umul64hi(t.ul(0), t.ul(1)) << __mul64hi(t.l(0), t.l(1));
    t << u64(a) * b << i64(i32(a)) * i32(b) << __mul24(a, b) << __umul24(a, b);
    t << R2("mul24.hi.s32", a, b) << R3("mad24.hi.u32", a, b, c) << R3("mad24.lo.s32", a, b, c) << R3("mad.hi.s32", a, b, c);
    t << R3("mad.hi.sat.s32", a, b, c) << ASM(u64, "l", "mad.wide.s32 %0, %1, %2, %3;", "r"(a), "r"(b), "l"(t.ul(2)));
    t << ASM(u32, "r", "mul.wide.s16 %0, %1, %2;", "h"(u16(a)), "h"(u16(b))) << ASM(u16, "h", "mul.hi.u16 %0, %1, %2;", "h"(u16(a)), "h"(u16(b)));
}

KERNEL(carries) {
    u32 a = t.u(0), b = t.u(1), c = t.u(2), x, y, z;
    asm("add.cc.u32 %0, %3, %4; addc.cc.u32 %1, %4, %5; addc.u32 %2, 0, 0;" : "=&r"(x), "=&r"(y), "=r"(z) : "r"(a), "r"(b), "r"(c));
    t << x << y << z;
    asm("sub.cc.u32 %0, %3, %4; subc.cc.u32 %1, %4, %5; subc.u32 %2, 0, 0;" : "=&r"(x), "=&r"(y), "=r"(z) : "r"(a), "r"(b), "r"(c));
    t << x << y << z;
    asm("mad.lo.cc.u32 %0, %3, %4, %5; madc.hi.cc.u32 %1, %3, %4, %5; madc.lo.u32 %2, %3, %3, 0;" : "=&r"(x), "=&r"(y), "=r"(z) : "r"(a), "r"(b), "r"(c));
    t << x << y << z << R2("add.sat.s32", a, b) << R2("sub.sat.s32", a, b);
}

// NVRTC needs `--device-int128` for this.
KERNEL(integers_128) {
    using u128 = unsigned __int128;
    u128 a = u128(t.ul(0)) << 64 | t.ul(1), b = u128(t.u(0)) << 64 | t.ul(2) | 1;
    for (u128 value : {a + b, a - b, a * b, a / b, a >> t.u(1) % 128}) t << u64(value) << u64(value >> 64);
}

KERNEL(bit_counts) {
    u32 a = t.u(0);
    u64 b = t.ul(0);
    t << __popc(a) << __popcll(b) << __clz(a) << __clzll(b) << __ffs(a) << __ffsll(b) << __brev(a) << __brevll(b);
    t << R1("bfind.u32", a) << R1("bfind.s32", a) << R1("bfind.shiftamt.u32", a) << ASM(u32, "r", "bfind.shiftamt.s64 %0, %1;", "l"(b));
    t << __fns(a, t.u(1) % 32, i32(t.noise() % 9) - 4);
}

KERNEL(bit_fields) {
    u32 a = t.u(0), b = t.u(1), start = t.noise() % 70, len = t.noise() / 70 % 70;
    t << R3("bfe.u32", a, start, len) << R3("bfe.s32", a, start, len);
    t << ASM(u64, "l", "bfe.s64 %0, %1, %2, %3;", "l"(t.ul(0)), "r"(start), "r"(len));
    t << ASM(u32, "r", "bfi.b32 %0, %1, %2, %3, %4;", "r"(a), "r"(b), "r"(start), "r"(len));
    t << ASM(u64, "l", "bfi.b64 %0, %1, %2, %3, %4;", "l"(t.ul(0)), "l"(t.ul(1)), "r"(start), "r"(len));
    t << R2("bmsk.clamp.b32", start, len) << R2("bmsk.wrap.b32", start, len) << R2("szext.clamp.s32", a, len) << R2("szext.wrap.u32", a, len);
    t << ASM(u32, "r", "lop3.b32 %0, %1, %2, %3, 0x6a;", "r"(a), "r"(b), "r"(t.u(2)));
}

KERNEL(long_shifts) {
    u32 a = t.u(0), b = t.u(1), by = t.noise() % 80;
    t << R2("shl.b32", a, by) << R2("shr.u32", a, by) << R2("shr.s32", a, by);
    t << ASM(u64, "l", "shl.b64 %0, %1, %2;", "l"(t.ul(0)), "r"(by)) << ASM(u64, "l", "shr.s64 %0, %1, %2;", "l"(t.ul(0)), "r"(by));
    t << ASM(u16, "h", "shr.s16 %0, %1, %2;", "h"(u16(a)), "r"(by));
    t << __funnelshift_l(a, b, by) << __funnelshift_lc(a, b, by) << __funnelshift_r(a, b, by) << __funnelshift_rc(a, b, by);
    t << (t.ul(0) << 13 | t.ul(0) >> 51);
}

KERNEL(byte_permutations) {
    u32 a = t.u(0), b = t.u(1), c = t.noise();
    t << __byte_perm(a, b, c) << R3("prmt.b32", a, b, c) << R3("prmt.b32.f4e", a, b, c) << R3("prmt.b32.b4e", a, b, c);
    t << R3("prmt.b32.rc8", a, b, c) << R3("prmt.b32.ecl", a, b, c) << R3("prmt.b32.ecr", a, b, c) << R3("prmt.b32.rc16", a, b, c);
    t << ASM(u64, "l", "{ .reg .b16 a, b, c, d; mov.b64 {a, b, c, d}, %1; mov.b64 %0, {d, a, c, b}; }", "l"(t.ul(0)));
}

KERNEL(packed_integers) {
    u32 a = t.u(0), b = t.u(1), c = t.u(2);
    t << __sad(a, b, c) << __usad(a, b, c) << __hadd(i32(a), i32(b)) << __urhadd(a, b);
    t << R3("dp4a.u32.s32", a, b, c) << R3("dp4a.s32.s32", a, b, c) << R3("dp2a.lo.s32.u32", a, b, c) << R3("dp2a.hi.u32.u32", a, b, c);
}

KERNEL(video_instructions) {
    u32 a = t.u(0), b = t.u(1);
    t << __vadd2(a, b) << __vsub4(a, b) << __vaddss4(a, b) << __vsubus2(a, b) << __vavgu4(a, b) << __vavgs2(a, b) << __vhaddu4(a, b);
    t << __vabsdiffu4(a, b) << __vabsdiffs2(a, b) << __vsadu4(a, b) << __vsads2(a, b) << __vmaxs4(a, b) << __vminu2(a, b);
    t << __vcmpgts4(a, b) << __vcmpeq2(a, b) << __vsetleu4(a, b) << __vabsss2(a) << __vneg4(a) << __vabs4(a);
}

KERNEL(integer_conversions) {
    u32 a = t.u(0);
    t << i64(i8(a)) << i64(i16(a)) << i64(i32(a)) << u8(a) << u16(a) << i32(t.ul(0)) << i8(t.ul(0));
    t << R1("cvt.sat.u8.s32", a) << R1("cvt.sat.s8.s32", a) << R1("cvt.sat.s16.u32", a) << R1("cvt.sat.u32.s32", a) << R1("cvt.s32.s8", a);
    t << ASM(u32, "r", "cvt.sat.s32.s64 %0, %1;", "l"(t.ul(0))) << ASM(u64, "l", "cvt.sat.u64.s16 %0, %1;", "h"(u16(a)));
}
