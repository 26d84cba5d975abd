import pytest

import ex_jit
from tests.ops.harness import TUNINGS, Rig


def rig_on(spec, monkeypatch):
    """The body of a fixture: a `Rig` on this device, which becomes the default, with every check on."""
    monkeypatch.setenv("EX_JIT_DEVICE", spec)
    monkeypatch.setenv("EX_JIT_CPU_CHECKS", "all")
    rig = Rig(ex_jit.get_device(spec))
    yield rig
    rig.check_untouched()


@pytest.fixture(params=TUNINGS)
def rig(request, monkeypatch):
    """Once for each tuning."""
    yield from rig_on(request.param, monkeypatch)


@pytest.fixture
def one_rig(monkeypatch):
    """For what does not depend on the tuning, such as refusals."""
    yield from rig_on("cpu:sm_80", monkeypatch)
