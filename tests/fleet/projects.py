"""Small projects, and ways to prewarm and run them."""

import json
import textwrap
from typing import NamedTuple

import ex_jit
from ex_jit.cli import main

FILL = "__global__ void fill(int* out) { *out = 7; }\n"
SCALE = "template <class T, int N> __global__ void scale(T* out) { *out *= N; }\n"
BROKEN = "__global__ void broken(int* out) { *out = undeclared_name; }\n"

# Each architecture has a source of its own, which compiles only with the factor's define.
FACTOR = """
    from pathlib import Path
    import ex_jit

    def get_factor(hardware):
        file = "new.cu" if hardware.compute_capability >= (9, 0) else "old.cu"
        kernel = ex_jit.Module(Path(__file__).with_name(file), defines={"VALUE": 5}).kernel("put")

        def run(output, input, aux, dims, stream):
            kernel(output, grid=1, block=1, stream=stream)

        tuning = ex_jit.Tuning(threads_per_block=1)
        return ex_jit.Factor(id=100, name="put", version="1.0.0", tuning=tuning, run=run, kernels=[kernel])
"""
FACTOR_SOURCES = {
    "old.cu": "__global__ void put(int* out) { *out = VALUE + 80; }\n",
    "new.cu": "static_assert(__CUDA_ARCH__ >= 900);\n__global__ void put(int* out) { *out = VALUE + 90; }\n",
}


class Printed(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def cli(capsys, *arguments):
    """Run a command in this process, which spares starting Python and a compile worker."""
    capsys.readouterr()
    code = main(list(map(str, arguments)))
    return Printed(code, *capsys.readouterr())


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def records(trace):
    return [json.loads(line) for line in trace.read_text().splitlines()]


def is_warm(kernel, arch):
    """Whether a kernel that has not been used yet would get by without a compile."""
    ex_jit.configure(compile="never")
    try:
        return bool(kernel.compile(arch=arch).cubin)
    except ex_jit.CacheMissError:
        return False
    finally:
        ex_jit.configure(compile=None)


def scale_kernels(count, source=SCALE):
    module = ex_jit.Module(source=source, name="scale.cu")
    return [module.kernel("scale", "int", n) for n in range(count)]
