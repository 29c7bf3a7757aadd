// The forces of one task, each pair once. A block is one warp, which holds the rows in registers while the columns pass by.
#pragma once

#include "nbody_task.cuh"

// The rows that each lane holds.
constexpr int HELD = 8;

// A whole system pulls with about 1, so a task's sum as large as this comes from a close pair.
constexpr float STRONG_PULL = 1;
// One as small as this needs digits below 2^-40.
constexpr float WEAK_PULL = 1.0f / (1 << 20);

// Past the end stand massless copies of the last body.
template <class Real> __device__ __forceinline__ Point<Real> load(const Side& side, unsigned body) {
    Point<double> point = side.points[min(body, side.end - 1)];
    return {Real(point.x), Real(point.y), Real(point.z), body < side.end ? Real(point.mass) : 0};
}

// The pull of all of `others` on one body, from the unrounded positions. The whole warp works on it.
__device__ __forceinline__ Vector<float> pull_in_f64(const Point<double>* body, const Side& others, double softening2) {
    Point<double> point = *body;
    Vector<double> pull = {};
#pragma unroll 1
    for (unsigned j = others.begin + threadIdx.x; j < others.end; j += WARP) {
        Point<double> other = others.points[j];
        Vector<double> d = between(point, other);
        double strength = CUBE_FACTOR<double> * other.mass * inverse_cube(softened_square(d, softening2));
        add_scaled(pull, others.points + j == body ? 0 : strength, d);
    }
    return {float(warp_sum(pull.x)), float(warp_sum(pull.y)), float(warp_sum(pull.z))};
}

// Adds each lane's `pull`, which came from `others`, to the sums of the 32 bodies of `side` from `first` on.
template <class Real>
__device__ __forceinline__ void settle(Vector<Real> pull, const Side& side, unsigned first, const Side& others, const Tasks& tasks) {
    unsigned body = first + threadIdx.x;
    if constexpr (sizeof(Real) == sizeof(float)) {
        float size = fabs(pull.x) + fabs(pull.y) + fabs(pull.z);
        if (__all_sync(ALL_LANES, body < side.end && size >= WEAK_PULL && size < STRONG_PULL)) return add_rounded(side.sums, body, pull);

        // Rounding to f32 spoils the distance of a close pair, or makes it zero. That is rare, so do those sums again.
        bool is_spoilt = body < side.end && !(size < STRONG_PULL);
#pragma unroll 1
        for (unsigned lanes = __ballot_sync(ALL_LANES, is_spoilt); lanes; lanes &= lanes - 1) {
            unsigned lane = __ffs(lanes) - 1;
            Vector<float> again = pull_in_f64(side.points + first + lane, others, tasks.softening2);
            if (lane == threadIdx.x) pull = again;
        }
    }
    if (body >= side.end) return;
    add_term(side.sums, body, 0, pull.x * CUBE_FACTOR<Real>);
    add_term(side.sums, body, 1, pull.y * CUBE_FACTOR<Real>);
    add_term(side.sums, body, 2, pull.z * CUBE_FACTOR<Real>);
}

// The rows that a lane holds, 32 apart, and the pulls on them so far.
template <class Real> struct Tile {
    Point<Real> points[HELD];
    Vector<Real> pulls[HELD];

    // Meets `count` bodies of this very tile, one-sidedly. The first is `distance` rows after this lane's first.
    __device__ __forceinline__ void meet_own(const Point<Real>* staged, int count, int distance, Real softening2) {
#pragma unroll 1
        for (int j = 0; j < count; j++) {
            Point<Real> other = staged[j];
#pragma unroll
            for (int k = 0; k < HELD; k++) {
                Vector<Real> d = between(points[k], other);
                Real strength = other.mass * inverse_cube(softened_square(d, softening2));
                add_scaled(pulls[k], distance + j == k * WARP ? 0 : strength, d);
            }
        }
    }

    // Meets 32 columns, and returns the tile's pull on this lane's column. Each lane starts at its own column,
    // and a column's sum follows it from lane to lane until it is home again.
    //
    // In f32 the register banks limit this loop, so the mere order of operands moves it by several percent:
    // run the benchmark after any change.
    __device__ __forceinline__ Vector<Real> meet(const Point<Real>* staged, unsigned lane, Real softening2) {
        Vector<Real> push = {};
#pragma unroll 2
        for (int j = 0; j < WARP; j++) {
            Point<Real> other = staged[lane + j];
#pragma unroll
            for (int k = 0; k < HELD; k++) {
                Vector<Real> d = between(points[k], other);
                Real cube = inverse_cube(softened_square(d, softening2));
                add_scaled(pulls[k], cube * other.mass, d);
                add_scaled(push, cube * points[k].mass, d);
            }
            push = {from_next_lane(push.x), from_next_lane(push.y), from_next_lane(push.z)};
        }
        return {-push.x, -push.y, -push.z};
    }

    static __device__ __forceinline__ Real from_next_lane(Real value) { return __shfl_sync(ALL_LANES, value, threadIdx.x + 1); }
};

template <class Real>
__device__ __forceinline__ void add_forces(Side rows, Side columns, const Tasks& tasks, Real softening2) {
    // 32 columns twice over, so that a lane reads on from its own without wrapping.
    __shared__ Point<Real> staged[2 * WARP];
    __shared__ Vector<Real> pulls[HELD][WARP];

    if (!find_task(tasks, HELD * WARP, rows, columns)) return;

    unsigned lane = threadIdx.x;
    Tile<Real> tile = {};
#pragma unroll
    for (int k = 0; k < HELD; k++) tile.points[k] = load<Real>(rows, rows.begin + k * WARP + lane);

    auto stage = [&](unsigned first) {
        __syncwarp();
        staged[lane] = staged[lane + WARP] = load<Real>(columns, first + lane);
        __syncwarp();
    };
    unsigned first = columns.begin;
    unsigned own_end = tasks.columns ? 0 : min(rows.end, columns.end);
    for (; first < own_end; first += WARP) {
        stage(first);
        tile.meet_own(staged, min(own_end - first, WARP), first - rows.begin - lane, softening2);
    }
    for (; first < columns.end; first += WARP) {
        stage(first);
        settle(tile.meet(staged, lane, softening2), columns, first, rows, tasks);
    }

    // Registers cannot be indexed, and `settle` is too long to unroll.
#pragma unroll
    for (int k = 0; k < HELD; k++) pulls[k][lane] = tile.pulls[k];
#pragma unroll 1
    for (unsigned k = 0; rows.begin + k * WARP < rows.end; k++) settle(pulls[k][lane], rows, rows.begin + k * WARP, columns, tasks);
}
