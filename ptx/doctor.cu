// Keeps every thread busy for a time in proportion to `rounds`, without touching memory.
extern "C" __global__ void burn(unsigned* out, unsigned rounds) {
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
    for (unsigned round = 0; round < rounds; round++) x = (x ^ x >> 15) * 0x2c1b3c6d + round;
    if (x == rounds) atomicAdd(out, 1);
}
