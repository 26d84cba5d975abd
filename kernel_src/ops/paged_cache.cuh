// Where a token's keys and values go in a paged cache. A thread takes one vector of one head.
#pragma once

#include "common.cuh"

template <class T>
struct HeadChunk {
    long long token;
    long long source;  // its offset in the token's row
    int head, chunk;
    int count;  // the elements from its first to the end of the head

    __device__ HeadChunk(int head_size, unsigned tiles_per_row) {
        const Place place = place_in_rows(tiles_per_row);
        const unsigned chunks = (head_size + kVectorSize<T> - 1) / kVectorSize<T>;
        token = place.row;
        head = place.column / chunks;
        chunk = place.column % chunks;
        source = static_cast<long long>(head) * head_size + first();
        count = head_size - first();
    }

    __device__ int first() const { return chunk * kVectorSize<T>; }

    __device__ Vector<T> load(const T* rows, long long stride) const {
        const T* from = rows + token * stride + source;
        return load_vector(from, count >= kVectorSize<T> && is_aligned(from), count);
    }

    template <class Stored>
    __device__ void store(Stored* to, const Vector<Stored, kVectorSize<T>>& vector) const {
        store_vector(to, vector, count >= kVectorSize<T> && is_aligned<sizeof(vector)>(to), count);
    }
};

struct Slot {
    long long page, place;
    bool exists;

    __device__ Slot(const void* slots, int index_bytes, long long token, long long pages, int page_size) {
        // A negative slot is a very large unsigned one.
        const unsigned long long slot = load_index(slots, index_bytes, token);
        page = slot / static_cast<unsigned>(page_size);
        place = slot - page * page_size;
        exists = slot < static_cast<unsigned long long>(pages) * page_size;
    }

    __device__ long long offset(
        int head, long long page_stride, long long place_stride, long long head_stride) const {
        return page * page_stride + place * place_stride + head * head_stride;
    }
};
