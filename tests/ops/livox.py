"""Frames of Livox datagrams, and plain references for the two operators on them."""

import struct

import numpy as np

EMPTY = 0xFF
TYPE_AT, HEADER_BYTES = 9, 18
# For each decoded data type: the records in a datagram, and the bytes in a record.
RECORDS = {0: (100, 13), 2: (96, 14), 4: (96, 14), 7: (90, 14)}


def make_frame(random, data_types, stride, offset=0):
    """Random bytes, with each slot marked by its data type. The last slot ends where the array does."""
    frame = random.integers(0, 256, offset + len(data_types) * stride, dtype=np.uint8)
    slots_of(frame, stride, offset)[:, TYPE_AT] = data_types
    return frame


def random_types(random, slots, empty_share):
    return np.where(random.random(slots) < empty_share, EMPTY, random.integers(0, 9, slots))


def slots_of(frame, stride, offset, slots=None):
    end = None if slots is None else offset + slots * stride
    return frame[offset:end].reshape(-1, stride)


def assert_compacted(after, before, slots, stride, size, offset, succeeded):
    """All but the unspecified bytes of the emptied slots must be right."""
    old = slots_of(before, stride, offset, slots)
    kept = old[old[:, TYPE_AT] != EMPTY][:succeeded]
    wanted = before.copy()
    new = slots_of(wanted, stride, offset, slots)
    new[: len(kept), :size] = kept[:, :size]
    new[len(kept) :, :size] = slots_of(after, stride, offset, slots)[len(kept) :, :size]
    new[len(kept) :, TYPE_AT] = EMPTY
    np.testing.assert_array_equal(after, wanted)


def collated(frame, stride, offset, points, slots):
    """The float64 point cloud."""
    cloud = np.zeros((slots, points, 4))
    for index, slot in enumerate(slots_of(frame, stride, offset, slots)):
        count, size = RECORDS.get(slot[TYPE_AT], (0, 1))
        for record in range(min(count, points, (stride - HEADER_BYTES) // size)):
            x, y, z, reflectivity = struct.unpack_from("<iiiB", slot, HEADER_BYTES + record * size)
            cloud[index, record] = x / 1000, y / 1000, z / 1000, reflectivity
    return cloud
