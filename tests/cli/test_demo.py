"""`ex-jit demo`."""

import pytest

import ex_jit
from ex_jit import demo
from tests.fleet.projects import cli
from tests.standin import strict_variables
from tests.support import run_cli


def test_with_no_gpu_the_first_run_compiles_and_the_second_hits_the_cache(fresh_cache):
    first, second = (run_cli("demo", **strict_variables(gpus=[])) for _ in range(2))
    assert first.stdout.startswith("Device: cpu") and str(fresh_cache) in first.stdout
    assert first.stderr.startswith("ex-jit: warning: ") and "CPU device" in first.stderr
    assert [run.stdout.count("compiled in") for run in (first, second)] == [3, 0]
    assert [run.stdout.count("cache hit") for run in (first, second)] == [0, 3]
    assert [run.stdout.count("matches NumPy") for run in (first, second)] == [3, 3]


def test_the_kernels_are_right_on_each_device(device, capsys):
    ex_jit.configure(device=str(device), cpu_checks="all")
    report = cli(capsys, "demo", "--json").json()
    assert report["device"] == str(device)
    assert [kernel["error"] < 1e-5 for kernel in report["kernels"]] == [True] * 3


@pytest.mark.parametrize("wrong", [1.001, float("nan")])
def test_a_wrong_result_is_a_failure(wrong, capsys, monkeypatch):
    saxpy = demo._saxpy

    def spoilt(*arguments):
        actual, expected = saxpy(*arguments)
        actual[-1] *= wrong
        return actual, expected

    monkeypatch.setattr(demo, "_saxpy", spoilt)
    printed = cli(capsys, "demo")
    assert printed.code == 1 and printed.out.count("DIFFERS") == 1
    assert "Wrong results from saxpy." in printed.err
    assert "NaN" not in cli(capsys, "demo", "--json").out
