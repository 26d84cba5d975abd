"""The `Compiler` for OpenCL C. A cache hit needs only this module."""

from ex_jit.compiler.contract import Compiler, Job
from ex_jit.hardware import Hardware
from ex_jit.program import Program


class OpenCLCompiler(Compiler):
    language = "OpenCL C"
    suffixes = (".cl",)

    def identity(self, hardware: Hardware) -> str:
        """The driver is the compiler, and `driver_version` names its platform too."""
        return f"{hardware.name}; {hardware.driver_version}"

    def compile(self, job: Job) -> Program:
        from ex_jit.backends.opencl.building import build_program

        return build_program(job)
