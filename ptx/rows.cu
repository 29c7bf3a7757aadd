// Copies rows within one device. The twins of the constants are in src/worker/rows.rs.
#include <cstdint>

constexpr uint32_t THREADS = 256;
// What a block copies.
constexpr uint32_t TILE_BYTES = 16 << 10;

// In bytes.
struct Shape {
    uint64_t row_bytes, rows, from_pitch, to_pitch;
};

// Neighbouring threads take neighbouring units of a row, and then of the next row. The pointers only
// step, as multiplying by the pitches would keep a multiprocessor busier than its loads do.
template <class Unit> __device__ void copy_tile(const char* from, char* to, Shape shape) {
    constexpr uint32_t STEP = THREADS * sizeof(Unit);
    // Small units need more loads at once to hide the memory's latency.
    constexpr uint32_t IN_FLIGHT = sizeof(Unit) <= 4 ? 8 : 4;
    const uint64_t first = uint64_t(blockIdx.x) * TILE_BYTES + threadIdx.x * sizeof(Unit);
    const uint64_t bytes = shape.rows * shape.row_bytes;
    if (first >= bytes) return;
    const uint32_t width = shape.row_bytes, row_step = STEP / width, column_step = STEP % width;
    const uint32_t left = min(bytes - first, uint64_t(TILE_BYTES));
    const uint64_t row = first / width;
    uint32_t column = first - row * width;
    from += row * shape.from_pitch + column, to += row * shape.to_pitch + column;
    const uint64_t from_step = row_step * shape.from_pitch + column_step;
    const uint64_t to_step = row_step * shape.to_pitch + column_step;
#pragma unroll 1
    for (uint32_t done = 0; done < left; done += IN_FLIGHT * STEP) {
        Unit values[IN_FLIGHT];
        bool wraps[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            if (done + i * STEP < left) values[i] = *(const Unit*)from;
            column += column_step, from += from_step;
            wraps[i] = column >= width;
            if (wraps[i]) column -= width, from += shape.from_pitch - width;
        }
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            if (done + i * STEP < left) *(Unit*)to = values[i];
            to += to_step;
            if (wraps[i]) to += shape.to_pitch - width;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) copy_rows(const char* from, char* to, Shape shape) {
    const uint64_t misalignment = uint64_t(from) | uint64_t(to) | shape.row_bytes | shape.from_pitch | shape.to_pitch;
    if (misalignment % 16 == 0) copy_tile<uint4>(from, to, shape);
    else if (misalignment % 8 == 0) copy_tile<uint64_t>(from, to, shape);
    else if (misalignment % 4 == 0) copy_tile<uint32_t>(from, to, shape);
    else copy_tile<char>(from, to, shape);
}
