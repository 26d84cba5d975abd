"""The fixtures and helpers that all checks share."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import ex_jit
from ex_jit import paths

FEATURES = frozenset(
    {"pinned", "managed", "exportable", "dmabuf", "variables", "cluster", "cooperative", "dependent"}
)

BLOCK = 32
# Enough for work to be still queued when the host reaches its next line.
ROUNDS = 400_000
# Seconds after which a test gives up waiting.
PATIENCE = 60

Using = Callable[[str], AbstractContextManager[None]]


class Kernels:
    """The suite's kernels on one device. `kernels["saxpy"]` launches there."""

    def __init__(self, module: ex_jit.Module, device: ex_jit.Device) -> None:
        self.module = module
        self.device = device

    def __getitem__(self, name: str) -> Callable[..., object]:
        return partial(self.module.kernel(name), device=self.device)

    def advance(self, data: Any, factor: int, term: int, stream: ex_jit.Stream | None = None) -> None:
        """data = data * factor + term"""
        n = data.shape[0]
        self["advance"](data, factor, term, n, grid=-(-n // BLOCK), block=BLOCK, stream=stream)

    def churn(self, data: Any, stream: ex_jit.Stream | None = None) -> None:
        """Slowly turn data[0] into `churned(data[0])`."""
        self["churn"](data, ROUNDS, grid=1, block=1, stream=stream)

    def load(self, *names: str) -> None:
        """Loading may wait for the device, which would hide a missing order between streams."""
        for name in names:
            self.module.kernel(name).load(self.device)


def churned(value: int) -> int:
    """What `Kernels.churn` leaves in an int32, by the sum of the geometric series."""
    factor, term = 1664525, 1013904223
    power = pow(factor, ROUNDS, (factor - 1) << 32)
    result = power * value + term * (power - 1) // (factor - 1)
    return (result + 2**31) % 2**32 - 2**31


def integers(*values: int) -> Any:
    return np.array(values, np.int32)


class Checks:
    @pytest.fixture
    def kernel_path(self, device: ex_jit.Device) -> Path:
        names = {"cuda": "suite.cu", "opencl": "suite.cl"}
        folder = Path(paths.KERNEL_SRC, "conformance")
        if device.hardware.platform not in names:
            pytest.fail(
                f"Define a fixture `kernel_path` that gives the kernels of {folder / 'suite.cu'} "
                f"in the language of the platform {device.hardware.platform!r}."
            )
        return folder / names[device.hardware.platform]

    @pytest.fixture
    def lacks(self) -> Collection[str]:
        return ()

    @pytest.fixture
    def kernels(self, device: ex_jit.Device, kernel_path: Path) -> Kernels:
        return Kernels(ex_jit.Module(kernel_path), device)

    @pytest.fixture
    def using(self, lacks: Collection[str]) -> Using:
        """`with using("managed"):` expects its block to pass, or to be refused if the device lacks that."""
        assert FEATURES.issuperset(lacks), f"`lacks` may name only {', '.join(sorted(FEATURES))}"

        @contextmanager
        def using(feature: str) -> Iterator[None]:
            if feature in lacks:
                # A language with no module variables has no way to declare the one that is asked for.
                with pytest.raises(ex_jit.ExJitError if feature == "variables" else ex_jit.DeviceError):
                    yield
            else:
                yield

        return using
