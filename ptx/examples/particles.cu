struct Particle {
    float x;
    // Names its random stream.
    unsigned rng;
    int kind, steps;
};

// The finaliser of SplitMix64. Each pair of a stream and a step gets 64 bits of its own.
__device__ unsigned long long random_bits(unsigned stream, int step) {
    unsigned long long z = ((unsigned long long)stream << 32 | step) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

extern "C" __global__ void start(Particle* particles, size_t count, size_t offset) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) particles[i] = {0, unsigned(offset + i), 1, 0};
}

// The last bin also takes any particle that needs more steps.
extern "C" __global__ void propagate(Particle* particles, size_t count, unsigned long long* deaths, int bins) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= count) return;
    Particle particle = particles[i];
    unsigned long long bits = random_bits(particle.rng, ++particle.steps);
    particle.kind = 1 + __umulhi(unsigned(bits), 3);
    particle.x += float(bits >> 40) * (0.1f / (1 << 24));
    if (particle.x > 1) {
        particle.kind = 0;
        atomicAdd(&deaths[min(particle.steps, bins - 1)], 1);
    }
    particles[i] = particle;
}
