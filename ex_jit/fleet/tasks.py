"""What a prewarm is made of."""

from collections.abc import Iterable
from typing import NamedTuple

from ex_jit.compiler.contract import Compiler, Job
from ex_jit.errors import CompileError, ExJitError
from ex_jit.runtime.kernel import Kernel


class Failure(NamedTuple):
    """Something that could not be prewarmed. `arch` is empty if the cause is the same for all."""

    label: str
    arch: str
    error: ExJitError


class Task(NamedTuple):
    """One cache entry that is wanted, for `kernel` or else for all the non-template kernels of a source."""

    compiler: Compiler
    job: Job
    kernel: Kernel | None = None

    @property
    def label(self) -> str:
        source = self.job.snapshot.source.name
        return f"{source}: {self.job.instantiation}" if self.job.instantiation else source

    @property
    def arch(self) -> str:
        return self.job.hardware.arch

    def failed(self, error: BaseException) -> Failure:
        return Failure(self.label, self.arch, as_error(error))


def as_error(error: BaseException) -> ExJitError:
    """Factors and executors are other people's code, and may raise anything."""
    if isinstance(error, ExJitError):
        # A traceback would keep the frames of thousands of failed compiles alive.
        return error.with_traceback(None)
    wrapped = ExJitError(f"{type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped


def describe(failures: Iterable[Failure]) -> list[str]:
    """One message for each failure, with the architectures that failed alike named together."""
    archs: dict[tuple[str, str], dict[str, None]] = {}
    for failure in failures:
        archs.setdefault((failure.label, str(failure.error)), {})[failure.arch] = None
    messages = []
    for (label, text), names in archs.items():
        where = ", ".join(filter(None, names))
        messages.append(f"{label} ({where}): {text}" if where else f"{label}: {text}")
    return messages


def combined_error(heading: str, failures: list[Failure]) -> ExJitError:
    """One error that names every failure. It has their type if they share one."""
    message = "\n\n".join([heading, *describe(failures)])
    errors = [failure.error for failure in failures]
    if logs := dict.fromkeys(error.log for error in errors if isinstance(error, CompileError)):
        return CompileError(message, "\n".join(logs))
    types = {type(error) for error in errors}
    return types.pop()(message) if len(types) == 1 else ExJitError(message)
