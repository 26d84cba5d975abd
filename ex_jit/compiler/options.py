"""Turns the options that people give nvcc into NVRTC's."""

import re
from collections.abc import Iterator, Sequence

from ex_jit.errors import CompileError

_TARGET_OPTIONS = {"arch", "gpu-architecture", "gencode", "generate-code", "code", "gpu-code"}
_HOST_OPTIONS = {
    *("Xcompiler", "compiler-options", "Xlinker", "linker-options", "ccbin", "compiler-bindir", "Xfatbin"),
    *("x", "o", "output-file", "l", "L", "t", "threads", "cudart", "default-stream", "Xcudafe", "optimize"),
}
_TAKE_A_VALUE = {
    *_TARGET_OPTIONS,
    *_HOST_OPTIONS,
    *("D", "define-macro", "U", "undefine-macro", "std", "Xptxas", "ptxas-options", "maxrregcount", "Werror"),
    *("diag-suppress", "diag-error", "diag-warn", "ftz", "fmad", "prec-div", "prec-sqrt", "dopt"),
    *("rdc", "relocatable-device-code"),
}

# Each pattern is matched against an option's name, without its dashes or value.
_DROPPED = (
    ("|".join(_TARGET_OPTIONS), "the target is the device's, or its a or f form where this names one"),
    (r"O\d?|optimize", "device code is always optimised"),
    (r"(expt-)?(relaxed-constexpr|extended-lambda)", "NVRTC does that without being asked"),
    (r"(generate-)?line-?info|resource-usage|res-usage", "ex-jit always records that"),
    (
        r"rdc|relocatable-device-code|dc|device-c|dlto|dlink-time-opt",
        "a module is compiled whole, not linked",
    ),
    (r"(create-|use-)?pch(-.*)?|no-source-include", "ex-jit manages headers itself"),
    (
        "|".join(_HOST_OPTIONS) + r"|c|compile|g|debug|m64|shared|cubin|ptx|fatbin|fPIC|keep|v|verbose|W.+"
        r"|forward-unknown-to-host-compiler|allow-unsupported-compiler|L/.*|l(?!to)[a-z]+",
        "it concerns nvcc's host compiler, linker or output files",
    ),
)
_OLD_DIALECTS = ("c++98", "c++03")


def requested_form(options: Sequence[str], number: int) -> str | None:
    """The `a` or `f` target that an `-arch` option names, if it runs on the architecture `number`."""
    for _, name, value in _parse(options):
        if name in _TARGET_OPTIONS:
            for digits, form in re.findall(r"(?:sm|compute)_(\d+)([af])", value or ""):
                named = int(digits)
                is_in_family = form == "f" and named // 10 == number // 10 and named <= number
                if named == number or is_in_family:
                    return f"sm_{named}{form}"
    return None


def translate(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """NVRTC's options, and a note on each that was changed. Unknown ones are left for NVRTC to judge."""
    kept, notes = [], []
    for flag, name, value in _parse(options):
        option = flag if value is None else f"{flag}={value}"
        if reason := next((reason for pattern, reason in _DROPPED if re.fullmatch(pattern, name)), None):
            notes.append(f"note: the option {option} was dropped: {reason}.")
        elif name == "std" and value:
            dialect = value.replace("gnu++", "c++")
            dialect = "c++11" if dialect in _OLD_DIALECTS else dialect
            kept.append(f"--std={dialect}")
            if dialect != value:
                notes.append(f"note: the option {option} was translated to -std={dialect}.")
        elif name in ("Xptxas", "ptxas-options") and value:
            kept += [f"--ptxas-options={part}" for part in re.split(r",(?=-)", value)]
        elif name in ("use-fast-math", "ffast-math"):
            kept.append("--use_fast_math")
            notes.append(f"note: the option {option} was translated to --use_fast_math.")
        else:
            kept.append(option)
    return kept, notes


def _parse(options: Sequence[str]) -> Iterator[tuple[str, str, str | None]]:
    """Each option's flag, its name without dashes, and its value, whichever way they were joined."""
    remaining = iter(options)
    for option in filter(None, remaining):
        match = re.fullmatch(r"(-[DU]|--?[^=\s]+)(?:[=\s]?\s*(.+)|=)?", option, re.DOTALL)
        if match is None or "\0" in option:
            raise CompileError(f"{option!r} is not a compiler option. Write each like '--use_fast_math'.")
        flag, value = match.groups()
        name = flag.lstrip("-")
        if value is None and name in _TAKE_A_VALUE:
            value = next(remaining, None)
        yield flag, name, value
