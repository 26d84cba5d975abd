"""kernel_src/demo/matmul.cu for Numba's CUDA simulator."""

import os

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

from numba import cuda, float32

TILE = 16


@cuda.jit
def tiled(c, a, b):
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    total = 0.0
    for start in range(0, len(a), TILE):
        a_tile[ty, tx] = a[row, start + tx]
        b_tile[ty, tx] = b[start + ty, column]
        cuda.syncthreads()
        for i in range(TILE):
            total += a_tile[ty, i] * b_tile[i, tx]
        cuda.syncthreads()
    c[row, column] = total


def matmul(c, a, b):
    tiled[(len(a) // TILE,) * 2, (TILE, TILE)](c, a, b)
