// out[t, i] = gelu(x[t, i]) * x[t, width + i], with the tanh form of GELU.
#include "floats.cuh"

// a (1 + tanh u) / 2 is a / (1 + exp(-2u)), which needs one exponential.
__device__ __forceinline__ float gelu_tanh(float a) {
    constexpr float kLinear = 2 * 0.7978845608028654f * kLog2E;
    constexpr float kCubic = kLinear * 0.044715f;
    // The exponent is never positive, so a large |a| gives 0 here and never inf / inf below.
    const float decay = exp2f(-fabsf(a * fmaf(a * a, kCubic, kLinear)));
    return a * __fdividef(a < 0 ? decay : 1.0f, 1.0f + decay);
}

template <class T, int kThreads, int kItems>
__global__ void __launch_bounds__(kThreads) gelu_tanh_mul(
    T* __restrict__ out,      // [tokens, width]
    const T* __restrict__ x,  // [tokens, 2 width]
    long long tokens, long long width, long long out_stride, long long x_stride, unsigned tiles_per_row) {
    constexpr int kSize = kVectorSize<T>;
    const auto [token, column] = place_in_rows(tiles_per_row);
    if (token >= tokens) return;
    // A thread's items lie `columns` apart, so that each access of a warp is contiguous.
    const long long columns = tiles_per_row * blockDim.x;
    out += token * out_stride;
    x += token * x_stride;

    if (!is_aligned(out) || !is_aligned(x, width)) {
#pragma unroll 2
        for (long long at = column; at < width; at += columns) {
            out[at] = from_float<T>(gelu_tanh(to_float(x[at])) * to_float(x[width + at]));
        }
        return;
    }
    Vector<T> gates[kItems], values[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
        if (const long long at = (column + item * columns) * kSize; at < width) {
            gates[item] = load_vector(x + at, true);
            values[item] = load_vector(x + width + at, true);
        }
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
        if (const long long at = (column + item * columns) * kSize; at < width) {
            float results[kSize];
#pragma unroll
            for (int i = 0; i < kSize; ++i) {
                results[i] = gelu_tanh(to_float(gates[item][i])) * to_float(values[item][i]);
            }
            store_vector(out + at, from_floats<T>(results), true);
        }
    }
}
