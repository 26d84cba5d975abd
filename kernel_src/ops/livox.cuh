// The layout of a first-generation Livox datagram. Nothing in it is aligned.
#pragma once

constexpr int kHeaderBytes = 18;
constexpr int kDataTypeAt = 9;
constexpr unsigned char kEmptySlot = 0xff;

struct RecordLayout {
    int count, bytes;
};

// Only the Cartesian data types are decoded. The others, and an empty slot, have no records.
__device__ __forceinline__ RecordLayout record_layout(unsigned data_type) {
    const int count = data_type == 0 ? 100 : data_type == 2 || data_type == 4 ? 96 : data_type == 7 ? 90 : 0;
    return {count, data_type == 0 ? 13 : 14};
}
