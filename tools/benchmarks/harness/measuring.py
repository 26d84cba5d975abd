"""Timers. Rivals take turns, so that a noisy moment falls on all of them alike."""

import ctypes
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36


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
    """What processes took, with all that they started.

    `peak_bytes` is the largest one's. Linux never reports less than the size of the process that started it.
    """

    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int


def is_installed(module: str) -> bool:
    return find_spec(module) is not None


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
    # Workers that outlive a process then become ours, and their CPU time is counted.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    unrelated = _children()
    start = time.perf_counter()
    processes = [
        subprocess.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL)
        for command in commands
    ]
    usages = []
    for process in processes:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        usages.append(usage)
    wall_seconds = time.perf_counter() - start
    while orphans := _children() - unrelated:
        usages += [os.wait4(pid, 0)[2] for pid in orphans]
    for process in processes:
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
    cpu_seconds = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    return Usage(wall_seconds, cpu_seconds, max(usage.ru_maxrss for usage in usages) << 10)


def _children() -> set[int]:
    children = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # it has just ended
            parent = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                children.add(int(pid))
    return children


def run_python(*arguments: object, **variables: object) -> Usage:
    return run_processes([[sys.executable, *arguments]], **variables)
