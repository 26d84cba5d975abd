"""The operators as a careful PyTorch user would write them, for the benchmark's inputs alone.

None waits for the device, so that each compiles as one graph. They skip the checks of indices.
"""

import torch

from tests.ops.livox import EMPTY, HEADER_BYTES, RECORDS, TYPE_AT
from tools.benchmarks.operator_cases.lidar import DATA_TYPE


def moe_topk_softmax(router_logits, top_k):
    logits, ids = router_logits.topk(top_k)
    return logits.float().softmax(-1), ids.int()


def moe_align_block(topk_ids, num_experts, block_size, sorted_token_ids, expert_ids, num_tokens_post_pad):
    experts, positions = topk_ids.flatten().long().sort()
    counts = experts.new_zeros(num_experts).scatter_add_(0, experts, torch.ones_like(experts))
    padded = (counts + block_size - 1) // block_size * block_size
    ends = padded.cumsum(0)
    shifts = (ends - padded) - (counts.cumsum(0) - counts)
    sorted_token_ids.fill_(len(experts))
    sorted_token_ids[torch.arange(len(experts), device=experts.device) + shifts[experts]] = positions.int()
    starts = torch.arange(len(expert_ids), device=experts.device) * block_size
    expert_ids.copy_(torch.where(starts < ends[-1], torch.searchsorted(ends, starts, right=True), -1))
    num_tokens_post_pad.copy_(ends[-1:])


def gelu_tanh_mul(out, x):
    gate, value = x.chunk(2, -1)
    torch.mul(torch.nn.functional.gelu(gate, approximate="tanh"), value, out=out)


def batched_rotary(positions, query, key, head_size, cos_sin_cache, is_neox, rot_dim):
    cosines, sines = cos_sin_cache[positions].float().unsqueeze(1).chunk(2, -1)
    for heads in (query, key):
        rotated = heads[..., :rot_dim]
        x, y = rotated.chunk(2, -1) if is_neox else (rotated[..., ::2], rotated[..., 1::2])
        pair = x * cosines - y * sines, y * cosines + x * sines
        rotated.copy_(torch.cat(pair, -1) if is_neox else torch.stack(pair, -1).flatten(-2))


def cache_append(key, value, key_cache, value_cache, slot_mapping):
    pages, places = slot_mapping // key_cache.shape[2], slot_mapping % key_cache.shape[2]
    key_cache[pages, :, places] = key
    value_cache[pages, :, places] = value


def reshape_cache_flash(
    key, value, key_cache, value_cache, slot_mapping, kv_cache_dtype="auto", k_scale=1.0, v_scale=1.0
):
    for rows, cache, scale in ((key, key_cache, k_scale), (value, value_cache, v_scale)):
        if kv_cache_dtype != "auto":
            rows = (rows.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
        cache.flatten(0, 1)[slot_mapping] = rows


def slot_compactor(assembly, num_slots, slot_stride, slot_size, first_slot_offset, n_succeeded):
    slots = assembly[first_slot_offset:].view(num_slots, slot_stride)
    order = (slots[:, TYPE_AT] == EMPTY).byte().argsort(stable=True)
    slots[:n_succeeded, :slot_size] = slots[order[:n_succeeded], :slot_size]
    slots[n_succeeded:, TYPE_AT] = EMPTY


def collate_dgrams(
    assembly, collation, slot_stride, first_slot_offset, n_points_per_slot, n_dgrams_per_frame
):
    slots = assembly[first_slot_offset:].view(n_dgrams_per_frame, slot_stride)
    count, size = RECORDS[DATA_TYPE]
    records = slots[:, HEADER_BYTES : HEADER_BYTES + count * size].unflatten(1, (count, size))
    metres = records[..., :12].contiguous().view(torch.int32) / 1000
    decoded = (slots[:, TYPE_AT] == DATA_TYPE)[:, None, None]
    collation.copy_(torch.where(decoded, torch.cat([metres, records[..., 12:13].float()], -1), 0))
