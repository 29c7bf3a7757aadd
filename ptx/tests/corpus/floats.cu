#include "corpus.cuh"

#define ROUNDED(name, ...) t << name##_rn(__VA_ARGS__) << name##_rz(__VA_ARGS__) << name##_rd(__VA_ARGS__) << name##_ru(__VA_ARGS__)

KERNEL(singles_rounded) {
    float a = t.f(0), b = t.f(1), c = t.f(2);
    ROUNDED(__fadd, a, b), ROUNDED(__fsub, a, b), ROUNDED(__fmul, a, b), ROUNDED(__fmaf, a, b, c);
    ROUNDED(__fdiv, a, b), ROUNDED(__frcp, a), ROUNDED(__fsqrt, a), ROUNDED(__fmaf, a, b, -__fmul_rn(a, b));
}

KERNEL(doubles_rounded) {
    double a = t.d(0), b = t.d(1), c = t.d(2);
    ROUNDED(__dadd, a, b), ROUNDED(__dsub, a, b), ROUNDED(__dmul, a, b), ROUNDED(__fma, a, b, c);
    ROUNDED(__ddiv, a, b), ROUNDED(__drcp, a), ROUNDED(__dsqrt, a), ROUNDED(__fma, a, b, -__dmul_rn(a, b));
}

KERNEL(flushed_and_saturated) {
    float a = t.f(0), b = t.f(1), c = t.f(2);
    t << F2("add.rn.ftz.f32", a, b) << F2("sub.rz.ftz.f32", a, b) << F2("mul.rn.ftz.f32", a, b) << F3("fma.rn.ftz.f32", a, b, c);
    t << F2("div.rn.ftz.f32", a, b) << F1("sqrt.rn.ftz.f32", a) << F1("rcp.rn.ftz.f32", a) << F1("abs.ftz.f32", a) << F1("neg.ftz.f32", a);
    t << F2("min.ftz.f32", a, b) << F2("add.rn.sat.f32", a, b) << F2("mul.rp.ftz.sat.f32", a, b) << F3("fma.rm.sat.f32", a, b, c);
    t << __saturatef(a) << F1("cvt.ftz.f32.f32", a) << F1("cvt.rpi.ftz.f32.f32", a) << F2("set.eq.ftz.f32.f32", a, b);
    t << ASM(double, "d", "cvt.ftz.f64.f32 %0, %1;", "f"(a)) << ASM(float, "f", "cvt.rn.ftz.f32.f64 %0, %1;", "d"(t.d(0)));
}

template <class Real> __device__ void exact_functions(Thread& t, Real a, Real b) {
    t << -a << fabs(a) << fmin(a, b) << fmax(a, b) << copysign(a, b) << fdim(a, b);
    t << floor(a) << ceil(a) << trunc(a) << rint(a) << round(a);
    t << ((a < b) | (a <= b) << 1 | (a == b) << 2 | (a != b) << 3 | !(a < b) << 4 | !(a >= b) << 5 | (a < b || a > b) << 6);
    t << (isnan(a) | isinf(a) << 1 | isfinite(a) << 2 | bool(signbit(a)) << 3);
}

KERNEL(singles_exact) { exact_functions(t, t.f(0), t.f(1)); }
KERNEL(doubles_exact) { exact_functions(t, t.d(0), t.d(1)); }

template <class Real> __device__ void parts(Thread& t, Real a, Real b) {
    int exponent;
    Real whole;
    t << frexp(a, &exponent) << modf(a, &whole);
    t << exponent << whole << ldexp(a, t.noise() % 300 - 150) << ilogb(a) << nextafter(a, b) << fmod(a, b) << remainder(a, b);
}

KERNEL(singles_in_parts) { parts(t, t.f(0), t.f(1)); }
KERNEL(doubles_in_parts) { parts(t, t.d(0), t.d(1)); }

#define CLASS(name, to, value) ASM(u32, "r", "{ .reg .pred p; testp." name " p, %1; selp.u32 %0, 1, 0, p; }", to(value))

KERNEL(float_classes) {
    float a = t.f(0), b = t.f(1);
    t << CLASS("finite.f32", "f", a) << CLASS("infinite.f32", "f", a) << CLASS("number.f32", "f", a) << CLASS("notanumber.f32", "f", a);
    t << CLASS("normal.f32", "f", a) << CLASS("subnormal.f32", "f", a) << CLASS("normal.f64", "d", t.d(0)) << CLASS("subnormal.f64", "d", t.d(0));
    t << F2("set.nan.f32.f32", a, b) << F2("set.num.f32.f32", a, b) << F2("set.equ.f32.f32", a, b) << F3("slct.f32.f32", a, b, t.f(2));
    // The NaNs that arithmetic makes from numbers.
    t << __float_as_uint(__fdiv_rn(0, float(t.id / THREADS))) << __double_as_longlong(__dmul_rn(1 / double(t.id / THREADS), 0));
}

KERNEL(floats_to_integers) {
    float a = t.f(0);
    double b = t.d(0);
    ROUNDED(__float2int, a), ROUNDED(__float2uint, a), ROUNDED(__float2ll, a), ROUNDED(__float2ull, a);
    ROUNDED(__double2int, b), ROUNDED(__double2uint, b), ROUNDED(__double2ll, b), ROUNDED(__double2ull, b);
    t << ASM(u16, "h", "cvt.rzi.s16.f32 %0, %1;", "f"(a)) << ASM(u16, "h", "cvt.rni.u16.f64 %0, %1;", "d"(b));
    t << ASM(u32, "r", "cvt.rni.sat.u8.f32 %0, %1;", "f"(a)) << ASM(u32, "r", "cvt.rmi.s8.f32 %0, %1;", "f"(a));
}

KERNEL(integers_to_floats) {
    ROUNDED(__int2float, t.i(0)), ROUNDED(__uint2float, t.u(0)), ROUNDED(__ll2float, t.l(0)), ROUNDED(__ull2float, t.ul(0));
    ROUNDED(__ll2double, t.l(0)), ROUNDED(__ull2double, t.ul(0));
    t << double(t.i(0)) << double(t.u(0)) << float(i16(t.u(0))) << double(u8(t.u(0)));
}

KERNEL(between_floats) {
    ROUNDED(__double2float, t.d(0));
    t << double(t.f(0)) << __hiloint2double(__double2hiint(t.d(0)), __double2loint(t.d(1)));
}
