// Decodes Livox datagrams into points. LANES neighbouring work-items share a slot.
#include "livox.h"

// Zero for the types that are not decoded, and for an empty slot.
int record_count(uchar data_type) {
    switch (data_type) {
        case 0: return 100;
        case 2:
        case 4: return 96;
        case 7: return 90;
        default: return 0;
    }
}

// Records lie at any address, and "packed" makes the compiler use loads that allow that.
typedef struct __attribute__((packed)) {
    int x, y, z;
    uchar reflectivity;
} Record;

// collation [slots, points_per_slot, 4], assembly [first_slot_offset + slots * slot_stride]
kernel void collate_dgrams(global float* restrict collation, global const uchar* restrict assembly,
                           long slot_stride, long first_slot_offset, long points_per_slot, long slots) {
    long index = get_global_id(0) / LANES;
    if (index >= slots) return;
    global const uchar* slot = assembly + first_slot_offset + index * slot_stride;
    global float* points = collation + index * points_per_slot * 4;

    uchar data_type = slot[DATA_TYPE_AT];
    int record_bytes = data_type == 0 ? 13 : 14;
    long records = min((long)record_count(data_type), points_per_slot);
    if (HEADER_BYTES + records * record_bytes > slot_stride) records = (slot_stride - HEADER_BYTES) / record_bytes;

    // OpenCL's division may be 2.5 ulp out; its multiplication is correctly rounded.
    const float4 scale = (float4)(0.001f, 0.001f, 0.001f, 1.0f);
    long j = get_global_id(0) % LANES;
    for (; j < records; j += LANES) {
        global const Record* record = (global const Record*)(slot + HEADER_BYTES + j * record_bytes);
        int4 raw = (int4)(record->x, record->y, record->z, record->reflectivity);
        vstore4(convert_float4(raw) * scale, j, points);
    }
    for (; j < points_per_slot; j += LANES) vstore4((float4)(0.0f), j, points);
}
