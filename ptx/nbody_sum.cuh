// Sums of floats that come out the same in any order: fixed-point numbers of 220 bits.
//
// A number is LIMBS signed digits of LIMB_BITS bits, each in a 64-bit word. The spare bits take the carries
// of 2^20 additions, so an addition is a few independent atomics. Digit 0 counts in 2^-128, and a term may be
// as large as 2^91.
#pragma once

#include "nbody_pair.cuh"

constexpr int LIMBS = 5;
constexpr int LIMB_BITS = 44;
constexpr double RADIX = 1ll << LIMB_BITS;
// Terms below 8, which are nearly all, start at this digit. It counts in 2^-40.
constexpr int USUAL_LIMB = 2;
constexpr double USUAL_SCALE = 1ll << 40;

// The sums of 32 bodies, interleaved so that a warp's atomics fall side by side.
struct Sums {
    unsigned long long limbs[3][LIMBS][WARP];
    // How many terms were too large, or not numbers.
    unsigned long long lost[WARP];
};

// Adds `term` to one axis of a body's sum. Nothing is rounded above 2^-128.
template <class Real> __device__ __forceinline__ void add_term(Sums* sums, unsigned body, int axis, Real term) {
    Sums& group = sums[body / WARP];
    int limb = USUAL_LIMB;
    term *= Real(USUAL_SCALE);
#pragma unroll 1
    while (!(fabs(term) < Real(RADIX / 2))) {
        if (++limb == LIMBS) {
            atomicAdd(&group.lost[body % WARP], 1);
            return;
        }
        term *= Real(1 / RADIX);
    }
#pragma unroll 1
    do {
        Real digit = rint(term);
        atomicAdd(&group.limbs[axis][limb][body % WARP], (long long)digit);
        term = (term - digit) * Real(RADIX);
    } while (term != 0 && --limb >= 0);
}

// Adds a vector below 8 to a body's sum, rounded to 2^-40.
__device__ __forceinline__ void add_rounded(Sums* sums, unsigned body, Vector<float> terms) {
    auto& limbs = sums[body / WARP].limbs;
    atomicAdd(&limbs[0][USUAL_LIMB][body % WARP], llrintf(terms.x * float(USUAL_SCALE)));
    atomicAdd(&limbs[1][USUAL_LIMB][body % WARP], llrintf(terms.y * float(USUAL_SCALE)));
    atomicAdd(&limbs[2][USUAL_LIMB][body % WARP], llrintf(terms.z * float(USUAL_SCALE)));
}

// One axis of a body's sum. It is not a number if a term has been lost.
__device__ __forceinline__ double read_sum(const Sums* sums, unsigned body, int axis) {
    const Sums& group = sums[body / WARP];
    if (group.lost[body % WARP] != 0) return NAN;
    // Carry first: digits that cancel must do so before anything is rounded.
    double sum = 0, unit = 1 / (USUAL_SCALE * RADIX * RADIX);
    long long carry = 0;
#pragma unroll
    for (int limb = 0; limb < LIMBS; limb++) {
        long long word = group.limbs[axis][limb][body % WARP] + carry;
        carry = (word + (1ll << (LIMB_BITS - 1))) >> LIMB_BITS;
        sum = fma(double(word - carry * (1ll << LIMB_BITS)), unit, sum);
        unit *= RADIX;
    }
    return fma(double(carry), unit, sum);
}
