"""Launch each kernel once with ex-jit. Usage: SOURCE KERNEL..."""

import sys

import numpy as np

import ex_jit

module = ex_jit.Module(sys.argv[1])
device = ex_jit.get_device("cuda")
x, y, out = (device.empty(1000, np.float32) for _ in range(3))
for name in sys.argv[2:]:
    module.kernel(name)(2.0, x, y, out, 1000, grid=4, block=256)
device.synchronize()
