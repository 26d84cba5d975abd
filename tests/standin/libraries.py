"""Builds the stand-in libraries, and finds out whether the machine has a real GPU."""

import hashlib
import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SETUP_VARIABLE = "STANDIN_SETUP"


@cache
def build(source_name):
    """The path of a libcuda.so.1 made from one of the C files here."""
    source = HERE / source_name
    options = [
        "-O2",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Wl,-soname,libcuda.so.1",
        f'-DROOT="{os.fsencode(ROOT).hex()}"',
    ]
    digest = hashlib.sha256(source.read_bytes() + repr(options).encode()).hexdigest()[:12]
    library = ROOT / "build" / "standin" / f"{source.stem}-{digest}" / "libcuda.so.1"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        unfinished = library.with_name(f"unfinished-{os.getpid()}")
        subprocess.run(["gcc", *options, source, "-o", unfinished], check=True)
        unfinished.replace(library)
    return library


def library_path(folder):
    """LD_LIBRARY_PATH with this folder first."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))


def strict_variables(gpus=("sm_80",), *, driver_version="13.5", fail=None):
    """The environment variables that put a new process on the strict driver, with cuda:0 as its default.

    `fail` maps a call to the status that it always returns, as in {"cuInit": "SYSTEM_DRIVER_MISMATCH"}.
    """
    return {
        "LD_LIBRARY_PATH": library_path(build("bridge.c").parent),
        SETUP_VARIABLE: json.dumps(
            {"gpus": list(gpus), "driver_version": driver_version, "fail": fail or {}}
        ),
        "EX_JIT_DEVICE": "",
    }


def idle_variables():
    """The environment variables that put a new process on the idle driver, which has one sm_80 GPU."""
    return {"LD_LIBRARY_PATH": library_path(build("idle.c").parent), "EX_JIT_DEVICE": ""}


_PROBE = """
import ctypes
driver, name, version = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256), ctypes.c_int()
if driver.cuInit(0) == 0 and driver.cuDeviceGetName(name, 256, 0) == 0:
    driver.cuDriverGetVersion(ctypes.byref(version))
    print(f"{name.value.decode()}, driver for CUDA {version.value // 1000}.{version.value % 1000 // 10}")
"""


@cache
def real_gpu():
    """The first GPU in words, or None. A child asks, since a process can load only one libcuda.so.1."""
    probe = subprocess.run([sys.executable, "-IS", "-c", _PROBE], capture_output=True, text=True)
    return probe.stdout.strip() or None
