// The kernels of `src/nbody`. `kernels.rs` there mirrors the structs and the sizes of the tiles.
#include "nbody_forces.cuh"

struct Body {
    double mass;
    Vector<double> position, velocity;
};

// How a body becomes a point. Both scales are powers of two.
struct Placement {
    Vector<double> origin;
    double length_scale, mass_scale;
};

constexpr int POTENTIAL_TILE = 128;

__device__ __forceinline__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ __forceinline__ bool is_finite(Vector<double> v) { return isfinite(v.x) && isfinite(v.y) && isfinite(v.z); }

// The bounds make room for 12 and 16 warps on a multiprocessor.
extern "C" __global__ void __launch_bounds__(WARP, 12)
    forces_f64(const Point<double>* rows, Sums* row_sums, const Point<double>* columns, Sums* column_sums, Tasks tasks) {
    add_forces<double>({rows, row_sums}, {columns, column_sums}, tasks, tasks.softening2);
}

extern "C" __global__ void __launch_bounds__(WARP, 16)
    forces_f32(const Point<double>* rows, Sums* row_sums, const Point<double>* columns, Sums* column_sums, Tasks tasks) {
    add_forces<float>({rows, row_sums}, {columns, column_sums}, tasks, tasks.softening2_f32);
}

// Adds the potential energy of each pair, times `scale` and without its sign, to the first axis of the row's sum.
extern "C" __global__ void __launch_bounds__(POTENTIAL_TILE)
    potential(const Point<double>* row_points, Sums* row_sums, const Point<double>* column_points, Tasks tasks, double scale) {
    Side rows = {row_points, row_sums}, columns = {column_points};
    unsigned row = thread_index();
    if (!find_task(tasks, POTENTIAL_TILE, rows, columns) || row >= rows.end) return;
    Point<double> point = rows.points[row];
    unsigned first = tasks.columns ? 0 : row + 1;
    double sum = 0;
#pragma unroll 4
    for (unsigned j = columns.begin; j < columns.end; j++) {
        Point<double> other = columns.points[j];
        double nearness = inverse(softened_square(between(point, other), tasks.softening2));
        sum = fma(other.mass, j < first ? 0 : nearness, sum);
    }
    add_term(rows.sums, row, 0, sum * (point.mass * scale));
}

// Adds sums that have come home to those that stayed, word by word.
extern "C" __global__ void merge(const unsigned long long* from, unsigned long long* into, unsigned words) {
    unsigned i = thread_index();
    if (i < words) into[i] += from[i];
}

// The first half of a step, and the points that follow from it.
extern "C" __global__ void kick_and_drift(Body* bodies, const Vector<double>* accelerations, Point<double>* points, unsigned count,
                                          double dt, Placement placement) {
    unsigned i = thread_index();
    if (i >= count) return;
    Body body = bodies[i];
    if (dt != 0) {
        add_scaled(body.velocity, dt / 2, accelerations[i]);
        add_scaled(body.position, dt, body.velocity);
        bodies[i] = body;
    }
    Vector<double> p = body.position, o = placement.origin;
    double scale = placement.length_scale;
    points[i] = {(p.x - o.x) * scale, (p.y - o.y) * scale, (p.z - o.z) * scale, body.mass * placement.mass_scale};
}

// The second half of a step. The first step to leave a number that is not finite puts its `mark` in `failure`.
extern "C" __global__ void kick(Body* bodies, Vector<double>* accelerations, const Sums* sums, unsigned count, double dt, double unit,
                                unsigned long long* failure, unsigned long long mark) {
    unsigned i = thread_index();
    if (i >= count) return;
    Body body = bodies[i];
    Vector<double> acceleration = {read_sum(sums, i, 0) * unit, read_sum(sums, i, 1) * unit, read_sum(sums, i, 2) * unit};
    accelerations[i] = acceleration;
    if (dt != 0) {
        add_scaled(body.velocity, dt / 2, acceleration);
        bodies[i].velocity = body.velocity;
    }
    if (!(is_finite(acceleration) && is_finite(body.velocity) && is_finite(body.position))) atomicCAS(failure, 0, mark);
}

// The energy of each 32 bodies, after `potential`.
extern "C" __global__ void energies(const Body* bodies, const Sums* sums, double* totals, unsigned count, double unit) {
    unsigned i = thread_index();
    double energy = 0;
    if (i < count) {
        Vector<double> v = bodies[i].velocity;
        energy = fma(bodies[i].mass / 2, softened_square(v, 0.0), -unit * read_sum(sums, i, 0));
    }
    energy = warp_sum(energy);
    if (i < count && i % WARP == 0) totals[i / WARP] = energy;
}
