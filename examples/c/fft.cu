// An application with CUDA code of its own: it calls <<<>>> and cuFFT on each shard, and uses CUDA
// before the runtime opens and after it closes. It needs a GPU.
#include <cuda.h>
#include <cufft.h>
#include <multigpu.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int LEN = 1024, ROWS = 64;

static void check(int status, const char* what) {
    if (status == 0) return;
    std::fprintf(stderr, "%s gave %d %s\n", what, status, multigpu_message());
    std::exit(1);
}
#define CHECK(call) check(call, #call)

// Row r gets a wave of frequency r.
__global__ void waves(cufftComplex* rows, int first_row) {
    cufftComplex& value = rows[blockIdx.x * LEN + threadIdx.x];
    sincospif(2.0f * (first_row + blockIdx.x) * threadIdx.x / LEN, &value.y, &value.x);
}

struct Shard {
    int first_row, rows;
    cufftHandle plan;
};

static int transform(void* user, void* stream, void* const* pointers) {
    Shard& shard = *static_cast<Shard*>(user);
    auto rows = static_cast<cufftComplex*>(pointers[0]);
    waves<<<shard.rows, LEN, 0, cudaStream_t(stream)>>>(rows, shard.first_row);
    return cudaGetLastError() || cufftPlan1d(&shard.plan, LEN, CUFFT_C2C, shard.rows) ||
           cufftSetStream(shard.plan, cudaStream_t(stream)) || cufftExecC2C(shard.plan, rows, rows, CUFFT_FORWARD);
}

static int destroy(void* user, void*, void* const*) { return cufftDestroy(static_cast<Shard*>(user)->plan); }

int main() {
    int *own, mark = 42;
    CUcontext before, after;
    CHECK(cudaMalloc(&own, sizeof mark));
    CHECK(cudaMemcpy(own, &mark, sizeof mark, cudaMemcpyDefault));
    CHECK(cuCtxGetCurrent(&before));

    multigpu_handle runtime, signals;
    size_t devices;
    CHECK(multigpu_open(nullptr, nullptr, 0, &runtime));
    CHECK(multigpu_count_devices(runtime, &devices));
    CHECK(multigpu_create_sharded(runtime, MULTIGPU_F32, ROWS, 2 * LEN, &signals));
    std::vector<Shard> shards(devices);
    for (size_t device = 0; device < devices; device++) {
        multigpu_view view;
        CHECK(multigpu_shard(signals, device, MULTIGPU_OVERWRITE, &view));
        shards[device] = {int(view.start / (2 * LEN)), int(view.len / (2 * LEN))};
        CHECK(multigpu_run(runtime, device, &view, 1, transform, &shards[device], nullptr));
    }
    std::vector<cufftComplex> spectra(ROWS * LEN);
    const multigpu_view all = {signals, 0, 2 * spectra.size(), MULTIGPU_READ};
    CHECK(multigpu_download(&all, spectra.data()));
    for (size_t device = 0; device < devices; device++)
        CHECK(multigpu_run(runtime, device, nullptr, 0, destroy, &shards[device], nullptr));
    CHECK(multigpu_synchronize(runtime));
    CHECK(multigpu_release(signals));
    CHECK(multigpu_release(runtime));

    int peaks = 0, kept = 0;
    for (int row = 0; row < ROWS; row++) peaks += spectra[row * LEN + row].x > 0.999f * LEN;
    CHECK(cuCtxGetCurrent(&after));
    CHECK(cudaMemcpy(&kept, own, sizeof kept, cudaMemcpyDefault));
    std::printf("%d of %d peaks are in their places\n", peaks, ROWS);
    return peaks != ROWS || after != before || kept != mark;
}
