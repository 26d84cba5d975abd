"""Finds back ends by device type."""

from importlib import import_module

from ex_jit.backends.contract import Backend
from ex_jit.errors import DeviceError

_BUILT_IN = ("cuda", "cpu", "opencl")
_backends: dict[str, Backend] = {}


def find_backend(device_type: str) -> Backend:
    """The back end of a device type. It starts no driver."""
    if device_type not in _backends:
        if device_type not in _BUILT_IN:
            raise DeviceError(f"There is no device type {device_type!r}. Use one of {', '.join(_BUILT_IN)}.")
        _backends.setdefault(device_type, import_module(f"ex_jit.backends.{device_type}").get_backend())
    return _backends[device_type]


def all_backends() -> list[Backend]:
    return [find_backend(device_type) for device_type in _BUILT_IN]
