"""The names that nvcc and CuPy give with no `#include`, and that NVRTC lacks.

Each is supplied only to a source that uses it and does not define it, so that none can clash.
"""

import re
from collections.abc import Iterable

_TYPES = {
    "uint": "unsigned int", "ushort": "unsigned short", "ulong": "unsigned long", "ssize_t": "long",
    # These agree with libcu++, which may be included later and define them again.
    "int8_t": "signed char", "int16_t": "short", "int32_t": "int", "int64_t": "long long",
    "uint8_t": "unsigned char", "uint16_t": "unsigned short", "uint32_t": "unsigned int",
    "uint64_t": "unsigned long long", "intptr_t": "long long", "uintptr_t": "unsigned long long",
}
_MACROS = {
    "M_E": "2.7182818284590452354",
    "M_LOG2E": "1.4426950408889634074",
    "M_LOG10E": "0.43429448190325182765",
    "M_LN2": "0.69314718055994530942",
    "M_LN10": "2.30258509299404568402",
    "M_PI": "3.14159265358979323846",
    "M_PI_2": "1.57079632679489661923",
    "M_PI_4": "0.78539816339744830962",
    "M_1_PI": "0.31830988618379067154",
    "M_2_PI": "0.63661977236758134308",
    "M_2_SQRTPI": "1.12837916709551257390",
    "M_SQRT2": "1.41421356237309504880",
    "M_SQRT1_2": "0.70710678118654752440",
    "INFINITY": "__builtin_huge_valf()",
    "HUGE_VALF": "__builtin_huge_valf()",
    "HUGE_VAL": "__builtin_huge_val()",
    "NAN": '__builtin_nanf("")',
}
_HEADERS = {
    "limits.h": r"CHAR_BIT|(?:S?CHAR|SHRT|INT|L?LONG)_M(?:IN|AX)|U(?:CHAR|SHRT|INT|L?LONG)_MAX",
    "float.h": r"(?:FLT|DBL)_(?:MAX|MIN|EPSILON)",
    "stdint.h": r"U?INT(?:8|16|32|64)_(?:MIN|MAX|C)|SIZE_MAX",
}
# Types that a template argument may name, such as NumPy's float16, although the source has no use for them.
_ARGUMENT_HEADERS = {
    "cuda_fp16.h": r"(?:__)?half2?",
    "cuda_bf16.h": r"(?:__)?nv_bfloat162?",
    "cuda_fp8.h": r"__nv_fp8(?:x[24])?_e\dm\d",
}
_ANY_NAME = re.compile(rf"\b(?:{'|'.join([*_TYPES, *_MACROS, *_HEADERS.values()])})\b")


def guess(code: str, defines: Iterable[str]) -> set[str]:
    """The names that `code` seems to need."""
    used = set(_ANY_NAME.findall(code)).difference(defines)
    return {name for name in used if not _seems_defined(name, code)}


def among(identifiers: Iterable[str]) -> set[str]:
    return set(filter(_ANY_NAME.fullmatch, identifiers))


def definitions(names: Iterable[str]) -> str:
    lines = set()
    for name in names:
        if name in _TYPES:
            lines.add(f"typedef {_TYPES[name]} {name};\n")
        elif name in _MACROS:
            lines.add(f"#ifndef {name}\n#define {name} {_MACROS[name]}\n#endif\n")
        else:
            lines |= {
                f"#include <{header}>\n" for header, form in _HEADERS.items() if re.fullmatch(form, name)
            }
    return "".join(sorted(lines))


def for_template_arguments(instantiation: str, code: str) -> str:
    """What must follow the source so that the types in `instantiation` are known."""
    words = set(re.findall(r"\w+", instantiation.partition("<")[2]))
    needed = [word for word in words if not _seems_defined(word, code)]
    headers = [
        header
        for header, form in _ARGUMENT_HEADERS.items()
        if any(re.fullmatch(form, word) for word in needed)
    ]
    if "cuda::std::complex" in instantiation:
        headers.append("cuda/std/complex")
    return "".join(f"#include <{header}>\n" for header in headers)


def _seems_defined(name: str, code: str) -> bool:
    for match in re.finditer(rf"{name}\b", code):
        before = code[max(0, match.start() - 80) : match.start()]
        after = code[match.end() : match.end() + 20].lstrip()
        if re.search(r"(?:\bdefine|\busing|\bstruct|\bclass)\s+$|\busing\s+[\w:]*::$", before):
            return True
        is_assigned = after.startswith("=") and not after.startswith("==")
        if re.search(r"\w\s+$", before) and (is_assigned or (after.startswith(";") and _in_typedef(before))):
            return True
    return False


def _in_typedef(before: str) -> bool:
    return "typedef" in before.rpartition(";")[2]
