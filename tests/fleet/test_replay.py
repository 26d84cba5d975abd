"""Record once, prewarm for other hardware, and run there with no compile."""

import json
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest

import ex_jit
from ex_jit import Module, paths, prewarm
from tests.fleet.projects import FACTOR, FACTOR_SOURCES, FILL, SCALE, is_warm, records, write
from tests.support import run_cli, run_process

pytestmark = pytest.mark.usefixtures("fresh_cache")

PROJECT = {
    "kernels/put.cu": '#include "a.cuh"\n#include "b.cuh"\n__global__ void put(int* out) { *out = A + B; }\n',
    "first/a.cuh": "constexpr int A = 1;\n",
    "second/b.cuh": "constexpr int B = 2;\n",
}

# How a program that runs in `project` might make its module.
MODULES = {
    "a file with relative folders": lambda project: Module(
        "kernels/put.cu", include_dirs=["first"], options=["-Isecond"]
    ),
    "a file with absolute options": lambda project: Module(
        project / "kernels/put.cu",
        options=["-I", f"{project}/first", f"--pre-include={project}/second/b.cuh"],
        headers={"b.cuh": ""},
    ),
    "a string that includes files": lambda project: Module(
        source=PROJECT["kernels/put.cu"].replace("a.cuh", "first/a.cuh").replace("b.cuh", "second/b.cuh"),
        include_dirs=["."],
    ),
}

# Where the trace is recorded, where it is afterwards, and where prewarm runs.
# The project moves from old/project to new/deep/app.
MOVES = {
    "with the project": ("old/project/trace", "new/deep/app/trace", "elsewhere"),
    "with the project, in a subfolder": ("old/project/logs/trace", "new/deep/app/logs/trace", "elsewhere"),
    "left outside": ("trace", "trace", "new/deep/app"),
    "copied out": ("old/project/trace", "elsewhere/trace", "new/deep/app"),
    "copied in": ("logs/trace", "new/deep/app/trace", "elsewhere"),
    "copied from outside to outside": ("logs/trace", "elsewhere/trace", "new/deep/app"),
}


def record(kernel, trace):
    ex_jit.configure(record=trace)
    kernel.load()
    ex_jit.configure(record=None)


@pytest.mark.parametrize("make_module", MODULES.values(), ids=MODULES)
@pytest.mark.parametrize(("recorded", "replayed", "cwd"), MOVES.values(), ids=MOVES)
def test_a_trace_survives_moving(make_module, recorded, replayed, cwd, tmp_path, monkeypatch):
    old, new = write(tmp_path / "old/project", PROJECT), tmp_path / "new/deep/app"
    monkeypatch.chdir(old)
    record(make_module(old).kernel("put"), tmp_path / recorded)
    text = (tmp_path / recorded).read_text()
    shutil.move(old, new)
    write(tmp_path, {replayed: text, "elsewhere/file": ""})

    monkeypatch.chdir(tmp_path / cwd)
    assert prewarm(tmp_path / replayed, "sm_90").compiled == 1
    monkeypatch.chdir(new)
    assert is_warm(make_module(new).kernel("put"), "sm_90")


def test_a_trace_alone_can_move(tmp_path):
    write(tmp_path, {"project/fill.cu": FILL})
    record(Module(tmp_path / "project/fill.cu").kernel("fill"), tmp_path / "project/trace.jsonl")
    shutil.move(tmp_path / "project/trace.jsonl", tmp_path)
    assert prewarm(tmp_path / "trace.jsonl", "sm_90").compiled == 1


def test_a_copy_of_the_project_uses_its_own_edited_files(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "old", {"fill.cu": FILL}))
    record(Module("fill.cu").kernel("fill"), "trace.jsonl")
    new = write(
        Path(shutil.copytree(tmp_path / "old", tmp_path / "new")), {"fill.cu": FILL.replace("7", "8")}
    )
    prewarm(new / "trace.jsonl", "sm_90")
    assert is_warm(Module(new / "fill.cu").kernel("fill"), "sm_90")


