"""What a hit and a write cost in a large cache beside a small one, and what headers add to a hit."""

import dataclasses
import itertools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import ex_jit
from ex_jit import build, hardware
from ex_jit.cache import entry
from ex_jit.cache.folder import Folder
from ex_jit.compiler.nvrtc import NvrtcCompiler
from tools.benchmarks.harness import Bench, Row, interleave, seconds_per_call

ARCH = "sm_80"
COMPILER = NvrtcCompiler()
KERNEL = "__global__ void fill(float* out) { out[threadIdx.x] = 1.0f; }\n"
SMALL = 100
HEADERS = 500
FUNCTIONS_PER_HEADER = 40


class FullCache:
    """A cache of `entries` entries that is at its cap, so that its writes pay for eviction."""

    def __init__(self, folder: Path, entries: int) -> None:
        job = ex_jit.Module(source=KERNEL)._job(COMPILER, hardware.describe(ARCH))
        # Without its code an entry fits one disk block, which also leaves less to hide the bookkeeping.
        self._program = dataclasses.replace(build.build(COMPILER, job), image=b"", ptx="")
        self._new_jobs = (
            dataclasses.replace(job, snapshot=dataclasses.replace(job.snapshot, inputs={"N": f"{number:09}"}))
            for number in itertools.count()
        )
        size = sum(self._copy_in(Folder(str(folder))) for _ in range(entries))
        self._settings = {"cache_dir": folder, "cache_max_size": size}

    def _copy_in(self, folder: Folder) -> int:
        built = entry.encode(build.key_of(COMPILER, next(self._new_jobs)), self._program)
        path = Path(folder.entry_path(built.key.name))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.write_bytes(built.data)

    def write(self, count: int) -> float:
        """The mean seconds for each write."""
        ex_jit.configure(**self._settings)
        jobs = list(itertools.islice(self._new_jobs, count))
        start = time.perf_counter()
        for job in jobs:
            build.store(COMPILER, job, self._program)
        return (time.perf_counter() - start) / count

    def hit(self) -> float:
        ex_jit.configure(**self._settings)
        hit(source=KERNEL)
        return seconds_per_call(lambda: hit(source=KERNEL), calls=50)()


def hit(path: Path | None = None, **options: str) -> None:
    ex_jit.Module(path, **options).kernel("fill").compile(ARCH)


def cache_size_rows(bench: Bench) -> Iterator[Row]:
    entries = 10_000 if bench.quick else 100_000
    large, small = FullCache(bench.scratch / "large", entries), FullCache(bench.scratch / "small", SMALL)
    hits = interleave({"large": large.hit, "small": small.hit}, rounds=20)
    # An eighth of the entries are replaced, which includes a round of eviction. The mean counts it.
    batch = entries // 160
    writes = interleave(
        {"large": lambda: large.write(batch), "small": lambda: small.write(batch)},
        rounds=20,
        pick=statistics.mean,
    )
    for work, figures in [("Cache hit", hits), ("Cache write with eviction", writes)]:
        yield Row(
            work=f"{work}, {entries:,} entries",
            measured=figures["large"],
            peer=f"{SMALL} entries",
            peer_measured=figures["small"],
            at_most=2,
        )
    ex_jit.configure(cache_dir=None, cache_max_size=None)


def write_include_tree(root: Path) -> int:
    """Headers in 20 folders, each of which includes two others and a common one. Returns their bytes."""
    names = [f"part{number % 20}/header{number}.cuh" for number in range(HEADERS)]
    for number, name in enumerate(names):
        lines = [
            "#pragma once",
            *(f'#include "../{other}"' for other in [names[0], *names[2 * number + 1 :][:2]]),
        ]
        for function in range(FUNCTIONS_PER_HEADER):
            lines.append(f"// Scales its argument by {function}.")
            lines.append(
                f"__device__ inline float f{number}_{function}(float x) {{ return x * {function}; }}"
            )
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("\n".join(lines) + "\n")
    return sum((root / name).stat().st_size for name in names)


def include_tree_row(bench: Bench) -> Row:
    root = bench.scratch / "tree"
    size = write_include_tree(root)
    (root / "tree.cu").write_text(f'#include "part0/header0.cuh"\n{KERNEL}')
    (root / "plain.cu").write_text(KERNEL)
    rivals = {
        name: seconds_per_call(lambda name=name: hit(root / name), calls=1)
        for name in ("tree.cu", "plain.cu")
    }
    figures = interleave(rivals, rounds=30)
    return Row(
        work=f"Added to a hit by {HEADERS} headers of {size / 1e6:.1f} MB",
        measured=figures["tree.cu"] - figures["plain.cu"],
        limit=0.020,
    )


def run(bench: Bench) -> Iterator[Row]:
    yield include_tree_row(bench)
    yield from cache_size_rows(bench)
