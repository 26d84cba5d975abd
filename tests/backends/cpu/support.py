"""Helpers for the CPU device's tests."""

import ctypes
import functools
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ex_jit

KERNELS = Path(__file__).with_name("kernels")


@functools.cache
def module(name):
    return ex_jit.Module(KERNELS / name)


def line_of(name, marker):
    """Such as "faults.cu:12", for the one line of a kernel file that ends with the comment `// marker`."""
    lines = (KERNELS / name).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"// {marker}"))
    return f"{name}:{number}"


def assert_close(actual, expected, rtol=0.0, atol=0.0):
    np.testing.assert_allclose(np.asarray(actual, "f8"), expected, rtol, atol, equal_nan=False)


def ptx_module(folder, text, target="sm_80"):
    path = folder / "written.ptx"
    path.write_text(f".version 8.0\n.target {target}\n.address_size 64\n{text}")
    return ex_jit.Module(path)


class Runner:
    """With a GPU, the CPU device runs each launch on copies, and the arrays must come out the same.

    The test's own assertions then see the GPU's results.
    """

    def __init__(self, gpu):
        self.gpu = gpu

    def __call__(self, kernel, *arguments, grid=1, block=32, arch=80, compare=True, rtol=1e-5, **options):
        """`arch` is the oldest that can run the kernel. `compare` is off where PTX allows several results."""
        if self.gpu is None:
            kernel(*arguments, grid=grid, block=block, device=f"cpu:sm_{arch}", **options)
            return
        if self.gpu.hardware.compute_capability < divmod(arch, 10):
            pytest.skip(f"needs a GPU of sm_{arch} or later")
        copies = [item.copy() if isinstance(item, np.ndarray) else item for item in arguments]
        kernel(*copies, grid=grid, block=block, device=f"cpu:sm_{arch}", **options)
        kernel(*arguments, grid=grid, block=block, device=self.gpu, **options)
        for on_cpu, on_gpu in zip(copies, arguments, strict=True):
            if compare and isinstance(on_gpu, np.ndarray):
                if on_gpu.dtype.kind == "f":
                    assert_close(on_cpu, on_gpu.astype("f8"), rtol, rtol * float(np.abs(on_gpu).max()))
                else:
                    assert on_cpu.tobytes() == on_gpu.tobytes()


def built_by_gcc(folder, source):
    """The same C on the host, as a library. Like PTX under --fmad=false, it fuses nothing."""
    (folder / "host.c").write_text(source)
    command = [
        "gcc",
        "-shared",
        "-fPIC",
        "-ffp-contract=off",
        "-fsigned-char",
        "-w",
        "host.c",
        "-o",
        "host.so",
    ]
    subprocess.run([*command, "-lm"], cwd=folder, check=True)
    return ctypes.CDLL(folder / "host.so")
