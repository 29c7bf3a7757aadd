#include "corpus.cuh"

KERNEL(narrow_loads) {
    auto* word = &t.in->wide[0][t.id];
    t << i64(reinterpret_cast<const i8*>(word)[t.id % 8]) << reinterpret_cast<const u8*>(word)[t.id % 7];
    t << i32(reinterpret_cast<const i16*>(word)[t.id % 4]) << reinterpret_cast<const u16*>(word)[t.id % 3];
    t << i64(reinterpret_cast<const i32*>(word)[t.id % 2]);
    reinterpret_cast<u8*>(t.scratch)[t.id * 3] = t.u(0);
    reinterpret_cast<u16*>(t.scratch + 512)[THREADS - t.id] = t.ul(0);
}

KERNEL(vector_accesses) {
    const u64* words = t.in->wide[0];
    uint4 a = reinterpret_cast<const uint4*>(words)[t.id];
    ulonglong2 b = reinterpret_cast<const ulonglong2*>(words)[t.noise() % 700];
    char4 c = reinterpret_cast<const char4*>(words)[t.id];
    short2 d = reinterpret_cast<const short2*>(words)[t.id];
    t << a.x << a.y << a.z << a.w << b.x << b.y << i32(c.x) << i32(c.w) << i32(d.x) << i32(d.y);
    reinterpret_cast<uint4*>(t.scratch)[t.id] = {a.w, 7, a.x, a.y};
    reinterpret_cast<uchar4*>(t.scratch + 1024)[t.id] = {u8(c.y), u8(a.x), 1, u8(c.z)};
    reinterpret_cast<double2*>(t.scratch + 2048)[t.id ^ 5] = {double(a.x), 0.5};
}

KERNEL(cache_hints) {
    const u64* word = &t.in->wide[1][t.id];
    t << __ldg(word) << __ldcg(word) << __ldca(word) << __ldcs(word) << __ldlu(word) << __ldcv(word) << *(const volatile u64*)word;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(word)));
    __stcs(t.scratch + t.id, t.ul(0)), __stwt(t.scratch + 512 + t.id, t.ul(2));
}

KERNEL(local_arrays) {
    u32 counts[37] = {};
    u8 bytes[19];
    for (u32 k = 0; k < 19; k++) bytes[k] = t.ul(0) >> 3 * k;
    for (u32 k = 0; k < 50; k++) counts[(t.noise() + k * k) % 37] += bytes[(t.id + k) % 19];
    t << counts[t.id % 37] << counts[t.noise() % 37];
}

struct Entry {
    u8 tag;
    double weight;
    i16 steps[3];
};
__constant__ Entry ENTRIES[3] = {{1, 0.5, {-1, 2, 3}}, {2, -8e300}, {255, 1e-310, {7}}};
__constant__ float GRID[2][3] = {{1.5f}, {-2, 3e9f, 4}};

KERNEL(constant_memory) {
    const Entry& entry = ENTRIES[t.id % 3];
    t << entry.tag << entry.weight << i32(entry.steps[t.id / 3 % 3]) << GRID[t.id % 2][t.noise() % 3];
}

__device__ i32 PRIMES[6] = {2, 3, 5, 7, 11};
__device__ i32* POINTERS[2] = {PRIMES + 1, &PRIMES[3]};
__device__ const char* NAMES[2] = {"first", "second"};
__device__ u32 notes[THREADS];

KERNEL(module_variables) {
    t << POINTERS[t.id % 2][t.id % 3] << NAMES[t.id % 2][t.id % 5];
    notes[t.id] = t.u(0);
    __syncthreads();
    t << notes[t.id ^ 77];
}

static __device__ __noinline__ u32 swap_in(u32* place, u32 value) {
    u32 old = *place;
    *place = value;
    return old;
}

