// moe_fused_gemm with many tokens: either projection, as one matrix product for each expert.
//
// moe_align_block has sorted the choices into groups of kRows that share an expert. A thread block multiplies one
// group's input rows, gathered while they load, by kWeightRows rows of that expert's weights.
#include "../tiles/copy.cuh"
#include "../tiles/product.cuh"
#include "experts.cuh"

constexpr int kWeightRows = 128;

// Thread blocks that run together cover this many groups and a few weight tiles, so both stay in the L2 cache.
constexpr int kGroupsPerBand = 8;

template <class T, int kRows, int kDepth>
struct GroupedStage {
    Tile<T, kRows, kDepth> inputs;
    Tile<T, kWeightRows, kDepth> weights;
};

// One warp's part of the result: at most 64 rows, and an equal share of the weight rows.
template <class T, int kRows, int kWarps>
struct WarpSums {
    static constexpr int kWarpsDown = (kRows + 63) / 64, kWarpsAcross = kWarps / kWarpsDown;
    static constexpr int kDown = kRows / kWarpsDown / kBlock, kAcross = kWeightRows / kWarpsAcross / kBlock;

    Block sums[kDown][kAcross];

    static __device__ int row(int down) { return (warp_index() / kWarpsAcross * kDown + down) * kBlock; }
    static __device__ int weight_row(int across) { return (warp_index() % kWarpsAcross * kAcross + across) * kBlock; }

    template <int kDepth>
    __device__ void add_products(const GroupedStage<T, kRows, kDepth>& stage) {
        const auto& inputs = stage.inputs.template rows_from<kDown * kBlock>(row(0));
        const auto& weights = stage.weights.template rows_from<kAcross * kBlock>(weight_row(0));
#pragma unroll
        for (int depth = 0; depth < kDepth; depth += kBlock) {
            Left<T> left[kDown];
#pragma unroll
            for (int down = 0; down < kDown; ++down) left[down] = Left<T>(inputs, down * kBlock, depth);
#pragma unroll
            for (int across = 0; across < kAcross; ++across) {
                const auto right = right_operand(weights, across * kBlock, depth);
#pragma unroll
                for (int down = 0; down < kDown; ++down) multiply_add(sums[down][across], left[down], right);
            }
        }
    }

    __device__ void store(Tile<T, kRows, kWeightRows>& results) const {
#pragma unroll
        for (int down = 0; down < kDown; ++down) {
#pragma unroll
            for (int across = 0; across < kAcross; ++across) {
                RoundedBlock<T>(sums[down][across]).store(results, row(down), weight_row(across));
            }
        }
    }

    // Blocks alternate between gate and up rows, so a lane holds both halves of each of its activations.
    __device__ void store_activated(Tile<T, kRows, kWeightRows>& results) const {
#pragma unroll
        for (int down = 0; down < kDown; ++down) {
#pragma unroll
            for (int across = 0; across < kAcross; across += 2) {
                Block activated;
                for_each_value([&](int index, int, int) {
                    activated[index] = gated_activation(sums[down][across][index], sums[down][across + 1][index]);
                });
                RoundedBlock<T>(activated).store(results, row(down), weight_row(across) / 2);
            }
        }
    }
};

// The expert's row that goes to a row of the weight tile. Past the last column it repeats that one.
__device__ inline int source_weight_row(int tile_row, int first_column, int columns, bool gated) {
    if (!gated) return min(first_column + tile_row, columns - 1);
    const int block = tile_row / kBlock;
    return min(first_column + block / 2 * kBlock + tile_row % kBlock, columns - 1) + block % 2 * columns;
}

