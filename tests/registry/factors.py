"""Factors and factor files for the tests."""

import ex_jit

SCALE_SOURCE = """
__global__ void scale(float* out, const float* x, const float* bias, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = BY * x[i] + (bias ? bias[i] : 0);
}
"""

_SCALE_FACTOR = """
from pathlib import Path
import ex_jit

def get_factor(hardware):
    threads = 64 if hardware.compute_capability >= (8, 0) else 32
    source = Path(__file__).with_name("scale.cu")
    scale = ex_jit.Module(source, defines={{"BY": {by}, "THREADS": threads}}).kernel("scale")

    def run(output, input, aux, dims, stream):
        bias = aux[0] if aux else None
        scale(output, input, bias, dims[0], grid=-(-dims[0] // threads), block=threads, stream=stream)

    tuning = ex_jit.Tuning(threads_per_block=threads)
    return ex_jit.Factor(id={id}, name="{name}", version="{by}.0.0", tuning=tuning, run=run, kernels=[scale])
"""


def write_factor(folder, name="scale", id=100, by=2, file=None):
    """A factor file for `output = by * input + aux[0]`, beside its kernel."""
    (folder / "scale.cu").write_text(SCALE_SOURCE)
    path = folder / (file or f"ex_factor_{name}.py")
    path.write_text(_SCALE_FACTOR.format(name=name, id=id, by=by))
    return path


def plain_factor(name="plain", id=200, run=lambda *arguments: None, **fields):
    return ex_jit.Factor(**{"id": id, "name": name, "version": "1.0.0", "run": run, **fields})
