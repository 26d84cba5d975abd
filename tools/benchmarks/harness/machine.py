"""The machine and the versions that figures were taken with."""

import os
import platform
from importlib import metadata
from pathlib import Path

_PACKAGES = ("numpy", "cuda-bindings", "cuda-core", "cupy", "nvidia-cuda-nvrtc", "llvmlite", "torch")


def find_gpu() -> str | None:
    """The first GPU and its driver, in words."""
    return None


def idle_driver_variables() -> dict[str, str]:
    return {}


def describe(gpu: str | None) -> str:
    models = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line)
    processor = next(models, platform.machine()).rpartition(": ")[2]
    versions = {
        f"{package.name} {package.version}"
        for package in metadata.distributions()
        if package.name.replace("_", "-").partition("-cu1")[0].removesuffix("-cuda13x") in _PACKAGES
    }
    return "\n".join(
        [
            f"Machine: {processor}, {len(os.sched_getaffinity(0))} cores, {platform.system()}",
            f"GPU: {gpu or 'none. CUDA calls went to a stand-in driver, so no real driver time is included.'}",
            f"Versions: Python {platform.python_version()}, {', '.join(sorted(versions))}",
        ]
    )
