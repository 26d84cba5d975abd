// Copies each token's keys and values, bit for bit, to its slot. The strides express every cache format.
#include "paged_cache.cuh"

// Bits is the unsigned integer of the element's size.
template <class Bits, int kThreads>
__global__ void __launch_bounds__(kThreads) cache_append(
    void* __restrict__ key_cache, void* __restrict__ value_cache,
    const void* __restrict__ key, const void* __restrict__ value,  // [tokens, heads, head_size]
    const void* __restrict__ slot_mapping,                         // [tokens]
    long long tokens, int heads, int head_size, long long pages, int page_size, int index_bytes,
    long long key_stride, long long key_page, long long key_place, long long key_head,
    long long value_stride, long long value_page, long long value_place, long long value_head,
    long long key_chunk,      // from one vector of a cached key to the next
    long long value_element,  // from one element of a cached value to the next
    unsigned tiles_per_row) {
    const HeadChunk<Bits> mine(head_size, tiles_per_row);
    if (mine.token >= tokens || mine.head >= heads) return;
    // These loads do not depend on the slot, so all three are in flight together.
    const Vector<Bits> keys = mine.load(static_cast<const Bits*>(key), key_stride);
    const Vector<Bits> values = mine.load(static_cast<const Bits*>(value), value_stride);
    const Slot slot(slot_mapping, index_bytes, mine.token, pages, page_size);
    if (!slot.exists) return;

    Bits* key_head_at = static_cast<Bits*>(key_cache) + slot.offset(mine.head, key_page, key_place, key_head);
    mine.store(key_head_at + mine.chunk * key_chunk, keys);

    Bits* to = static_cast<Bits*>(value_cache) + slot.offset(mine.head, value_page, value_place, value_head);
    to += mine.first() * value_element;
    if (value_element == 1) {
        mine.store(to, values);
    } else {
#pragma unroll
        for (int i = 0; i < kVectorSize<Bits>; ++i) {
            if (i < mine.count) to[i * value_element] = values[i];
        }
    }
}
