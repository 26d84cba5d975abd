// The operators compute in float, and round once, to nearest even, when they store.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common.cuh"

constexpr float kLog2E = 1.4426950408889634f;

__device__ __forceinline__ float to_float(float value) { return value; }
__device__ __forceinline__ float to_float(__half value) { return __half2float(value); }
__device__ __forceinline__ float to_float(__nv_bfloat16 value) { return __bfloat162float(value); }

template <class T>
__device__ T from_float(float value);
template <>
__device__ __forceinline__ float from_float(float value) { return value; }
template <>
__device__ __forceinline__ __half from_float(float value) { return __float2half_rn(value); }
template <>
__device__ __forceinline__ __nv_bfloat16 from_float(float value) { return __float2bfloat16_rn(value); }

namespace detail {

__device__ __forceinline__ float2 round_pair(float*, float low, float high) { return {low, high}; }
__device__ __forceinline__ __half2 round_pair(__half*, float low, float high) {
    return __floats2half2_rn(low, high);
}
__device__ __forceinline__ __nv_bfloat162 round_pair(__nv_bfloat16*, float low, float high) {
    return __floats2bfloat162_rn(low, high);
}

}  // namespace detail

// Halves are rounded in pairs: one instruction from sm_80 on, which leaves them packed for a wide store.
template <class T, int N>
__device__ __forceinline__ Vector<T, N> from_floats(const float (&values)[N]) {
    Vector<T, N> rounded;
#pragma unroll
    for (int i = 0; i < N; i += 2) {
        const auto pair = detail::round_pair(rounded.item, values[i], values[i + 1]);
        memcpy(&rounded[i], &pair, sizeof(pair));
    }
    return rounded;
}
