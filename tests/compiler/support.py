"""Short ways to read and compile a source, below the runtime and the cache."""

import os
import re

from ex_jit.compiler.contract import Job, Source
from ex_jit.compiler.nvrtc import NvrtcCompiler
from ex_jit.hardware import describe

KERNEL = "__global__ void k(int* out) { *out = 1; }\n"
COMPILER = NvrtcCompiler()


def source(code_or_path, *, include_dirs=(), options=(), **fields):
    """A string is code, and anything else is a path."""
    is_code = isinstance(code_or_path, str)
    defaults = {
        "name": "k.cu" if is_code else code_or_path.name,
        "path": None if is_code else str(code_or_path),
        "text": code_or_path if is_code else None,
        "directory": os.getcwd(),
        "defines": {},
        "options": tuple(options),
        "include_dirs": tuple(map(str, include_dirs)),
        "headers": {},
        "arch_specific": False,
    }
    return Source(**defaults | fields)


def read(code_or_path, **fields):
    return COMPILER.read(source(code_or_path, **fields))


def job(code_or_path, instantiation=None, *, arch="sm_80", **fields):
    return Job(snapshot=read(code_or_path, **fields), hardware=describe(arch), instantiation=instantiation)


def build(code_or_path, instantiation=None, **fields):
    return COMPILER.compile(job(code_or_path, instantiation, **fields))


def write(folder, files):
    """Write text or bytes by relative path, and return the path of the first."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


def stores(expression):
    """A kernel whose result `stored` reads from the PTX."""
    return f"__global__ void k(int* out) {{ *out = {expression}; }}\n"


def stored(program):
    (value,) = re.findall(r"(?:mov|st\.global)\.[ub]32\s+\S+, (-?\d+);", program.ptx)
    return int(value)
