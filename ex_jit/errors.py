"""The exceptions. Each message gives the facts and the next step."""


class ExJitError(Exception):
    """The base of every error that ex-jit raises."""


class CompileError(ExJitError):
    """A source could not be read or compiled. `log` is the compiler's own output, if it ran."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class ArgumentError(ExJitError):
    """An argument does not fit the kernel, operator or call. Nothing was launched."""


class CacheMissError(ExJitError):
    """A kernel is not in the cache, and compiling is forbidden or impossible."""


class DeviceError(ExJitError):
    """A device is missing, closed, out of memory, lacks a feature, or its driver failed."""


class KernelFault(ExJitError):
    """A running kernel did something invalid."""


class RegistryError(ExJitError):
    """A factor could not be loaded, registered or found."""
