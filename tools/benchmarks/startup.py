"""From the start of a process to the end of its first launch, with a warm cache and with an empty one."""

from functools import partial

import ex_jit
from tools.benchmarks.first_launch import SAXPY, compare, peers, start
from tools.benchmarks.harness import interleave


def wall_seconds(library, file, cache=None):
    return start(library, file, "saxpy", cache=cache).wall_seconds


def run(bench):
    cubin = bench.scratch / "saxpy.cubin"
    cubin.write_bytes(
        ex_jit.Module(SAXPY).kernel("saxpy").compile(ex_jit.get_device("cuda").hardware.arch).cubin
    )
    libraries = ["ex-jit", *peers(bench)]

    warm = {"bare bindings": partial(wall_seconds, "bare bindings", cubin, "warm")}
    warm |= {library: partial(wall_seconds, library, SAXPY, "warm") for library in libraries}
    # These two rounds fill the caches, and compile the modules that a miss and a hit import.
    interleave(warm, rounds=2)
    figures = interleave(warm, rounds=15 if bench.quick else 61)
    yield from compare(
        "Process start to first launch, warm cache", figures, {"bare bindings": {"at_most": 1.15}}
    )

    cold = {library: partial(wall_seconds, library, SAXPY) for library in libraries}
    figures = interleave(cold, rounds=3 if bench.quick else 15)
    yield from compare("Process start to first launch, empty cache", figures, {"cuda.core": {"at_most": 0.9}})
