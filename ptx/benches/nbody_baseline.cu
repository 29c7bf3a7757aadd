// The textbook kernel, in the manner of NVIDIA's N-body sample: a thread a body, tiles in shared memory, each pair twice.
constexpr int TILE = 256;

template <class Real> struct alignas(16) Quad {
    Real x, y, z, mass;
};

template <class Real>
__device__ __forceinline__ void step(const Quad<Real>* positions, Quad<Real>* moved, Quad<Real>* velocities, unsigned count,
                                     Real dt, Real softening2) {
    __shared__ Quad<Real> tile[TILE];
    unsigned i = blockIdx.x * TILE + threadIdx.x;
    Quad<Real> p = positions[min(i, count - 1)];
    Real ax = 0, ay = 0, az = 0;
    for (unsigned first = 0; first < count; first += TILE) {
        __syncthreads();
        tile[threadIdx.x] = first + threadIdx.x < count ? positions[first + threadIdx.x] : Quad<Real>{};
        __syncthreads();
#pragma unroll 32
        for (int j = 0; j < TILE; j++) {
            Quad<Real> q = tile[j];
            Real x = q.x - p.x, y = q.y - p.y, z = q.z - p.z;
            Real inverse = rsqrt(x * x + y * y + z * z + softening2);
            Real strength = q.mass * (inverse * inverse * inverse);
            ax += strength * x, ay += strength * y, az += strength * z;
        }
    }
    if (i >= count) return;
    Quad<Real> v = velocities[i];
    velocities[i] = v = {v.x + ax * dt, v.y + ay * dt, v.z + az * dt};
    moved[i] = {p.x + v.x * dt, p.y + v.y * dt, p.z + v.z * dt, p.mass};
}

extern "C" __global__ void step_f32(const Quad<float>* positions, Quad<float>* moved, Quad<float>* velocities, unsigned count,
                                    double dt, double softening2) {
    step<float>(positions, moved, velocities, count, dt, softening2);
}

extern "C" __global__ void step_f64(const Quad<double>* positions, Quad<double>* moved, Quad<double>* velocities, unsigned count,
                                    double dt, double softening2) {
    step<double>(positions, moved, velocities, count, dt, softening2);
}
