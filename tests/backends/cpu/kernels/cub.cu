#include <type_traits>

#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

constexpr int THREADS = 96, ITEMS = 3;
using Items = int[ITEMS];

struct Less { __device__ bool operator()(int a, int b) const { return a < b; } };
struct Differ { __device__ bool operator()(int a, int b) const { return a != b; } };
struct Larger { __device__ int operator()(int a, int b) const { return max(a, b); } };

// Loads a tile, lets `work` change it with the storage of `Primitive`, and stores it.
template <class Primitive, class Work> __device__ void in_place(int* data, Work work) {
    using Load = cub::BlockLoad<int, THREADS, ITEMS, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Store = cub::BlockStore<int, THREADS, ITEMS, cub::BLOCK_STORE_TRANSPOSE>;
    __shared__ union {
        Load::TempStorage load;
        Store::TempStorage store;
        typename Primitive::TempStorage work;
    } storage;
    int items[ITEMS];
    Load(storage.load).Load(data, items);
    __syncthreads();
    work(Primitive(storage.work), items);
    __syncthreads();
    Store(storage.store).Store(data, items);
}

__global__ void radix_sort(int* data) {
    using Sort = cub::BlockRadixSort<int, THREADS, ITEMS>;
    in_place<Sort>(data, [](Sort sort, Items& items) { sort.Sort(items); });
}

__global__ void raking_scan(int* data) {
    using Scan = cub::BlockScan<int, THREADS>;
    in_place<Scan>(data, [](Scan scan, Items& items) { scan.ExclusiveSum(items, items); });
}

__global__ void scan_by_warps(int* data) {
    using Scan = cub::BlockScan<int, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
    in_place<Scan>(data, [](Scan scan, Items& items) { scan.InclusiveScan(items, items, Larger()); });
}

__global__ void flag_heads(int* data) {
    using Flags = cub::BlockDiscontinuity<int, THREADS>;
    in_place<Flags>(data, [](Flags flags, Items& items) {
        int heads[ITEMS];
        flags.FlagHeads(heads, items, Differ());
        for (int i = 0; i < ITEMS; i++) items[i] = heads[i];
    });
}

__global__ void merge_sort(int* data) {
    using Sort = cub::BlockMergeSort<int, 64, ITEMS>;
    __shared__ Sort::TempStorage storage;
    Sort(storage).Sort(((Items*)data)[threadIdx.x], Less());
}

__global__ void reductions(float* out, const float* data, int valid) {
    using ByWarps = cub::BlockReduce<float, THREADS>;
    using Raking = cub::BlockReduce<float, THREADS, cub::BLOCK_REDUCE_RAKING>;
    __shared__ ByWarps::TempStorage first;
    __shared__ Raking::TempStorage second;
    float some = ByWarps(first).Sum(data[threadIdx.x], valid), all = Raking(second).Sum(data[threadIdx.x]);
    if (threadIdx.x == 0) out[0] = some, out[1] = all;
}

__global__ void histograms(unsigned* out, const int* data) {
    using BySorting = cub::BlockHistogram<int, THREADS, ITEMS, 64>;
    using ByAtomics = cub::BlockHistogram<int, THREADS, ITEMS, 64, cub::BLOCK_HISTO_ATOMIC>;
    __shared__ BySorting::TempStorage first;
    __shared__ ByAtomics::TempStorage second;
    __shared__ unsigned bins[2][64];
    int items[ITEMS];
    cub::LoadDirectBlocked(threadIdx.x, data, items);
    ByAtomics(second).Histogram(items, bins[1]);
    BySorting(first).Histogram(items, bins[0]);
    __syncthreads();
    if (threadIdx.x < 64) out[threadIdx.x] = bins[0][threadIdx.x], out[64 + threadIdx.x] = bins[1][threadIdx.x];
}

// Logical warps of 8 use shuffles; those of 7 go through shared memory.
template <int LANES> __device__ void by_logical_warps(int* sums, int* scans, const int* data) {
    __shared__ typename cub::WarpReduce<int, LANES>::TempStorage first[4];
    __shared__ typename cub::WarpScan<int, LANES>::TempStorage second[4];
    int group = threadIdx.x / LANES;
    int sum = cub::WarpReduce<int, LANES>(first[group]).Sum(data[threadIdx.x]);
    cub::WarpScan<int, LANES>(second[group]).InclusiveSum(data[threadIdx.x], scans[threadIdx.x]);
    if (threadIdx.x % LANES == 0) sums[group] = sum;
}

__global__ void warps_of_8(int* sums, int* scans, const int* data) { by_logical_warps<8>(sums, scans, data); }
__global__ void warps_of_7(int* sums, int* scans, const int* data) { by_logical_warps<7>(sums, scans, data); }

__global__ void warp_sort(int* data) {
    using Sort = cub::WarpMergeSort<int, ITEMS, 16>;
    __shared__ Sort::TempStorage storage[2];
    Sort(storage[threadIdx.x / 16]).Sort(((Items*)data)[threadIdx.x], Less());
}
