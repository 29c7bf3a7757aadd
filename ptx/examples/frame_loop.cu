// Moves springs on by one step. Each is a position and a velocity.
extern "C" __global__ void swing(float2* springs, size_t count, float dt) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= count) return;
    float2 spring = springs[i];
    spring.y -= spring.x * dt;
    spring.x += spring.y * dt;
    springs[i] = spring;
}
