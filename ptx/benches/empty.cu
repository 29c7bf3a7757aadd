// Kernels that do nothing, so that only the cost of launching them is left.
extern "C" __global__ void one_view(int*) {}
extern "C" __global__ void three_views(const int*, const int*, int*) {}
