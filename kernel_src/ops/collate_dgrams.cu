// Decodes each record of each slot into a point (x, y, z, reflectivity).
// A thread takes the same record of kSlots slots.
#include "common.cuh"
#include "livox.cuh"

// x, y and z as 32-bit integers, then the reflectivity. A tag may follow.
constexpr int kPointBytes = 13;

// Four words that hold a point's bytes, the first of them at bit `shift`.
struct PackedPoint {
    unsigned words[4];
    unsigned shift;
};

// A misaligned load faults, so this reads the aligned words around the record. They begin within the slot,
// thanks to its header. Where they would pass its end, it reads bytes.
__device__ __forceinline__ PackedPoint load_point(const unsigned char* record, long long bytes_left) {
    PackedPoint point{};
    const unsigned lead = reinterpret_cast<size_t>(record) % sizeof(unsigned);
    if (bytes_left + lead >= sizeof(point.words)) {
        point.shift = 8 * lead;
#pragma unroll
        for (int i = 0; i < 4; ++i) point.words[i] = reinterpret_cast<const unsigned*>(record - lead)[i];
    } else {
#pragma unroll
        for (int i = 0; i < kPointBytes; ++i) point.words[i / 4] |= unsigned{record[i]} << (i % 4 * 8);
    }
    return point;
}

__device__ __forceinline__ Vector<float> decode(const PackedPoint& packed) {
    Vector<float> point;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const int millimetres = __funnelshift_r(packed.words[axis], packed.words[axis + 1], packed.shift);
        point[axis] = millimetres * 0.001f;
    }
    point[3] = packed.words[3] >> packed.shift & 0xff;
    return point;
}

template <int kThreads, int kSlots>
__global__ void __launch_bounds__(kThreads) collate_dgrams(
    float* __restrict__ collation,  // [slots, points, 4]
    const unsigned char* __restrict__ assembly,
    long long first_offset, long long stride, long long slots, int points, unsigned tiles_per_row) {
    const auto [group, point] = place_in_rows(tiles_per_row);
    if (point >= points) return;
    const long long first_slot = group * kSlots;
    assembly += first_offset + first_slot * stride;

    // A record's place depends on its slot's type. Separate loops keep each kind of load in flight together.
    unsigned data_types[kSlots];
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
        data_types[i] = first_slot + i < slots ? assembly[i * stride + kDataTypeAt] : kEmptySlot;
    }
    PackedPoint packed[kSlots] = {};
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
        const RecordLayout records = record_layout(data_types[i]);
        if (point >= records.count) continue;
        const int start = kHeaderBytes + point * records.bytes;
        const long long bytes_left = stride - start;
        if (records.bytes <= bytes_left) packed[i] = load_point(assembly + i * stride + start, bytes_left);
    }
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
        float* to = collation + ((first_slot + i) * points + point) * 4;
        if (first_slot + i < slots) store_vector(to, decode(packed[i]), is_aligned(collation));
    }
}
