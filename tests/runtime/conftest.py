import gc

import pytest

import ex_jit


@pytest.fixture
def gpu0(standin):
    """cuda:0 of the stand-in driver, with nothing left over from earlier tests to free."""
    device = ex_jit.get_device("cuda:0")
    gc.collect()
    device.synchronize()
    return device


@pytest.fixture
def raw_stream(gpu0):
    """The handle of a stream that another library made."""
    handle = gpu0._driver.create_stream()
    yield handle
    gpu0.close()
    ex_jit.get_device("cuda:0")._driver.destroy_stream(handle)
