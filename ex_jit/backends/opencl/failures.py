"""Guards the calls into pyopencl."""

import os
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import pyopencl as cl

from ex_jit.errors import DeviceError

P = ParamSpec("P")
T = TypeVar("T")

_STARTED_IN = os.getpid()


def guarded(function: Callable[P, T]) -> Callable[P, T]:
    """Raise `DeviceError` in place of pyopencl's errors, and in place of hanging in a forked child."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if os.getpid() != _STARTED_IN:
            raise DeviceError(
                "OpenCL was started before this process was forked, and a child lacks the driver's threads. "
                "Start processes with multiprocessing's 'spawn' method, or fork before the first use."
            )
        try:
            return function(*args, **kwargs)
        except cl.Error as error:
            raise DeviceError(f"OpenCL: {error}. {_advice(error.code)}") from None

    return call


def _advice(code: int) -> str:
    status = cl.status_code
    if code in (status.MEM_OBJECT_ALLOCATION_FAILURE, status.OUT_OF_HOST_MEMORY, status.OUT_OF_RESOURCES):
        return "The device is out of memory, or an earlier kernel faulted. Free some arrays, or check that."
    return "An earlier kernel may be the cause. Close the device and get it again to start afresh."
