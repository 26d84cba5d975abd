"""A compiler that needs no NVRTC, so that the cache's own behaviour is quick to test in many processes."""

import subprocess
import sys
import textwrap
import time
from pathlib import Path

from ex_jit import build, hardware
from ex_jit.cache import entry
from ex_jit.cache.folder import Folder
from ex_jit.compiler.contract import Compiler, Job, Snapshot, Source
from ex_jit.program import EntryPoint, Parameter, Program, Signature, Variable
from tests.support import child_environment

ROOT = Path(__file__).parents[2]
SAMPLES = Path(__file__).with_name("samples")

PRELUDE = """
import os, sys, time, warnings
from ex_jit import build, settings
from tests.cache.support import *
warnings.simplefilter("always")
# Python 3.12 counts a thread that was joined a moment ago.
warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
"""


class ToyCompiler(Compiler):
    """Its image spells out its version and the job's text. `during` is called in the middle of a compile."""

    language = "toy"
    suffixes = (".toy",)

    def __init__(self, version="toy 1.0", *, size=0, during=None, newest_loadable=9):
        self.version = version
        self.size = size
        self.during = during
        self.newest_loadable = newest_loadable
        self.compiles = 0

    def identity(self, hardware):
        return self.version

    def rank(self, identity, hardware):
        numbers = tuple(map(int, identity.removeprefix("toy ").split(".")))
        return numbers if numbers[0] <= self.newest_loadable else None

    def compile(self, job):
        self.compiles += 1
        if self.during:
            self.during()
        return toy_program(f"{self.version}: {job.snapshot.source.text}".encode().ljust(self.size))


def toy_program(image=b"image"):
    parameters = (
        Parameter(type="const float*", size=8, alignment=8, name="x", kind="pointer", const=True),
        Parameter(type="float4", size=16, alignment=16, dtype="float32", lanes=4),
    )
    return Program(
        arch="sm_80",
        image=image,
        ptx="// größe\n.entry k",
        log="a note",
        kernels={
            name: EntryPoint(
                symbol=f"_{name}", signature=Signature(name=name, parameters=parameters), registers=8
            )
            for name in ("second", "first")
        },
        variables={"table": Variable(symbol="_table", shape=(2, 3), dtype="int32")},
        templates=("scale",),
    )


def toy_job(text="a", *, name="k.toy", arch="sm_80", instantiation=None, **inputs):
    source = Source(
        name=name,
        path=None,
        text=text,
        directory="/",
        defines={},
        options=(),
        include_dirs=(),
        headers={},
        arch_specific=False,
    )
    snapshot = Snapshot(source=source, main=name, files={}, inputs={"text": text, **inputs})
    return Job(snapshot=snapshot, hardware=hardware.describe(arch), instantiation=instantiation)


def toy_entry(text="a", **options):
    compiler, job = ToyCompiler(), toy_job(text, **options)
    return entry.encode(build.key_of(compiler, job), compiler.compile(job))


def toy_build(text="a", *, arch="sm_80", **options):
    """Build a job, check that the program is its own, and say whether it was compiled."""
    compiler = ToyCompiler(**options)
    program = build.build(compiler, toy_job(text, arch=arch))
    assert program.image.rstrip() == f"{compiler.version}: {text}".encode()
    return compiler.compiles == 1


def is_cached(text="a"):
    return build.is_cached(ToyCompiler(), toy_job(text))


def entry_file(cache, text="a"):
    return Path(Folder(str(cache)).entry_path(toy_entry(text).key.name))


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if not path.is_dir())


def tree_state(folder):
    """Changes with any write below `folder`, even one that is undone."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {path: (status.st_mtime_ns, status.st_ctime_ns) for path in paths if (status := path.stat())}


def total_size(folder):
    return sum(path.stat().st_size for path in files_in(folder))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def start(code, prelude=PRELUDE, **variables):
    """Start Python on `code`, with pipes."""
    return subprocess.Popen(
        [sys.executable, "-u", "-c", prelude + textwrap.dedent(code)],
        cwd=ROOT,
        env=child_environment(**variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, warnings=0):
    """The words that it printed. It must succeed with exactly this many warnings and no traceback."""
    output, errors = process.communicate(timeout=240)
    assert process.returncode == 0 and "Traceback" not in errors, errors
    assert errors.count("Warning:") == warnings, errors
    return output.split()


def run(code, warnings=0, **variables):
    return finish(start(code, **variables), warnings)


def release_together(processes):
    """Each process must `print()` when it is ready, and then wait in `input()`."""
    for process in processes:
        assert process.stdout.readline() == "\n", process.communicate()[1]
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()
