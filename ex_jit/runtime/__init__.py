"""Modules, kernels, arrays and streams, written once for all back ends."""
