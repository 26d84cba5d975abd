// Block products on tensor cores: f16 from sm_75, and bf16 from sm_80. Include product.cuh, not this.
#pragma once

#include "block.cuh"

// Lanes 8 i to 8 i + 7 give the rows of 8 x 8 matrix i. Lane l gets pair l % 4 of its row l / 4 in pairs[i].
__device__ inline void load_four_matrices(unsigned (&pairs)[4], unsigned row_address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(row_address)
                 : "memory");
}

// The quarters in the order top left, bottom left, top right, bottom right.
template <class T>
struct MmaLeft {
    unsigned pairs[4];

    MmaLeft() = default;

    template <class TileType>
    __device__ MmaLeft(const TileType& tile, int row, int column) {
        load_four_matrices(pairs, tile.address(lane_index() % 16, lane_index() / 16 * kPiece, row, column));
    }

    __device__ explicit MmaLeft(const RoundedBlock<T>& block)
        : pairs{block.pairs[0], block.pairs[1], block.pairs[2], block.pairs[3]} {}
};

// The quarters in the order top left, top right, bottom left, bottom right: each half is one mma's operand B.
template <class TileType>
struct MmaRight {
    unsigned pairs[4];

    __device__ MmaRight(const TileType& tile, int row, int column) {
        const int quarter = lane_index() / 8;
        load_four_matrices(pairs, tile.address(lane_index() % 8 + quarter / 2 * 8, quarter % 2 * kPiece, row, column));
    }
};

template <class T>
__device__ void mma_16x8x16(float* sum, const unsigned* a, const unsigned* b) {
    if constexpr (!kIsFloat16<T>) {
        asm volatile(
            "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    } else if constexpr (__CUDA_ARCH__ >= 800) {
        asm volatile(
            "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    } else {
        // sm_75 has only the shape of half the depth.
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            asm volatile(
                "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
        }
    }
}

template <class T, class TileType>
__device__ void multiply_add(Block& sum, const MmaLeft<T>& left, const MmaRight<TileType>& right) {
    mma_16x8x16<T>(sum.values, left.pairs, right.pairs);
    mma_16x8x16<T>(sum.values + 4, left.pairs, right.pairs + 2);
}
