#define LANE (threadIdx.x % 32)

// Each kernel writes one row of 32 for each collective.
#define ROW(number) out[32 * (number) + LANE]

__global__ void shuffles(int* out, const int* values, int amount, int width) {
    int value = values[LANE];
    ROW(0) = __shfl_sync(~0u, value, LANE * amount, width);
    ROW(1) = __shfl_up_sync(~0u, value, amount, width);
    ROW(2) = __shfl_down_sync(~0u, value, amount, width);
    ROW(3) = __shfl_xor_sync(~0u, value, amount, width);
    asm volatile("{ .reg .pred p; .reg .b32 t; shfl.sync.down.b32 t|p, %1, %2, %3, -1; selp.s32 %0, 1, 0, p; }"
                 : "=r"(ROW(4)) : "r"(value), "r"(amount), "r"((32 - width) << 8 | 31));
}

// The lanes in `part` and the others each work among themselves.
__global__ void partial_masks(int* out, const int* values, unsigned part) {
    unsigned mask = part >> LANE & 1 ? part : ~part;
    int value = values[LANE], same;
    ROW(0) = __ballot_sync(mask, value > 0);
    ROW(1) = __all_sync(mask, value > -3);
    ROW(2) = __any_sync(mask, value == 3);
    ROW(3) = __uni_sync(mask, value < 3);
    ROW(4) = __shfl_sync(mask, value, __ffs(mask) - 1);
    ROW(5) = __match_any_sync(mask, (long long)value << 32);
    ROW(6) = __match_all_sync(mask, value < 3, &same);
    ROW(7) = same;
    ROW(8) = __reduce_add_sync(mask, value);
    ROW(9) = __reduce_min_sync(mask, value);
    ROW(10) = __reduce_max_sync(mask, (unsigned)value);
    ROW(11) = __reduce_and_sync(mask, value | 2);
    ROW(12) = __reduce_or_sync(mask, value & 5);
    ROW(13) = __reduce_xor_sync(mask, value);
}

// One shuffle, which the two halves of the warp reach at different instructions.
__global__ void meet_across_branches(int* out) {
    if (LANE < 16) {
        asm volatile("shfl.sync.bfly.b32 %0, %1, 16, 31, -1; // low" : "=r"(ROW(0)) : "r"(LANE));
    } else {
        asm volatile("shfl.sync.bfly.b32 %0, %1, 16, 31, -1; // high" : "=r"(ROW(0)) : "r"(100 + LANE));
    }
}

__global__ void active_lanes(int* out, int rounds) {
    if (LANE >= 24) return;
    for (int round = 0; round < rounds; round++) {
        ROW(2 * round) = __activemask();
        if (LANE % 3 == round) ROW(2 * round + 1) = __activemask();
    }
}

// The last steps of a reduction as code from before Volta has them, with no __syncwarp.
__global__ void volatile_reduction(int* out, const int* values, int rows) {
    __shared__ volatile int partial[32];
    for (int row = 0; row < rows; row++) {
        partial[LANE] = values[LANE] + row;
        for (int width = 16; width; width /= 2) {
            if (LANE < width) partial[LANE] += partial[LANE + width];
        }
        if (LANE == 0) out[row] = partial[0];
    }
}

#if __CUDA_ARCH__ >= 900
__global__ void elect(int* out) {
    asm volatile("{ .reg .pred p; elect.sync %0|p, -1; selp.s32 %1, 1, 0, p; }" : "=r"(ROW(0)), "=r"(ROW(1)));
}
#endif

__global__ void shuffle_from_exited(int* out) {
    if (LANE < 20) ROW(0) = __shfl_down_sync(0xFFFFF, LANE, 16);
}

// CUB spells it so.
__global__ void modifiers_in_another_order(int* out) {
    asm volatile("{ .reg .pred p; setp.lt.u32 p, %1, 3; vote.ballot.sync.b32 %0, p, -1; }" : "=r"(ROW(0)) : "r"(LANE));
}
