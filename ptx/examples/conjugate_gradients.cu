#include <cstdint>

static __device__ size_t thread_index() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// Once the residual is exactly zero, further iterations change nothing.
static __device__ double ratio(const double* a, const double* b) { return *b == 0 ? 0 : *a / *b; }

// q = A p, for compressed rows whose columns count from the start of `p`.
extern "C" __global__ void multiply(const uint32_t* starts, const uint32_t* columns,
                                    const double* values, const double* p, double* q, size_t n) {
    size_t row = thread_index();
    if (row >= n) return;
    double sum = 0;
    for (uint32_t k = starts[row]; k < starts[row + 1]; k++) sum += values[k] * p[columns[k]];
    q[row] = sum;
}

// x += alpha p and r -= alpha q, where alpha = (r . r) / (p . q).
extern "C" __global__ void advance(const double* rr, const double* pq, const double* p,
                                   const double* q, double* x, double* r, size_t n) {
    size_t i = thread_index();
    if (i >= n) return;
    double alpha = ratio(rr, pq);
    x[i] += alpha * p[i];
    r[i] -= alpha * q[i];
}

// p = r + beta p, where beta is the new r . r over the old.
extern "C" __global__ void turn(const double* rr, const double* old_rr, const double* r, double* p,
                                size_t n) {
    size_t i = thread_index();
    if (i < n) p[i] = r[i] + ratio(rr, old_rr) * p[i];
}
