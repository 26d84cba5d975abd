"""What the tests of the CUDA back end share."""

import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from cuda.bindings import driver as cu

from tests.standin import strict_variables
from tests.support import run_python

KERNELS = Path(__file__).with_name("kernels.cu")

_PREAMBLE = f"""
import os, sys
import numpy as np
import ex_jit
module = ex_jit.Module({str(KERNELS)!r})
add = module.kernel("add")
"""


def run_program(code, variables=None, **setup):
    """Run code that can use `module` and its kernel `add`, in a process on the strict driver."""
    return run_python(_PREAMBLE + textwrap.dedent(code), **(variables or strict_variables(**setup)))


def checked(result):
    """The output of a call that a test makes to the driver, as another library would."""
    assert not result[0], result[0]
    return result[-1]


def in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def current_context():
    return int(checked(cu.cuCtxGetCurrent()))


def primary_context(ordinal=0):
    return int(checked(cu.cuDevicePrimaryCtxRetain(checked(cu.cuDeviceGet(ordinal)))))


@contextmanager
def current(context):
    checked(cu.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        checked(cu.cuCtxPopCurrent())


class OtherLibraryStream:
    """A stream of cuda:0 that ex-jit did not make."""

    def __init__(self, blocking=False):
        with current(primary_context()):
            self.handle = int(checked(cu.cuStreamCreate(0 if blocking else 1)))

    def __cuda_stream__(self):
        return 0, self.handle

    def synchronize(self):
        with current(primary_context()):
            checked(cu.cuStreamSynchronize(self.handle))

    @contextmanager
    def capture(self):
        """In the global mode, as PyTorch does. It gives a function that later replays the graph."""

        def replay():
            with current(primary_context()):
                checked(cu.cuGraphLaunch(checked(cu.cuGraphInstantiate(graph, 0)), self.handle))
            self.synchronize()

        with current(primary_context()):
            checked(
                cu.cuStreamBeginCapture(self.handle, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
            )
            try:
                yield replay
            finally:
                status, graph = cu.cuStreamEndCapture(self.handle)
            assert not status, status
