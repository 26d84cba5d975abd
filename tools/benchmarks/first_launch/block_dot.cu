#include <cub/block/block_reduce.cuh>

// Each block of 256 threads writes a * dot(x, y) over its own 256 * ITEMS elements.
template <int ITEMS>
__device__ void dot(float a, const float* x, const float* y, float* out, int n) {
    using Reduce = cub::BlockReduce<float, 256>;
    __shared__ typename Reduce::TempStorage storage;
    float products[ITEMS];
    for (int item = 0; item < ITEMS; item++) {
        int i = (blockIdx.x * ITEMS + item) * 256 + threadIdx.x;
        products[item] = i < n ? x[i] * y[i] : 0.0f;
    }
    float sum = Reduce(storage).Sum(products);
    if (threadIdx.x == 0) out[blockIdx.x] = a * sum;
}

template <int ITEMS>
__global__ void block_dot(float a, const float* x, const float* y, float* out, int n) {
    dot<ITEMS>(a, x, y, out, n);
}

extern "C" __global__ void block_dot_4(float a, const float* x, const float* y, float* out, int n) {
    dot<4>(a, x, y, out, n);
}
