"""Writes new keys and values into a strided paged cache, as they are or as 8-bit floats."""

from typing import Any

import numpy as np

from ex_jit.hardware import Hardware
from ex_jit.ops import _paged_cache
from ex_jit.ops._cache_append import CacheAppend
from ex_jit.ops._caller import Caller
from ex_jit.ops._dispatch_form import DispatchForm
from ex_jit.ops._layout import CPP_TYPES, FLOAT, Layout, Spec, real, require
from ex_jit.ops._operator import Operator, Plan, kernel_module

_CACHE_DTYPES = ("auto", "fp8", "fp8_e4m3")


def reshape_cache_flash(
    key: Any,
    value: Any,
    key_cache: Any,
    value_cache: Any,
    slot_mapping: Any,
    kv_cache_dtype: str = "auto",
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    *,
    stream: Any = None,
) -> None:
    """Store token t of `key` and `value` [T, H, D] in the slot `slot_mapping[t]` of caches [N, P, H, D]."""
    _call(stream, (key, value, key_cache, value_cache, slot_mapping), (kv_cache_dtype, k_scale, v_scale))


class ReshapeCacheFlash(Operator):
    id = 8
    name = "reshape_cache_flash"
    arrays = _paged_cache.ARRAYS
    form = DispatchForm("key_cache; key; [value, value_cache, slot_mapping]; [T, H, D, P, N]")

    def __init__(self, hardware: Hardware) -> None:
        self._copier = CacheAppend(hardware)
        self.tuning = self._copier.tuning
        module, threads = kernel_module("reshape_cache_flash.cu"), self.tuning.threads_per_block
        self.variants = {
            **self._copier.variants,
            **{
                (dtype,): [module.kernel("reshape_cache_flash", CPP_TYPES[dtype], threads)] for dtype in FLOAT
            },
        }

    def from_dims(
        self, tokens: int, heads: int, head_size: int, page_size: int, pages: int
    ) -> tuple[dict[str, Spec], tuple[str, float, float]]:
        cache = Spec((pages, page_size, heads, head_size), "float16")
        specs = _paged_cache.token_specs(tokens, heads, head_size)
        return specs | {"key_cache": cache, "value_cache": cache}, ("auto", 1.0, 1.0)

    def plan(
        self,
        key: Layout,
        value: Layout,
        key_cache: Layout,
        value_cache: Layout,
        slots: Layout,
        cache_dtype: Any,
        k_scale: Any,
        v_scale: Any,
    ) -> Plan:
        known = isinstance(cache_dtype, str) and cache_dtype in _CACHE_DTYPES
        names = ", ".join(map(repr, _CACHE_DTYPES))
        require(known, f"kv_cache_dtype must be one of {names}, not {cache_dtype!r}.")
        new = _paged_cache.check_tokens(key, value, slots)
        stored = key.dtype if cache_dtype == "auto" else "uint8"
        page_count, page_size, *_ = key_cache.expect(stored, ("N", "P", new.heads, new.head_size))
        value_cache.expect(stored, key_cache.shape)
        _paged_cache.check_page_size(page_size)
        for cache in (key_cache, value_cache):
            cache.expect_dense_from(3)
            cache.expect_writable()
        pages = _paged_cache.Pages(page_count, page_size, key_cache.strides[:3], value_cache.strides[:3])

        if cache_dtype == "auto":
            plan = self._copier.plan_copy(new, pages, self.tuning.vec_size // key.itemsize, value_element=1)
            return plan._replace(dims=(new.number, new.heads, new.head_size, page_size, page_count))
        (kernel,) = self.variants[key.dtype,]
        scales = _scale("k_scale", k_scale), _scale("v_scale", v_scale)
        return _paged_cache.plan_scatter(kernel, self.tuning, new, pages, scales)


def _scale(name: str, value: Any) -> float:
    with np.errstate(over="ignore", under="ignore"):
        scale = float(np.float32(real(name, value)))
    require(0 < scale < np.inf, f"{name} must be positive and finite as a float32, not {value!r}.")
    return scale


_call = Caller(ReshapeCacheFlash).call
