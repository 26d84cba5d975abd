"""Writes new keys and values into a paged cache of one of three formats."""

from typing import Any

from ex_jit.hardware import Hardware
from ex_jit.ops import _paged_cache
from ex_jit.ops._caller import Caller
from ex_jit.ops._dispatch_form import DispatchForm
from ex_jit.ops._layout import Layout, Spec, integer, require
from ex_jit.ops._operator import Operator, Plan, kernel_module
from ex_jit.ops._paged_cache import NewTokens, Pages
from ex_jit.ops._tiling import VECTOR_BYTES
from ex_jit.registry import Tuning

# For each format, in the order of their numbers in dims: the axes of the key cache and of the value cache.
_FORMATS = {
    "HND": (("N", "H", "P", "D"), ("N", "H", "P", "D")),
    "NHD": (("N", "P", "H", "D"), ("N", "P", "H", "D")),
    "STD": (("N", "H", "D/x", "P", "x"), ("N", "H", "D", "P")),
}


def cache_append(
    key: Any,
    value: Any,
    key_cache: Any,
    value_cache: Any,
    slot_mapping: Any,
    kv_cache_format: str = "HND",
    *,
    stream: Any = None,
) -> None:
    """Copy token t of `key` and `value` [T, H, D] to the slot `slot_mapping[t]` of the paged caches."""
    _call(stream, (key, value, key_cache, value_cache, slot_mapping), (kv_cache_format,))


class CacheAppend(Operator):
    id = 7
    name = "cache_append"
    arrays = _paged_cache.ARRAYS
    form = DispatchForm("key_cache; key; [value, value_cache, slot_mapping]; [T, H, D, P, N | format]")

    def __init__(self, hardware: Hardware) -> None:
        threads = 256 if hardware.compute_capability >= (8, 0) else 128
        self.tuning = Tuning(threads_per_block=threads, vec_size=VECTOR_BYTES)
        module = kernel_module("cache_append.cu")
        self.variants = {
            (2,): [module.kernel("cache_append", "unsigned short", threads)],
            (4,): [module.kernel("cache_append", "unsigned", threads)],
        }

    def from_dims(
        self, tokens: int, heads: int, head_size: int, page_size: int, pages: int, format_number: int = 0
    ) -> tuple[dict[str, Spec], tuple[str, bool]]:
        format = list(_FORMATS)[integer("format in dims", format_number, 0, len(_FORMATS) - 1)]
        # The shape of an STD key cache depends on the dtype, which dims do not give, so the caches stay flat.
        cache = Spec((pages, page_size, heads * head_size), "float16")
        specs = _paged_cache.token_specs(tokens, heads, head_size)
        return specs | {"key_cache": cache, "value_cache": cache}, (format, True)

    def plan(
        self,
        key: Layout,
        value: Layout,
        key_cache: Layout,
        value_cache: Layout,
        slots: Layout,
        format: Any,
        flat_caches: bool = False,
    ) -> Plan:
        known = isinstance(format, str) and format in _FORMATS
        require(known, f"kv_cache_format must be one of {', '.join(map(repr, _FORMATS))}, not {format!r}.")
        new = _paged_cache.check_tokens(key, value, slots)
        key_axes, value_axes = _FORMATS[format]
        x = VECTOR_BYTES // key.itemsize
        require(
            format != "STD" or new.head_size % x == 0, f"STD needs a head size that is a multiple of {x}."
        )
        sizes = {"H": new.heads, "D": new.head_size, "D/x": new.head_size // x, "x": x}
        if flat_caches:
            sizes["N"], sizes["P"], _ = key_cache.shape
            key_cache = key_cache.reshaped(tuple(sizes[axis] for axis in key_axes))
            value_cache = value_cache.reshaped(tuple(sizes[axis] for axis in value_axes))

        strides = []
        for cache, axes in ((key_cache, key_axes), (value_cache, value_axes)):
            shape = cache.expect(key.dtype, [sizes.get(axis, axis) for axis in axes])
            sizes.update(zip(axes, shape, strict=True))
            cache.expect_dense_from(1)
            cache.expect_writable()
            dense = cache.reshaped(shape).strides
            strides.append(dict(zip(axes, (cache.strides[0], *dense[1:]), strict=True)))
        _paged_cache.check_page_size(sizes["P"])

        key_strides, value_strides = ((stride["N"], stride["P"], stride["H"]) for stride in strides)
        pages = Pages(sizes["N"], sizes["P"], key_strides, value_strides)
        plan = self.plan_copy(new, pages, key_chunk=strides[0].get("D/x", x), value_element=strides[1]["D"])
        dims = new.number, new.heads, new.head_size, pages.size, pages.number, list(_FORMATS).index(format)
        return plan._replace(dims=dims)

    def plan_copy(self, new: NewTokens, pages: Pages, key_chunk: int, value_element: int) -> Plan:
        (kernel,) = self.variants[new.itemsize,]
        return _paged_cache.plan_scatter(kernel, self.tuning, new, pages, (key_chunk, value_element))


_call = Caller(CacheAppend).call
