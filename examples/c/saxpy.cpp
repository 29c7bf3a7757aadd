// y = 2x + y on all devices, from C++. Argument: the path of ptx/examples/saxpy.ptx.
#include <multigpu.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

static void check(multigpu_status status) {
    if (status == MULTIGPU_OK) return;
    std::fprintf(stderr, "error: %s\n", multigpu_message());
    std::exit(1);
}

static multigpu_handle scatter(multigpu_handle runtime, const std::vector<float>& values) {
    multigpu_handle array;
    check(multigpu_create_sharded(runtime, MULTIGPU_F32, values.size(), 1, &array));
    multigpu_view all = {array, 0, values.size(), MULTIGPU_OVERWRITE};
    check(multigpu_upload(&all, values.data()));
    return array;
}

int main(int argc, char** argv) {
    std::ifstream file(argc > 1 ? argv[1] : "ptx/examples/saxpy.ptx");
    const std::string ptx(std::istreambuf_iterator<char>(file), {});
    multigpu_handle runtime, module, saxpy;
    size_t devices;
    check(multigpu_open(nullptr, nullptr, 0, &runtime));
    check(multigpu_count_devices(runtime, &devices));
    check(multigpu_load_ptx(runtime, ptx.c_str(), &module));
    check(multigpu_find_kernel(module, "saxpy", &saxpy));

    std::vector<float> values(1000000, 1);
    const multigpu_handle y = scatter(runtime, values);
    std::iota(values.begin(), values.end(), 0.0f);
    const multigpu_handle x = scatter(runtime, values);

    for (size_t device = 0; device < devices; device++) {
        const float a = 2;
        multigpu_view xs, ys;
        check(multigpu_shard(x, device, MULTIGPU_READ, &xs));
        check(multigpu_shard(y, device, MULTIGPU_WRITE, &ys));
        const multigpu_argument arguments[] = {
            {&a, sizeof a, {}}, {nullptr, 0, xs}, {nullptr, 0, ys}, {&ys.len, sizeof ys.len, {}}};
        const multigpu_grid grid = {{(ys.len + 255) / 256}, {256}, 0};
        check(multigpu_launch(runtime, device, saxpy, &grid, arguments, 4, true));
    }

    const multigpu_view all = {y, 0, values.size(), MULTIGPU_READ};
    check(multigpu_download(&all, values.data()));
    std::printf("y[999999] = %.0f\n", values.back());
    for (multigpu_handle handle : {x, y, saxpy, module, runtime}) check(multigpu_release(handle));
}
