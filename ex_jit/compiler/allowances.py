"""What a source that was written for nvcc needs in order to compile with NVRTC.

It is guessed from the text and corrected from NVRTC's errors, so a source that needs nothing gets nothing.
"""

from collections.abc import Sequence
from functools import lru_cache

from ex_jit.compiler import free_names
from ex_jit.compiler.contract import Job
from ex_jit.compiler.declarations import Declarations
from ex_jit.compiler.diagnostics import Diagnostic, join
from ex_jit.compiler.options import Translation

_DEFAULT_DEVICE = "--device-as-default-execution-space"


class _Study:
    """What holds for every job of one source."""

    def __init__(self, files: dict[str, bytes], directives: str) -> None:
        self.declared = Declarations(files)
        self.code = "\n".join(self.declared.code.values())
        self.needs = frozenset(free_names.guess(f"{directives}\n{self.code}"))


@lru_cache(maxsize=2)
def _study(files: tuple[tuple[str, bytes], ...], directives: str, context: tuple[str, ...]) -> _Study:
    """Kept for the next instantiation: a tree like CUTLASS takes half a second, and a wrong guess more."""
    return _Study(dict(files), directives)


class Allowances:
    def __init__(self, job: Job, target: str, given: Translation) -> None:
        self._job, self._given = job, given
        context = (target, *given.options, *job.snapshot.pre_includes)
        self._study = _study(tuple(job.snapshot.files.items()), given.directives, context)
        self.declared = self._study.declared
        # Free names, and perhaps _DEFAULT_DEVICE. Each changes sides at most once, so that the passes end.
        self._needs = self._study.needs
        self._reconsidered: set[str] = set()
        self._depends_on_instantiation = False
        self._argument_names: set[str] = set()

    @property
    def options(self) -> list[str]:
        return [*self._given.options, *self._needs & {_DEFAULT_DEVICE}]

    @property
    def before_source(self) -> str:
        directives = self._given.directives
        names = free_names.definitions(self._needs - {_DEFAULT_DEVICE})
        return names + free_names.includes_for_types(directives, self._study.code) + directives

    @property
    def after_source(self) -> str:
        """What only the template arguments need. Coming last, it leaves a precompiled header valid."""
        arguments = (self._job.instantiation or "").partition("<")[2]
        includes = free_names.includes_for_types(arguments, self._study.code)
        return free_names.definitions(self._argument_names) + includes

    def correct_for_source(self, errors: Sequence[Diagnostic]) -> bool:
        """Whether these errors in the source led to a change that is worth another pass."""
        missed = free_names.missed(join(errors))
        unmarked = [error for error in errors if "is considered a host function" in error.text]
        if unmarked and all(map(self._is_constexpr, unmarked)):
            missed.add(_DEFAULT_DEVICE)
        clashing = free_names.clashing(error.text for error in errors) & self._needs
        changes = (missed - self._needs | clashing) - self._reconsidered
        self._needs ^= changes
        self._reconsidered |= changes
        self._depends_on_instantiation |= any(error.is_from_instantiation for error in errors)
        if not self._depends_on_instantiation:
            self._study.needs = self._needs
        return bool(changes)

    def correct_for_arguments(self, errors: Sequence[Diagnostic]) -> bool:
        """The same, for errors in the name expressions."""
        new = free_names.missed(join(errors)) - self._argument_names
        self._argument_names |= new
        return bool(new)

    def _is_constexpr(self, error: Diagnostic) -> bool:
        """nvcc lets a kernel use such a function although it is not marked `__device__`."""
        lines = self._job.snapshot.files.get(error.file, b"").split(b"\n", error.line)[: error.line]
        line_before = b"".join(lines[-2:-1]).rstrip()
        continues = not line_before.endswith((b";", b"{", b"}"))
        return b"constexpr" in b"".join(lines[-1:]) + (line_before if continues else b"")
