// The records of the benchmark `sort` and of its peers. A tenth of them are dead.
struct alignas(16) Record {
    float x;
    unsigned key;
    int kind;
    unsigned index;
};

extern "C" __global__ void fill(Record* records, size_t count, size_t offset) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= count) return;
    unsigned index = offset + i, hash = index * 2654435761u;
    hash = (hash ^ hash >> 15) * 0x85ebca6bu;
    hash ^= hash >> 13;
    records[i] = {0, hash, hash % 10 ? 1 + int(hash / 10 % 3) : 0, index};
}

// Counts the neighbours that are not in descending, stable order.
extern "C" __global__ void check(const Record* records, size_t count, int by_kind, unsigned* wrong) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i + 1 >= count) return;
    Record a = records[i], b = records[i + 1];
    unsigned first = by_kind ? a.kind : a.key, second = by_kind ? b.kind : b.key;
    if (first < second || (first == second && a.index >= b.index) || (by_kind && !second)) atomicAdd(wrong, 1);
}
