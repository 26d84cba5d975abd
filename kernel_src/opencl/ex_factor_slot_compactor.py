"""slot_compactor for OpenCL devices. The checks are those of the CUDA operator."""

from pathlib import Path
from typing import Any

import ex_jit
from ex_jit.ops._layout import Spec
from ex_jit.ops._operator import Plan, ceil_div
from ex_jit.ops._slot_compactor import Compaction, SlotCompactor

_GPU_LANES = 32


class OpenCLSlotCompactor(SlotCompactor):
    platform = "opencl"

    def __init__(self, hardware: ex_jit.Hardware) -> None:
        self._in_order = hardware.arch.startswith("cpu_")
        if self._in_order:
            threads, lanes, vector_bytes = 1, 1, 64
            names = ["compact_in_order"]
        else:
            threads, lanes, vector_bytes = min(256, hardware.max_threads_per_block), _GPU_LANES, 16
            names = ["find_sources", "stage_slots", "place_slots"]
        self.tuning = ex_jit.Tuning(threads_per_block=threads, vec_size=vector_bytes)
        defines = {"THREADS": threads, "LANES": lanes, "VECTOR": f"uint{vector_bytes // 4}"}
        module = ex_jit.Module(Path(__file__).with_name("slot_compactor.cl"), defines=defines)
        self.variants = {(): [module.kernel(name) for name in names]}

    def plan_launch(self, call: Compaction) -> Plan:
        return self._plan_in_order(call) if self._in_order else self._plan_staged(call)

    def _plan_in_order(self, call: Compaction) -> Plan:
        (compact,) = self.variants[()]
        slots, stride, size, offset, limit = call

        def launch(stream: ex_jit.Stream, assembly: Any) -> None:
            compact(assembly, offset, stride, size, slots, limit, grid=1, block=1, stream=stream)

        return Plan(launch)

    def _plan_staged(self, call: Compaction) -> Plan:
        find_sources, stage_slots, place_slots = self.variants[()]
        slots, stride, size, offset, limit = call
        block = self.tuning.threads_per_block
        grid = ceil_div(slots * _GPU_LANES, block)
        frame = (offset, stride, size, slots)

        def launch(stream: ex_jit.Stream, assembly: Any, sources: Any, staging: Any) -> None:
            find_sources(sources, assembly, offset, stride, slots, limit, grid=1, block=block, stream=stream)
            stage_slots(staging, assembly, sources, *frame, grid=grid, block=block, stream=stream)
            place_slots(assembly, staging, sources, *frame, grid=grid, block=block, stream=stream)

        return Plan(launch, scratch=[Spec((slots,), "int64"), Spec((limit, size), "uint8")])


get_factor = OpenCLSlotCompactor.get_factor
