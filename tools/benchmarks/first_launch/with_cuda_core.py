"""Launch each kernel once with cuda.core and its file cache. Usage: SOURCE KERNEL..."""

import os
import sys

import numpy as np

# cuda.core imports this slow package if it finds it, and it is installed only because ex-jit needs it.
sys.modules["ml_dtypes"] = None

from cuda.core import Device, LaunchConfig, ObjectCode, Program, ProgramOptions, launch  # noqa: E402
from cuda.core.utils import FileStreamProgramCache, make_program_cache_key  # noqa: E402


def build(name):
    options = ProgramOptions(arch=f"sm_{device.arch}", include_path=include_folders or None)
    program = Program(source, "c++", options)
    if "<" in name:
        # Its cache refuses name expressions.
        return program.compile("cubin", name_expressions=[name])
    if not include_folders:
        return program.compile("cubin", cache=cache)
    # With include folders, the caller makes the key and answers for the headers.
    key = make_program_cache_key(
        code=source, code_type="c++", options=options, target_type="cubin", extra_digest=b"toolkit headers"
    )
    if (cubin := cache.get(key)) is not None:
        return ObjectCode.from_cubin(cubin)
    cache[key] = code = program.compile("cubin")
    return code


with open(sys.argv[1]) as file:
    source = file.read()
include_folders = os.environ["INCLUDE_FOLDERS"].split(os.pathsep) if "#include" in source else []
cache = FileStreamProgramCache(os.environ["CUDA_CORE_CACHE_DIR"])
device = Device(0)
device.set_current()
stream = device.default_stream
x, y, out = (device.allocate(4000, stream=stream) for _ in range(3))
for name in sys.argv[2:]:
    kernel = build(name).get_kernel(name)
    launch(stream, LaunchConfig(grid=4, block=256), kernel, np.float32(2.0), x, y, out, np.int32(1000))
device.sync()
