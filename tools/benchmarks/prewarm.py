"""`ex-jit prewarm`: two jobs against one, and how finding everything cached grows with the kernels."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks.harness import Bench, Row, Usage, interleave, run_python

SOURCE = """
template <int N> __global__ void series(float* out, const float* x, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float sum = 0.0f;
    #pragma unroll
    for (int term = 1; term <= TERMS; ++term) sum += sinf(x[i] * (N + term)) / term;
    out[i] = sum;
}
"""
KERNELS_PER_FILE = 10


def run(bench: Bench) -> Iterator[Row]:
    yield two_jobs(bench)
    yield from all_cached(bench)


def prewarm(trace: Path, *options: str, **variables: object) -> Usage:
    return run_python("-m", "ex_jit", "prewarm", trace, "--arch", "sm_80", *options, **variables)


def write_trace(folder: Path, kernels: int, terms: int) -> Path:
    records = []
    for index in range(kernels):
        file, n = divmod(index, KERNELS_PER_FILE)
        name = f"series_{terms}_{file}.cu"
        (folder / name).write_text(f"constexpr int TERMS = {terms};{SOURCE}")
        records.append({"version": 1, "kernel": f"series<{n}>", "file": name})
    trace = folder / f"{kernels}_of_{terms}.jsonl"
    trace.write_text("".join(json.dumps(record) + "\n" for record in records))
    return trace


def two_jobs(bench: Bench) -> Row:
    kernels = 20 if bench.quick else 40
    trace = write_trace(bench.scratch, kernels, terms=12)
    caches = (bench.scratch / f"cache{number}" for number in itertools.count())
    seconds = interleave(
        {
            jobs: lambda jobs=jobs: prewarm(trace, "-j", jobs, EX_JIT_CACHE_DIR=next(caches)).wall_seconds
            for jobs in ("1", "2")
        },
        rounds=1 if bench.quick else 3,
    )
    work = f"Prewarm {kernels} kernels, -j 2, start-up included"
    return Row(work=work, measured=seconds["2"], peer="-j 1", peer_measured=seconds["1"], faster_by=1.7)


def all_cached(bench: Bench) -> Iterator[Row]:
    sizes = (1, 1000, 10_000)
    traces = {size: write_trace(bench.scratch, size, terms=1) for size in sizes}
    # In another process, because a child's peak memory starts from its parent's.
    run_python("-c", f"from {__name__} import fill_cache; fill_cache({str(traces[max(sizes)])!r})")
    runs: dict[int, list[Usage]] = {size: [] for size in sizes}
    for _, size in itertools.product(range(2 if bench.quick else 5), sizes):
        runs[size].append(prewarm(traces[size], EX_JIT_COMPILE="never"))
    start_up, *seconds = (min(usage.wall_seconds for usage in runs[size]) for size in sizes)
    base, *peaks = (min(usage.peak_bytes for usage in runs[size]) for size in sizes)
    yield Row(work="Prewarm 1,000 cached kernels, past start-up", measured=seconds[0] - start_up, limit=1.0)
    yield Row(
        work="Prewarm 10,000 cached kernels, past start-up",
        measured=seconds[1] - start_up,
        peer="1,000",
        peer_measured=seconds[0] - start_up,
        at_most=12,
    )
    yield Row(
        work="Prewarm 10,000 cached kernels, memory past start-up",
        unit="B",
        measured=peaks[1] - base,
        peer="1,000",
        peer_measured=peaks[0] - base,
        at_most=12,
    )


def fill_cache(trace: str) -> None:
    """Store real programs under every key. The files have one text, so only the first is compiled."""
    from ex_jit import build
    from ex_jit.fleet.plan import plan
    from ex_jit.fleet.tasks import Task

    programs = {}
    for task in plan(trace, "sm_80"):
        assert isinstance(task, Task), task
        if task.job.instantiation not in programs:
            programs[task.job.instantiation] = task.compiler.compile(task.job)
        build.store(task.compiler, task.job, programs[task.job.instantiation])
