// Thrust and CUB on the cases of benches/all/gpu/sort.rs. It prints a line `count case seconds` each.
//
//     nvcc -O3 -std=c++17 -arch=native benches/peers/sort.cu -o sort && ./sort COUNT...
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cub/cub.cuh>
#include <thrust/execution_policy.h>
#include <thrust/remove.h>
#include <thrust/sort.h>
#include <vector>

#include "../../ptx/benches/sort.cu"

struct IsDead {
    __device__ bool operator()(const Record& record) const { return record.kind == 0; }
};
struct Descending {
    __device__ bool operator()(const Record& a, const Record& b) const { return a.kind > b.kind; }
};
struct ByKind {
    __host__ __device__ cuda::std::tuple<int&> operator()(Record& record) const { return {record.kind}; }
};
struct ByKey {
    __host__ __device__ cuda::std::tuple<unsigned&> operator()(Record& record) const { return {record.key}; }
};

static void require(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    std::exit(1);
}

static void compare(int count) {
    Record *records, *sorted;
    void* scratch;
    size_t bytes = 20ull * count + (64 << 20);
    require(cudaMalloc(&records, sizeof(Record) * count));
    require(cudaMalloc(&sorted, sizeof(Record) * count));
    require(cudaMalloc(&scratch, bytes));
    auto time = [&](const char* name, auto run) {
        std::vector<double> times;
        for (int round = 0; round < 15; round++) {
            fill<<<(count + 255) / 256, 256>>>(records, count, 0);
            require(cudaDeviceSynchronize());
            auto start = std::chrono::steady_clock::now();
            run();
            require(cudaDeviceSynchronize());
            times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
        }
        std::sort(times.begin(), times.end());
        std::printf("%d %s %g\n", count, name, times[times.size() / 2]);
    };
    using cub::DeviceRadixSort;
    time("thrust-classes", [&] {
        Record* end = thrust::remove_if(thrust::device, records, records + count, IsDead{});
        thrust::stable_sort(thrust::device, records, end, Descending{});
    });
    time("cub-classes", [&] {
        require(DeviceRadixSort::SortKeysDescending(scratch, bytes, records, sorted, count, ByKind{}, 0, 2));
    });
    time("cub-random", [&] {
        require(DeviceRadixSort::SortKeysDescending(scratch, bytes, records, sorted, count, ByKey{}));
    });
    for (void* memory : {(void*)records, (void*)sorted, scratch}) require(cudaFree(memory));
}

int main(int argc, char** argv) {
    for (int at = 1; at < argc; at++) compare(std::atoi(argv[at]));
}
