import numpy as np
import pytest

from ex_jit import ops
from tests.ops.harness import (
    BF16,
    F16,
    F32,
    FLOATS,
    I32,
    I64,
    assert_refused,
    assert_same_bits,
    read_only,
    sparse_zeros,
)
from tests.ops.paged_cache import random_bits, some_slots, written

FORMATS = ("HND", "NHD", "STD")
every_dtype = pytest.mark.parametrize("dtype", FLOATS, ids=str)
every_format = pytest.mark.parametrize("format", FORMATS)


def cache_shapes(format, pages, page_size, heads, head_size, dtype):
    x = 16 // dtype.itemsize
    return {
        "HND": [(pages, heads, page_size, head_size)] * 2,
        "NHD": [(pages, page_size, heads, head_size)] * 2,
        "STD": [(pages, heads, head_size // x, page_size, x), (pages, heads, head_size, page_size)],
    }[format]


def check(call, key, value, caches, slots, format):
    formats = ("STD key", "STD value") if format == "STD" else (format, format)
    wanted = list(map(written, caches, (key, value), (slots, slots), formats))
    call(key, value, *caches, slots, format)
    for cache, wanted_cache in zip(caches, wanted, strict=True):
        assert_same_bits(cache, wanted_cache)


def make(rig, format, dtype, heads, head_size, page_size=4, index=I64, rows_at=({}, {}), caches_at=({}, {})):
    slots = rig.input(some_slots(rig, 7, 3 * page_size, index))
    # The two rows past the slots must be ignored.
    key, value = (
        rig.input(random_bits(rig, (len(slots) + 2, heads, head_size), dtype), **at) for at in rows_at
    )
    shapes = cache_shapes(format, 3, page_size, heads, head_size, dtype)
    caches = [rig.output(shape, dtype, **at) for shape, at in zip(shapes, caches_at, strict=True)]
    return key, value, caches, slots


@every_dtype
@every_format
def test_every_size(rig, dtype, format):
    sizes = [(2, 256, 16), (8, 128, 16), (1, 8, 1), (3, 24, 5), (41, 64, 3)]
    for heads, head_size, page_size in sizes + (
        [] if format == "STD" else [(1, 1, 2), (3, 13, 5), (2, 20, 1)]
    ):
        for index in (I32, I64):
            check(ops.cache_append, *make(rig, format, dtype, heads, head_size, page_size, index), format)


@every_format
@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
def test_any_stride_and_alignment(rig, dtype, format):
    for placements in [({"offset": 1}, {"pad": 8}), ({"pad": 8, "reverse": True}, {"pad": 3})]:
        check(ops.cache_append, *make(rig, format, dtype, 2, 16, rows_at=placements), format)
        check(ops.cache_append, *make(rig, format, dtype, 2, 16, caches_at=placements), format)


def test_keys_and_values_in_one_allocation_with_the_default_format(rig):
    key, value, _, slots = make(rig, "HND", BF16, 2, 16)
    both = rig.output((3, 2, 2, 4, 16), BF16)
    check(
        lambda *arguments: ops.cache_append(*arguments[:-1]),
        key,
        value,
        [both[:, 0], both[:, 1]],
        slots,
        "HND",
    )


@every_dtype
@every_format
def test_dispatch_and_arrays(rig, dtype, format):
    def dispatch(key, value, key_cache, value_cache, slots, format):
        dims = [len(slots), 2, 16, 4, 3, *([] if format == "HND" else [FORMATS.index(format)])]
        rig.dispatch(7, key_cache, key, [value, value_cache, slots], dims, bare=dtype == F16)

    check(dispatch, *make(rig, format, dtype, 2, 16), format)
    check(
        lambda *arguments: rig.on_device(ops.cache_append, *arguments),
        *make(rig, format, dtype, 2, 16),
        format,
    )


@every_format
def test_a_cache_larger_than_4_gib(one_rig, format):
    pages = 2**17 + 2**10
    caches = [sparse_zeros(shape, F16) for shape in cache_shapes(format, pages, 16, 8, 128, F16)]
    key, value = random_bits(one_rig, (2, 2, 8, 128), F16)
    slots = np.array([31, 3])

    def append_to_the_last_two_pages(key, value, *_):
        ops.cache_append(key, value, *caches, (slots + (pages - 2) * 16).astype(I32), format)

    check(append_to_the_last_two_pages, key, value, [cache[-2:] for cache in caches], slots, format)


STD_CACHES = {"key_cache": np.zeros((3, 2, 2, 4, 8), F16), "value_cache": np.zeros((3, 2, 16, 4), F16)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kv_cache_format": "hnd"}, "'HND', 'NHD', 'STD', not 'hnd'"),
        ({"kv_cache_format": ["HND"]}, "kv_cache_format"),
        ({"kv_cache_format": "NHD"}, r"key_cache must have the shape \[N, P, 2, 16\]"),
        ({"kv_cache_format": "STD"}, r"key_cache must have the shape \[N, 2, 2, P, 8\]"),
        (
            {"kv_cache_format": "STD", **STD_CACHES, "value_cache": np.zeros((3, 2, 4, 16), F16)},
            r"\[3, 2, 16, 4\]",
        ),
        (
            {"kv_cache_format": "STD", "key": np.ones((5, 2, 12), F16), "value": np.ones((5, 2, 12), F16)},
            "of 8",
        ),
        ({"key": np.ones((5, 32), F16)}, r"\[T, H, D\]"),
        ({"key": np.ones((5, 2, 32), F16)[..., :16]}, "contiguous from axis 1"),
        ({"value": np.ones((5, 2, 16), BF16)}, "value must have the dtype"),
        ({"value": np.ones((5, 1, 16), F16)}, "value must have the shape"),
        ({"slot_mapping": np.arange(6)}, "6 slots, but key and value have only 5"),
        ({"slot_mapping": np.zeros(5, F32)}, "slot_mapping must have the dtype"),
        ({"key_cache": np.zeros((3, 2, 4, 16), F32)}, "key_cache must have the dtype"),
        ({"value_cache": np.zeros((2, 2, 4, 16), F16)}, r"value_cache must have the shape \[3, 2, 4, 16\]"),
        ({"value_cache": np.zeros((3, 4, 2, 16), F16).swapaxes(1, 2)}, "contiguous from axis 1"),
        ({"value_cache": read_only(np.zeros((3, 2, 4, 16), F16))}, "read-only"),
        (
            {"key_cache": np.zeros((3, 2, 0, 16), F16), "value_cache": np.zeros((3, 2, 0, 16), F16)},
            "page size",
        ),
    ],
)
def test_refusals(one_rig, changes, message):
    rows = {name: np.ones((5, 2, 16), F16) for name in ("key", "value")}
    caches = {name: np.zeros((3, 2, 4, 16), F16) for name in ("key_cache", "value_cache")}
    assert_refused(ops.cache_append, {**rows, **caches, "slot_mapping": np.arange(5)}, changes, message)
