"""The built-in operators. docs/operators.md has their contracts."""

from ex_jit.ops._batched_rotary import batched_rotary
from ex_jit.ops._cache_append import cache_append
from ex_jit.ops._collate_dgrams import collate_dgrams
from ex_jit.ops._gdn_chunk_fwd import gdn_chunk_fwd
from ex_jit.ops._gdn_recurrent import gdn_recurrent
from ex_jit.ops._gelu_tanh_mul import gelu_tanh_mul
from ex_jit.ops._moe_align_block import moe_align_block
from ex_jit.ops._moe_fused_gemm import moe_fused_gemm
from ex_jit.ops._moe_topk_softmax import moe_topk_softmax
from ex_jit.ops._reshape_cache_flash import reshape_cache_flash
from ex_jit.ops._slot_compactor import slot_compactor

__all__ = [
    "batched_rotary",
    "cache_append",
    "collate_dgrams",
    "gdn_chunk_fwd",
    "gdn_recurrent",
    "gelu_tanh_mul",
    "moe_align_block",
    "moe_fused_gemm",
    "moe_topk_softmax",
    "reshape_cache_flash",
    "slot_compactor",
]
