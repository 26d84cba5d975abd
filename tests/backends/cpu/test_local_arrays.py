"""Each local array is bounded on its own, though the compiler merges a function's into one."""

import numpy as np
import pytest

import ex_jit
from tests.backends.cpu.support import KERNELS, ptx_module


@pytest.fixture(scope="module", params=[(), ("-G",)], ids=["optimised", "debug"])
def kernel(request):
    return ex_jit.Module(KERNELS / "locals.cu", options=request.param).kernel


def launch(kernel, *arguments):
    out = np.zeros(1, "i4")
    kernel(out, *arguments, grid=1, block=1)
    return out[0]


def test_every_element_is_within_reach(kernel):
    assert [launch(kernel("neighbours"), index, 3 - index) for index in range(4)] == [41, 32, 23, 14]


@pytest.mark.parametrize(("first", "second"), [(4, 0), (-1, 0), (0, 4), (0, -1)])
def test_one_array_cannot_reach_into_the_next(kernel, first, second):
    offset = 4 * (first + second)
    with pytest.raises(ex_jit.KernelFault, match=f"offset {offset} of a local array, which has 16 bytes"):
        launch(kernel("neighbours"), first, second)


def test_each_call_has_its_own_arrays(kernel):
    assert launch(kernel("recursive"), 50) == 51


def test_an_array_ends_with_its_function(kernel):
    with pytest.raises(ex_jit.KernelFault, match=r"no live local array.*has not returned"):
        launch(kernel("dangling"), np.zeros(1, "u8"))


def test_a_function_cannot_free_its_callers_arrays(tmp_path):
    text = """
    .func free_all() { .reg .b64 none; mov.u64 none, 0; stackrestore.u64 none; ret; }
    .visible .entry k() { .local .b32 cell; call free_all; st.local.b32 [cell], 1; ret; }
    """
    with pytest.raises(ex_jit.KernelFault, match="not a live result of stacksave"):
        ptx_module(tmp_path, text).kernel("k")(grid=1, block=1)
