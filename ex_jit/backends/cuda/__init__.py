"""NVIDIA GPUs, through the driver API of cuda-python."""

import ctypes
from collections.abc import Sequence

from ex_jit.backends.contract import API_VERSION, Backend, Driver
from ex_jit.compiler.nvrtc import NvrtcCompiler
from ex_jit.errors import DeviceError

LIBRARY = "libcuda.so.1"


class CudaBackend(Backend):
    """The bindings are slow to import, so the other modules wait until a driver is known to be there."""

    api_version = API_VERSION
    device_type = "cuda"
    compiler = NvrtcCompiler()

    def devices(self) -> Sequence[str]:
        if not _driver_is_installed():
            return []
        from ex_jit.backends.cuda import gpus

        return [str(ordinal) for ordinal in range(gpus.count())]

    def resolve(self, selector: str) -> str:
        if not self.devices():
            raise DeviceError(f"There is no device {f'cuda:{selector}'.rstrip(':')}. {explain_absence()}")
        if ":" in selector:
            from ex_jit.backends.cuda import gpus

            return str(gpus.at_pci_address(selector))
        return super().resolve(selector)

    def open(self, device: str) -> Driver:
        from ex_jit.backends.cuda.driver import CudaDriver

        return CudaDriver(int(device))


def get_backend() -> Backend:
    return CudaBackend()


def device_of(address: int) -> str | None:
    """The index of the GPU that holds another library's memory. The driver must have been started."""
    from ex_jit.backends.cuda import memory

    ordinal = memory.holder_of(address)
    return None if ordinal is None else str(ordinal)


def explain_absence() -> str:
    """Why `devices()` is empty, and what to do about it."""
    if _driver_is_installed():
        from ex_jit.backends.cuda import gpus

        cause = gpus.explain_absence()
    else:
        cause = (
            f"No NVIDIA driver was found ({LIBRARY} is not on the library path). "
            "Install one, or start the container with GPU access."
        )
    return f"{cause} To run without a GPU, set EX_JIT_DEVICE=cpu."


_library: ctypes.CDLL | None = None


def _driver_is_installed() -> bool:
    """The bindings raise one error for a missing library and a broken one, so the loader is asked."""
    global _library
    try:
        _library = _library or ctypes.CDLL(LIBRARY)
    except OSError as error:
        # The loader begins with the full path of a file that it found, or with a missing dependency.
        if str(error).startswith(f"{LIBRARY}:"):
            return False
        raise DeviceError(
            f"The NVIDIA driver library {LIBRARY} is present but cannot be loaded: {error}. "
            "Reinstall the driver, or set EX_JIT_DEVICE=cpu to run without a GPU."
        ) from None
    return True
