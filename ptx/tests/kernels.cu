// Small kernels for the runtime's own tests.
#include <cstdint>

static __device__ size_t thread_index() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// Every input changes the result, so a stale or early read shows. An input of length 0 is unused.
extern "C" __global__ void mix(uint32_t* out, size_t n, const uint32_t* a, size_t a_len,
                               const uint32_t* b, size_t b_len, uint32_t salt, uint32_t reads_out) {
    size_t i = thread_index();
    if (i >= n) return;
    uint32_t value = salt + uint32_t(i);
    if (reads_out) value = value * 31 + out[i];
    if (a_len) value = value * 33 + a[uint32_t(i) % uint32_t(a_len)];
    if (b_len) value = value * 35 + b[uint32_t(i) % uint32_t(b_len)];
    out[i] = value;
}

extern "C" __global__ void add(uint32_t* values, size_t n, uint32_t amount) {
    size_t i = thread_index();
    if (i < n) values[i] += amount;
}

// Takes time in proportion to `rounds`.
extern "C" __global__ void churn(uint32_t* value, uint32_t rounds) {
    uint32_t x = *value;
    for (uint32_t round = 0; round < rounds; round++) x = (x ^ (x >> 15)) * 0x2c1b3c6d + round;
    *value = x;
}

extern "C" __global__ void poke(uint32_t* values, int64_t index) { values[index] = 1; }

struct Volume {
    uint32_t width, height, depth;
    uint8_t flags[4];
    double scale;
};

extern "C" __global__ void fill_volume(uint8_t tag, Volume volume, double* out) {
    uint32_t x = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t y = blockIdx.y * blockDim.y + threadIdx.y;
    uint32_t z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x >= volume.width || y >= volume.height || z >= volume.depth) return;
    out[(z * volume.height + y) * volume.width + x] =
        volume.scale * (x + 100 * y + 10000 * z) + tag + volume.flags[3];
}

// One block reverses `n` values by way of dynamic shared memory.
extern "C" __global__ void reverse(uint32_t* values, uint32_t n) {
    extern __shared__ uint32_t staged[];
    for (uint32_t i = threadIdx.x; i < n; i += blockDim.x) staged[i] = values[i];
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < n; i += blockDim.x) values[i] = staged[n - 1 - i];
}

extern "C" __global__ void address_of(const uint32_t* view, uint64_t* out) { *out = uint64_t(view); }

extern "C" __global__ void add_at_once(uint32_t* values, size_t n, uint32_t amount) {
    size_t i = thread_index();
    if (i < n) atomicAdd_system(&values[i], amount);
}

// Two of these see each other only if they run at the same time.
extern "C" __global__ void meet(uint32_t* arrived, uint32_t* seen, uint32_t patience) {
    atomicAdd_system(arrived, 1);
    uint32_t count = 0;
    for (uint32_t look = 0; look < patience && count < 2; look++) count = atomicAdd_system(arrived, 0);
    *seen = count;
}
