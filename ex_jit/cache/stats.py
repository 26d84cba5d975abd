"""The record that `ex_jit.stats()` returns."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Stats:
    """What this process has done so far. A forked child begins at zero.

    `compiles` counts the entries built and `compile_seconds` the time that they took, summed over threads.
    `disk_hits` counts the entries read from the cache folder or a read-only layer.
    """

    compiles: int
    disk_hits: int
    remote_hits: int
    compile_seconds: float
