import numpy as np
import pytest

from ex_jit import ops
from tests.ops.harness import (
    BF16,
    F16,
    F32,
    FLOATS,
    assert_elementwise,
    assert_refused,
    read_only,
    sparse_zeros,
)

every_dtype = pytest.mark.parametrize("dtype", FLOATS, ids=str)


def reference(x):
    a, b = np.split(x.astype(np.float64), 2, axis=-1)
    with np.errstate(all="ignore"):
        u = np.sqrt(2 / np.pi) * (a + 0.044715 * a**3)
        return b * a / (1 + np.exp(-2 * u))


@every_dtype
def test_every_width(rig, dtype):
    for tokens, width in [(1, 1), (300, 1), (5, 7), (3, 8), (70, 24), (2, 2049), (1, 9216), (2, 24576)]:
        x, out = rig.input(rig.normal((tokens, 2 * width), dtype, 3)), rig.output((tokens, width), dtype)
        assert ops.gelu_tanh_mul(out, x) is None
        assert_elementwise(out, reference(x))


@every_dtype
def test_rows_at_any_stride_and_alignment(rig, dtype):
    placements = [{}, {"offset": 1}, {"pad": 8}, {"pad": 3}, {"pad": 8, "reverse": True}]
    for x_placement in placements:
        for out_placement in placements:
            x = rig.input(rig.normal((2, 3, 80), dtype), token_axes=2, **x_placement)
            out = rig.output((2, 3, 40), dtype, token_axes=2, **out_placement)
            ops.gelu_tanh_mul(out, x)
            assert_elementwise(out, reference(x))


@every_dtype
def test_extreme_values(rig, dtype):
    largest = 65504 if dtype == F16 else 3e38
    gates = [0, -0.0, 1e-7, -3, -10, -40, 40, 1e4, -1e4, largest, -largest, np.inf, -np.inf, np.nan]
    values = [0, 0.5, -1, 100, largest, np.nan]
    pairs = np.array([(gate, value) for gate in gates for value in values]).astype(dtype)
    x, out = rig.input(pairs.T.reshape(-1)), rig.output((len(pairs),), dtype)
    ops.gelu_tanh_mul(out, x)
    assert_elementwise(out, reference(x))


@every_dtype
def test_dispatch_and_arrays(rig, dtype):
    x = rig.input(rig.normal((5, 48), dtype))
    by_id, by_array = rig.output((5, 24), dtype), rig.output((5, 24), dtype)
    rig.dispatch(3, by_id, x, [], [5, 24], bare=dtype == F16)
    rig.on_device(ops.gelu_tanh_mul, by_array, x)
    assert_elementwise(by_id, reference(x))
    assert_elementwise(by_array, reference(x))


def test_a_broadcast_input(one_rig):
    x, out = np.broadcast_to(one_rig.normal(16, F32), (3, 16)), one_rig.output((3, 8), F32)
    ops.gelu_tanh_mul(out, x)
    assert_elementwise(out, reference(x))


def test_rows_more_than_4_gib_apart(one_rig):
    rows = sparse_zeros((3, 2**30 + 8), F16)
    x, out = rows[:, :32], rows[:, 32:48]
    x[...] = one_rig.normal(x.shape, F16)
    ops.gelu_tanh_mul(out, x)
    assert_elementwise(out, reference(x))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.zeros((4, 16), np.float64)}, "x must have the dtype float16 or bfloat16 or float32"),
        ({"x": np.zeros((4, 16), ">f2")}, "x must have the dtype .* not >f2"),
        ({"out": np.zeros((4, 8), BF16)}, "out must have the dtype float16, not bfloat16"),
        ({"x": np.zeros((4, 17), F16)}, r"\[\.\.\., 2d\]"),
        ({"x": np.zeros((4, 0), F16), "out": np.zeros((4, 0), F16)}, "d of at least 1"),
        ({"x": np.zeros((), F16)}, "2d"),
        ({"out": np.zeros((5, 8), F16)}, r"out must have the shape \[4, 8\], not \[5, 8\]"),
        ({"x": np.zeros((4, 32), F16)[:, ::2]}, "contiguous from axis 1"),
        ({"x": np.zeros((2, 3, 16), F16)[:, :2], "out": np.zeros((2, 2, 8), F16)}, "one stride"),
        ({"out": read_only(np.zeros((4, 8), F16))}, "read-only"),
        ({"out": np.lib.stride_tricks.as_strided(np.zeros(32, F16), (4, 8), (8, 2))}, "overlap"),
        ({"x": np.zeros(129, np.uint8)[1:].view(F16).reshape(4, 16)}, "x is not aligned"),
        ({"x": np.lib.stride_tricks.as_strided(np.zeros(99, F16), (4, 16), (33, 2))}, "split its elements"),
        ({"x": [[0.0] * 16] * 4}, "x: Expected an array"),
        ({"out": None}, "out: Expected an array"),
    ],
)
def test_refusals(one_rig, changes, message):
    good = {"out": np.ones((4, 8), F16), "x": np.ones((4, 16), F16)}
    assert_refused(ops.gelu_tanh_mul, good, changes, message)
