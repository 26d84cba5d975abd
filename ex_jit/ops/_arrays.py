"""From the arrays that callers pass to what plans check, and to what kernels take."""

from typing import Any

from ex_jit.errors import ArgumentError
from ex_jit.ops._layout import Layout, require
from ex_jit.runtime import tensors
from ex_jit.runtime.array import Array
from ex_jit.runtime.stream import Stream
from ex_jit.runtime.view import Unchecked, View
from ex_jit.runtime.views import view_of


def named_view(name: str, array: Any, stream: Stream) -> View:
    try:
        return view_of(array, stream)
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None


def check_alignment(name: str, view: View, itemsize: int) -> None:
    if view.address % max(itemsize, 1) and 0 not in view.shape:
        raise ArgumentError(f"{name} is not aligned to its {itemsize}-byte elements. Pass a copy.")


def describe(name: str, view: View) -> Layout:
    dtype = view.dtype.name if view.dtype.isnative else view.dtype.str
    itemsize = max(view.dtype.itemsize, 1)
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
