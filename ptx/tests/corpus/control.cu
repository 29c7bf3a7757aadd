#include "corpus.cuh"

KERNEL(uneven_loops) {
    u32 steps = 0;
    for (u64 x = t.id + 1; x != 1; steps++) x = x % 2 ? 3 * x + 1 : x / 2;
    t << steps;
}

KERNEL(breaks_and_continues) {
    u32 sum = 0;
    for (u32 i = 0; i < t.id % 13; i++) {
        if ((t.noise() >> i & 3) == 0) continue;
        for (u32 j = i; j < 20; j++) {
            sum = sum * 3 + j;
            if (sum % 11 == 0) break;
            if (sum % 97 == 0) goto done;
        }
    }
    sum = ~sum;
done:
    t << sum;
}

KERNEL(irreducible_loop) {
    u32 x = t.noise(), rounds = 0;
    if (x & 1) goto second;
first:
    x = x * 5 + 1;
second:
    x ^= x >> 7;
    if (++rounds < 40 && x % 5 != 0) goto first;
    t << x << rounds;
}

KERNEL(switches) {
    u32 x = t.u(0);
    for (u32 k = 0; k < 4; k++) switch (t.noise() >> 4 * k & 15) {
        case 0: x += 3; break;
        case 1: x *= 7; [[fallthrough]];
        case 2: x ^= 0x55; break;
        case 3: x = __brev(x); break;
        case 4: t << x; return;
        case 5: x /= k + 3; break;
        case 6: x = __popc(x); continue;
        case 7: x -= t.id; break;
        case 9: x <<= 3; break;
        default: x = ~x;
    }
    t << x;
}

KERNEL(jump_table) {
    t << ASM(u32, "r", "{ table: .branchtargets zero, one, two; brx.idx %1, table; zero: mov.u32 %0, 10; bra end; one: mov.u32 %0, 20; bra end; two: mov.u32 %0, 30; end: }", "r"(t.noise() % 3));
}

KERNEL(early_exits) {
    __shared__ u32 values[BLOCK];
    if (t.rank >= 75) return;
    values[t.rank] = t.u(0);
    __syncthreads();
    t << values[74 - t.rank];
    if (t.lane % 3 == 0) asm volatile("exit;");
    t << 1;
}

struct Mixed {
    i8 small;
    double real;
    u16 list[5];
};

static __device__ __noinline__ Mixed turn(Mixed mixed, i8 by, bool negates, u32* calls) {
    mixed.list[u8(by) % 5] += mixed.small, mixed.small = by, ++*calls;
    if (negates) mixed.real = -mixed.real;
    return mixed;
}

KERNEL(calls_with_structs) {
    u32 calls = 0;
    Mixed mixed{i8(t.u(0)), t.d(0), {1, 2, 3, 4, 5}};
    for (u32 k = 0; k <= t.id % 4; k++) mixed = turn(mixed, t.noise() >> k, k % 2, &calls);
    t << i32(mixed.small) << mixed.real << mixed.list[t.id % 5] << calls;
}

static __device__ __noinline__ u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
static __device__ __noinline__ u32 pong(u32 n, const u32* above);
static __device__ __noinline__ u32 ping(u32 n, const u32* above) {
    u32 own[2] = {*above + n, *above * 3};
    return n == 0 ? *above : pong(n - 1, own + n % 2) + own[0];
}
static __device__ __noinline__ u32 pong(u32 n, const u32* above) { return n == 0 ? 1 : ping(n - 1, above) ^ n; }

KERNEL(recursion) {
    u32 seed = t.u(0);
    t << fibonacci(t.id % 8) << ping(t.noise() % 6, &seed);
}

static __device__ u32 twice(u32 x) { return 2 * x; }
static __device__ u32 reversed(u32 x) { return __brev(x); }
static __device__ u32 halved(u32 x) { return x / 2; }
__device__ u32 (*FUNCTIONS[2])(u32) = {twice, reversed};

KERNEL(function_pointers) {
    u32 (*volatile function)(u32) = t.id % 3 == 2 ? halved : FUNCTIONS[t.id % 3];
    t << function(t.u(0));
}

struct Shape {
    __device__ virtual u32 area() const = 0;
};
struct Square : Shape {
    u32 side;
    __device__ u32 area() const override { return side * side; }
};
struct Triangle : Shape {
    u32 base, height;
    __device__ u32 area() const override { return base * height / 2; }
};

KERNEL(virtual_calls) {
    Square square;
    Triangle triangle;
    square.side = triangle.base = t.u(0), triangle.height = t.u(1);
    const Shape* volatile shape = t.noise() % 2 ? static_cast<Shape*>(&square) : &triangle;
    t << shape->area();
}

static __device__ __noinline__ u32 from_neighbour(u32* shared, u32 value) {
    __syncthreads();
    shared[threadIdx.x] = value;
    __syncthreads();
    return shared[(threadIdx.x + 45) % BLOCK];
}

KERNEL(barriers_in_calls) {
    __shared__ u32 shared[BLOCK];
    t << from_neighbour(shared, from_neighbour(shared, t.u(0)) + t.id);
}

KERNEL(spin_lock) {
    u32* lock = reinterpret_cast<u32*>(t.scratch);
    if (t.lane % 8 != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    volatile u64* sum = t.scratch + 1;
    *sum = *sum + t.id;
    __threadfence();
    atomicExch(lock, 0);
}

// The first warp waits for the last, which a simulator that ran warps to their ends would never start.
KERNEL(waiting_for_a_warp) {
    __shared__ u32 message;
    __shared__ volatile u32 is_sent;
    if (t.rank == 0) is_sent = 0;
    __syncthreads();
    if (t.rank == BLOCK - 1) {
        message = t.noise();
        __threadfence_block();
        is_sent = 1;
    } else if (t.rank < 32) {
        while (!is_sent) __nanosleep(20);
        __threadfence_block();
        t << message;
    }
}

#define SPECIAL(name) ASM(u32, "r", "mov.u32 %0, %%" name ";", "n"(0))

KERNEL(special_registers) {
    t << gridDim.x << gridDim.z << blockDim.x << blockDim.y << blockIdx.y << threadIdx.z << warpSize << SPECIAL("laneid");
    t << SPECIAL("lanemask_lt") << SPECIAL("lanemask_le") << SPECIAL("lanemask_eq") << SPECIAL("lanemask_ge") << SPECIAL("lanemask_gt");
    i64 start = clock64();
    t << (clock64() >= start);
}
