"""PyTorch tensors, read directly: their export protocols are slow and refuse those that need a gradient."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ex_jit.errors import ArgumentError
from ex_jit.runtime import dtypes
from ex_jit.runtime.lane import Lane
from ex_jit.runtime.lookup import get_device
from ex_jit.runtime.view import Unchecked, View


def is_tensor(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def _current_stream_getter() -> Callable[[int], int]:
    """A function from a GPU's index to the handle of PyTorch's current stream there."""
    torch = sys.modules["torch"]
    # The private function is what PyTorch's own compiler calls; the public one builds an object each time.
    raw: Callable[[int], int] | None = getattr(getattr(torch, "_C", None), "_cuda_getCurrentRawStream", None)
    return raw or (lambda index: torch.cuda.current_stream(index).cuda_stream)


def current_lane(tensor: Any) -> Lane | None:
    """None for a tensor on the host."""
    if not tensor.is_cuda:
        return None
    index = tensor.get_device()
    return get_device(f"cuda:{index}")._lane_of(_current_stream_getter()(index))


def home(argument: Any) -> tuple[int, int]:
    """The GPU and the current stream of a tensor, which may be wrapped by `unchecked`."""
    tensor = argument._value if type(argument) is Unchecked else argument
    if not tensor.is_cuda:
        raise LookupError
    index = tensor.get_device()
    return index, _current_stream_getter()(index)


def is_current(tensor: Any, lane: Lane) -> Callable[[], bool]:
    """A quick test of whether `lane` is still PyTorch's current stream on the tensor's GPU."""
    current_stream, index, handle = _current_stream_getter(), tensor.get_device(), lane.handle
    return lambda: current_stream(index) == handle


def view(tensor: Any) -> View:
    lane = current_lane(tensor)
    if lane is None and not tensor.is_cpu:
        raise ArgumentError(
            f"The tensor is on {tensor.device}, which ex-jit cannot reach. Use 'cuda' or 'cpu'."
        )
    if tensor.is_conj() or tensor.is_neg():
        raise ArgumentError("The tensor is a lazy view. Call resolve_conj() or resolve_neg() on it first.")
    dtype = _dtype(tensor.dtype)
    try:
        address, shape = tensor.data_ptr(), tuple(tensor.shape)
        strides = None if tensor.is_contiguous() else tuple(step * dtype.itemsize for step in tensor.stride())
    except RuntimeError as error:
        raise ArgumentError(f"The tensor has no plain memory ({error}). Pass a dense tensor.") from None
    if not address and 0 not in shape:
        raise ArgumentError(f"The {type(tensor).__name__} has no memory of its own. Pass a plain tensor.")
    found = View(address, shape, strides, dtype, False, None if lane is None else lane.device, tensor)
    found.producer = lane
    return found


def checker(sample: Any, alignment: int) -> Callable[[Any], int]:
    """A quick check for tensors like `sample`, which passed the full one. It returns the address.

    Anything else raises `LookupError`, and is then given the full check.
    """
    if isinstance(sample, Unchecked):
        return _unchecked_checker(sample._value)
    kind, dtype, device = type(sample), sample.dtype, sample.device
    may_be_lazy = dtype.is_complex

    def address_of(tensor: Any) -> int:
        if (
            type(tensor) is kind
            and tensor.dtype is dtype
            and tensor.device == device
            and tensor.is_contiguous()
        ):
            address: int = tensor.data_ptr()
            if address and not address % alignment and not (may_be_lazy and tensor.is_conj()):
                return address
        raise LookupError

    return address_of


def _unchecked_checker(sample: Any) -> Callable[[Any], int]:
    kind, device = type(sample), sample.device

    def address_of(unchecked: Any) -> int:
        tensor = unchecked._value
        if type(unchecked) is Unchecked and type(tensor) is kind and tensor.device == device:
            address: int = tensor.data_ptr()
            if address:
                return address
        raise LookupError

    return address_of


@cache
def _dtype(torch_dtype: Any) -> np.dtype[Any]:
    try:
        return dtypes.named(str(torch_dtype).removeprefix("torch."))
    except TypeError:
        # Such as packed 4-bit floats: only `void*` and `unchecked` take these.
        return np.dtype((np.void, torch_dtype.itemsize))
