"""What the tests of the three matrix operators share."""

import mmap

import numpy as np
import pytest

from tests.ops.conftest import rig_on
from tests.ops.harness import BF16, F16, HALVES

# Each has its own tuning, or its own instructions for a product.
ARCHS = ("sm_70", "sm_75", "sm_80", "sm_86", "sm_90")


def targets(*main):
    """Run a test for each `arch` and `dtype`. All but the `main` pairs are exhaustive."""
    pairs = [
        pytest.param(
            arch, dtype, id=f"{arch}-{dtype}", marks=() if (arch, dtype) in main else pytest.mark.exhaustive
        )
        for arch in ARCHS
        for dtype in HALVES
    ]
    return pytest.mark.parametrize(("arch", "dtype"), pairs)


each_path = targets(("sm_70", BF16), ("sm_75", F16), ("sm_80", F16), ("sm_90", BF16))
each_dtype = targets(("sm_80", F16), ("sm_90", BF16))
one_path = targets(("sm_80", F16))


@pytest.fixture
def rig(arch, monkeypatch):
    yield from rig_on(f"cpu:{arch}", monkeypatch)


def sparse_zeros(shape, dtype):
    """An array of any size that takes memory only where it is touched."""
    no_reserve = 0x4000
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    return np.frombuffer(memory, dtype).reshape(shape)


def far_apart(values, token_axes=1):
    """A copy whose last row begins more than 2^32 elements after its first."""
    rows = int(np.prod(values.shape[:token_axes]))
    width, stride = values.size // rows, (2**32 // (rows - 1) + 8) // 8 * 8
    copy = sparse_zeros((rows, stride), values.dtype)[:, :width].reshape(values.shape)
    copy[...] = values
    assert not copy.flags.owndata
    return copy
