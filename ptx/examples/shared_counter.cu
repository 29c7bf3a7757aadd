#include <cstdint>

// Adds to `counter` one for each prime among the `n` numbers from `first`.
extern "C" __global__ void count_primes(uint32_t first, uint32_t n, uint32_t* counter) {
    uint32_t i = blockIdx.x * blockDim.x + threadIdx.x, number = first + i;
    if (i >= n || number < 2) return;
    for (uint32_t divisor = 2; divisor <= number / divisor; divisor++)
        if (number % divisor == 0) return;
    // A plain `atomicAdd` is atomic within one GPU only.
    atomicAdd_system(counter, 1);
}
