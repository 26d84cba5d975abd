// Adds the sum of x[n] to *total. Launch any number of blocks of BLOCK threads, a multiple of 32.
#include <cuda_fp16.h>

__device__ float warp_sum(float value) {
    for (int distance = 16; distance > 0; distance /= 2) {
        value += __shfl_down_sync(0xffffffff, value, distance);
    }
    return value;
}

template <class T, int BLOCK>
__global__ void sum(float* total, const T* x, long long n) {
    constexpr int WARPS = BLOCK / 32;
    __shared__ float warp_sums[WARPS];

    float value = 0.0f;
    const long long stride = static_cast<long long>(gridDim.x) * BLOCK;
    for (long long i = static_cast<long long>(blockIdx.x) * BLOCK + threadIdx.x; i < n; i += stride) {
        value += static_cast<float>(x[i]);
    }
    value = warp_sum(value);
    if (threadIdx.x % 32 == 0) {
        warp_sums[threadIdx.x / 32] = value;
    }
    __syncthreads();  // The first warp reads every warp's sum.
    if (threadIdx.x < 32) {
        value = warp_sum(threadIdx.x < WARPS ? warp_sums[threadIdx.x] : 0.0f);
        if (threadIdx.x == 0) {
            atomicAdd(total, value);
        }
    }
}
