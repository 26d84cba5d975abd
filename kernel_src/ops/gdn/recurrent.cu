// gdn_recurrent: the gated delta rule token by token, for decoding.
//
// The columns of a state are independent. A warp holds a strip of them in registers for all the tokens, so the
// state is read once and written once, and sums over the key axis are shuffles, with no shared memory.
#include "heads.cuh"

// S exp(g) as S keep + S change. Near 1 a rounded exp(g) has the same error at every step of a steady gate, which
// adds up over a long sequence; exp(g) - 1 has almost none.
struct Decay {
    float keep, change;

    __device__ explicit Decay(float gate) {
        const bool slow = gate > -0.25f;
        keep = slow ? 1 : 0;
        change = slow ? expm1f(gate) : expf(gate);
    }

    __device__ float operator()(float value) const { return fmaf(value, change, value * keep); }
};

// Sums each value over the lanes that hold the same columns, which are `lanes_across` apart.
template <int kCount>
__device__ void sum_over_keys(float (&values)[kCount], int lanes_across) {
#pragma unroll 1
    for (int distance = lanes_across; distance < kWarpSize; distance *= 2) {
#pragma unroll
        for (float& value : values) value += __shfl_xor_sync(kWholeWarp, value, distance);
    }
}

// One lane's part of a state.
template <class T, int kRows, int kColumns>
struct StatePatch {
    Vector<float, kColumns> rows[kRows];

    // Takes one token. `query` and `key` are the patch's rows of them, and `value` and the result its columns.
    __device__ Vector<T, kColumns> step(const Vector<T, kRows>& query, const Vector<T, kRows>& key,
                                        const Vector<T, kColumns>& value, Decay decay, float beta, float scale,
                                        bool use_l2norm, int lanes_across) {
        // S^T k for each column, then q . q and k . k, all in one round of shuffles.
        float sums[kColumns + 2] = {};
        for_each([&](float& element, int row, int column) {
            element = decay(element);
            sums[column] += element * to_float(key[row]);
        });
        sums[kColumns] = add_dot(0, query, query);
        sums[kColumns + 1] = add_dot(0, key, key);
        sum_over_keys(sums, lanes_across);
        const float query_factor = use_l2norm ? normalizer(sums[kColumns]) : 1;
        const float key_factor = use_l2norm ? normalizer(sums[kColumns + 1]) : 1;

        float outputs[kColumns] = {};
        for_each([&](float& element, int row, int column) {
            const float update = beta * (to_float(value[column]) - key_factor * sums[column]);
            element += key_factor * to_float(key[row]) * update;
            outputs[column] += element * to_float(query[row]);
        });
        sum_over_keys(outputs, lanes_across);

        Vector<T, kColumns> result;
#pragma unroll
        for (int column = 0; column < kColumns; ++column) {
            result[column] = from_float<T>(scale * query_factor * outputs[column]);
        }
        return result;
    }

private:
    template <class Visit>
    __device__ void for_each(Visit visit) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
#pragma unroll
            for (int column = 0; column < kColumns; ++column) visit(rows[row][column], row, column);
        }
    }
};

// One lane for each kRows x kColumns patch of each batch entry's states. A warp's patches span the whole key axis.
template <class T, int kThreads, int kRows, int kColumns>
__global__ void __launch_bounds__(kThreads)
    gdn_recurrent(T* __restrict__ output,                  // [batch, length, value_heads, value_size]
                  float* __restrict__ state,               // [state_count, value_heads, key_size, value_size]
                  const T* __restrict__ query,             // [batch, length, key_heads, key_size]
                  const T* __restrict__ key,               // the same
                  const T* __restrict__ value,             // [batch, length, value_heads, value_size]
                  const float* __restrict__ gate,          // [batch, length, value_heads]
                  const float* __restrict__ beta,          // the same
                  const void* __restrict__ state_indices,  // [batch], or null
                  int index_bytes, long long query_stride, long long key_stride, long long value_stride,
                  long long state_stride, int batch, int length, int key_heads, int value_heads, int key_size,
                  int value_size, int state_count, float scale, bool use_l2norm) {
    const int lanes_across = kWarpSize * kRows / key_size, strips = value_size / (lanes_across * kColumns);
    const int warp = blockIdx.x * (kThreads / kWarpSize) + threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
    const int head = warp / strips % value_heads, entry = warp / strips / value_heads;
    if (entry >= batch) return;
    const int first_row = lane / lanes_across * kRows;
    const int first_column = (warp % strips * lanes_across + lane % lanes_across) * kColumns;

    const long long first_token = static_cast<long long>(entry) * length;
    const long long output_stride = static_cast<long long>(value_heads) * value_size;
    const int key_offset = key_head_of(head, key_heads, value_heads) * key_size + first_row;
    const int value_offset = head * value_size + first_column;
    const bool wide = is_aligned(query, query_stride) && is_aligned(key, key_stride) && is_aligned(value, value_stride);
    const auto write_output = [&](long long token, const Vector<T, kColumns>& result) {
        if (first_row == 0) {
            store_vector(output + token * output_stride + value_offset, result, is_aligned(output, output_stride));
        }
    };

    const long long index = state_indices ? load_index(state_indices, index_bytes, entry) : entry;
    if (index < 0 || index >= state_count) {
        for (long long token = first_token; token < first_token + length; ++token) write_output(token, {});
        return;
    }

    const bool wide_state = is_aligned(state, state_stride);
    state += index * state_stride + (static_cast<long long>(head) * key_size + first_row) * value_size + first_column;
    StatePatch<T, kRows, kColumns> patch;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
        patch.rows[row] = load_vector<float, kColumns>(state + row * value_size, wide_state);
    }

#pragma unroll 1
    for (long long token = first_token; token < first_token + length; ++token) {
        const auto q = load_vector<T, kRows>(query + token * query_stride + key_offset, wide);
        const auto k = load_vector<T, kRows>(key + token * key_stride + key_offset, wide);
        const auto v = load_vector<T, kColumns>(value + token * value_stride + value_offset, wide);
        const long long scalar = token * value_heads + head;
        write_output(token, patch.step(q, k, v, Decay(gate[scalar]), beta[scalar], scale, use_l2norm, lanes_across));
    }

#pragma unroll
    for (int row = 0; row < kRows; ++row) store_vector(state + row * value_size, patch.rows[row], wide_state);
}
