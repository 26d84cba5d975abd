"""The launch shape that gives each thread one cell of a table. Kernels read it with `place_in_rows`."""

from typing import NamedTuple

from ex_jit.ops._layout import INT32_MAX, require
from ex_jit.ops._operator import ceil_div
from ex_jit.registry.records import WARP_SIZE

# The widest access that one thread can make.
VECTOR_BYTES = 16


class RowTiling(NamedTuple):
    grid: int
    block: tuple[int, int]
    tiles_per_row: int


def tile_rows(rows: int, columns: int, threads: int) -> RowTiling:
    """A long row is split evenly among blocks, so that few rows still fill the GPU. Short rows share one."""
    tiles_per_row = ceil_div(columns, threads)
    width = columns
    if tiles_per_row > 1:
        width = ceil_div(columns, tiles_per_row * WARP_SIZE) * WARP_SIZE
    height = min(threads // width, rows)
    grid = ceil_div(rows, height) * tiles_per_row
    require(
        max(grid, tiles_per_row * width) <= INT32_MAX, f"{rows} tokens of this size are too many. Split them."
    )
    return RowTiling(grid, (width, height), tiles_per_row)
