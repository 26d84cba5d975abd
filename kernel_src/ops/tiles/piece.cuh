// Sixteen bytes of f16 or bf16: the unit of every wide access, and one row of an ldmatrix.
#pragma once

#include "../floats.cuh"

constexpr int kPiece = kVectorSize<__half>;

template <class T>
using Piece = Vector<T, kPiece>;

// `from` is aligned. `wide` says that `to` is too.
template <class T>
__device__ void copy_piece(T* to, const T* from, bool wide) {
    store_vector(to, load_vector(from, true), wide);
}

template <class T, int N>
__device__ float add_dot(float sum, const Vector<T, N>& a, const Vector<T, N>& b) {
#pragma unroll
    for (int i = 0; i < N; ++i) sum = fmaf(to_float(a[i]), to_float(b[i]), sum);
    return sum;
}
