#include <cuda_pipeline.h>

// With `barriers` = 3 it is right. Each bit that is missing drops a barrier.
__global__ void reverse_twice(int* out, int barriers) {
    __shared__ int tile[64];
    for (int round = 0; round < 2; round++) {
        tile[threadIdx.x] = out[threadIdx.x];  // write
        if (barriers & 1) __syncthreads();
        out[threadIdx.x] = tile[63 - threadIdx.x] + 1;  // read
        if (barriers & 2) __syncthreads();
    }
}

__global__ void exchange_in_warp(int* out, unsigned mask, int distance) {
    __shared__ int tile[64];
    tile[threadIdx.x] = 0;
    __syncthreads();
    tile[threadIdx.x] = threadIdx.x;
    __syncwarp(mask >> threadIdx.x % 32 & 1 ? mask : ~mask);
    out[threadIdx.x] = tile[threadIdx.x ^ distance];
}

// Lane 0's write reaches lane 2 only through lane 1.
__global__ void relay(int* out) {
    __shared__ int cell;
    if (threadIdx.x == 0) cell = 5;
    if (threadIdx.x < 2) __syncwarp(0b011);
    if (threadIdx.x > 0) __syncwarp(0b110);
    if (threadIdx.x == 2) *out = cell;
}

__global__ void set_flag(int* out, int factor) {
    __shared__ int flag;
    flag = 1 + factor * threadIdx.x;
    __syncthreads();
    *out = flag;
}

__global__ void histogram(int* out, bool clears, bool waits) {
    __shared__ int bins[4];
    if (clears && threadIdx.x < 4) bins[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(&bins[threadIdx.x % 4], 1);
    if (waits) __syncthreads();
    if (threadIdx.x < 4) out[threadIdx.x] = bins[threadIdx.x];
}

// Only the first block fills the whole tile.
__global__ void partly_filled(int* out) {
    __shared__ int tile[32];
    if (blockIdx.x == 0 || threadIdx.x < 20) tile[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = tile[31 - threadIdx.x];  // unwritten
}

__global__ void adjacent_bytes(char* out) {
    __shared__ char bytes[64];
    bytes[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = bytes[63 - threadIdx.x];
}

__global__ void copy_then_read(int* out, const int* in, bool barrier_first) {
    __shared__ int tile[64];
    __pipeline_memcpy_async(tile + threadIdx.x, in + threadIdx.x, 4);
    __pipeline_commit();
    if (barrier_first) __syncthreads();
    __pipeline_wait_prior(0);
    if (!barrier_first) __syncthreads();
    out[threadIdx.x] = tile[63 - threadIdx.x];
}

// The compiler loads `cell` whatever `wanted` is, and selects afterwards.
__global__ void maybe_read(int* out, bool written, bool wanted) {
    __shared__ int cell;
    if (written && threadIdx.x == 0) cell = blockDim.x;
    __syncthreads();
    *out = wanted ? 2 * cell + 1 : -5;
}

__global__ void largest(float* out, bool peeks) {
    __shared__ float top;
    if (threadIdx.x == 0) top = 0;
    __syncthreads();
    int old = __float_as_int(top), assumed;
    do {
        assumed = old;
        old = atomicCAS((int*)&top, assumed, __float_as_int(fmaxf(__int_as_float(assumed), threadIdx.x)));
    } while (assumed != old);
    if (!peeks) __syncthreads();
    out[threadIdx.x] = top;
}

__global__ void fence_for_barrier(int* out) {
    __shared__ int tile[64];
    tile[threadIdx.x] = threadIdx.x;
    __threadfence_block();
    out[threadIdx.x] = tile[threadIdx.x / 2];
}

__global__ void fence_and_flag(int* out) {
    __shared__ int cell;
    __shared__ volatile int is_ready;
    if (threadIdx.x == 0) is_ready = 0;
    __syncthreads();
    if (threadIdx.x == 40) cell = 7, __threadfence_block(), is_ready = 1;
    while (!is_ready) {}
    __threadfence_block();
    out[threadIdx.x] = cell;
}

// The lanes of one warp leave the loop at different times, unless `count` is a multiple of 32.
__global__ void barrier_in_uneven_loop(int* out, int count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        out[threadIdx.x] += 1;
        __syncthreads();  // in the loop
    }
    out[threadIdx.x] += 1;
    __syncthreads();  // after the loop
}

struct Tagged { long long value; char tag; };
struct __align__(16) Point { int x, y, z; };

__global__ void copy_padded(int* out, bool sets_z) {
    __shared__ Tagged tagged[64], reversed[64];
    __shared__ Point points[64], mirrored[64];
    int i = threadIdx.x;
    tagged[i].value = points[i].x = points[i].y = i, tagged[i].tag = 1;
    if (sets_z) points[i].z = 2;
    __syncthreads();
    reversed[i] = tagged[63 - i], mirrored[i] = points[63 - i];
    __syncthreads();
    out[i] = reversed[63 - i].value + reversed[63 - i].tag + mirrored[63 - i].y + points[63 - i].z;
}
