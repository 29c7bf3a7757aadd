// The bounds are those of the PTX manual and, twice over as both sides err, of the CUDA maths library.
#include "corpus.cuh"

KERNEL(approximate_instructions) {
    float a = t.f(0), b = t.f(1), angle = (t.noise() % 6283) / 1000.f - 3.14f;
    t.near(F1("rcp.approx.f32", a), 1), t.near(F1("rcp.approx.ftz.f32", a), 1);
    t.near(F1("sqrt.approx.f32", a), 2), t.near(F1("rsqrt.approx.f32", a), 3), t.near(F1("rsqrt.approx.ftz.f32", a), 3);
    t.near(F2("div.approx.f32", a, b), 2), t.near(F2("div.full.f32", a, b), 2);
    t.near(F1("ex2.approx.f32", a), 2), t.near(F1("ex2.approx.ftz.f32", a), 2), t.near(F1("lg2.approx.f32", a), 2, 0x1p-22f);
    t.near(F1("sin.approx.f32", angle), 0, 0x1p-20f), t.near(F1("cos.approx.f32", angle), 0, 0x1p-20f);
}

KERNEL(approximate_double_instructions) {
    double a = t.d(0);
    t.near(ASM(double, "d", "rcp.approx.ftz.f64 %0, %1;", "d"(a)), 0x1p33f);
    t.near(ASM(double, "d", "rsqrt.approx.ftz.f64 %0, %1;", "d"(a)), 0x1p33f);
    t.near(ASM(double, "d", "rsqrt.approx.f64 %0, %1;", "d"(a)), 2);
}

template <class Real> __device__ void exponentials(Thread& t, Real a, Real b) {
    t.near(exp(a), 4), t.near(expm1(a), 2), t.near(log(a), 2), t.near(log1p(a), 2), t.near(pow(a, b), 8);
    t.near(tanh(a), 4), t.near(cbrt(a), 2), t.near(hypot(a, b), 6), t.near(erf(a), 4);
}

template <class Real> __device__ void angles(Thread& t, Real a, Real b) {
    t.near(sin(a), 4), t.near(tan(a), 8), t.near(acos(a), 4), t.near(atan2(a, b), 6);
}

KERNEL(approximate_single_exponentials) { exponentials(t, t.f(0), t.f(2)); }
KERNEL(approximate_double_exponentials) { exponentials(t, t.d(0), t.d(2)); }
KERNEL(approximate_single_angles) { angles(t, t.f(0), t.f(2)); }
KERNEL(approximate_double_angles) { angles(t, t.d(0), t.d(2)); }

KERNEL(approximate_statistics) {
    t.near(erfcf(t.f(0)), 8), t.near(erfinvf(t.f(0)), 4), t.near(tgammaf(t.f(0)), 10), t.near(sinpif(t.f(0)), 2);
}
