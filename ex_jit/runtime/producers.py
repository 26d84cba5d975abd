"""Other libraries' arrays. None of those libraries is imported: whoever holds such an array already has."""

import sys
from typing import Any

import numpy as np

from ex_jit.backends.discovery import find_backend
from ex_jit.errors import ArgumentError
from ex_jit.runtime import dlpack, dtypes, tensors
from ex_jit.runtime.device import Device
from ex_jit.runtime.lane import LEGACY_STREAM, Lane
from ex_jit.runtime.lookup import get_device, open_device
from ex_jit.runtime.view import View


def place(array: Any) -> tuple[Device | None, Lane | None]:
    """The device that holds the array, and the current stream of its framework."""
    if tensors.is_tensor(array):
        lane = tensors.current_lane(array)
    elif _is_cupy(array):
        lane = _cupy_lane(array)
    elif _has_dlpack(array):
        return _dlpack_home(array), None
    else:
        interface = _cuda_interface(array)
        return (None if interface is None else _interface_home(interface)), None
    return (None if lane is None else lane.device), lane


def view(array: Any, lane: Lane | None) -> View | None:
    if tensors.is_tensor(array):
        return tensors.view(array)
    if _is_cupy(array):
        producer = _cupy_lane(array)
        found = View(array.data.ptr, array.shape, array.strides, array.dtype, False, producer.device, array)
        found.producer = producer
        return found
    if _has_dlpack(array):
        try:
            return _dlpack_view(array, lane)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            # DLPack has no structured dtypes, which the other protocol does have.
            if _cuda_interface(array) is None:
                raise ArgumentError(
                    f"The {type(array).__name__} refused to share its memory: {error}"
                ) from error
    interface = _cuda_interface(array)
    return None if interface is None else _interface_view(array, interface, lane)


def allocate_like(like: Any, shape: tuple[int, ...], dtype: np.dtype[Any], lane: Lane) -> Any:
    """An array from `like`'s own framework, or None if that has none which kernels may write."""
    if tensors.is_tensor(like):
        return like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
    if _is_cupy(like):
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)
    return None


def device_of_stream(stream: Any) -> Device | None:
    """PyTorch's and CuPy's streams know their GPU."""
    index = getattr(stream, "device_index", getattr(stream, "device_id", None))
    return get_device(f"cuda:{index}") if isinstance(index, int) and index >= 0 else None


def _is_cupy(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _cupy_lane(array: Any) -> Lane:
    index = array.device.id
    return get_device(f"cuda:{index}")._lane_of(sys.modules["cupy"].cuda.get_current_stream(index).ptr)


def _has_dlpack(array: Any) -> bool:
    return hasattr(type(array), "__dlpack__") and hasattr(array, "__dlpack_device__")


def _dlpack_home(array: Any) -> Device | None:
    kind, index = array.__dlpack_device__()
    if kind in (dlpack.CPU, dlpack.CUDA_HOST):
        return None
    if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        return get_device(f"cuda:{index}")
    raise ArgumentError(
        f"The {type(array).__name__} lies on DLPack device type {int(kind)}, which ex-jit cannot reach. "
        "Move it to the host or to a CUDA GPU."
    )


def _dlpack_view(array: Any, lane: Lane | None) -> View:
    device, stream = _dlpack_home(array), None
    if device is not None:
        if lane is None or lane.device is not device:
            lane = device._default_lane
        stream = dlpack.NO_ORDERING if lane.is_capturing() else lane.handle or LEGACY_STREAM
    found = dlpack.read(array, stream)
    found.device = device
    # JAX arrays are immutable, but the DLPack version that JAX speaks cannot say so.
    found.readonly |= type(array).__module__.startswith("jax")
    return found


def _cuda_interface(array: Any) -> dict[str, Any] | None:
    return getattr(array, "__cuda_array_interface__", None)


def _interface_home(interface: dict[str, Any]) -> Device | None:
    """None for an empty array, which lies nowhere."""
    address = interface.get("data", (0,))[0]
    if not address:
        return None
    backend = find_backend("cuda")
    selector = backend.device_of(address) if backend.devices() else None
    if selector is None:
        raise ArgumentError(
            f"__cuda_array_interface__ gives the address {address:#x}, which is on no GPU of this process. "
            "Check that the array is still alive."
        )
    return open_device(backend, selector)


def _interface_view(array: Any, interface: dict[str, Any], lane: Lane | None) -> View:
    name = type(array).__name__
    if interface.get("mask") is not None:
        raise ArgumentError(f"The {name} has a mask, which a kernel would ignore. Pass data and mask apart.")
    if interface.get("stream") == 0:
        raise ArgumentError(
            f"The {name} names stream 0, which __cuda_array_interface__ forbids. It must use 1."
        )
    try:
        address, readonly = interface["data"]
        strides = interface.get("strides")
        shape, dtype = tuple(interface["shape"]), _interface_dtype(array, interface)
    except (KeyError, TypeError, ValueError) as error:
        raise ArgumentError(f"The {name}'s __cuda_array_interface__ is malformed: {error!r}.") from None
    device = _interface_home(interface) or (get_device("cuda") if lane is None else lane.device)
    found = View(address or 0, shape, strides and tuple(strides), dtype, bool(readonly), device, array)
    if interface.get("stream") is not None and address:
        found.producer, found.lends_stream = device._lane_of(interface["stream"]), True
    return found


def _interface_dtype(array: Any, interface: dict[str, Any]) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(interface["typestr"])
    if dtype.kind != "V":
        return dtype
    # The protocol has no code for bfloat16 and its kin, but the array itself may know.
    own = getattr(array, "dtype", None)
    if isinstance(own, np.dtype) and own.itemsize == dtype.itemsize:
        return own
    fields = interface.get("descr") or [("",)]
    return dtypes.parse(list(fields)) if any(field[0] for field in fields) else dtype
