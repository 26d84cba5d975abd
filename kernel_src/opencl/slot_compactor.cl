// Moves the first `limit` live slots to the front, in their order, and marks the rest empty.
// A destination may be another move's source, so the moves need either an order or a staging buffer.
#include "livox.h"

// Slots lie at any address, and "packed" makes the compiler use loads that allow that.
typedef struct __attribute__((packed)) {
    VECTOR bits;
} Chunk;

// The share of one of LANES work-items. Slots never overlap one another.
void copy_slot(global uchar* restrict target, global const uchar* restrict source, long size, int lane) {
    long chunks = size / sizeof(Chunk);
    for (long i = lane; i < chunks; i += LANES) ((global Chunk*)target)[i] = ((global const Chunk*)source)[i];
    for (long i = chunks * sizeof(Chunk) + lane; i < size; i += LANES) target[i] = source[i];
}

#if LANES == 1

// For a CPU: one work-item moves the slots in order, each once. One core nearly fills the memory bus.
kernel void compact_in_order(global uchar* assembly, long first_slot_offset, long slot_stride, long slot_size,
                             long slots, long limit) {
    global uchar* first = assembly + first_slot_offset;
    long kept = 0;
    for (long i = 0; i < slots && kept < limit; ++i) {
        global uchar* slot = first + i * slot_stride;
        if (slot[DATA_TYPE_AT] == EMPTY_SLOT) continue;
        if (kept != i) copy_slot(first + kept * slot_stride, slot, slot_size, 0);
        ++kept;
    }
    for (long i = kept; i < slots; ++i) first[i * slot_stride + DATA_TYPE_AT] = EMPTY_SLOT;
}

#else

// For a GPU: find_sources, stage_slots and place_slots, in that order.

// sources [slots] gets the slot that moves to each place, or -1. It runs as one group of THREADS.
kernel void find_sources(global long* sources, global const uchar* assembly, long first_slot_offset,
                         long slot_stride, long slots, long limit) {
    local long live_through[THREADS];
    int me = get_local_id(0);
    global const uchar* marks = assembly + first_slot_offset + DATA_TYPE_AT;
    long share = (slots + THREADS - 1) / THREADS;
    long begin = min(me * share, slots), end = min(begin + share, slots);

    long live = 0;
    for (long i = begin; i < end; ++i) live += marks[i * slot_stride] != EMPTY_SLOT;
    live_through[me] = live;
    for (int reach = 1; reach < THREADS; reach *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);  // The last round's sums are written.
        long earlier = me >= reach ? live_through[me - reach] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);  // All have read them before any changes.
        live_through[me] += earlier;
    }
    barrier(CLK_LOCAL_MEM_FENCE);  // The total is written.

    long kept = min(live_through[THREADS - 1], limit);
    long place = live_through[me] - live;
    for (long i = begin; i < end && place < kept; ++i) {
        if (marks[i * slot_stride] != EMPTY_SLOT) sources[place++] = i;
    }
    for (long i = kept + me; i < slots; i += THREADS) sources[i] = -1;
}

// staging [slots, slot_size]. Slots before the first gap stay where they are.
kernel void stage_slots(global uchar* staging, global const uchar* assembly, global const long* sources,
                        long first_slot_offset, long slot_stride, long slot_size, long slots) {
    long place = get_global_id(0) / LANES;
    if (place >= slots) return;
    long source = sources[place];
    if (source <= place) return;
    global const uchar* slot = assembly + first_slot_offset + source * slot_stride;
    copy_slot(staging + place * slot_size, slot, slot_size, get_global_id(0) % LANES);
}

kernel void place_slots(global uchar* assembly, global const uchar* staging, global const long* sources,
                        long first_slot_offset, long slot_stride, long slot_size, long slots) {
    long place = get_global_id(0) / LANES;
    if (place >= slots) return;
    int lane = get_global_id(0) % LANES;
    global uchar* slot = assembly + first_slot_offset + place * slot_stride;
    long source = sources[place];
    if (source > place) copy_slot(slot, staging + place * slot_size, slot_size, lane);
    if (source < 0 && lane == 0) slot[DATA_TYPE_AT] = EMPTY_SLOT;
}

#endif
