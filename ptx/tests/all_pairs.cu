// Kernels for the tests of `all_pairs`.
using Word = unsigned long long;

// Adds the sum of `others` to each of `sums`.
extern "C" __global__ void add_all(Word* sums, size_t count, const Word* others, size_t other_count) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i >= count) return;
    Word sum = sums[i];
    for (size_t j = 0; j < other_count; j++) sum += others[j];
    sums[i] = sum;
}

extern "C" __global__ void add_each(const Word* from, Word* into, size_t count) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < count) into[i] += from[i];
}
