import json

import pytest

import ex_jit
from ex_jit.cli import main
from tests.cache.scenarios.project import Project


@pytest.fixture
def project(fresh_cache, tmp_path):
    project = Project(tmp_path / "project")
    project.write_source('#include "value.h"')
    project.write("value.h", "#define VALUE 1")
    ex_jit.Module(project.root / "k.cu", defines={"TILE": 16}).kernel("show").compile("sm_80")
    return project


@pytest.fixture
def explain(project, capsys):
    def run(*arguments, code=0):
        compiles = ex_jit.stats().compiles
        assert main(["explain", str(project.root / "k.cu"), *arguments]) == code
        assert ex_jit.stats().compiles == compiles
        return "".join(capsys.readouterr())

    return run


def test_each_input_that_differs_is_named(explain, project):
    same = ["--arch", "sm_80", "-DTILE=16"]
    assert "k.cu for sm_80 is cached, built by NVRTC" in explain(*same)
    assert "define TILE is 32, and was 16" in explain("--arch", "sm_80", "-DTILE=32")
    assert "the target is sm_90, and was sm_80" in explain("--arch", "sm_90", "-DTILE=16")
    assert "--use_fast_math" in explain(*same, "--option=--use_fast_math")
    project.write("value.h", "#define VALUE 2")
    assert explain(*same).endswith("nearest entry: header value.h has changed.\n")


def test_json_and_the_list_of_inputs(explain):
    results = json.loads(explain("--arch", "sm_80,sm_90", "-DTILE=16", "--json"))["entries"]
    assert [(result["arch"], result["cached"]) for result in results] == [("sm_80", True), ("sm_90", False)]
    digest = results[0]["inputs"]["header value.h"]
    assert f"  header value.h: {digest}\n" in explain("--inputs")


def test_a_source_that_cannot_be_read_fails(explain, project):
    (project.root / "k.cu").unlink()
    assert "k.cu" in explain(code=1)
