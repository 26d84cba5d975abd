// moe_fused_gemm with so few tokens that they rarely share an expert: two matrix-vector launches, and no sorting.
//
// The time is that of reading the weights. A thread block streams a few rows of them at once, 16 bytes a thread
// from each, and even one token makes enough blocks to fill a GPU.
#include "experts.cuh"

constexpr int kStreamedRows = 4;
using RowSums = float[kStreamedRows];

// Adds `factor` times the products of one piece of a vector with that piece of each `weight_row(row)`.
template <class T, class WeightRow>
__device__ void add_products(RowSums& sums, float factor, const Piece<T>& vector, WeightRow weight_row, bool wide) {
    // All loads start before the first is used.
    Piece<T> pieces[kStreamedRows];
    if (wide) {
#pragma unroll
        for (int row = 0; row < kStreamedRows; ++row) pieces[row] = load_vector(weight_row(row), true);
    } else {
#pragma unroll
        for (int row = 0; row < kStreamedRows; ++row) pieces[row] = load_vector(weight_row(row), false);
    }
#pragma unroll
    for (int row = 0; row < kStreamedRows; ++row) sums[row] += factor * add_dot(0, vector, pieces[row]);
}

// Sums over the thread block. Returns a function that gives any thread the total of a row.
template <int kWarps>
__device__ auto sum_over_block(RowSums& sums) {
    __shared__ float of_warps[kStreamedRows][kWarps];
#pragma unroll
    for (int row = 0; row < kStreamedRows; ++row) {
#pragma unroll
        for (int distance = 16; distance > 0; distance /= 2) {
            sums[row] += __shfl_xor_sync(kWholeWarp, sums[row], distance);
        }
        if (threadIdx.x % kWarpSize == 0) of_warps[row][threadIdx.x / kWarpSize] = sums[row];
    }
    __syncthreads();  // a total needs every warp's sum
    return [](int row) {
        float total = 0;
#pragma unroll
        for (float sum : of_warps[row]) total += sum;
        return total;
    };
}

// One block for each choice and pair of activations: two gate rows and their two up rows.
template <class T, int kThreads>
__global__ void __launch_bounds__(kThreads)
    moe_stream_up(T* __restrict__ activations,          // [tokens, top_k, inner_size]; not set for an invalid id
                  const T* __restrict__ hidden_states,  // [tokens, hidden_size]
                  const T* __restrict__ w13,            // [experts, 2 inner_size, hidden_size]
                  const int* __restrict__ topk_ids,     // [tokens, top_k]
                  long long hidden_stride, int top_k, int experts, int hidden_size, int inner_size) {
    constexpr int kOutputs = kStreamedRows / 2;
    const int choice = blockIdx.x / (inner_size / kOutputs), first = blockIdx.x % (inner_size / kOutputs) * kOutputs;
    const long long expert = topk_ids[choice];
    if (!is_expert(expert, experts)) return;

    const bool wide_input = is_aligned(hidden_states, hidden_stride), wide_weights = is_aligned(w13, hidden_size);
    const T* input = hidden_states + choice / top_k * hidden_stride;
    RowSums sums = {};
#pragma unroll 1
    for (int column = threadIdx.x * kPiece; column < hidden_size; column += kThreads * kPiece) {
        const auto weight_row = [&](int row) {
            return w13 + ((2 * expert + row / kOutputs) * inner_size + first + row % kOutputs) * hidden_size + column;
        };
        add_products(sums, 1, load_vector(input + column, wide_input), weight_row, wide_weights);
    }

    const auto total = sum_over_block<kThreads / kWarpSize>(sums);
    if (threadIdx.x < kOutputs) {
        const float activation = gated_activation(total(threadIdx.x), total(kOutputs + threadIdx.x));
        activations[static_cast<long long>(choice) * inner_size + first + threadIdx.x] = from_float<T>(activation);
    }
}

// One block for each token and kStreamedRows outputs. Its threads share out the pieces of all the token's
// activations, so the weighted sum over the experts needs no launch of its own.
template <class T, int kThreads>
__global__ void __launch_bounds__(kThreads)
    moe_stream_down(T* __restrict__ output,                  // [tokens, hidden_size]
                    const T* __restrict__ activations,       // [tokens, top_k, inner_size], aligned to 16 bytes
                    const T* __restrict__ w2,                // [experts, hidden_size, inner_size]
                    const float* __restrict__ topk_weights,  // [tokens, top_k]
                    const int* __restrict__ topk_ids,        // the same
                    int top_k, int experts, int hidden_size, int inner_size) {
    const long long token = blockIdx.x / (hidden_size / kStreamedRows);
    const int first = blockIdx.x % (hidden_size / kStreamedRows) * kStreamedRows;
    const unsigned pieces_per_choice = inner_size / kPiece;

    const bool wide_weights = is_aligned(w2, inner_size);
    RowSums sums = {};
#pragma unroll 1
    for (unsigned piece = threadIdx.x; piece < top_k * pieces_per_choice; piece += kThreads) {
        const long long choice = token * top_k + piece / pieces_per_choice, expert = topk_ids[choice];
        if (!is_expert(expert, experts)) continue;
        const int column = piece % pieces_per_choice * kPiece;
        const auto weight_row = [&](int row) {
            return w2 + (expert * hidden_size + first + row) * inner_size + column;
        };
        const auto activation = load_vector(activations + choice * inner_size + column, true);
        add_products(sums, topk_weights[choice], activation, weight_row, wide_weights);
    }

    const auto total = sum_over_block<kThreads / kWarpSize>(sums);
    if (threadIdx.x < kStreamedRows) {
        output[token * hidden_size + first + threadIdx.x] = from_float<T>(total(threadIdx.x));
    }
}
