"""The manual's Dockerfile, with its commands and settings played out in a folder, on the stand-in driver."""

import re
import shlex

from tests.fleet.projects import write
from tests.standin import strict_variables
from tests.support import ROOT, code_blocks, run_cli, run_process


def test_the_image_serves_on_either_gpu_and_never_without_one(fresh_cache, tmp_path):
    files = {file: text for _, file, text in code_blocks(ROOT / "docs/deployment.md") if file}
    app, layer = write(tmp_path / "app", files), tmp_path / "kernels"
    dockerfile = files["Dockerfile"].replace("/opt/kernels", str(layer))
    build_settings, build_command = re.search(r"^RUN (.*) ex-jit (.*)", dockerfile, re.MULTILINE).groups()
    serving = assignments(re.search(r"^ENV (.*)", dockerfile, re.MULTILINE)[1])

    run_process(["serve.py"], cwd=app, EX_JIT_RECORD="trace.jsonl", EX_JIT_DEVICE="cpu:sm_75")
    run_cli(*shlex.split(build_command), cwd=app, **assignments(build_settings))
    shipped = {file: file.stat().st_mtime_ns for file in layer.rglob("*")}

    def serve(gpus):
        return run_process(["serve.py"], cwd=app, check=False, **{**strict_variables(gpus=gpus), **serving})

    assert [serve([arch]).stdout for arch in ("sm_80", "sm_90")] == ["3.0 after 0 compiles\n"] * 2
    assert "DeviceError" in serve([]).stderr
    assert {file: file.stat().st_mtime_ns for file in layer.rglob("*")} == shipped


def assignments(text):
    return dict(word.split("=", 1) for word in shlex.split(text))
