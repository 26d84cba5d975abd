#include <cuda_bf16.h>
#include <mma.h>

using namespace nvcuda::wmma;

constexpr int STRIDE = 64;

__device__ int step(row_major*, int rows, int columns) { return rows * STRIDE + columns; }
__device__ int step(col_major*, int rows, int columns) { return columns * STRIDE + rows; }

// d, stored by columns, gets 2 (a b + c) for the first tile, with two steps along k.
template <int M, int N, int K, class Element, class OrderA, class OrderB, class Stored, class Total>
__device__ void product(Total* d, const Stored* a, const Stored* b, const Total* c) {
    fragment<matrix_a, M, N, K, Element, OrderA> left;
    fragment<matrix_b, M, N, K, Element, OrderB> right;
    fragment<accumulator, M, N, K, Total> sum;
    load_matrix_sync(sum, c, STRIDE, mem_row_major);
    for (int k = 0; k < 2 * K; k += K) {
        load_matrix_sync(left, a + step((OrderA*)nullptr, 0, k), STRIDE);
        load_matrix_sync(right, b + step((OrderB*)nullptr, k, 0), STRIDE);
        mma_sync(sum, left, right, sum);
    }
    for (int i = 0; i < sum.num_elements; i++) sum.x[i] += sum.x[i];
    store_matrix_sync(d, sum, STRIDE, mem_col_major);
}

#define PRODUCT(name, Stored, Total, ...)                                             \
    __global__ void name(Total* d, const Stored* a, const Stored* b, const Total* c) { \
        product<__VA_ARGS__>(d, a, b, c);                                              \
    }

PRODUCT(half_16x16, half, float, 16, 16, 16, half, row_major, row_major)
PRODUCT(half_32x8, half, half, 32, 8, 16, half, row_major, col_major)
PRODUCT(half_8x32, half, float, 8, 32, 16, half, col_major, row_major)
PRODUCT(bfloat_32x8, __nv_bfloat16, float, 32, 8, 16, __nv_bfloat16, col_major, col_major)
PRODUCT(tf32_16x16, float, float, 16, 16, 8, precision::tf32, row_major, col_major)
PRODUCT(int8_8x32, signed char, int, 8, 32, 16, signed char, row_major, col_major)
PRODUCT(double_8x8, double, double, 8, 8, 4, double, row_major, col_major)

__global__ void nibbles(int* d, const void* a, const void* b) {
    fragment<matrix_a, 8, 8, 32, experimental::precision::s4, row_major> left;
    fragment<matrix_b, 8, 8, 32, experimental::precision::s4, col_major> right;
    fragment<accumulator, 8, 8, 32, int> sum;
    fill_fragment(sum, 0);
    load_matrix_sync(left, a, 32);
    load_matrix_sync(right, b, 32);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(d, sum, 8, mem_row_major);
}
