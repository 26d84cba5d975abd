"""The harness must fail where it should, or the other tests would prove nothing."""

import numpy as np
import pytest

from tests.ops.harness import F16, F32, FLOATS, Rig, assert_elementwise, assert_rowwise


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("compare", [assert_elementwise, assert_rowwise])
def test_one_unwritten_element_fails(dtype, compare):
    output = Rig(None).output((3, 1000), dtype, offset=1)
    output.flat[1:] = 0
    with pytest.raises(AssertionError, match="1 differ"):
        compare(output, np.zeros(output.shape), *([1e-5] if compare is assert_rowwise else []))


@pytest.mark.parametrize(
    ("got", "wanted"), [(1, np.nan), (np.inf, 1), (-np.inf, np.inf), (3e38, np.inf), (1.0001, 1)]
)
def test_a_wrong_element_fails(got, wanted):
    with pytest.raises(AssertionError, match="1 differ"):
        assert_elementwise(np.array([got], F32), [wanted])


@pytest.mark.parametrize("step", [-1, 4, 15], ids=["before", "between rows", "after"])
def test_a_stray_write_fails(step):
    rig = Rig(None)
    output = rig.output((3, 4), F16, pad=1)
    output[...] = 0
    rig.check_untouched()
    np.lib.stride_tricks.as_strided(output, (2,), (step * F16.itemsize,))[1] = 0
    with pytest.raises(AssertionError, match="outside the outputs"):
        rig.check_untouched()
