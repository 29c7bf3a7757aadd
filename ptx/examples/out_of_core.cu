// A filter over a stack of images that needs each image's neighbours.
#include <cstdint>

// Replaces each pixel by the median of itself and the same pixel in the images before and after.
// `in` holds `in_len` pixels, of which `skip` come before the first that is filtered. Where the
// stack ends there is one neighbour, and the darker of the two pixels is kept.
extern "C" __global__ void median_in_time(const uint16_t* in, size_t in_len, size_t skip,
                                          uint16_t* out, size_t out_len, size_t pixels) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= out_len) return;
    size_t at = skip + i;
    unsigned before = at >= pixels ? in[at - pixels] : 0;
    unsigned after = at + pixels < in_len ? in[at + pixels] : 0;
    out[i] = max(min(before, after), min(max(before, after), unsigned(in[at])));
}
