#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/semaphore>
#include <cuda/std/array>
#include <cuda/std/complex>

namespace cg = cooperative_groups;

#define ROW(number) out[blockDim.x * (number) + threadIdx.x]

__global__ void tiles(int* out, const int* data) {
    __shared__ cg::block_tile_memory<128> memory;
    auto block = cg::this_thread_block(memory);
    int value = data[threadIdx.x];
    auto small = cg::tiled_partition<8>(block);
    ROW(0) = cg::reduce(small, value, cg::plus<int>());
    ROW(1) = cg::inclusive_scan(small, value);
    ROW(2) = cg::reduce(cg::tiled_partition<64>(block), value, cg::greater<int>());
    ROW(3) = cg::reduce(cg::labeled_partition(cg::tiled_partition<32>(block), value % 3), value, cg::plus<int>());
}

// One atomic for each group of lanes that take the branch.
__global__ void compact(int* kept, int* count, const int* data) {
    if (data[threadIdx.x] % 2) {
        auto active = cg::coalesced_threads();
        int start = active.thread_rank() == 0 ? atomicAdd(count, active.size()) : 0;
        kept[active.shfl(start, 0) + active.thread_rank()] = data[threadIdx.x];
    }
}

__global__ void rotate_grid(int* data, int rounds) {
    auto grid = cg::this_grid();
    for (int round = 0; round < rounds; round++) {
        int value = data[(grid.thread_rank() + blockDim.x + 1) % grid.size()];
        grid.sync();
        data[grid.thread_rank()] = value;
        grid.sync();
    }
}

__global__ void copy_as_group(int* out, const int* data) {
    __shared__ __align__(16) int tile[128];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, tile, data, cuda::aligned_size_t<16>(sizeof tile));
    cg::wait(block);
    ROW(0) = tile[127 - threadIdx.x];
}

#pragma nv_diag_suppress static_var_with_dynamic_init

__global__ void copy_with_barrier(int* out, const int* data) {
    __shared__ int tile[128];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (threadIdx.x == 0) init(&barrier, blockDim.x);
    __syncthreads();
    for (int round = 0; round < 3; round++) {
        cuda::memcpy_async(tile + threadIdx.x, data + (threadIdx.x + round) % 128, sizeof(int), barrier);
        barrier.arrive_and_wait();
        ROW(0) += tile[127 - threadIdx.x];
        barrier.wait(barrier.arrive());
    }
}

__global__ void copy_in_stages(int* out, const int* data) {
    __shared__ int tile[2][128];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto pipeline = cuda::make_pipeline(cg::this_thread_block(), &state);
    for (int round = 0, fetched = 0; round < 3; round++) {
        for (; fetched < min(3, round + 2); fetched++) {
            pipeline.producer_acquire();
            cuda::memcpy_async(&tile[fetched % 2][threadIdx.x], data + (threadIdx.x + fetched) % 128, 4, pipeline);
            pipeline.producer_commit();
        }
        pipeline.consumer_wait();
        ROW(0) += tile[round % 2][127 - threadIdx.x];
        pipeline.consumer_release();
    }
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> turn(1);

__global__ void standard_library(int* totals, float2* powers, const int* data) {
    cuda::atomic_ref<int, cuda::thread_scope_device>(totals[0]).fetch_max(data[threadIdx.x]);
    turn.acquire();
    totals[1] += data[threadIdx.x];
    turn.release();
    cuda::std::array<cuda::std::complex<float>, 2> terms = {{{0.01f * data[threadIdx.x], 1}, {2, -1}}};
    auto power = cuda::std::exp(terms[0]) / terms[1];
    powers[threadIdx.x] = {power.real(), power.imag()};
}