// output[choice] = weights[expert] input[choice / choices_per_input], through the activation if `gated`.
template <class T, int kRows, int kDepth, int kThreads, int kStages, int kSharedBytes>
__global__ void __launch_bounds__(kThreads) moe_grouped_gemm(
    T* __restrict__ output,                  // [choices, columns], aligned to 16 bytes
    const T* __restrict__ input,             // [choices / choices_per_input, depth]
    const T* __restrict__ weights,           // [experts, columns, depth], with twice the columns if gated
    const int* __restrict__ sorted_choices,  // [groups, kRows], each group padded with the number of choices
    const int* __restrict__ group_experts,   // [groups], or -1 for a group that is not used
    long long input_stride, int choices, int choices_per_input, int groups, int columns, int depth, bool gated) {
    using Stage = GroupedStage<T, kRows, kDepth>;
    using InputCopy = TileCopy<decltype(Stage::inputs), kThreads>;
    using WeightCopy = TileCopy<decltype(Stage::weights), kThreads>;
    using Results = Tile<T, kRows, kWeightRows>;
    static_assert(sizeof(Stage[kStages]) == kSharedBytes && sizeof(Results) <= kSharedBytes);

    const int tile_columns = gated ? kWeightRows / 2 : kWeightRows;
    const unsigned blocks_per_band = gridDim.x / groups * kGroupsPerBand;
    const int first_in_band = blockIdx.x / blocks_per_band * kGroupsPerBand;
    const int band_size = min(kGroupsPerBand, groups - first_in_band);
    const int group = first_in_band + blockIdx.x % blocks_per_band % band_size;
    const int first_column = blockIdx.x % blocks_per_band / band_size * tile_columns;

    const long long expert = group_experts[group];
    if (expert < 0) return;
    sorted_choices += group * kRows;

    // A padding row repeats the group's first, which is always a real one. Its results are dropped.
    const T* input_rows[InputCopy::kPasses];
#pragma unroll
    for (int pass = 0; pass < InputCopy::kPasses; ++pass) {
        const int choice = sorted_choices[InputCopy::row(pass)];
        input_rows[pass] = input + (choice < choices ? choice : sorted_choices[0]) / choices_per_input * input_stride;
    }
    const T* weight_rows[WeightCopy::kPasses];
#pragma unroll
    for (int pass = 0; pass < WeightCopy::kPasses; ++pass) {
        const int row = source_weight_row(WeightCopy::row(pass), first_column, columns, gated);
        weight_rows[pass] = weights + (expert * columns * (gated ? 2 : 1) + row) * depth;
    }
    const bool wide_input = is_aligned(input, input_stride), wide_weights = is_aligned(weights, depth);

    WarpSums<T, kRows, kThreads / kWarpSize> sums;
    // Padding comes last in a group, so a warp whose first row is padding has nothing to compute.
    const bool has_rows = sorted_choices[sums.row(0)] < choices;
    const auto load = [&](int step, Stage& stage) {
        const int done = step * kDepth;
        InputCopy::start(
            stage.inputs, [&](int pass) { return input_rows[pass] + done; }, kRows, depth - done, wide_input);
        WeightCopy::start(
            stage.weights, [&](int pass) { return weight_rows[pass] + done; }, kWeightRows, depth - done, wide_weights);
    };
    const auto compute = [&](int, const Stage& stage) {
        if (has_rows) sums.add_products(stage);
    };
    run_pipeline(dynamic_shared<Stage[kStages]>(), (depth + kDepth - 1u) / kDepth, load, compute);

    __syncthreads();  // all warps have read the last stage, whose memory the results now take
    Results& results = dynamic_shared<Results>();
    if (gated) {
        sums.store_activated(results);
    } else {
        sums.store(results);
    }
    __syncthreads();  // threads write whole pieces, which came from several others

    const int pieces_per_row = tile_columns / kPiece;
    const int column = threadIdx.x % pieces_per_row * kPiece;
    if (first_column + column >= columns) return;
#pragma unroll 4
    for (int row = threadIdx.x / pieces_per_row; row < kRows; row += kThreads / pieces_per_row) {
        const long long choice = sorted_choices[row];
        if (choice < choices) {
            copy_piece(output + choice * columns + first_column + column, results.at(row, column), true);
        }
    }
}
