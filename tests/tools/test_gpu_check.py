"""How tools/gpu_check reads a run of pytest."""

import runpy
from collections import Counter

import pytest

from tests.standin.libraries import ROOT
from tests.support import run_process

gpu_check = runpy.run_path(str(ROOT / "tools/gpu_check"))


def test_a_missing_package_is_a_skip_but_a_broken_file_is_a_failure(tmp_path):
    (tmp_path / "test_mixed.py").write_text("def test_good(): pass\ndef test_bad(): assert 1 == 2")
    (tmp_path / "test_optional.py").write_text("import absent_package")
    (tmp_path / "test_broken.py").write_text("import ex_jit.absent")
    arguments = ["-m", "pytest", "--continue-on-collection-errors", "--junitxml=report.xml"]
    run_process(arguments, cwd=tmp_path, check=False, PYTHONPATH=ROOT, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    counts, notes = gpu_check["read_report"](tmp_path / "report.xml")
    assert counts == {"passed": 1, "failed": 2, "skipped": 1}
    assert "not run: test_optional (No module named 'absent_package')" in notes
    assert "FAILED: test_mixed.test_bad: assert 1 == 2" in notes


@pytest.mark.parametrize(
    ("status", "counts", "verdict"),
    [
        (0, {"passed": 1}, "ok"),
        (1, {"passed": 1, "failed": 1}, "FAILED"),
        (-11, {"passed": 1}, "FAILED"),
        (0, {"skipped": 1}, "NONE RAN"),
        (None, {"passed": 1}, "OUT OF TIME"),
    ],
)
def test_only_a_run_that_passed_something_and_ended_well_is_ok(status, counts, verdict):
    assert gpu_check["judge"](status, Counter(counts)) == verdict
