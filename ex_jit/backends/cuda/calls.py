"""Calling the driver: a failed status becomes an exception, and a forked child is kept out."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ex_jit.errors import DeviceError

try:
    from cuda.bindings import driver as cu
except ImportError as error:
    raise DeviceError(
        f"An NVIDIA driver is installed, but cuda-python cannot be imported: {error}. "
        "Run `pip install 'cuda-python>=12.9,<14'`."
    ) from error

__all__ = ["cu"]

Status = cu.CUresult
Binding = Callable[..., Any]


@lru_cache(maxsize=256)
def stream_handle(stream: int) -> Any:
    """The bindings convert an int to a handle anew at each call, which costs as much as the call."""
    # To them, 0 is the per-thread stream if CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM is set.
    return cu.CUstream(stream or cu.CU_STREAM_LEGACY)


class _Process:
    started = False
    forked = False
    """CUDA was started before the fork that made this process. Its driver state is the parent's."""

    def note_fork(self) -> None:
        self.forked = self.started

    def refuse_if_forked(self) -> None:
        if self.forked:
            from ex_jit.backends.cuda.failures import FORKED

            raise DeviceError(FORKED)


process = _Process()
os.register_at_fork(after_in_child=process.note_fork)


def call(binding: Binding, *arguments: object) -> Any:
    """The call's last output."""
    try:
        result = binding(*arguments)
    except RuntimeError as error:
        from ex_jit.backends.cuda.failures import missing_function

        raise missing_function(binding.__name__, error) from None
    if result[0]:
        raise failure(result[0], binding.__name__)
    return result[-1]


def attempt(binding: Binding, *arguments: object) -> Any:
    """Like `call`, for what we can do without: None if it fails or the driver lacks it."""
    try:
        result = binding(*arguments)
    except RuntimeError:
        return None
    return None if result[0] else result[-1]


def release(binding: Binding, *arguments: object) -> None:
    """Like `call`, for giving something back: it is no failure that its context has already gone."""
    if status := binding(*arguments)[0]:
        from ex_jit.backends.cuda.failures import context_is_gone

        if not context_is_gone(status):
            raise failure(status, binding.__name__)


def failure(status: Any, doing: str, advice: str = "") -> DeviceError:
    """The exception for a status. `advice` replaces the usual next step, unless the context is lost."""
    from ex_jit.backends.cuda.failures import explain

    return explain(status, doing, advice)


def allocation_failure(status: Any, gpu: object, nbytes: int, memory: str) -> DeviceError:
    if status != Status.CUDA_ERROR_OUT_OF_MEMORY:
        return failure(status, f"Allocating {nbytes} bytes of {memory} memory on {gpu}")
    from ex_jit.backends.cuda.failures import out_of_memory

    return out_of_memory(gpu, nbytes, memory)