def test_a_file_of_an_installed_package_is_found_in_another_environment(tmp_path, monkeypatch):
    old = write(tmp_path / "venv/lib/python3.11/site-packages", {"their_kernels/src/fill.cu": FILL})
    record(Module(old / "their_kernels/src/fill.cu").kernel("fill"), tmp_path / "trace.jsonl")
    monkeypatch.syspath_prepend(shutil.move(old, tmp_path / "opt/packages"))
    assert prewarm(tmp_path / "trace.jsonl", "sm_90").compiled == 1


def test_a_checkout_that_was_installed_is_found_with_a_warning(tmp_path, monkeypatch):
    write(tmp_path, {"checkout/src/my_kernels/fill.cu": FILL})
    record(Module(tmp_path / "checkout/src/my_kernels/fill.cu").kernel("fill"), tmp_path / "trace.jsonl")
    monkeypatch.syspath_prepend(shutil.move(tmp_path / "checkout/src", tmp_path / "packages"))
    with pytest.warns(RuntimeWarning, match="is taken to be .*packages"):
        assert prewarm(tmp_path / "trace.jsonl", "sm_90").compiled == 1


def test_own_kernels_are_found_wherever_ex_jit_is_installed(tmp_path):
    record(Module(f"{paths.KERNEL_SRC}/demo/saxpy.cu").kernel("saxpy"), tmp_path / "trace.jsonl")
    assert records(tmp_path / "trace.jsonl")[0]["file"] == {"installed": "ex_jit/kernel_src/demo/saxpy.cu"}
    assert prewarm(tmp_path / "trace.jsonl", "sm_90").compiled == 1


def test_a_file_that_is_gone_is_named_and_the_rest_is_built(tmp_path):
    write(tmp_path, {"gone.cu": FILL})
    record(Module(tmp_path / "gone.cu").kernel("fill"), tmp_path / "trace.jsonl")
    record(Module(source=SCALE).kernel("scale<int, 2>"), tmp_path / "trace.jsonl")
    (tmp_path / "gone.cu").unlink()
    with pytest.raises(ex_jit.CompileError, match=r"line 1: The recorded file .*gone\.cu is not there"):
        prewarm(tmp_path / "trace.jsonl", "sm_90")
    assert is_warm(Module(source=SCALE).kernel("scale<int, 2>"), "sm_90")


def test_a_kernel_of_an_absent_platform_is_a_failure(tmp_path):
    write(tmp_path, {"trace": json.dumps({"version": 1, "kernel": "f", "platform": "abacus", "source": ""})})
    with pytest.raises(ex_jit.DeviceError, match="platform 'abacus'"):
        prewarm(tmp_path / "trace", "sm_90")


def test_a_stored_trace_of_version_1_still_replays():
    sample = Path(__file__).with_name("version_1")
    assert prewarm(sample / "trace.jsonl", "sm_90").compiled >= 4
    module = Module(
        sample / "scale.cu",
        defines={"OFFSET": 1},
        options=["--use_fast_math", f"-I{sample}/include"],
        headers={"extra.cuh": "// in memory\n"},
        arch_specific=True,
    )
    assert is_warm(module.kernel("scale", np.float32, 4), "sm_90")
    assert is_warm(Module(source=FILL).kernel("fill"), "sm_90")


DECORATED = textwrap.dedent(FACTOR).replace("def get_factor", "@ex_jit.factor\ndef get_factor")
DISPATCH = """
def main():
    import numpy as np, ex_jit
    out = np.zeros(1, "i4")
    registry().dispatch("put", out, out)
    print(out[0])
"""
DEFAULT_REGISTRY = "\nimport ex_jit\nregistry = ex_jit.default_registry\n" + DISPATCH

