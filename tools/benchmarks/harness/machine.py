"""The machine and the versions that figures were taken with."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

NO_GPU = "none. CUDA calls went to a stand-in driver, so no real driver's time is included."

_PACKAGES = ("numpy", "cuda-bindings", "cuda-core", "cupy", "nvidia-cuda-nvrtc", "llvmlite", "torch")


def describe(gpu: str | None) -> str:
    models = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line)
    processor = next(models, platform.machine()).rpartition(": ")[2]
    versions = {
        f"{package.name} {package.version}"
        for package in metadata.distributions()
        if re.sub(r"-cu(da)?\d+x?$", "", package.name.replace("_", "-")) in _PACKAGES
    }
    return "\n".join(
        [
            f"Machine: {processor}, {len(os.sched_getaffinity(0))} cores, {platform.system()}",
            f"GPU: {gpu or NO_GPU}",
            f"Versions: Python {platform.python_version()}, {', '.join(sorted(versions))}",
        ]
    )
