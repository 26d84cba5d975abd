"""Lists the OpenCL devices and describes them as `Hardware`."""

import re
from functools import cache

import pyopencl as cl

from ex_jit.backends.opencl.failures import guarded
from ex_jit.errors import DeviceError
from ex_jit.hardware import Hardware

# pyopencl's public Program adds a cache, an include folder and options from the environment, none of which
# ex-jit's key would cover.
RawProgram = cl._cl._Program

_NO_DRIVER = (
    "No OpenCL driver offers a device. Install your vendor's driver, or PoCL to run on the CPU: "
    "pip install 'pyopencl[pocl]'."
)


@cache
@guarded
def survey() -> tuple[list[cl.Device], list[str]]:
    """The usable devices, accelerators before CPUs, and the reason for each one that is left out."""
    usable, problems = [], []
    for device in _all_devices():
        if problem := _problem(device):
            problems.append(f"The OpenCL device {device.name.strip()} is left out: {problem}")
        else:
            usable.append(device)
    usable.sort(key=lambda device: bool(device.type & cl.device_type.CPU))
    return usable, problems if usable or problems else [_NO_DRIVER]


def _all_devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    devices = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:
            continue
    return devices


def _problem(device: cl.Device) -> str | None:
    if _version(device) < (1, 2):
        return f"it has {device.version.strip()}, and ex-jit needs 1.2. Update its driver."
    if not (device.available and device.compiler_available and device.endian_little):
        return "it is unavailable, has no compiler, or is big-endian."
    # PoCL lists a processor that is newer than its LLVM, and then fails every build for it.
    if re.search(r"PoCL HSTR: \S*x86_64\S*-generic$", device.version):
        return (
            f"PoCL {device.driver_version} is older than this processor and cannot build for it. "
            "Install a newer PoCL, such as conda-forge's pocl-cpu, "
            "and set OCL_ICD_VENDORS to its etc/OpenCL/vendors folder."
        )
    return None


def _version(device: cl.Device) -> tuple[int, int]:
    match = re.match(r"OpenCL (\d+)\.(\d+)", device.version)
    return (int(match[1]), int(match[2])) if match else (0, 0)


@cache
def describe(device: cl.Device) -> Hardware:
    platform = device.platform
    kind = "cpu" if device.type & cl.device_type.CPU else "gpu"
    words = [word for word in re.findall(r"[a-z0-9]+", device.name.lower()) if word != kind]
    versions = (platform.name, platform.version, device.version, f"driver {device.driver_version}")
    return Hardware(
        name=device.name.strip(),
        platform="opencl",
        arch="_".join([kind, *words]),
        compute_capability=_version(device),
        sm_count=device.max_compute_units,
        max_threads_per_block=device.max_work_group_size,
        max_threads_per_sm=device.max_work_group_size,
        max_shared_bytes=device.local_mem_size,
        l2_bytes=device.global_mem_cache_size,
        bytes_per_second=0,
        driver_version="; ".join(" ".join(version.split()) for version in versions),
    )


def matching(hardware: Hardware) -> cl.Device:
    """A device here that builds what this hardware runs."""
    for device in survey()[0]:
        found = describe(device)
        if (found.name, found.driver_version) == (hardware.name, hardware.driver_version):
            return device
    raise DeviceError(
        f"OpenCL C is compiled by the device's own driver, and {hardware.name} is not an OpenCL device of "
        "this machine. Compile on a machine that has the device, without naming an architecture."
    )
