"""Arguments and a reference for the two operators that write a paged cache."""

import numpy as np


def random_bits(rig, shape, dtype):
    """Any bit pattern, so that NaNs with payloads and -0 are among them."""
    bits = rig.random.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)
    bits.flat[:2] = [-0.0, np.nan][: bits.size]
    return bits


def some_slots(rig, tokens, capacity, dtype):
    """Distinct slots, with the first and the last among them, and then each kind of invalid one."""
    valid = [
        capacity - 1,
        *([0] if capacity > 1 else []),
        *(rig.random.permutation(max(capacity - 2, 0)) + 1),
    ]
    limits = np.iinfo(dtype)
    invalid = [-1, capacity, limits.min, limits.max, 2**32 if limits.bits == 64 else -2]
    return np.array(valid[:tokens] + invalid, dtype)


def written(cache, rows, slots, format="NHD"):
    """A copy of the cache with the rows in their slots. The formats "STD key" and "STD value" are STD's."""
    cache = cache.copy()
    to_nhd = {"NHD": (0, 1, 2, 3), "HND": (0, 2, 1, 3), "STD key": (0, 3, 1, 2, 4), "STD value": (0, 3, 1, 2)}
    by_slot = cache.transpose(to_nhd[format])
    pages, page_size = by_slot.shape[:2]
    for row, slot in zip(rows, slots.tolist(), strict=False):
        if 0 <= slot < pages * page_size:
            by_slot[divmod(slot, page_size)] = row.reshape(by_slot.shape[2:])
    return cache
