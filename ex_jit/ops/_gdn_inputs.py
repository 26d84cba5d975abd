"""The arguments that both forms of the gated delta rule take."""

import math
from typing import Any, NamedTuple

from ex_jit.ops._layout import HALF, INT32_MAX, Layout, Spec, flag, real, require, show

HEAD_SIZES = (32, 64, 128)

_FLOAT32_MAX = 3.4028234663852886e38


class GdnInputs(NamedTuple):
    """`strides` are those of the query, key and value from token to token."""

    batch: int
    length: int
    key_heads: int
    key_size: int
    value_heads: int
    value_size: int
    use_l2norm: bool
    scale: float
    dtype: str
    strides: tuple[int, int, int]

    @property
    def output(self) -> Spec:
        return Spec((self.batch, self.length, self.value_heads, self.value_size), self.dtype)

    @property
    def state_shape(self) -> tuple[int, int, int]:
        """That of one sequence."""
        return self.value_heads, self.key_size, self.value_size

    def dims(self, *more: int) -> tuple[int, ...] | None:
        """Those of the generic call, which has no way to give a scale."""
        if self.scale != self.key_size**-0.5:
            return None
        sizes = self.batch, self.length, self.key_heads, self.key_size, self.value_heads, self.value_size
        return (*sizes, int(self.use_l2norm), *more)

    def expect_launchable(self, *counts: int) -> None:
        """Kernels count tokens, a token's elements and these in 32 bits."""
        largest = max(*counts, self.batch * self.length, math.prod(self.state_shape))
        require(
            largest <= INT32_MAX,
            f"An output of {show(self.output.shape)} is too much for one call. Split it.",
        )


def check_inputs(
    query: Layout, key: Layout, value: Layout, gate: Layout, beta: Layout, scale: Any, use_l2norm: Any
) -> GdnInputs:
    batch, length, key_heads, key_size = query.expect(HALF, ("B", "L", "H", "Dk"))
    key.expect(query.dtype, query.shape)
    _, _, value_heads, value_size = value.expect(query.dtype, (batch, length, "Hv", "Dv"))
    for layout in (query, value):
        size = layout.shape[-1]
        require(size in HEAD_SIZES, f"The head size of {layout.name} must be 32, 64 or 128, not {size}.")
    require(
        0 < key_heads <= value_heads and value_heads % key_heads == 0,
        f"value has {value_heads} heads, but needs a positive multiple of the {key_heads} of query.",
    )
    for layout in (gate, beta):
        layout.expect("float32", (batch, length, value_heads))
        layout.expect_contiguous()
    scale = key_size**-0.5 if scale is None else real("scale", scale)
    require(abs(scale) <= _FLOAT32_MAX, f"scale must fit float32, but it is {scale}.")
    return GdnInputs(
        batch=batch,
        length=length,
        key_heads=key_heads,
        key_size=key_size,
        value_heads=value_heads,
        value_size=value_size,
        use_l2norm=flag("use_qk_l2norm", use_l2norm),
        scale=scale,
        dtype=query.dtype,
        strides=(query.row_stride(2), key.row_stride(2), value.row_stride(2)),
    )


def specs_from_dims(
    batch: int,
    length: int,
    key_heads: int,
    key_size: int,
    value_heads: int | None = None,
    value_size: int | None = None,
) -> tuple[dict[str, Spec], tuple[int, int, int]]:
    """The generic call's common buffers, and the shape of one sequence's state."""
    value_heads = key_heads if value_heads is None else value_heads
    value_size = key_size if value_size is None else value_size
    keys = Spec((batch, length, key_heads, key_size), "float16")
    values = Spec((batch, length, value_heads, value_size), "float16")
    scalars = Spec((batch, length, value_heads), "float32")
    specs = {"output": values, "query": keys, "key": keys, "value": values, "gate": scalars, "beta": scalars}
    return specs, (value_heads, key_size, value_size)
