// Counts pairs of points by their distance. A thread takes one home point, and a block counts in shared memory first.
constexpr int BINS = 16;

struct Point {
    float x, y, z;
};

// Without visitors, each home point meets those after it.
extern "C" __global__ void pair_distances(const Point* homes, size_t home_count, const Point* visitors, size_t visitor_count,
                                          float bin_width, unsigned long long* histogram) {
    __shared__ unsigned counts[BINS];
    if (threadIdx.x < BINS) counts[threadIdx.x] = 0;
    __syncthreads();

    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < home_count) {
        Point home = homes[i];
        const Point* end = visitors ? visitors + visitor_count : homes + home_count;
        for (const Point* other = visitors ? visitors : homes + i + 1; other < end; other++) {
            float x = other->x - home.x, y = other->y - home.y, z = other->z - home.z;
            float bin = sqrtf(x * x + y * y + z * z) / bin_width;
            if (bin < BINS) atomicAdd(&counts[int(bin)], 1);
        }
    }

    __syncthreads();
    if (threadIdx.x < BINS) atomicAdd(&histogram[threadIdx.x], counts[threadIdx.x]);
}
