"""Launch each kernel once with CuPy and its file cache. Usage: SOURCE KERNEL..."""

import sys

import cupy
import numpy as np

with open(sys.argv[1]) as file:
    source = file.read()
x, y, out = (cupy.empty(1000, np.float32) for _ in range(3))
for name in sys.argv[2:]:
    module = cupy.RawModule(
        code=source, options=("-std=c++17",), name_expressions=[name] if "<" in name else None
    )
    module.get_function(name)((4,), (256,), (np.float32(2.0), x, y, out, np.int32(1000)))
cupy.cuda.Device().synchronize()
