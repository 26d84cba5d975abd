"""Compile CUDA C++ kernels at first use, cache them, and launch them with checked arguments."""

__version__ = "0.1.0"
