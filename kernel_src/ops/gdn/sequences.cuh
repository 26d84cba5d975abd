// Where the sequences of a batch lie among its tokens, and where their solved chunks lie in scratch memory.
#pragma once

#include "../common.cuh"

// Sequence n keeps its chunks in consecutive slots from floor(start(n) / kChunk) + n. The next sequence begins
// past them whatever the lengths are, so no prefix sum is needed, and floor(tokens / kChunk) + count slots suffice.
template <int kChunk>
struct Sequences {
    const void* offsets;  // cu_seqlens, or null if all have the same length
    int index_bytes;
    int count;
    int tokens;

    // Clamped, so that wrong offsets can reach neither a token nor a slot that does not exist.
    __device__ int start(int sequence) const {
        if (!offsets) return tokens / count * sequence;
        return min(max(load_index(offsets, index_bytes, sequence), 0LL), static_cast<long long>(tokens));
    }

    __device__ int length(int sequence) const { return max(start(sequence + 1) - start(sequence), 0); }

    __device__ int first_slot(int sequence) const { return start(sequence) / kChunk + sequence; }

    // The last sequence that begins at or before a slot.
    __device__ int owner_of(int slot) const {
        int low = 0;
        for (int high = count - 1; low < high;) {
            const int middle = high - (high - low) / 2;
            if (first_slot(middle) <= slot) {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        return low;
    }
};
