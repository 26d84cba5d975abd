// Block products by plain multiply-adds: for sm_70, and for bf16 on sm_75. Include product.cuh, not this.
#pragma once

#include "block.cuh"

// All of this lane's two rows.
template <class T>
struct FmaLeft {
    uint4 pieces[2][kBlock / kPiece];

    FmaLeft() = default;

    template <class TileType>
    __device__ FmaLeft(const TileType& tile, int row, int column) {
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
            const T* source = tile.at(Block::row(2 * pair), column + pair / 2 * kPiece, row);
            pieces[pair % 2][pair / 2] = *reinterpret_cast<const uint4*>(source);
        }
    }

    // The four lanes that share a row each hold one pair of every piece.
    __device__ explicit FmaLeft(const RoundedBlock<T>& block) {
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
            const auto from_lane = [&](int lane) { return __shfl_sync(kWholeWarp, block.pairs[pair], lane, 4); };
            pieces[pair % 2][pair / 2] = uint4{from_lane(0), from_lane(1), from_lane(2), from_lane(3)};
        }
    }
};

// Only its place: each lane reads its four rows during the product.
template <class TileType>
struct FmaRight {
    const TileType* tile;
    int row, column;

    __device__ FmaRight(const TileType& tile, int row, int column) : tile(&tile), row(row), column(column) {}
};

// A real call, because a kernel has up to a hundred products, and inlined they take minutes to compile.
template <class T, class TileType>
__device__ __noinline__ Block add_product(Block sum, FmaLeft<T> left, FmaRight<TileType> right) {
    for_each_value([&](int index, int, int column) {
#pragma unroll
        for (int piece = 0; piece < kBlock / kPiece; ++piece) {
            Piece<T> a;
            memcpy(&a, &left.pieces[Block::row_half(index)][piece], sizeof a);
            const auto b = load_vector(right.tile->at(column, right.column + piece * kPiece, right.row), true);
            sum[index] = add_dot(sum[index], a, b);
        }
    });
    return sum;
}

template <class T, class TileType>
__device__ void multiply_add(Block& sum, const FmaLeft<T>& left, const FmaRight<TileType>& right) {
    sum = add_product(sum, left, right);
}
