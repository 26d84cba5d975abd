// The product of two 16 x 16 blocks by one warp, summed in f32:
//
//     multiply_add(sum, left, right)      sum[i][j] += dot(row i of left, row j of right)
//
// `Left<T>` comes from a tile or from a `RoundedBlock`, and `Right<TileType>` from a tile. Kernels are written
// once against these. The hardware decides whether tensor cores or plain multiply-adds do the work.
#pragma once

#include "product_fma.cuh"
#include "product_mma.cuh"

template <class T, bool kTensorCores = __CUDA_ARCH__ >= (kIsFloat16<T> ? 750 : 800)>
struct Operands {
    using Left = MmaLeft<T>;
    template <class TileType>
    using Right = MmaRight<TileType>;
};

template <class T>
struct Operands<T, false> {
    using Left = FmaLeft<T>;
    template <class TileType>
    using Right = FmaRight<TileType>;
};

template <class T>
using Left = typename Operands<T>::Left;

template <class TileType>
using Right = typename Operands<typename TileType::Element>::template Right<TileType>;

template <class TileType>
__device__ Right<TileType> right_operand(const TileType& tile, int row, int column) {
    return Right<TileType>(tile, row, column);
}
