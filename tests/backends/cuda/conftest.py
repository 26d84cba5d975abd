import gc
from contextlib import suppress

import pytest

import ex_jit
from tests.backends.cuda.support import KERNELS


@pytest.fixture
def module():
    return ex_jit.Module(KERNELS)


@pytest.fixture
def add(module):
    return module.kernel("add")


@pytest.fixture
def unopened(standin):
    """The stand-in's controls, with every CUDA device closed before and after the test."""

    def close_all():
        for ordinal in range(len(standin.gpus)):
            ex_jit.get_device(f"cuda:{ordinal}").close()

    gc.collect(0)
    close_all()
    standin.calls.clear()
    yield standin
    with suppress(ex_jit.KernelFault):
        close_all()


@pytest.fixture
def first(unopened):
    """A newly opened cuda:0 of the stand-in."""
    return ex_jit.get_device("cuda:0")
