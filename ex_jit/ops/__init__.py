"""The built-in operators. docs/operators.md has their contracts."""

from ex_jit.ops._gelu_tanh_mul import gelu_tanh_mul
from ex_jit.ops._moe_align_block import moe_align_block

__all__ = [
    "gelu_tanh_mul",
    "moe_align_block",
]
