// Rotates the first 2 `pairs` elements of every query and key head in place, by the token's row of a table.
//
// A thread takes one vector's worth of pairs in kHeads heads, and keeps their cosines and sines in registers.
#include "floats.cuh"

__device__ __forceinline__ void rotate(float& x, float& y, float cosine, float sine) {
    const float old_x = x;
    x = x * cosine - y * sine;
    y = y * cosine + old_x * sine;
}

// Pair i is (first[i], second[i]) in the NeoX style. Otherwise the two vectors hold neighbouring pairs.
template <bool kNeox, class T, class Angles>
__device__ __forceinline__ void rotate_vectors(
    Vector<T>& first, Vector<T>& second, const Angles& cosines, const Angles& sines) {
    constexpr int kSize = kVectorSize<T>;
    float values[2][kSize];
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
        values[0][i] = to_float(first[i]);
        values[1][i] = to_float(second[i]);
    }
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
        float& x = kNeox ? values[0][i] : values[2 * i / kSize][2 * i % kSize];
        float& y = kNeox ? values[1][i] : values[2 * i / kSize][2 * i % kSize + 1];
        rotate(x, y, to_float(cosines[i]), to_float(sines[i]));
    }
    first = from_floats<T>(values[0]);
    second = from_floats<T>(values[1]);
}

// The token's row of the table, or null if position + offset is outside it.
template <class Table>
__device__ __forceinline__ const Table* table_row(
    const Table* table, long long rows, int pairs, const void* positions, const void* offsets,
    int index_bytes, long long token) {
    const long long position = load_index(positions, index_bytes, token);
    const long long offset = offsets ? load_index(offsets, index_bytes, token) : 0;
    // Unsigned, a sum wraps into the table only if both terms are negative.
    const auto row = static_cast<unsigned long long>(position) + offset;
    return row < rows && (position >= 0 || offset >= 0) ? table + row * 2 * pairs : nullptr;
}

template <class T, class Table, int kThreads, int kHeads>
__global__ void __launch_bounds__(kThreads) batched_rotary(
    T* query,                            // [tokens, query_heads, head_size]
    T* key,                              // [tokens, heads - query_heads, head_size], or null
    const void* __restrict__ positions,  // [tokens]
    const void* __restrict__ offsets,    // [tokens], or null
    const Table* __restrict__ table,     // [table_rows, 2 pairs]: cosines, then sines
    long long tokens, long long query_stride, long long key_stride, long long table_rows, int index_bytes,
    int query_heads, int heads, int head_size, int pairs, int is_neox, unsigned tiles_per_row) {
    constexpr int kSize = kVectorSize<T>;
    const auto [token, column] = place_in_rows(tiles_per_row);
    const unsigned chunks = (pairs + kSize - 1) / kSize, groups = (heads + kHeads - 1) / kHeads;
    const int group = column / chunks, first_pair = column % chunks * kSize;
    if (token >= tokens || group >= groups) return;
    query += token * query_stride;
    key += token * key_stride;
    const auto head_at = [&](long long head) {
        return head < query_heads ? query + head * head_size : key + (head - query_heads) * head_size;
    };
    const auto find_row = [&, token = token] {
        return table_row(table, table_rows, pairs, positions, offsets, index_bytes, token);
    };

    if (is_aligned(query, head_size, pairs) && is_aligned(key) && is_aligned(table)) {
        const int start = is_neox ? first_pair : 2 * first_pair, gap = is_neox ? pairs : kSize;
        // The heads come first, so that they are in flight during the table's two dependent loads.
        Vector<T> first[kHeads], second[kHeads];
#pragma unroll
        for (int item = 0; item < kHeads; ++item) {
            if (const int head = group + item * groups; head < heads) {
                first[item] = load_vector(head_at(head) + start, true);
                second[item] = load_vector(head_at(head) + start + gap, true);
            }
        }
        const Table* row = find_row();
        if (!row) return;
        const auto cosines = load_vector<Table, kSize>(row + first_pair, true);
        const auto sines = load_vector<Table, kSize>(row + pairs + first_pair, true);
#pragma unroll
        for (int item = 0; item < kHeads; ++item) {
            if (const int head = group + item * groups; head < heads) {
                if (is_neox) {
                    rotate_vectors<true>(first[item], second[item], cosines, sines);
                } else {
                    rotate_vectors<false>(first[item], second[item], cosines, sines);
                }
                store_vector(head_at(head) + start, first[item], true);
                store_vector(head_at(head) + start + gap, second[item], true);
            }
        }
    } else if (const Table* row = find_row()) {
        // Neighbouring threads take neighbouring pairs, which keeps the narrow accesses coalesced.
#pragma unroll 1
        for (int pair = column % chunks; pair < pairs; pair += chunks) {
            const float cosine = to_float(row[pair]), sine = to_float(row[pairs + pair]);
#pragma unroll 1
            for (int head = group; head < heads; head += groups) {
                T* first = head_at(head) + (is_neox ? pair : 2 * pair);
                T* second = first + (is_neox ? pairs : 1);
                float x = to_float(*first), y = to_float(*second);
                rotate(x, y, cosine, sine);
                *first = from_float<T>(x);
                *second = from_float<T>(y);
            }
        }
    }
}
