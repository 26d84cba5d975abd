"""From the arrays that callers pass to what plans check, and to what kernels take."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from ex_jit.errors import ArgumentError
from ex_jit.ops._layout import ITEM_SIZES, Layout, Spec, require
from ex_jit.runtime import tensors
from ex_jit.runtime.array import Array
from ex_jit.runtime.stream import Stream
from ex_jit.runtime.view import Unchecked, View
from ex_jit.runtime.views import new_array, view_of

T = TypeVar("T")

# Each token count has a plan, so the number kept needs a limit. Making one again takes microseconds.
_MOST_PLANS = 4096
_SCRATCH_ALIGNMENT = 256
_WIDEST_ELEMENT = max(ITEM_SIZES.values())
_BYTE = np.dtype(np.uint8)


class PlanCache(dict[object, T]):
    def keep(self, key: object, plan: T) -> T:
        if len(self) >= _MOST_PLANS:
            self.clear()
        self[key] = plan
        return plan


def facts_of(view: View | None) -> object:
    """All that the checks of an array depend on."""
    if view is None:
        return None
    misalignment = view.address % _WIDEST_ELEMENT
    return view.shape, view._strides, view.dtype, view.readonly, view.owner is None, misalignment


def named_view(name: str, array: Any, stream: Stream) -> View:
    try:
        return view_of(array, stream)
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None


def check_alignment(name: str, view: View, itemsize: int) -> None:
    if view.address % itemsize and 0 not in view.shape:
        raise ArgumentError(f"{name} is not aligned to its {itemsize}-byte elements. Pass a copy.")


def describe(name: str, view: View) -> Layout:
    dtype = view.dtype.name if view.dtype.isnative else view.dtype.str
    itemsize = max(view.dtype.itemsize, 1)
    check_alignment(name, view, min(itemsize, _WIDEST_ELEMENT))
    steps = [stride for stride, size in zip(view.strides, view.shape, strict=True) if size > 1]
    require(
        all(step % itemsize == 0 for step in steps),
        f"{name} has the byte strides {view.strides}, which split its elements. Pass a copy.",
    )
    strides = tuple(stride // itemsize for stride in view.strides)
    return Layout(name, tuple(view.shape), strides, dtype, view.readonly)


def for_kernel(view: View | None) -> Any:
    """The form of the array that launches fastest. Its operator has checked it."""
    if view is None:
        return None
    if isinstance(view.owner, Array):
        return view.owner
    if view.owner is None:
        return Unchecked(view)
    return Unchecked(view.owner) if tensors.is_tensor(view.owner) else view


def scratch_model(view: View, stream: Stream) -> Any:
    """The `like` for `new_array`. A framework's own allocator is safe only on its current stream."""
    return view.owner if view.producer is stream._lane and not view.lends_stream else view


def new_scratch(like: Any, specs: Sequence[Spec], stream: Stream) -> list[Any]:
    """On a GPU the parts share one allocation. Elsewhere each has its own, so that each has its bounds."""
    if len(specs) < 2 or not stream._lane.device._is_gpu:
        return [new_array(like, shape, dtype, stream) for shape, dtype in specs]
    *offsets, nbytes = _ends(tuple(specs))
    dtype = specs[0].dtype
    whole = new_array(like, (nbytes // ITEM_SIZES[dtype],), dtype, stream)
    address = whole._buffer.address if type(whole) is Array else view_of(whole, stream).address
    # The launch that takes the first part keeps all of them alive.
    return [whole, *[Unchecked(View(address + offset, (), None, _BYTE)) for offset in offsets]]


@lru_cache(maxsize=_MOST_PLANS)
def _ends(specs: tuple[Spec, ...]) -> list[int]:
    sizes = (math.prod(shape) * ITEM_SIZES[dtype] for shape, dtype in specs)
    return list(itertools.accumulate(size + -size % _SCRATCH_ALIGNMENT for size in sizes))
