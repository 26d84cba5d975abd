"""A user's project, whose kernel shows by the number that it writes which code ran."""

import numpy as np

import ex_jit
from tests.cache import support

KERNEL = "__global__ void show(int* out) { *out = VALUE; }\n"

PRELUDE = """
import os, sys, warnings
from pathlib import Path
from tests.cache.scenarios.project import Project
warnings.simplefilter("always")
"""


class Project:
    def __init__(self, root):
        self.root = root

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
        return path

    def write_source(self, prologue="#define VALUE 1"):
        return self.write("k.cu", f"{prologue}\n{KERNEL}")

    def launch(self, kernel="show", *template_args, device=None, **options):
        """The number, and where the code came from: "compile", "hit" or "remote"."""
        out, before = np.zeros(1, np.int32), ex_jit.stats()
        module = ex_jit.Module(self.root / "k.cu", **options)
        module.kernel(kernel, *template_args)(out, grid=1, block=1, device=device)
        after = ex_jit.stats()
        counts = [
            getattr(after, name) - getattr(before, name) for name in ("compiles", "disk_hits", "remote_hits")
        ]
        assert sorted(counts) == [0, 0, 1]
        return int(out[0]), ("compile", "hit", "remote")[counts.index(1)]

    def launch_in_new_process(self, before="", **variables):
        code = f"{before}\nprint(*Project(Path({str(self.root)!r})).launch())"
        value, origin = support.finish(support.start(code, prelude=PRELUDE, **variables))
        return int(value), origin
