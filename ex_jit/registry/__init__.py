"""Factors: named, versioned operators, each tuned for the hardware that it runs on."""

from ex_jit.registry.default import default_registry, factor
from ex_jit.registry.records import Factor, Tuning
from ex_jit.registry.registry import Registry

__all__ = ["Factor", "Registry", "Tuning", "default_registry", "factor"]
