"""collate_dgrams for OpenCL devices. The checks are those of the CUDA operator."""

from pathlib import Path
from typing import Any

import ex_jit
from ex_jit.ops._collate_dgrams import CollateDgrams, Collation
from ex_jit.ops._operator import Plan, ceil_div


class OpenCLCollateDgrams(CollateDgrams):
    platform = "opencl"

    def __init__(self, hardware: ex_jit.Hardware) -> None:
        self.tuning = ex_jit.Tuning(threads_per_block=min(128, hardware.max_threads_per_block))
        # A core is quickest walking through a slot alone; a GPU needs neighbours to touch adjacent bytes.
        self._lanes = 1 if hardware.arch.startswith("cpu_") else 32
        module = ex_jit.Module(Path(__file__).with_name("collate_dgrams.cl"), defines={"LANES": self._lanes})
        self.variants = {(): [module.kernel("collate_dgrams")]}

    def plan_launch(self, call: Collation) -> Plan:
        (kernel,) = self.variants[()]
        block = self.tuning.threads_per_block
        grid = ceil_div(call.n_dgrams_per_frame * self._lanes, block)

        def launch(stream: ex_jit.Stream, assembly: Any, collation: Any) -> None:
            kernel(collation, assembly, *call, grid=grid, block=block, stream=stream)

        return Plan(launch)


get_factor = OpenCLCollateDgrams.get_factor
