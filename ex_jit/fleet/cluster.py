"""A Dask cluster as an `Executor`."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from ex_jit import hardware, log
from ex_jit.compiler.nvrtc import NvrtcCompiler
from ex_jit.errors import ExJitError
from ex_jit.fleet.executors import toolchain, wrong_compiler


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """Connect to a scheduler. Workers with another compiler are reported, and given no jobs."""
    try:
        import distributed
    except ImportError:
        raise ExJitError("A scheduler needs Dask. Install it with: pip install 'ex-jit[dask]'") from None
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ExJitError(
            f"Cannot reach the Dask scheduler at {address}: {error}. Check that `dask scheduler` runs there, "
            "or leave out --scheduler to compile on this machine."
        ) from None
    with client:
        yield client.get_executor(pure=False, workers=_usable_workers(client, address))


def _usable_workers(client: Any, address: str) -> list[str] | None:
    """None if all are usable, so that workers which join or restart later get jobs too."""
    expected = _cuda_toolchain()
    found = client.run(_cuda_toolchain, on_error="return")
    if not found:
        log.warn(f"The scheduler at {address} has no workers yet. Compiles will wait for one to join.")
    usable = [worker for worker, answer in found.items() if answer == expected]
    if len(usable) == len(found):
        return None
    for worker, answer in found.items():
        if answer != expected:
            has = answer if isinstance(answer, str) else f"no working ex-jit ({answer})"
            log.warn(wrong_compiler(worker, has, expected))
    if not usable:
        raise ExJitError(
            f"No worker of the scheduler at {address} has {expected}. Install it on the workers."
        )
    return usable


def _cuda_toolchain() -> str:
    return toolchain(NvrtcCompiler(), hardware.describe("sm_80"))