KERNEL(generic_pointers) {
    __shared__ u32 shared[BLOCK];
    u32 local[2] = {t.u(0), t.u(1)};
    shared[t.rank] = t.u(2);
    u32* places[] = {&shared[t.rank], &local[t.id % 2], reinterpret_cast<u32*>(t.scratch) + t.id};
    u32* place = places[t.noise() % 3];
    t << swap_in(place, t.id) << __isShared(place) << __isLocal(place) << __isGlobal(place);
    t << shared[t.rank] << local[0] << local[1];
}

struct Record {
    u64 words[9];
    u8 tail[5];
};

KERNEL(block_copies) {
    Record record = reinterpret_cast<const Record*>(t.in)[t.id];
    memset(record.tail, t.id, t.id % 6);
    memcpy(reinterpret_cast<u8*>(t.scratch) + 61 * t.id, reinterpret_cast<u8*>(&record) + 16, t.noise() % 62);
    t << record.words[t.id % 9];
}

KERNEL(shared_memory_of_all_widths) {
    __shared__ u8 bytes[BLOCK];
    __shared__ i16 shorts[BLOCK];
    __shared__ uint4 vectors[BLOCK];
    extern __shared__ double dynamic[];
    bytes[t.rank] = t.u(0), shorts[t.rank] = t.u(1), vectors[t.rank] = {t.u(0), t.u(1), t.u(2), t.id}, dynamic[t.rank] = t.d(0);
    __syncthreads();
    u32 other = t.noise() % BLOCK;
    t << bytes[other] << i32(shorts[other]) << vectors[other].z << reinterpret_cast<u8*>(vectors)[t.noise() % 2048] << dynamic[other];
    u32 size;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));
    t << size;
}

// Each thread has a word of its own, so that the old values are known.
template <class T> __device__ void updates(Thread& t, T* word, T a, T b) {
    *word = a;
    t << atomicMin(word, b) << atomicMax(word, a) << atomicXor(word, b) << atomicOr(word, a) << atomicAnd(word, b) << *word;
}

KERNEL(atomic_results) {
    updates(t, reinterpret_cast<u32*>(t.scratch + t.id), t.u(0), t.u(1));
    updates(t, reinterpret_cast<i32*>(t.scratch + t.id), t.i(0), t.i(1));
    updates(t, t.scratch + t.id, t.ul(0), t.ul(1));
    updates(t, reinterpret_cast<i64*>(t.scratch + t.id), t.l(0), t.l(1));
    u32 *word = reinterpret_cast<u32*>(t.scratch + t.id), a = t.u(0), b = t.u(1);
    *word = a;
    t << atomicCAS(word, b, 5) << atomicInc(word, b) << atomicDec(word, b) << atomicSub(word, b) << atomicExch(word, a) << atomicDec(word, b);
    t << atomicCAS(reinterpret_cast<u16*>(word), u16(b), u16(9)) << atomicCAS(t.scratch + 512 + t.id, t.ul(0), t.ul(1));
}

KERNEL(float_atomics) {
    __shared__ float own[BLOCK];
    float* single = reinterpret_cast<float*>(t.scratch + t.id);
    double* sum = reinterpret_cast<double*>(t.scratch + 512 + t.id);
    own[t.rank] = *single = t.f(0), *sum = t.d(0);
    atomicAdd(single, t.f(1)), atomicAdd(sum, t.d(1)), atomicAdd(&own[t.rank], t.f(1));
    t << atomicExch(single, 0.f) << *sum << own[t.rank];
    *sum = 0;
}

KERNEL(contended_atomics) {
    atomicAdd(t.scratch, t.ul(0)), atomicAdd_system(t.scratch + 1, t.u(0)), atomicMax(t.scratch + 2, t.noise());
    atomicAdd(reinterpret_cast<float*>(t.scratch + 3), t.id), atomicInc(reinterpret_cast<u32*>(t.scratch + 4), 99);
    atomicAdd_block(t.scratch + 8 + blockIdx.x, t.id);
    u64 seen = 0, old;
    do seen = atomicCAS(t.scratch + 5, old = seen, (seen + 1) * (2 * t.id + 1) - 1);
    while (seen != old);
}
