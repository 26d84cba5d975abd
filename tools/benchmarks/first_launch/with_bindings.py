"""The floor: load a finished cubin and launch it. Usage: CUBIN KERNEL."""

import sys

import numpy as np
from cuda.bindings import driver


def check(result):
    assert not result[0], result[0]
    return result[-1]


check(driver.cuInit(0))
check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(0))))))
with open(sys.argv[1], "rb") as file:
    module = check(driver.cuModuleLoadData(file.read()))
kernel = check(driver.cuModuleGetFunction(module, sys.argv[2].encode()))
pointers = [np.array(int(check(driver.cuMemAlloc(4000))), np.uint64) for _ in range(3)]
arguments = [np.array(2.0, np.float32), *pointers, np.array(1000, np.int32)]
table = np.array([argument.ctypes.data for argument in arguments], np.uint64)
check(driver.cuLaunchKernel(kernel, 4, 1, 1, 256, 1, 1, 0, 0, table.ctypes.data, 0))
check(driver.cuCtxSynchronize())
