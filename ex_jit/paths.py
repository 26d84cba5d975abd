"""Where ex-jit's own files lie, in a wheel and in a source checkout."""

import os

PACKAGE = os.path.dirname(os.path.abspath(__file__))
_PARENT = os.path.dirname(PACKAGE)
_PACKAGED_KERNELS = os.path.join(PACKAGE, "kernel_src")

# The root of the checkout, or None in an installed wheel.
CHECKOUT = None if os.path.isdir(_PACKAGED_KERNELS) else _PARENT
KERNEL_SRC = _PACKAGED_KERNELS if CHECKOUT is None else os.path.join(CHECKOUT, "kernel_src")
