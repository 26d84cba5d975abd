"""Two stand-ins for NVIDIA's libcuda.so.1, so that the CUDA back end runs unchanged with no GPU.

The strict one (bridge.c and model/) holds its caller to cuda.h, and runs kernels on the CPU device. Queued
work runs only when something waits for it or asks about it, and then only what that depends on. So a missing
ordering gives a wrong result, and an early free or unload gives an error. The idle one (idle.c) does
nothing as quickly as it can, for benchmarks.

plugin.py has the fixtures, control.py steers the strict driver, and the functions here start processes.
"""

from tests.standin.libraries import idle_variables, strict_variables

__all__ = ["idle_variables", "strict_variables"]
