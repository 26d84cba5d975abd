// Scales each token's keys and values and stores them in its slot as E4M3. A plain copy is cache_append.cu.
#include "floats.cuh"
#include "paged_cache.cuh"

// Rounds to nearest even and saturates at 448. The two codes are in the low and the high byte.
#if __CUDA_ARCH__ >= 890
__device__ __forceinline__ unsigned short to_e4m3(float low, float high) {
    unsigned short codes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
    return codes;
}
#else
__device__ __forceinline__ unsigned to_e4m3(float value) {
    constexpr int kDroppedBits = 23 - 3;
    const float magnitude = fminf(fabsf(value), 448.0f);
    const unsigned bits = __float_as_uint(magnitude);
    const unsigned rounded = bits + (1 << (kDroppedBits - 1)) - 1 + (bits >> kDroppedBits & 1);
    const unsigned normal = (rounded >> kDroppedBits) - ((127 - 7) << 3);
    // Floats near 2^14 are 2^-9 apart, as E4M3's subnormals are, so this addition rounds to one.
    const unsigned subnormal = __float_as_uint(magnitude + 0x1p14f) & 0xf;
    const unsigned sign = __float_as_uint(value) >> 24 & 0x80;
    return isnan(value) ? 0x7f : sign | (magnitude < 0x1p-6f ? subnormal : normal);
}

__device__ __forceinline__ unsigned short to_e4m3(float low, float high) {
    return to_e4m3(low) | to_e4m3(high) << 8;
}
#endif

template <class T>
__device__ __forceinline__ auto quantize(const Vector<T>& values, float scale) {
    Vector<unsigned char, kVectorSize<T>> codes;
#pragma unroll
    for (int i = 0; i < kVectorSize<T>; i += 2) {
        // Multiplying by the reciprocal would round twice, and give other codes near a tie.
        const unsigned short pair =
            to_e4m3(__fdiv_rn(to_float(values[i]), scale), __fdiv_rn(to_float(values[i + 1]), scale));
        memcpy(&codes[i], &pair, sizeof(pair));
    }
    return codes;
}

template <class T, int kThreads>
__global__ void __launch_bounds__(kThreads) reshape_cache_flash(
    unsigned char* __restrict__ key_cache, unsigned char* __restrict__ value_cache,
    const T* __restrict__ key, const T* __restrict__ value,  // [tokens, heads, head_size]
    const void* __restrict__ slot_mapping,                   // [tokens]
    long long tokens, int heads, int head_size, long long pages, int page_size, int index_bytes,
    long long key_stride, long long key_page, long long key_place, long long key_head,
    long long value_stride, long long value_page, long long value_place, long long value_head,
    float key_scale, float value_scale, unsigned tiles_per_row) {
    const HeadChunk<T> mine(head_size, tiles_per_row);
    if (mine.token >= tokens || mine.head >= heads) return;
    // These loads do not depend on the slot, so all three are in flight together.
    const Vector<T> keys = mine.load(key, key_stride), values = mine.load(value, value_stride);
    const Slot slot(slot_mapping, index_bytes, mine.token, pages, page_size);
    if (!slot.exists) return;

    key_cache += slot.offset(mine.head, key_page, key_place, key_head);
    value_cache += slot.offset(mine.head, value_page, value_place, value_head);
    mine.store(key_cache + mine.first(), quantize(keys, key_scale));
    mine.store(value_cache + mine.first(), quantize(values, value_scale));
}
