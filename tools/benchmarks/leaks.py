"""Long runs must leave the process's memory and the driver's handles where they were."""

import ctypes
import gc
import itertools
import mmap
import os
from pathlib import Path

import numpy as np
from cuda.bindings import driver

import ex_jit
from tools.benchmarks.first_launch import SAXPY
from tools.benchmarks.harness import Row

# Python's allocator takes memory from the system in pieces of this size.
ARENA_BYTES = 1 << 20


def launches():
    """The grid keeps changing, so that nothing remembered for each shape can pile up unseen."""
    device, saxpy = ex_jit.get_device("cuda"), ex_jit.Module(SAXPY).kernel("saxpy")
    x, y, out = (device.zeros(1000, np.float32) for _ in range(3))
    for index in itertools.count():
        saxpy(2.0, x, y, out, 1000, grid=4 + index // 200, block=32)
        yield


def load_and_close_cycles():
    saxpy = ex_jit.Module(SAXPY).kernel("saxpy")
    while True:
        device = ex_jit.get_device("cuda")
        stream, array = device.stream(), device.zeros(1000, np.float32)
        saxpy(2.0, array, array, array, 1000, grid=4, block=256, stream=stream)
        stream.record().synchronize()
        device.close()
        yield


def usage_after(bench, steps, count):
    """Resident bytes, handles (files, and the stand-in driver's), and the bytes in use on a real GPU."""
    for _ in range(count):
        next(steps)
    ex_jit.get_device("cuda").synchronize()
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    files = len(os.listdir("/proc/self/fd"))
    if bench.real_gpu:
        _, free, total = driver.cuMemGetInfo()
        return resident, files, total - free
    return resident, files + ctypes.CDLL("libcuda.so.1").standin_handles_alive(), 0


def run(bench):
    cycles = 1000 if bench.quick else 10_000
    for work, steps, count in (
        ("1,000,000 launches", launches(), 1_000_000),
        (f"{cycles:,} load and close cycles", load_and_close_cycles(), cycles),
    ):
        before = usage_after(bench, steps, count // 5)
        resident, handles, on_gpu = np.subtract(usage_after(bench, steps, count), before).tolist()
        yield Row(work=f"{work}: growth of memory", measured=resident, unit="B", limit=2 * ARENA_BYTES)
        yield Row(work=f"{work}: growth of handles", measured=handles, unit="handles", limit=0)
        if bench.real_gpu:
            yield Row(work=f"{work}: growth of GPU memory", measured=on_gpu, unit="B", limit=0)
