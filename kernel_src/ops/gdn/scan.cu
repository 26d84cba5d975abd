// gdn_chunk_fwd, second launch: carries the state through a sequence's solved chunks, and writes the outputs.
//
// The columns of the state are independent. Each warp keeps 16 of them in registers, transposed, so that all it
// computes is a left operand of the next product. Shared memory holds only inputs, which load ahead of their
// use, and no warp ever waits for another's result. solved_chunk.cuh has the equations.
#include "../tiles/copy.cuh"
#include "../tiles/row_scale.cuh"
#include "heads.cuh"
#include "sequences.cuh"
#include "solved_chunk.cuh"

template <class T, int kChunk, int kKeySize, int kColumns>
struct ScanStage {
    SolvedChunk<T, kChunk, kKeySize> solved;
    Tile<T, kChunk, kKeySize> queries, keys;
    Tile<T, kChunk, kColumns> values;  // replaced by the outputs
};

// One warp's 16 columns. In every block here, a row is one of those columns.
template <class T, int kChunk, int kKeySize>
struct StateColumns {
    static constexpr int kKeyBlocks = kKeySize / kBlock;
    static constexpr int kTokenBlocks = kChunk / kBlock;
    using ByToken = Block[kTokenBlocks];

    Block state[kKeyBlocks];

    // Calls `visit(value, offset)` with each value's place in a [kKeySize, value_size] matrix, from the first column.
    template <class Visit>
    __device__ void for_each_element(int value_size, Visit visit) {
#pragma unroll
        for (int block = 0; block < kKeyBlocks; ++block) {
            for_each_value([&](int index, int column, int key_index) {
                visit(state[block][index], (block * kBlock + key_index) * value_size + column);
            });
        }
    }

    template <class Stage>
    __device__ void advance(Stage& stage, int first_column) {
        ByToken residuals, outputs;
        read_state(stage, first_column, residuals, outputs);
        write_outputs(stage, first_column, residuals, outputs);
        update_state(stage.solved, residuals);
    }

private:
    // The residuals, and the incoming state's share of the outputs.
    template <class Stage>
    __device__ void read_state(const Stage& stage, int first_column, ByToken& residuals, ByToken& outputs) const {
        const RowScale<T> scale(state);
#pragma unroll
        for (int depth = 0; depth < kKeyBlocks; ++depth) {
            const Left<T> left = scale.operand(state[depth]);
#pragma unroll
            for (int block = 0; block < kTokenBlocks; ++block) {
                multiply_add(residuals[block], left, right_operand(stage.keys, block * kBlock, depth * kBlock));
                multiply_add(outputs[block], left, right_operand(stage.queries, block * kBlock, depth * kBlock));
            }
        }
        const Gains<kChunk>& gains = stage.solved.gains;
#pragma unroll
        for (int block = 0; block < kTokenBlocks; ++block) {
            const Block values = load_transposed(stage.values, block * kBlock, first_column);
            for_each_value([&](int index, int, int column) {
                const int token = block * kBlock + column;
                const float predicted = scale.restore(residuals[block], index);
                residuals[block][index] = gains.value[token] * values[index] - gains.key[token] * predicted;
                outputs[block][index] = gains.query[token] * scale.restore(outputs[block], index);
            });
        }
    }

    template <class Stage>
    __device__ void write_outputs(Stage& stage, int first_column, const ByToken& residuals, ByToken& outputs) const {
        const RowScale<T> scale(residuals);
        ByToken within;
#pragma unroll
        for (int depth = 0; depth < kTokenBlocks; ++depth) {
            const Left<T> left = scale.operand(residuals[depth]);
#pragma unroll
            for (int block = depth; block < kTokenBlocks; ++block) {
                multiply_add(within[block], left,
                             right_operand(stage.solved.on_output, block * kBlock, depth * kBlock));
            }
        }
#pragma unroll
        for (int block = 0; block < kTokenBlocks; ++block) {
            for_each_value([&](int index, int, int column) {
                outputs[block][index] += scale.restore(within[block], index);
                outputs[block][index] *= stage.solved.gains.output[block * kBlock + column];
            });
            // Each lane overwrites just the values that it read, so this needs no barrier.
            store_transposed(stage.values, block * kBlock, first_column, outputs[block]);
        }
    }

    __device__ void update_state(const SolvedChunk<T, kChunk, kKeySize>& solved, ByToken& residuals) {
#pragma unroll
        for (int block = 0; block < kTokenBlocks; ++block) {
            for_each_value([&](int index, int, int column) {
                residuals[block][index] *= solved.gains.state[block * kBlock + column];
            });
        }
        const RowScale<T> scale(residuals);
        Left<T> left[kTokenBlocks];
#pragma unroll
        for (int depth = 0; depth < kTokenBlocks; ++depth) left[depth] = scale.operand(residuals[depth]);

        const float decay = solved.gains.decay;
#pragma unroll
        for (int block = 0; block < kKeyBlocks; ++block) {
            Block change;
#pragma unroll
            for (int depth = 0; depth < kTokenBlocks; ++depth) {
                multiply_add(change, left[depth], right_operand(solved.on_state, block * kBlock, depth * kBlock));
            }
            for_each_value([&](int index, int, int) {
                state[block][index] = decay * state[block][index] + scale.restore(change, index);
            });
        }
    }
};

