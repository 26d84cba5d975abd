"""The matrix operators as a careful PyTorch user would write them. They skip the checks of indices."""

from itertools import pairwise

import torch
from torch.nn.functional import pad, silu

from tools.benchmarks.operator_cases.matrix import CHUNK


def moe_fused_gemm(hidden_states, w13, w2, topk_weights, topk_ids):
    tokens, top_k = topk_ids.shape
    ids = topk_ids.flatten().long()
    if tokens == 1:
        # Compiled, the gathers fuse into the products.
        gate, up = (w13[ids] @ hidden_states[0]).chunk(2, -1)
        results = torch.einsum("khi,ki->kh", w2[ids], silu(gate) * up)
    else:
        experts, order = ids.sort()
        ends = torch.searchsorted(experts, torch.arange(len(w2), device=ids.device), right=True).int()
        gate, up = torch._grouped_mm(hidden_states[order // top_k], w13.mT, ends).chunk(2, -1)
        by_expert = torch._grouped_mm(silu(gate) * up, w2.mT, ends)
        results = torch.empty_like(by_expert).index_copy(0, order, by_expert)
    return (results.view(tokens, top_k, -1) * topk_weights[..., None]).sum(1).to(hidden_states.dtype)


def gdn_chunk_fwd(query, key, value, gate, beta, use_qk_l2norm, cu_seqlens=None):
    tokens = (
        *_for_value_heads(query, key, value, use_qk_l2norm),
        value.float(),
        gate[..., None],
        beta[..., None],
    )
    bounds = [0, value.shape[1]] if cu_seqlens is None else cu_seqlens.tolist()
    sequences = [_in_chunks(*(array[:, start:end] for array in tokens)) for start, end in pairwise(bounds)]
    outputs, states = zip(*sequences, strict=True)
    return torch.cat(outputs, 1).to(value.dtype), torch.cat(states)


def gdn_recurrent(query, key, value, gate, beta, state, use_qk_l2norm):
    query, key = _for_value_heads(query, key, value, use_qk_l2norm)
    outputs = []
    for t in range(value.shape[1]):
        decayed = state * gate[:, t, :, None, None].exp()
        update = beta[:, t, :, None] * (value[:, t] - (decayed * key[:, t, :, :, None]).sum(2))
        state.copy_(decayed + key[:, t, :, :, None] * update[:, :, None])
        outputs.append((state * query[:, t, :, :, None]).sum(2))
    return torch.stack(outputs, 1).to(value.dtype), state


def _for_value_heads(query, key, value, use_qk_l2norm):
    """The scaled query and the key, in float32."""

    def prepare(vectors):
        vectors = vectors.float()
        if use_qk_l2norm:
            vectors = vectors * (vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
        return vectors.repeat_interleave(value.shape[2] // vectors.shape[2], 2)

    return prepare(query) * query.shape[-1] ** -0.5, prepare(key)


def _in_chunks(*tokens):
    """Takes [B, L, Hv, size] arrays, and works on [chunks, B, Hv, CHUNK, size]."""
    length = tokens[0].shape[1]
    query, key, value, gate, beta = (
        pad(array, (0, 0, 0, 0, 0, -length % CHUNK)).unflatten(1, (-1, CHUNK)).permute(1, 0, 3, 2, 4)
        for array in tokens
    )
    sums = gate.clamp(min=-30).cumsum(-2)
    decays = (sums - sums.mT).clamp(max=0).exp().tril()
    both = beta * torch.cat([value, key * sums.exp()], -1)
    solved = torch.linalg.solve_triangular(
        beta * (key @ key.mT) * decays, both, upper=False, unitriangular=True
    )
    written, erased = solved.split([value.shape[-1], key.shape[-1]], -1)
    last = sums[..., -1:, :]
    states, updates, state = _carry_state(written, erased, (key * (last - sums).exp()).mT, last.exp())
    output = (query * sums.exp()) @ states + ((query @ key.mT) * decays) @ updates
    return output.permute(1, 0, 3, 2, 4).flatten(1, 2)[:, :length], state


# Unrolled over a hundred chunks, this would take many minutes to compile. It is nearly all matrix products.
@torch.compiler.disable
def _carry_state(written, erased, keys, decays):
    """Each chunk's incoming state and updates, and the final state."""
    state = written.new_zeros(*keys.shape[1:-1], written.shape[-1])
    states, updates = [], []
    for chunk in range(len(written)):
        states.append(state)
        updates.append(written[chunk] - erased[chunk] @ state)
        state = decays[chunk] * state + keys[chunk] @ updates[-1]
    return torch.stack(states), torch.stack(updates), state
