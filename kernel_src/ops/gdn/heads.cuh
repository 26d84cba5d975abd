// What both forms of the gated delta rule share.
#pragma once

#include "../tiles/piece.cuh"

// The factor that `use_qk_l2norm` applies to a query or key.
__device__ inline float normalizer(float squared_norm) { return rsqrtf(squared_norm + 1e-6f); }

// The query and key head that a value head reads.
__device__ inline int key_head_of(int value_head, int key_heads, int value_heads) {
    return value_head / (value_heads / key_heads);
}