template <int kThreads, class Record>
__device__ void start_flat_copy(Record& destination, const Record& source) {
    constexpr int kPieces = sizeof(Record) / sizeof(uint4);
#pragma unroll
    for (int first = 0; first < kPieces; first += kThreads) {
        const int piece = first + threadIdx.x % kThreads;
        if (first + kThreads <= kPieces || piece < kPieces) {
            start_copy(reinterpret_cast<uint4*>(&destination) + piece, reinterpret_cast<const uint4*>(&source) + piece);
        }
    }
}

// A warp copies its 16 columns of a tile to `destination`, which is that of the first of them.
template <class TileType, class T>
__device__ void write_columns(T* destination, long long stride, const TileType& tile, int first_column, int rows) {
    const bool wide = is_aligned(destination, stride);
    const int column = lane_index() % 2 * kPiece;
#pragma unroll 1
    for (int row = lane_index() / 2; row < min(rows, TileType::kRows); row += kBlock) {
        copy_piece(destination + row * stride + column, tile.at(row, first_column + column), wide);
    }
}

// One block for each sequence, value head and strip of columns. Its first half computes. The second only loads,
// because a warp stalls while it queues a whole stage's copies, and the computation is one long dependent chain.
template <class T, int kKeySize, int kChunk, int kThreads, int kStages, int kSharedBytes>
__global__ void __launch_bounds__(kThreads)
    gdn_scan_chunks(T* __restrict__ output,              // [tokens, value_heads, value_size]
                    float* __restrict__ state_out,       // [sequence_count, value_heads, kKeySize, value_size]
                    const float* __restrict__ state_in,  // the same, or null
                    const unsigned char* __restrict__ solved_chunks,  // [slots, value_heads] of SolvedChunk
                    const T* __restrict__ query,                      // [tokens, key_heads, kKeySize]
                    const T* __restrict__ key,                        // the same
                    const T* __restrict__ value,                      // [tokens, value_heads, value_size]
                    const void* __restrict__ cu_seqlens,              // [sequence_count + 1], or null
                    int index_bytes, long long query_stride, long long key_stride, long long value_stride,
                    int sequence_count, int tokens, int key_heads, int value_heads, int value_size) {
    constexpr int kLoaders = kThreads / 2, kStrip = kLoaders / kWarpSize * kBlock;
    using Stage = ScanStage<T, kChunk, kKeySize, kStrip>;
    using Solved = SolvedChunk<T, kChunk, kKeySize>;
    static_assert(sizeof(Stage[kStages]) == kSharedBytes);

    const int strips = (value_size + kStrip - 1) / kStrip;
    const int matrix = blockIdx.x / strips, strip_start = blockIdx.x % strips * kStrip;
    const int sequence = matrix / value_heads, head = matrix % value_heads;
    const int column_in_strip = uniform_warp_index() * kBlock, first_column = strip_start + column_in_strip;

    const Sequences<kChunk> sequences{cu_seqlens, index_bytes, sequence_count, tokens};
    const long long start = sequences.start(sequence);
    const int length = sequences.length(sequence), chunks = (length + kChunk - 1u) / kChunk;
    auto& stages = dynamic_shared<Stage[kStages]>();
    const auto idle = [](int, Stage&) {};

    // Each half has its own loop, so that neither holds registers for the other.
    if (column_in_strip >= kStrip) {
        const Solved* solved =
            reinterpret_cast<const Solved*>(solved_chunks) + sequences.first_slot(sequence) * value_heads + head;
        const int key_offset = key_head_of(head, key_heads, value_heads) * kKeySize;
        const int value_offset = head * value_size + strip_start;
        const auto load = [&](int chunk, Stage& stage) {
            const long long token = start + chunk * kChunk;
            const int rows = length - chunk * kChunk;
            start_flat_copy<kLoaders>(stage.solved, solved[chunk * value_heads]);
            start_tile_copy<kLoaders>(stage.queries, query + token * query_stride + key_offset, query_stride, rows,
                                      kKeySize);
            start_tile_copy<kLoaders>(stage.keys, key + token * key_stride + key_offset, key_stride, rows, kKeySize);
            start_tile_copy<kLoaders>(stage.values, value + token * value_stride + value_offset, value_stride, rows,
                                      value_size - strip_start);
        };
        run_pipeline(stages, chunks, load, idle);
        return;
    }
    if (first_column >= value_size) {
        // The value size is less than a strip. This warp has only to keep step.
        run_pipeline(stages, chunks, idle, idle);
        return;
    }

    StateColumns<T, kChunk, kKeySize> columns;
    const long long state_offset = static_cast<long long>(matrix) * kKeySize * value_size + first_column;
    if (state_in) {
        columns.for_each_element(value_size,
                                 [&](float& element, int offset) { element = state_in[state_offset + offset]; });
    }
    const long long output_stride = value_heads * value_size;
    output += start * output_stride + head * value_size + first_column;
    run_pipeline(stages, chunks, idle, [&](int chunk, Stage& stage) {
        const int done = chunk * kChunk;
        columns.advance(stage, column_in_strip);
        __syncwarp();  // lanes copy outputs that other lanes stored
        write_columns(output + done * output_stride, output_stride, stage.values, column_in_strip, length - done);
    });
    columns.for_each_element(value_size,
                             [&](float element, int offset) { state_out[state_offset + offset] = element; });
}
