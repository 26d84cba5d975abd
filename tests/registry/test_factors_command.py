import json

from ex_jit.cli import main
from tests.registry.factors import write_factor
from tests.support import run_cli


def test_the_builtin_operators_for_a_device(capsys):
    assert main(["factors", "--device", "cpu:sm_70"]) == 0
    headings, *rows = (line.split() for line in capsys.readouterr().out.splitlines())
    gelu = dict(zip(headings, rows[3], strict=True))
    assert len(rows) == 11
    assert (gelu["arch"], gelu["name"], gelu["threads"], gelu["kernels"]) == (
        "sm_70",
        "gelu_tanh_mul",
        "128",
        "3",
    )


def test_architectures_need_no_device(tmp_path):
    write_factor(tmp_path)
    result = run_cli("factors", tmp_path, "--arch", "sm_70,sm_90", "--json", EX_JIT_DEVICE="missing")
    found = [
        (item["arch"], item["name"], item["tuning"]["threads_per_block"])
        for item in json.loads(result.stdout)["factors"]
    ]
    assert found == [("sm_70", "scale", 32), ("sm_90", "scale", 64)]


def test_bad_files_are_reported_and_the_rest_listed(tmp_path, capsys):
    write_factor(tmp_path, "first", 1)
    write_factor(tmp_path, "second", 1)
    (tmp_path / "ex_factor_bad.py").write_text("")
    (tmp_path / "empty").mkdir()
    assert main(["factors", str(tmp_path), str(tmp_path / "empty"), "--json"]) == 1
    output = capsys.readouterr()
    assert [item["name"] for item in json.loads(output.out)["factors"]] == ["first"]
    assert len(json.loads(output.out)["problems"]) == 3
    assert all(
        problem in output.err for problem in ("no function get_factor", "duplicate", "no factor files")
    )


def test_a_device_and_an_architecture_do_not_go_together():
    assert run_cli("factors", "--arch", "sm_80", "--device", "cpu", check=False).returncode == 2
