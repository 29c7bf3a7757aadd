// Moves each particle, and counts down the steps that the particles on this device have left.
extern "C" __global__ void propagate(float* position, unsigned long long len, int* life, unsigned device) {
    unsigned long long i = blockIdx.x * 1ull * blockDim.x + threadIdx.x;
    if (i < len) position[i] += 0.5f;
    // The bug: each device has a `life` of its own, with one element, so this must be `life[0]`.
    if (i == 0) life[device] -= 1;
}
