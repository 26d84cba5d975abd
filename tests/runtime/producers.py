"""Small stand-ins for other libraries' CUDA arrays, over the memory of an `Array`."""

import math
import sys
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace


def handle_of(stream):
    return stream.__cuda_stream__()[1]


class InterfaceArray:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": array.dtype.str,
            "data": (array.ptr, False),
            **changes,
        }


class DlpackArray:
    """Notes the streams that it is asked to order."""

    def __init__(self, array):
        self.array = array
        self.streams = []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream)


@dataclass(frozen=True)
class TorchDtype:
    name: str
    is_complex = False

    def __str__(self):
        return f"torch.{self.name}"


class Tensor:
    is_cuda, is_cpu = True, False

    def __init__(self, array, step=1):
        self.array, self.step = array, step
        self.shape = (array.shape[0] // step,)
        self.dtype = getattr(sys.modules["torch"], array.dtype.name)
        self.device = str(array.device)

    def get_device(self):
        return int(self.device.partition(":")[2])

    def data_ptr(self):
        return self.array.ptr

    def stride(self):
        return (self.step,)

    def is_contiguous(self):
        return self.step == 1

    def is_conj(self):
        return False

    is_neg = is_conj

    def untyped_storage(self):
        array = self.array
        return SimpleNamespace(
            data_ptr=lambda: array.ptr, nbytes=lambda: math.prod(array.shape) * array.dtype.itemsize
        )


def install_torch(monkeypatch):
    """Set `current` on the result to change the current stream's handle."""
    torch = ModuleType("torch")
    torch.Tensor, torch.current = Tensor, 0
    torch._C = SimpleNamespace(_cuda_getCurrentRawStream=lambda index: torch.current)
    for name in ("float32", "float64"):
        setattr(torch, name, TorchDtype(name))
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch


class CupyArray:
    def __init__(self, array, step=1):
        self.array, self.dtype = array, array.dtype
        self.shape, self.strides = (array.shape[0] // step,), (array.dtype.itemsize * step,)
        self.flags = SimpleNamespace(c_contiguous=step == 1)
        self.device = SimpleNamespace(id=int(str(array.device).partition(":")[2]))
        self.data = SimpleNamespace(ptr=array.ptr, device_id=self.device.id)


@dataclass
class CupyStream:
    __module__ = "cupy.cuda.stream"

    ptr: int
    device_id: int = -1


def install_cupy(monkeypatch):
    """Set `current` on the result to a handle, or `stream` to an object."""
    cupy = ModuleType("cupy")
    cupy.ndarray, cupy.current, cupy.stream = CupyArray, 0, None
    cupy.cuda = SimpleNamespace(get_current_stream=lambda index: cupy.stream or CupyStream(cupy.current))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy
