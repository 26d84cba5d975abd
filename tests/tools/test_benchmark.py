"""The benchmark harness reports what happened. No test here judges a time."""

import sys
from xml.etree import ElementTree

import pytest

from tests.standin.libraries import ROOT
from tests.support import run_process, run_python
from tools.benchmarks.harness import Row, interleave


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        ({}, ""),
        ({"at_most": 0.5}, "at most 0.5x: met"),
        ({"at_most": 0.4}, "at most 0.4x: MISSED"),
        ({"faster_by": 2}, "2x faster: met"),
        ({"faster_by": 3}, "3x faster: MISSED"),
        ({"limit": 1e-6}, "at most 1 us: MISSED"),
    ],
)
def test_a_row_is_judged_by_its_target(target, verdict):
    assert Row(work="w", measured=2e-6, peer="p", peer_measured=4e-6, **target).cells()[-1] == verdict


def test_rivals_take_turns():
    take_next = iter(range(6)).__next__
    assert interleave({"a": take_next, "b": take_next}, rounds=3, pick=list) == {
        "a": [0, 2, 4],
        "b": [1, 3, 5],
    }


def test_the_cpu_time_of_a_worker_that_nobody_waits_for_is_counted():
    worker = "import time\nwhile time.process_time() < 0.3: pass"
    parent = f"import subprocess; subprocess.Popen({[sys.executable, '-c', worker]})"
    code = f"from tools.benchmarks.harness import run_python; print(run_python('-c', {parent!r}).cpu_seconds)"
    assert float(run_python(code, cwd=ROOT).stdout) >= 0.3


def test_the_launch_benchmark_prints_its_table_its_caveat_and_a_chart(tmp_path):
    arguments = [
        "-m",
        "tools.benchmarks.harness",
        "launch",
        "--quick",
        "--standin",
        "--chart",
        tmp_path / "c.svg",
    ]
    output = run_process(arguments, PYTHONPATH=ROOT).stdout
    chart = "".join(ElementTree.parse(tmp_path / "c.svg").getroot().itertext())
    for expected in ("Checked launch", "Bound launch", "bare cuLaunchKernel", "no real driver's time"):
        assert expected in output
        assert expected in chart


def test_a_benchmark_that_runs_out_of_time_fails_the_run():
    arguments = ["-m", "tools.benchmarks.harness", "cub", "--standin", "--time-limit=0"]
    result = run_process(arguments, check=False, PYTHONPATH=ROOT)
    assert result.returncode == 1
    assert "out of time: cub" in result.stdout
