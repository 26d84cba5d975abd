"""Compiling kernels that include CUB, from empty caches. Each figure covers whole processes."""

from functools import partial

from tools.benchmarks.first_launch import BLOCK_DOT, SAXPY, compare, peers, start
from tools.benchmarks.harness import interleave

INSTANTIATIONS = [f"block_dot<{items}>" for items in range(1, 9)]
THREE_TIMES_FASTER = {"cuda.core": {"faster_by": 3}}


def eight_instantiations(library):
    return start(library, BLOCK_DOT, *INSTANTIATIONS).wall_seconds


def eight_processes(library):
    return start(library, BLOCK_DOT, "block_dot_4", processes=8).cpu_seconds


def run(bench):
    libraries, rounds = ["ex-jit", *peers(bench, BLOCK_DOT, "block_dot_4")], 1 if bench.quick else 7
    start("ex-jit", SAXPY, "saxpy")  # compiles its Python modules
    for work, measure in (
        ("Eight instantiations of a CUB kernel, one after another", eight_instantiations),
        ("Eight processes starting cold on one CUB kernel, CPU time", eight_processes),
    ):
        figures = interleave({library: partial(measure, library) for library in libraries}, rounds=rounds)
        yield from compare(work, figures, THREE_TIMES_FASTER)
