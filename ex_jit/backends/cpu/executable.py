"""A kernel's native code: made quickly, and optimised once running it has cost as much as that would."""

import json
import struct
import time
from typing import TYPE_CHECKING

from ex_jit import log
from ex_jit.backends.cpu import jit
from ex_jit.backends.cpu.regions import Pages
from ex_jit.backends.cpu.translation import ENTRY, SharedVariable, Site, Translation
from ex_jit.program import EntryPoint

if TYPE_CHECKING:
    from ex_jit.backends.cpu.program import CpuProgram

# About what optimising costs.
_SECONDS_TO_OPTIMIZE = 0.02
_SECONDS_PER_INSTRUCTION = 0.0003


class Executable:
    """Both forms have the same frames and resume points, so a launch can change over while it runs."""

    def __init__(self, program: "CpuProgram", kernel: EntryPoint, checks_races: bool) -> None:
        self.checks_races = checks_races
        self._program = program
        self._kernel = kernel
        # Paused threads may still point to the first form's tables, so both stay loaded.
        self._forms: list[jit.Code] = []
        with program.refusing(f"run the kernel {kernel.signature.name}"):
            optimized = jit.cached(self._key(True))
            self._load(optimized or jit.cached(self._key(False)) or self._build(False))
            variables = [program.region_of(symbol).address for symbol in self.translation.variables]
        self.variables = Pages.of(struct.pack(f"{len(variables)}q", *variables))
        cost = _SECONDS_TO_OPTIMIZE + _SECONDS_PER_INSTRUCTION * self.translation.instructions
        self._seconds_left = float("inf") if optimized else cost

    def charge(self, seconds: float) -> None:
        self._seconds_left -= seconds
        if self._seconds_left < 0:
            self.optimize()

    def optimize(self) -> None:
        with jit.lock:
            if self._seconds_left != float("inf"):
                self._load(jit.cached(self._key(True)) or self._build(True))
                self._seconds_left = float("inf")

    def _key(self, optimize: bool) -> str:
        return f"{self._program.digest} {self._kernel.symbol} races={self.checks_races} optimize={optimize}"

    def _build(self, optimize: bool) -> bytes:
        """A line of JSON, and then the object file. The key covers the translator, and so this format."""
        from ex_jit.backends.cpu.lowering.kernel import translate

        start = time.perf_counter()
        ir, translation = translate(self._program.module, self._kernel.symbol, self.checks_races)
        data = json.dumps(translation).encode() + b"\n" + jit.compile_object(ir, optimize)
        jit.keep(self._key(optimize), data)
        log.debug(
            f"{'optimised' if optimize else 'translated'} {self._kernel.signature.name} for the CPU: "
            f"{translation.instructions} instructions in {time.perf_counter() - start:.2f} s"
        )
        return data

    def _load(self, data: bytes) -> None:
        text, _, machine_code = data.partition(b"\n")
        stored = Translation(*json.loads(text))
        self.translation = stored._replace(
            shared=[SharedVariable(*item) for item in stored.shared],
            sites=[Site(*item) for item in stored.sites],
        )
        self._forms.append(jit.Code(machine_code, ENTRY, stored.natives))
        self.address = self._forms[-1].address
