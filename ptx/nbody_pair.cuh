// What two bodies do to each other, with gravity 1.
#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0u;

template <class Real> struct Vector {
    Real x, y, z;
};

// A body as the force kernels see it: scaled so that the system's mass and size are near 1.
template <class Real> struct alignas(16) Point {
    Real x, y, z, mass;
};

template <class Real> __device__ __forceinline__ Vector<Real> between(Point<Real> from, Point<Real> to) {
    return {to.x - from.x, to.y - from.y, to.z - from.z};
}

template <class Real> __device__ __forceinline__ Real softened_square(Vector<Real> d, Real softening2) {
    return fma(d.x, d.x, fma(d.y, d.y, fma(d.z, d.z, softening2)));
}

template <class Real> __device__ __forceinline__ void add_scaled(Vector<Real>& sum, Real factor, Vector<Real> d) {
    sum = {fma(d.x, factor, sum.x), fma(d.y, factor, sum.y), fma(d.z, factor, sum.z)};
}

// The sum over a warp, in a fixed order. Every lane gets it.
__device__ __forceinline__ double warp_sum(double value) {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

// The hardware's estimate of r2^(-1/2): 22 bits in f32, and about 20 in f64.
__device__ __forceinline__ float estimate_inverse(float r2) {
    float y;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(r2));
    return y;
}

__device__ __forceinline__ double estimate_inverse(double r2) {
    double y;
    asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(r2));
    return y;
}

// r2^(-1/2). With e = 1 - r2 y², it is y (1 + e/2 + 3e²/8 + ...), and e³ is below the last bit.
__device__ __forceinline__ double inverse(double r2) {
    double y = estimate_inverse(r2), e = fma(-r2, y * y, 1.0);
    return fma(y * e, fma(e, 0.375, 0.5), y);
}

// `inverse_cube` leaves out this factor, which is applied once to a whole sum.
template <class Real> constexpr Real CUBE_FACTOR = sizeof(Real) == sizeof(double) ? 15.0 / 8 : 1;

__device__ __forceinline__ float inverse_cube(float r2) {
    float y = estimate_inverse(r2);
    return y * y * y;
}

// r2^(-3/2) is y³ (1 + 3e/2 + 15e²/8 + ...). Completing the square, to 15/8 ((e + 2/5)² + 28/75), saves a multiplication.
__device__ __forceinline__ double inverse_cube(double r2) {
    double y = estimate_inverse(r2), y2 = y * y, shifted = fma(-r2, y2, 7.0 / 5);
    return y2 * y * fma(shifted, shifted, 28.0 / 75);
}