FACTOR_PROJECTS = {
    "a factor file": {
        "ex_factor_put.py": FACTOR,
        "serve.py": "import ex_jit\nloaded = ex_jit.Registry()\nloaded.load_dir('.')\n"
        f"registry = lambda: loaded\n{DISPATCH}\nmain()\n",
        **FACTOR_SOURCES,
    },
    "a function in a package": {
        "my_ops/__init__.py": "VALUE = 5\n",
        "my_ops/put.py": "from . import VALUE\n" + DECORATED.replace(": 5", ": VALUE"),
        "serve.py": f"import my_ops.put{DEFAULT_REGISTRY}\nmain()\n",
        **{f"my_ops/{name}": text for name, text in FACTOR_SOURCES.items()},
    },
    "a function in a script": {
        "serve.py": DECORATED.replace(": 5", ": VALUE")
        + f"VALUE = 5{DEFAULT_REGISTRY}\nif __name__ == '__main__':\n    main()\n",
        **FACTOR_SOURCES,
    },
    "a function in a script with no main guard": {
        "serve.py": DECORATED.replace(": 5", ": value()")
        + f"def value(): return 5{DEFAULT_REGISTRY}\nmain()\n",
        **FACTOR_SOURCES,
    },
}


@pytest.mark.parametrize("files", FACTOR_PROJECTS.values(), ids=FACTOR_PROJECTS)
def test_a_trace_follows_a_factor_to_the_kernels_of_other_hardware(files, tmp_path):
    old = write(tmp_path / "old", files)
    recorded = run_process(["serve.py"], cwd=old, EX_JIT_DEVICE="cpu:sm_80", EX_JIT_RECORD="trace.jsonl")
    new = shutil.move(old, tmp_path / "new")
    prewarmed = run_cli("prewarm", new / "trace.jsonl", "--arch", "sm_90", "--json", cwd=tmp_path)
    served = run_process(["serve.py"], cwd=new, EX_JIT_DEVICE="cpu:sm_90", EX_JIT_COMPILE="never")
    assert (recorded.stdout, served.stdout) == ("85\n", "95\n")
    assert json.loads(prewarmed.stdout)["compiled"] == 1


def test_a_kernel_outside_a_factors_list_is_recorded_singly(tmp_path):
    extra = (
        f"ex_jit.Module(source={FILL!r}).kernel('fill')(output, grid=1, block=1, stream=stream); kernel(out"
    )
    write(
        tmp_path, {"ex_factor_put.py": textwrap.dedent(FACTOR).replace("kernel(out", extra), **FACTOR_SOURCES}
    )
    ex_jit.configure(record=tmp_path / "trace.jsonl")
    with ex_jit.Registry("cpu:sm_80") as registry:
        registry.load(tmp_path / "ex_factor_put.py")
        registry.dispatch("put", np.zeros(1, "i4"), np.zeros(1, "i4"))
    factors = {record["kernel"]: record.get("factor") for record in records(tmp_path / "trace.jsonl")}
    assert factors == {"fill": None, "put": {"file": "ex_factor_put.py"}}
    assert prewarm(tmp_path / "trace.jsonl", "sm_90").compiled == 2


def test_a_trace_follows_a_built_in_operator(tmp_path):
    serve = """
        import numpy as np, ex_jit
        out = np.zeros((2, 8), "f2")
        ex_jit.ops.gelu_tanh_mul(out, np.full((2, 16), 10, "f2"))
        print(out.min())
    """
    write(tmp_path, {"serve.py": serve})
    run_process(["serve.py"], cwd=tmp_path, EX_JIT_DEVICE="cpu:sm_75", EX_JIT_RECORD="trace.jsonl")
    assert {record["factor"]["builtin"] for record in records(tmp_path / "trace.jsonl")} == {"gelu_tanh_mul"}
    prewarm(tmp_path / "trace.jsonl", "sm_90")
    served = run_process(["serve.py"], cwd=tmp_path, EX_JIT_DEVICE="cpu:sm_90", EX_JIT_COMPILE="never")
    assert served.stdout == "100.0\n"
