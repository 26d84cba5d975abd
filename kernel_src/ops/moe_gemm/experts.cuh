// What the kernels of moe_fused_gemm share. A choice is one entry of topk_ids: token x top_k + j.
#pragma once

#include "../tiles/piece.cuh"

__device__ inline bool is_expert(int id, int experts) { return 0 <= id && id < experts; }

// For a very negative gate the divisor overflows, and the quotient is rightly 0.
__device__ inline float gated_activation(float gate, float up) { return __fdividef(gate, 1 + __expf(-gate)) * up; }
