// A little of each part of PTX's syntax, for the fuzzer to damage.
__constant__ float weights[4] = {1, 2, 3, 4};
__device__ const float* table = weights;

__device__ __noinline__ float2 twice(float x) { return {x, 2 * x}; }

extern "C" __global__ void varied(float* x, int n) {
    __shared__ float cells[32];
    float local[4] = {x[0], x[1], x[2], x[3]};
    cells[threadIdx.x] = local[n & 3] * table[n & 3];
    __syncthreads();
    float sum = __shfl_xor_sync(~0u, cells[31 - threadIdx.x], 1);
#pragma unroll 1
    for (int i = 0; i < n; ++i) sum += twice(sum).y;
    asm("{ .reg .pred p; setp.gt.f32 p, %0, 0f00000000; @!p neg.f32 %0, %0; }" : "+f"(sum));
    atomicAdd(x + 4, sum);
    reinterpret_cast<float2*>(x)[threadIdx.x] = {sum, float(blockIdx.x)};
}
