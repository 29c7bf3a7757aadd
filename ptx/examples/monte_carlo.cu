// Prices European calls by sampling the share's price at expiry.
#include <cstdint>

constexpr unsigned THREADS = 256;

struct Market {
    float spot, rate, volatility, years;
};

// SplitMix64: the random bits for a path depend on its number alone, not on who computes it.
static __device__ uint64_t random_bits(uint64_t path) {
    uint64_t z = (path + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
}

// Box-Muller.
static __device__ float normal(uint64_t bits) {
    float radius = (uint32_t(bits) + 0.5f) * 0x1p-32f, turn = uint32_t(bits >> 32) * 0x1p-32f;
    return sqrtf(-2 * logf(radius)) * cospif(2 * turn);
}

// Row y of the grid prices strike y. Each block writes the sum of its payoffs and of their squares.
extern "C" __global__ void sum_payoffs(Market market, const float* strikes, uint64_t first_path,
                                       uint32_t paths_a_thread, double2* sums) {
    float strike = strikes[blockIdx.y];
    float spread = market.volatility * sqrtf(market.years);
    float drift = market.rate * market.years - spread * spread / 2;
    uint64_t path = first_path + uint64_t(blockIdx.x * THREADS + threadIdx.x) * paths_a_thread;
    double sum = 0, squares = 0;
    for (uint32_t i = 0; i < paths_a_thread; i++) {
        float price = market.spot * expf(drift + spread * normal(random_bits(path + i)));
        double payoff = fmaxf(price - strike, 0);
        sum += payoff;
        squares += payoff * payoff;
    }

    // A tree and not atomics, so that the order of the additions is fixed.
    __shared__ double2 partial[THREADS];
    partial[threadIdx.x] = {sum, squares};
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) {
            partial[threadIdx.x].x += partial[threadIdx.x + half].x;
            partial[threadIdx.x].y += partial[threadIdx.x + half].y;
        }
    }
    if (threadIdx.x == 0) sums[blockIdx.y * gridDim.x + blockIdx.x] = partial[0];
}
