"""The matrix operators through the CUDA back end, in graphs that are replayed with other indices.

That works only if the launch shapes suit any contents, the host reads none, and the scratch memory lives on.
"""

import numpy as np
import pytest

from ex_jit import ops
from tests.ops import gdn, moe
from tests.ops.conftest import rig_on
from tests.ops.harness import F16, I32, assert_rowwise


@pytest.fixture
def rig(cuda, monkeypatch):
    yield from rig_on(str(cuda), monkeypatch)


def captured(device, call):
    """The results of `call(stream)`, and a function that computes them again."""
    stream = device.stream()
    call(stream)  # loads the kernels
    with stream.capture() as graph:
        results = call(stream)
    return results, graph.launch


@pytest.mark.parametrize(("tokens", "experts"), [(1, 4), (40, 4)], ids=["streamed", "grouped"])
def test_the_expert_layer(rig, tokens, experts):
    layer = moe.random_layer(rig, F16, tokens, experts)
    arrays = moe.Layer(*map(rig.device.array, layer))
    output, replay = captured(rig.device, lambda stream: ops.moe_fused_gemm(*arrays, stream=stream))
    for ids in (np.full_like(layer.topk_ids, 3), layer.topk_ids):
        arrays.topk_ids.copy_from(ids)
        replay()
        assert_rowwise(output.numpy(), moe.reference(layer._replace(topk_ids=ids)))


def test_a_prefill_and_then_a_decoding_step(rig):
    prompts, step = gdn.random_tokens(rig, F16, 70), gdn.random_tokens(rig, F16, 1, batch=2)
    prompt_arrays, step_arrays = ([*map(rig.device.array, tokens)] for tokens in (prompts, step))
    offsets = rig.device.array(np.array([0, 35, 70], I32))

    def call(stream):
        _, state = ops.gdn_chunk_fwd(*prompt_arrays, cu_seqlens=offsets, stream=stream)
        return ops.gdn_recurrent(*step_arrays, state, stream=stream)

    results, replay = captured(rig.device, call)
    for bounds in ([0, 0, 70], [0, 65, 70]):
        offsets.copy_from(np.array(bounds, I32))
        replay()
        _, state = gdn.reference(prompts, cu_seqlens=bounds)
        gdn.assert_close([array.numpy() for array in results], gdn.reference(step, state))
