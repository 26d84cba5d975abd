import pytest

from tests.backends.opencl.support import opencl_device


@pytest.fixture
def opencl():
    return opencl_device()
