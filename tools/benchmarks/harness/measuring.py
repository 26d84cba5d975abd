"""Timers. Rivals take turns, so that a noisy moment falls on all of them alike."""

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True, kw_only=True)
class Bench:
    """What a benchmark is given.

    `scratch` is an empty folder, and the working directory. With `quick`, take fewer rounds and finish in
    about twenty seconds. Without `real_gpu`, the CUDA driver is a stand-in that runs and copies nothing.
    """

    scratch: Path
    quick: bool
    real_gpu: bool


class Usage(NamedTuple):
    """What processes took, with the children that they waited for. `peak_bytes` is the largest one's."""

    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int


def interleave(
    rivals: Mapping[str, Callable[[], float]],
    *,
    rounds: int,
    pick: Callable[[list[float]], float] = min,
) -> dict[str, float]:
    """Call each rival in turn for a figure, `rounds` times over, and keep one figure for each."""
    figures: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, measure in rivals.items():
            figures[name].append(measure())
    return {name: pick(values) for name, values in figures.items()}


def seconds_per_call(
    statement: str | Callable[[], object], names: dict[str, object] | None = None, *, calls: int = 2000
) -> Callable[[], float]:
    """A rival for `interleave`. Text such as "f(x)", with its `names`, spares the cost of a lambda."""
    timer = timeit.Timer(statement, globals=names)
    return lambda: timer.timeit(calls) / calls


def run_processes(commands: Iterable[Sequence[object]], **variables: object) -> Usage:
    """Start all the commands at once, with these environment variables added, and wait for them."""
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    start = time.perf_counter()
    processes = [
        subprocess.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL)
        for command in commands
    ]
    cpu_seconds, peak_bytes = 0.0, 0
    for process in processes:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        cpu_seconds += usage.ru_utime + usage.ru_stime
        peak_bytes = max(peak_bytes, usage.ru_maxrss << 10)
    wall_seconds = time.perf_counter() - start
    for process in processes:
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
    return Usage(wall_seconds, cpu_seconds, peak_bytes)


def run_python(*arguments: object, **variables: object) -> Usage:
    return run_processes([[sys.executable, *arguments]], **variables)
