// Makes a few short copies in one launch. The twins of the constants are in src/collective/pieces.rs.
#include <cstdint>

constexpr uint32_t WAYS = 4;

struct Sizes {
    uint32_t bytes[WAYS];
};

template <class Unit> __device__ void copy_units(const char* from, char* to, uint32_t bytes) {
    const uint32_t count = bytes / sizeof(Unit), step = gridDim.x * blockDim.x;
#pragma unroll 1
    for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step)
        ((Unit*)to)[i] = ((const Unit*)from)[i];
}

template <class T> __device__ T of_this_row(T a, T b, T c, T d) {
    return blockIdx.y == 0 ? a : blockIdx.y == 1 ? b : blockIdx.y == 2 ? c : d;
}

// Each row of blocks makes one copy.
extern "C" __global__ void copy_pieces(const char* from0, char* to0, const char* from1, char* to1,
                                       const char* from2, char* to2, const char* from3, char* to3, Sizes sizes) {
    const char* from = of_this_row(from0, from1, from2, from3);
    char* to = of_this_row(to0, to1, to2, to3);
    const uint32_t bytes = of_this_row(sizes.bytes[0], sizes.bytes[1], sizes.bytes[2], sizes.bytes[3]);
    const uint64_t misalignment = uint64_t(from) | uint64_t(to) | bytes;
    if (misalignment % 16 == 0) copy_units<uint4>(from, to, bytes);
    else if (misalignment % 4 == 0) copy_units<uint32_t>(from, to, bytes);
    else copy_units<char>(from, to, bytes);
}
