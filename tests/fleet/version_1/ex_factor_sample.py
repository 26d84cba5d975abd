from pathlib import Path

import ex_jit


def get_factor(hardware):
    folder = Path(__file__).parent
    module = ex_jit.Module(
        folder / "scale.cu",
        defines={"OFFSET": 0},
        include_dirs=[folder / "include"],
        headers={"extra.cuh": ""},
    )
    kernel = module.kernel("scale", "int", hardware.compute_capability[0])

    def run(output, input, aux, dims, stream):
        kernel(output, grid=1, block=1, stream=stream)

    tuning = ex_jit.Tuning(threads_per_block=1)
    return ex_jit.Factor(id=100, name="sample", version="1.0.0", tuning=tuning, run=run, kernels=[kernel])
