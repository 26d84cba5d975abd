import pytest

import ex_jit
from tests.backends.opencl.support import opencl_tuned_as
from tests.ops.harness import TUNINGS, Rig, skip_without_nvrtc_for


def rig_on(spec, monkeypatch):
    """The body of a fixture: a `Rig` on this device, which becomes the default, with every check on."""
    monkeypatch.setenv("EX_JIT_DEVICE", spec)
    monkeypatch.setenv("EX_JIT_CPU_CHECKS", "all")
    rig = Rig(ex_jit.get_device(spec))
    skip_without_nvrtc_for(rig.device.hardware.arch)
    yield rig
    rig.check_untouched()


def _name_of(request):
    """The parameter, unless it is "gpu": then the real GPU's name, or a skip where there is none."""
    return str(request.getfixturevalue("gpu")) if request.param == "gpu" else request.param


_REAL_GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.fixture(params=[*TUNINGS, _REAL_GPU])
def rig(request, monkeypatch):
    """Once for each tuning, and on a real GPU."""
    yield from rig_on(_name_of(request), monkeypatch)


@pytest.fixture(params=[*TUNINGS, _REAL_GPU, "opencl-cpu", "opencl-gpu"])
def lidar_rig(request, monkeypatch):
    """The LiDAR operators exist for OpenCL too, with a tuning for each kind of device."""
    if request.param.startswith("opencl"):
        with opencl_tuned_as(request.param.removeprefix("opencl-")) as device:
            yield from rig_on(str(device), monkeypatch)
    else:
        yield from rig_on(_name_of(request), monkeypatch)


@pytest.fixture
def one_rig(monkeypatch):
    """For what does not depend on the tuning, such as refusals."""
    yield from rig_on("cpu:sm_80", monkeypatch)
