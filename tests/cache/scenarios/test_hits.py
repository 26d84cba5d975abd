"""A hit survives every change that cannot alter the code."""

import os

import numpy as np
import pytest

import ex_jit
from tests.cache.scenarios.project import Project


@pytest.fixture
def warm(project):
    project.write_source('#include "inc/value.h"')
    project.write("inc/value.h", "#define VALUE 1")
    assert project.launch() == (1, "compile")
    return project


def test_touching_files_and_editing_unrelated_ones(warm):
    for name in ("k.cu", "inc/value.h"):
        os.utime(warm.root / name, (1, 1))
    warm.write("inc/unrelated.h", "#define VALUE 2")
    warm.write("value.h", "#define VALUE 3")
    assert warm.launch() == (1, "hit")


def test_another_working_directory_even_with_a_header_of_the_same_name(warm, tmp_path, monkeypatch):
    Project(tmp_path / "elsewhere").write("inc/value.h", "#define VALUE 2")
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert warm.launch() == (1, "hit")


def test_moving_project_and_cache_to_another_path_and_user(project, cache, tmp_path):
    def options(root):
        return {"include_dirs": [root / "inc"], "options": [f"-I{root}/more", f"--pre-include={root}/pre.h"]}

    project.write_source("#include <a.h>\n#include <b.h>")
    for name, text in {
        "inc/a.h": "#define A 1",
        "more/b.h": "#define B 2",
        "pre.h": "#define VALUE A + B",
    }.items():
        project.write(name, text)
    assert project.launch(**options(project.root)) == (3, "compile")
    moved = Project(project.root.rename(tmp_path / "the new plaçe"))
    ex_jit.configure(cache_dir=cache.rename(tmp_path / "new cache"))
    if os.geteuid() == 0:
        for path in tmp_path.rglob("*"):
            os.chown(path, 65534, 65534)
    assert moved.launch(**options(moved.root)) == (3, "hit")


def test_reordering_defines_and_headers(project):
    project.write_source('#include "c.h"\n#include "d.h"\n#define VALUE A + B')
    assert project.launch(defines={"A": 1, "B": 2}, headers={"c.h": "//", "d.h": "//"}) == (3, "compile")
    assert project.launch(defines={"B": 2, "A": 1}, headers={"d.h": "//", "c.h": "//"}) == (3, "hit")


def test_templates_with_several_parameters_however_they_are_spelt(project):
    project.write(
        "k.cu", "template <class T, int N, bool B> __global__ void f(int* o) { *o = sizeof(T) * N + B; }"
    )
    assert project.launch("f", np.float32, 3, True) == (13, "compile")
    assert project.launch("f", np.float32, 3, False) == (12, "compile")
    assert project.launch("f", np.float32, 3, True) == (13, "hit")
    assert project.launch("f<float,3 , true>") == (13, "hit")


def test_a_new_process(warm):
    assert warm.launch_in_new_process(PYTHONHASHSEED=1, LC_ALL="C") == (1, "hit")
