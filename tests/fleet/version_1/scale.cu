#include "extra.cuh"
#include "step.cuh"

template <class T, int N> __global__ void scale(T* out) { *out = *out * N + OFFSET * STEP; }
