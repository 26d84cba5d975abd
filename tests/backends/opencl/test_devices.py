"""Finding OpenCL devices, and what is said when there are none."""

from types import SimpleNamespace

import pytest

import ex_jit
from tests.support import run_python

cl = pytest.importorskip("pyopencl")


def test_device_is_listed_and_named(opencl):
    assert opencl.hardware.platform == "opencl"
    assert opencl is ex_jit.get_device("opencl:0")
    assert opencl in ex_jit.list_devices()
    with pytest.raises(ex_jit.DeviceError, match="opencl:0"):
        ex_jit.get_device("opencl:99")


def test_without_the_extra_there_is_advice():
    result = run_python("""
        import sys
        sys.modules["pyopencl"] = None
        import ex_jit
        print([device for device in ex_jit.list_devices() if device.hardware.platform == "opencl"])
        try:
            ex_jit.get_device("opencl:0")
        except ex_jit.DeviceError as error:
            print(error)
    """)
    assert result.stdout.startswith("[]\n") and "pip install 'ex-jit[opencl]'" in result.stdout
    assert not result.stderr


def test_finding_the_back_end_does_not_import_pyopencl():
    run_python("""
        import sys
        from ex_jit.backends.discovery import all_backends
        all_backends()
        assert "pyopencl" not in sys.modules
    """)


def described(name, version="OpenCL 3.0", kind=cl.device_type.CPU):
    flags = {"available": True, "compiler_available": True, "endian_little": True}
    return SimpleNamespace(name=name, version=version, type=kind, driver_version="3.0", **flags)


def test_survey_puts_accelerators_first_and_explains_the_rest(monkeypatch):
    from ex_jit.backends.opencl import devices

    present = [
        described("processor"),
        described("ancient", "OpenCL 1.1 Mesa"),
        described("unknown", "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"),
        described("card", kind=cl.device_type.GPU),
    ]
    monkeypatch.setattr(devices, "_all_devices", lambda: present)
    usable, (ancient, unknown) = devices.survey.__wrapped__()
    assert [device.name for device in usable] == ["card", "processor"]
    assert "needs 1.2" in ancient and "Install a newer PoCL" in unknown
    present.clear()
    assert "pyopencl[pocl]" in devices.survey.__wrapped__()[1][0]


def test_forked_child_is_told_and_exit_is_quiet(opencl):
    result = run_python(
        """
        import os, sys, warnings, numpy as np, ex_jit
        warnings.simplefilter("ignore", DeprecationWarning)
        device = ex_jit.get_device("opencl")
        array, mapped, stream = device.zeros(4, "i4"), device.map_host(np.zeros(4, "i4")), device.stream()
        if os.fork() == 0:
            del mapped
            for use in (array.numpy, lambda: device.map_host(np.zeros(4, "i4"))):
                try:
                    use()
                except ex_jit.DeviceError as error:
                    print(error, flush=True)
            sys.exit()
        assert os.wait()[1] == 0
        mapped.copy_from(array, stream=stream)
    """,
        timeout=60,
    )
    assert result.stdout.count("'spawn'") == 2
    assert not result.stderr
