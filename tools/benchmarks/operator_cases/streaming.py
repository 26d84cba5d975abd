"""The operators that pass once over a batch of tokens."""

import numpy as np

from tools.benchmarks.operator_cases.case import BF16, Case, Noise

ROUTERS = [(256, 8), (512, 10), (64, 8), (8, 2)]
PREFILL_TOKENS = 4096
PAGE_SIZE = 16


def cases(tokens):
    random = np.random.default_rng(tokens)
    for operator in (_topk_softmax, _align_block, _gelu, _rotary, _cache_writes):
        for case in operator(tokens, random):
            at_bandwidth = tokens >= PREFILL_TOKENS
            yield case._replace(label=f"{case.label}, T={tokens}", at_bandwidth=at_bandwidth)


def _topk_softmax(tokens, random):
    for experts, top_k in ROUTERS:
        arguments = {"router_logits": Noise((tokens, experts), np.float32), "top_k": top_k}
        yield Case(
            "moe_topk_softmax", f"E={experts} K={top_k}", arguments, tokens * (4 * experts + 8 * top_k)
        )


def _align_block(tokens, random):
    for experts, top_k in ROUTERS:
        ids = random.random((tokens, experts)).argsort()[:, :top_k].astype(np.int32, order="C")
        for block_size in (64, 16, 128):
            capacity = ids.size + experts * (block_size - 1)
            blocks = -(-capacity // block_size)
            arguments = {
                "topk_ids": ids,
                "num_experts": experts,
                "block_size": block_size,
                "sorted_token_ids": Noise((capacity,), np.int32),
                "expert_ids": Noise((blocks,), np.int32),
                "num_tokens_post_pad": Noise((1,), np.int32),
            }
            label = f"E={experts} K={top_k} B={block_size}"
            yield Case("moe_align_block", label, arguments, 4 * (ids.size + capacity + blocks))


def _gelu(tokens, random):
    for width in (9216, 24576):
        arguments = {"out": Noise((tokens, width)), "x": Noise((tokens, 2 * width))}
        yield Case("gelu_tanh_mul", f"d={width}", arguments, 3 * tokens * width * BF16.itemsize)


def _rotary(tokens, random):
    models = {
        "Mixtral": (32, 8, 128, 128, True),
        "Qwen3-Next": (16, 2, 256, 64, True),
        "GPT-J": (16, 16, 256, 64, False),
    }
    for model, (query_heads, key_heads, head_size, rot_dim, is_neox) in models.items():
        angles = random.uniform(0, 7, (tokens, rot_dim // 2))
        arguments = {
            "positions": np.arange(tokens),
            "query": Noise((tokens, query_heads, head_size)),
            "key": Noise((tokens, key_heads, head_size)),
            "head_size": head_size,
            "cos_sin_cache": np.hstack([np.cos(angles), np.sin(angles)]).astype(BF16),
            "is_neox": is_neox,
            "rot_dim": rot_dim,
        }
        floor = tokens * (2 * (query_heads + key_heads) + 1) * rot_dim * BF16.itemsize
        yield Case("batched_rotary", model, arguments, floor)


def _cache_writes(tokens, random):
    pages = 2 * -(-tokens // PAGE_SIZE)
    slots = (random.permutation(pages)[:, None] * PAGE_SIZE + np.arange(PAGE_SIZE)).ravel()[:tokens]
    for heads, size in [(8, 128), (2, 256)]:
        hnd, nhd = Noise((pages, heads, PAGE_SIZE, size)), Noise((pages, PAGE_SIZE, heads, size))
        fp8 = nhd._replace(dtype=np.uint8, scale=0)
        for operator, label, cache, options in [
            ("cache_append", "HND", hnd, {}),
            ("reshape_cache_flash", "fp8", fp8, {"kv_cache_dtype": "fp8", "k_scale": 0.3, "v_scale": 0.7}),
            ("reshape_cache_flash", "auto", nhd, {}),
        ]:
            rows = Noise((tokens, heads, size))
            arguments = {
                "key": rows,
                "value": rows._replace(scale=2.0),
                "key_cache": cache,
                "value_cache": cache,
            }
            floor = 2 * tokens * heads * size * (BF16.itemsize + np.dtype(cache.dtype).itemsize)
            yield Case(
                operator, f"{label} H={heads} D={size}", arguments | {"slot_mapping": slots} | options, floor
            )
