// Copies from global to shared memory, and the pipeline that runs them ahead of their use.
#pragma once

#include "tile.cuh"

// Starts a copy of 16 aligned bytes from global to shared memory, or of zeros if `present` is false.
// Before sm_80 there is no cp.async, and the copy is done at once.
__device__ inline void start_copy(void* destination, const void* source, bool present = true) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(destination)), "l"(__cvta_generic_to_global(source)), "r"(present ? 16 : 0)
                 : "memory");
#else
    *static_cast<uint4*>(destination) = present ? __ldg(static_cast<const uint4*>(source)) : uint4{};
#endif
}

// Closes the group of copies that this thread has started since the last call.
__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's newest kPending groups. Other threads see them only after a barrier.
template <int kPending>
__device__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
#endif
}

// The pieces of a tile that one of kThreads threads copies: one column of pieces, in every so many rows.
template <class TileType, int kThreads>
struct TileCopy {
    using T = typename TileType::Element;
    static constexpr int kPiecesPerRow = TileType::kColumns / kPiece;
    static constexpr int kRowsPerPass = kThreads / kPiecesPerRow;
    static constexpr int kPasses = TileType::kRows / kRowsPerPass;
    static_assert(kPasses * kRowsPerPass == TileType::kRows);

    static __device__ int row(int pass) { return threadIdx.x % kThreads / kPiecesPerRow + pass * kRowsPerPass; }
    static __device__ int column() { return threadIdx.x % kPiecesPerRow * kPiece; }

    // `source_row(pass)` is where `row(pass)` begins in global memory. Past `rows` and `columns` the tile gets
    // zeros, and nothing is read. `wide` says that the rows are aligned to 16 bytes.
    template <class SourceRow>
    static __device__ void start(TileType& tile, SourceRow source_row, int rows, int columns, bool wide) {
        const auto present = [&](int pass) { return row(pass) < rows && column() < columns; };
        const auto place = [&](int pass) {
            const int rows_down = pass * kRowsPerPass / 8 * 8;
            return tile.at(row(0) + pass * kRowsPerPass % 8, column(), rows_down);
        };
        if (wide) {
#pragma unroll
            for (int pass = 0; pass < kPasses; ++pass) {
                start_copy(place(pass), source_row(pass) + column(), present(pass));
            }
        } else {
#pragma unroll
            for (int pass = 0; pass < kPasses; ++pass) {
                Piece<T> piece{};
                if (present(pass)) piece = load_vector(source_row(pass) + column(), false);
                store_vector(place(pass), piece, true);
            }
        }
    }
};

// Starts to fill a tile from the `rows` x `columns` matrix at `source`.
template <int kThreads, class TileType, class T>
__device__ void start_tile_copy(TileType& tile, const T* source, long long stride, int rows, int columns) {
    using Copy = TileCopy<TileType, kThreads>;
    const T* first_row = source + Copy::row(0) * stride;
    const auto source_row = [&](int pass) { return first_row + pass * (Copy::kRowsPerPass * stride); };
    Copy::start(tile, source_row, rows, columns, is_aligned(source, stride));
}

// Calls `load(step, stage)` and later `compute(step, stage)` for each step in order, with the loads up to
// kStages - 1 steps ahead. All threads of the block call it with the same `steps`, but warps may give
// different functions.
template <int kStages, class Stage, class Load, class Compute>
__device__ void run_pipeline(Stage (&stages)[kStages], int steps, Load load, Compute compute) {
    static_assert(kStages >= 2);
#pragma unroll 1
    for (int step = 1 - kStages; step < steps; ++step) {
        if (step >= 0) {
            wait_for_copies<kStages - 2>();
            // Shows everyone this step's stage, and frees the last step's for the load below. Unlike
            // __syncthreads, it may be reached from different places in the code.
            __barrier_sync(0);
        }
        const int ahead = step + kStages - 1;
        if (ahead < steps) load(ahead, stages[unsigned(ahead) % kStages]);
        // An empty group at the end keeps the count that the wait relies on.
        commit_copies();
        if (step >= 0) compute(step, stages[unsigned(step) % kStages]);
    }
}
