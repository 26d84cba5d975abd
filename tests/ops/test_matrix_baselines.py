"""The benchmark's PyTorch forms of the matrix operators compute what the references do."""

import importlib

import numpy as np
import pytest

from tests.ops import gdn, moe
from tests.ops.harness import BF16, F32, assert_rowwise

pytestmark = pytest.mark.torch


def run_baseline(name, *arrays, **options):
    torch = importlib.import_module("torch")
    baselines = importlib.import_module("tools.benchmarks.operator_cases.matrix_baselines")

    def tensor(array):
        if not isinstance(array, np.ndarray):
            return array
        return torch.tensor(array.astype(F32)).bfloat16() if array.dtype == BF16 else torch.tensor(array)

    def array(tensor):
        return tensor.float().numpy().astype(BF16 if tensor.dtype == torch.bfloat16 else F32)

    results = getattr(baselines, name)(
        *map(tensor, arrays), **{key: tensor(value) for key, value in options.items()}
    )
    return tuple(map(array, results)) if isinstance(results, tuple) else array(results)


@pytest.mark.parametrize("tokens", [1, 20])
def test_the_expert_layer(one_rig, tokens):
    layer = moe.random_layer(one_rig, BF16, tokens, 50, top_k=3)
    assert_rowwise(run_baseline("moe_fused_gemm", *layer), moe.reference(layer))


@pytest.mark.parametrize("packing", [{}, {"cu_seqlens": np.array([0, 3, 150])}], ids=["whole", "packed"])
def test_the_chunked_delta_rule(one_rig, packing):
    tokens = gdn.random_tokens(one_rig, BF16, 150, heads=(2, 4), sizes=(32, 64))
    results = run_baseline("gdn_chunk_fwd", *tokens, use_qk_l2norm=True, **packing)
    gdn.assert_close(results, gdn.reference(tokens, use_qk_l2norm=True, **packing), state_tolerance=1e-4)


def test_the_recurrent_delta_rule(one_rig):
    tokens = gdn.random_tokens(one_rig, BF16, 2, batch=3, heads=(2, 4))
    state = gdn.random_state(one_rig, tokens)
    results = run_baseline("gdn_recurrent", *tokens, state, use_qk_l2norm=True)
    gdn.assert_close(results, gdn.reference(tokens, state, use_qk_l2norm=True), state_tolerance=1e-5)
