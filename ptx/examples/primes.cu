#include <cstdint>

// Counts the primes among the `n` numbers from `first`.
extern "C" __global__ void count_primes(uint32_t first, uint32_t n, uint32_t* count) {
    uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t number = first + i;
    if (i >= n || number < 2) return;
    for (uint32_t divisor = 2; divisor * divisor <= number; divisor++) {
        if (number % divisor == 0) return;
    }
    atomicAdd(count, 1);
}
