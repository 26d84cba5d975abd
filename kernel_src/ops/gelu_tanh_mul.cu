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

// A thread's vectors lie `step` elements apart, so that each access of a warp is contiguous.
template <class T, int kItems, bool kWide>
__device__ __forceinline__ void activate(
    T* __restrict__ out, const T* __restrict__ x, long long width, long long first, long long step) {
    Vector<T> gate[kItems], value[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
        const long long at = first + item * step;
        if (at < width) {
            gate[item] = load_vector(x + at, kWide, width - at);
            value[item] = load_vector(x + width + at, kWide, width - at);
        }
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
        const long long at = first + item * step;
        if (at < width) {
            Vector<T> result;
#pragma unroll
            for (int i = 0; i < kVectorSize<T>; ++i) {
                result[i] = from_float<T>(gelu_tanh(to_float(gate[item][i])) * to_float(value[item][i]));
            }
            store_vector(out + at, result, kWide, width - at);
        }
    }
}

template <class T, int kThreads, int kItems>
__global__ void __launch_bounds__(kThreads) gelu_tanh_mul(
    T* __restrict__ out,      // [tokens, width]
    const T* __restrict__ x,  // [tokens, 2 width]
    long long tokens, long long width, long long out_stride, long long x_stride, unsigned tiles_per_row) {
    const auto [token, column] = place_in_rows(tiles_per_row);
    if (token >= tokens) return;
    const long long first = static_cast<long long>(column) * kVectorSize<T>;
    const long long step = static_cast<long long>(tiles_per_row * blockDim.x) * kVectorSize<T>;
    out += token * out_stride;
    x += token * x_stride;
    if (is_aligned(out) && is_aligned(x, width)) {
        activate<T, kItems, true>(out, x, width, first, step);
    } else {
        activate<T, kItems, false>(out, x, width, first, step);
    }
}
