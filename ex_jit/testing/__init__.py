"""The conformance suite: what every device must do, tested through the public API alone. It needs pytest.

class TestMyDevice(ex_jit.testing.DeviceSuite):
    @pytest.fixture
    def device(self):
        return ex_jit.get_device("mine")
"""

import pytest

# This must come before the imports, or a failed assertion would not show its values.
pytest.register_assert_rewrite("ex_jit.testing._base", "ex_jit.testing._checks")

from ex_jit.testing._base import FEATURES  # noqa: E402
from ex_jit.testing._checks import graphs, launches, lifetime, memory, streams  # noqa: E402

__all__ = ["FEATURES", "DeviceSuite"]


class DeviceSuite(
    launches.LaunchChecks,
    memory.MemoryChecks,
    streams.StreamChecks,
    graphs.GraphChecks,
    lifetime.LifetimeChecks,
):
    """Subclass it under a name that pytest collects, and provide these fixtures.

    - `device`: the `Device`, fetched anew for each test, since some tests close it.
    - `kernel_path`: the suite's kernels in the device's language. CUDA C++ and OpenCL C are built in.
    - `lacks`: those of `FEATURES` that the device does not have. Using one must raise `DeviceError`.
    """
