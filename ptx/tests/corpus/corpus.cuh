// The frame of the kernels whose results on a GPU are stored, for the simulator to match.
//
// Each runs as 4 blocks of 128 threads. Results must not depend on the compiler or its flags, so no
// product is added to anything unless the source says whether the two are fused.
#pragma once

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

constexpr u32 BLOCK = 128, THREADS = 512, ALL = 0xffffffff;

// Three operands for each thread. The first 256 threads get every pair of 16 awkward values.
struct Operands {
    u64 narrow[3][THREADS], wide[3][THREADS], singles[3][THREADS], doubles[3][THREADS], halves[3][THREADS];
};

struct Thread {
    const Operands* in;
    u64* out;
    // 4,096 zeros for the whole grid, which count as a result too.
    u64* scratch;
    u32 id, rank, lane;

    __device__ u32 u(int k) const { return u32(in->narrow[k][id]); }
    __device__ i32 i(int k) const { return u(k); }
    __device__ u64 ul(int k) const { return in->wide[k][id]; }
    __device__ i64 l(int k) const { return ul(k); }
    __device__ float f(int k) const { return __uint_as_float(u32(in->singles[k][id])); }
    __device__ double d(int k) const { return __longlong_as_double(in->doubles[k][id]); }
    __device__ u16 h(int k) const { return u16(in->halves[k][id]); }
    // Well mixed, in every thread.
    __device__ u32 noise() const { return (id * 0x9e3779b1 ^ id >> 3) * 0x85ebca6b >> 4; }

    template <class T> __device__ Thread& operator<<(T value) {
        *out = u64(value);
        out += THREADS;
        return *this;
    }
    // Which NaN comes out depends on the order in which the assembler puts the operands.
    __device__ Thread& operator<<(float value) { return *this << (isnan(value) ? ALL : __float_as_uint(value)); }
    __device__ Thread& operator<<(double value) { return *this << (isnan(value) ? -1 : __double_as_longlong(value)); }

    // For kernels named `approximate_*`: a result, and how far it may be from the GPU's.
    __device__ void near(float value, float ulps, float absolute = 0) {
        *this << double(value) << ulps * (fabs(double(value)) * 0x1p-23 + 0x1p-149) + absolute;
    }
    __device__ void near(double value, float ulps) { *this << value << ulps * (fabs(value) * 0x1p-52 + 0x1p-1074); }
};

#define KERNEL(name)                                                                  \
    static __device__ __forceinline__ void run_##name(Thread& t);                     \
    extern "C" __global__ void name(const Operands* in, u64* out, u64* scratch) {     \
        u32 id = blockIdx.x * BLOCK + threadIdx.x;                                    \
        Thread t{in, out + id, scratch, id, threadIdx.x, threadIdx.x % 32};           \
        run_##name(t);                                                                \
    }                                                                                 \
    static __device__ __forceinline__ void run_##name(Thread& t)

// One instruction that compilers seldom write. `to` is the constraint of its result.
#define ASM(Type, to, text, ...)                       \
    [&] {                                              \
        Type result;                                   \
        asm(text : "=" to(result) : __VA_ARGS__);  \
        return result;                                 \
    }()
#define R1(name, a) ASM(u32, "r", name " %0, %1;", "r"(a))
#define R2(name, a, b) ASM(u32, "r", name " %0, %1, %2;", "r"(a), "r"(b))
#define R3(name, a, b, c) ASM(u32, "r", name " %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c))
#define F1(name, a) ASM(float, "f", name " %0, %1;", "f"(a))
#define F2(name, a, b) ASM(float, "f", name " %0, %1, %2;", "f"(a), "f"(b))
#define F3(name, a, b, c) ASM(float, "f", name " %0, %1, %2, %3;", "f"(a), "f"(b), "f"(c))
