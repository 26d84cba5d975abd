"""What a benchmark is made of.

Each module in tools/benchmarks/ is one benchmark. It defines `run(bench)`, which yields `Row`s, and it runs
in a process of its own with an empty cache. That process has the machine's GPU or else a stand-in driver
that does nothing, so `ex_jit.get_device("cuda")` always works in it.
"""

from tools.benchmarks.harness.measuring import (
    Bench,
    Usage,
    interleave,
    is_installed,
    run_processes,
    run_python,
    seconds_per_call,
)
from tools.benchmarks.harness.rows import Row

__all__ = [
    "Bench",
    "Row",
    "Usage",
    "interleave",
    "is_installed",
    "run_processes",
    "run_python",
    "seconds_per_call",
]
