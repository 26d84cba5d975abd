"""From the arrays that callers pass to what kernels take, and to what plans check."""

from typing import Any

from ex_jit.errors import ArgumentError
from ex_jit.ops._layout import Layout, require
from ex_jit.runtime.array import Array
from ex_jit.runtime.stream import Stream
from ex_jit.runtime.views import View, view_of


def as_argument(name: str, array: Any, stream: Stream) -> Array | View:
    """An `Array` as it is, which launches fastest, and anything else as a view."""
    if isinstance(array, Array):
        return array
    try:
        view = view_of(array, stream)
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None
    aligned = view.address % view.dtype.itemsize == 0 or 0 in view.shape
    require(aligned, f"{name} is not aligned to its {view.dtype.itemsize}-byte elements. Pass a copy.")
    return view


def describe(name: str, array: Any, stream: Stream) -> Layout:
    view = view_of(array, stream)
    dtype = view.dtype.name if view.dtype.isnative else view.dtype.str
    itemsize = view.dtype.itemsize
    whole = all(
        stride % itemsize == 0 for stride, size in zip(view.strides, view.shape, strict=True) if size > 1
    )
    require(whole, f"{name} has the byte strides {view.strides}, which split its elements. Pass a copy.")
    strides = tuple(stride // itemsize for stride in view.strides)
    return Layout(name, tuple(view.shape), strides, dtype, view.readonly)
