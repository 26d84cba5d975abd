"""What the tests of the three matrix operators share."""

from itertools import product

import numpy as np
import pytest

from tests.ops.conftest import rig_on
from tests.ops.harness import BF16, F16, HALVES, sparse_zeros

# Each has its own tuning, or its own instructions for a product.
ARCHS = ("sm_70", "sm_75", "sm_80", "sm_86", "sm_90")


def targets(*main, on_gpu=True):
    """Run a test for each `arch` and `dtype`. On the CPU device, all but the `main` pairs are exhaustive."""

    def marks(arch, dtype):
        if arch == "gpu":
            return pytest.mark.gpu
        return () if (arch, dtype) in main else pytest.mark.exhaustive

    pairs = product((*ARCHS, "gpu") if on_gpu else ARCHS, HALVES)
    cases = [pytest.param(*pair, id="{}-{}".format(*pair), marks=marks(*pair)) for pair in pairs]
    return pytest.mark.parametrize(("arch", "dtype"), cases)


each_path = targets(("sm_70", BF16), ("sm_80", F16), ("sm_90", BF16))
each_dtype = targets(("sm_80", F16), ("sm_90", BF16))
one_path = targets(("sm_80", F16))
# For `far_apart`, whose arrays a GPU would copy whole.
in_host_memory = targets(("sm_80", F16), on_gpu=False)


@pytest.fixture
def rig(arch, request, monkeypatch):
    yield from rig_on(str(request.getfixturevalue("gpu")) if arch == "gpu" else f"cpu:{arch}", monkeypatch)


def far_apart(values, token_axes=1):
    """A copy whose last row begins more than 2^32 elements after its first."""
    rows = int(np.prod(values.shape[:token_axes]))
    width, stride = values.size // rows, (2**32 // (rows - 1) + 8) // 8 * 8
    copy = sparse_zeros((rows, stride), values.dtype)[:, :width].reshape(values.shape)
    copy[...] = values
    assert not copy.flags.owndata
    return copy
