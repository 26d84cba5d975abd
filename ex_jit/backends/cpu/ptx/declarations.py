"""Parses declarations of variables and parameters, and the values that variables start with."""

import math
import re
from collections.abc import Callable, Iterator

from ex_jit.backends.cpu.ptx.operands import NAME, parse_number, parse_operands
from ex_jit.backends.cpu.ptx.syntax import TYPES, Prototype, PtxError, Real, Type, Variable

_SPACES = ("reg", "param", "local", "shared", "global", "const")
_IGNORED = ("visible", "weak", "common", "extern", "ptr")
_TEXTURES = ("texref", "samplerref", "surfref", "tex")
_QUALIFIER = re.compile(r"\s*\.(?:align\s+(\w+)|attribute\s*\(\s*\.managed\s*\)|(\w+))")
_DECLARATOR = re.compile(rf"\s*({NAME})\s*(?:<\s*(\d{{1,9}})\s*>|((?:\[\s*\w*\s*\]\s*)*))\s*", re.ASCII)
_SIGNATURE = re.compile(rf"\s*(?:\(([^()]*)\))?\s*({NAME})\s*(?:\(([^()]*)\))?(.*)", re.ASCII | re.DOTALL)
_ITEM = re.compile(r"[{}]|[^{},\s][^{},]*")
_POINTER = re.compile(rf"(?:(0[xX][0-9a-fA-F]+)\()?(?:generic\()?({NAME})\)?([-+]\d+)?\)?", re.ASCII)
_MAX_SIZE = 1 << 36


def parse_declaration(text: str) -> list[tuple[Variable, int | None]]:
    """Each variable in a statement such as `.reg .b32 a, %r<5>`, with the count of a numbered range."""
    text, _, initializer = text.partition("=")
    words, alignment, position = [], 0, 0
    while match := _QUALIFIER.match(text, position):
        position = match.end()
        if match[2]:
            words.append(match[2])
        # After `.ptr`, the alignment describes the pointer's target.
        elif match[1] and "ptr" not in words:
            alignment = _count(match[1])
    space, type, lanes = _read_qualifiers(words)
    if alignment & (alignment - 1) or alignment > 1 << 16:
        raise PtxError(f"{alignment} is not a valid alignment")

    declared = []
    for part in text[position:].split(","):
        if not (match := _DECLARATOR.fullmatch(part)):
            raise PtxError(f"{part.strip()[:60]!r} is not a variable's name")
        lengths = [_count(length.strip() or "0") for length in re.findall(r"\[([^]]*)", match[3] or "")]
        dimensions = (*lengths, *lanes)
        if dimensions[:1] == (0,) and initializer:
            items = len(re.findall(r"[^{},\s][^{},]*", initializer))
            dimensions = (-(-items // max(1, math.prod(dimensions[1:]))), *dimensions[1:])
        natural = type.size * math.prod(lanes)
        variable = Variable(
            match[1], space, type, dimensions, alignment or natural, initializer, "extern" in words
        )
        if variable.size > _MAX_SIZE:
            raise PtxError(f"{variable.name} is too large")
        declared.append((variable, int(match[2]) if match[2] else None))
    return declared


def _read_qualifiers(words: list[str]) -> tuple[str, Type, tuple[int, ...]]:
    spaces = [word for word in words if word in _SPACES]
    types = [TYPES[word] for word in words if word in TYPES]
    lanes = tuple(int(word[1]) for word in words if word in ("v2", "v4"))
    for word in words:
        if word in _TEXTURES:
            raise PtxError(f"it declares a .{word}, and textures and surfaces are not supported")
        if word not in (*_SPACES, *_IGNORED, *TYPES, "v2", "v4"):
            raise PtxError(f"the directive .{word} is not supported")
    if not spaces or len(types) != 1 or types[0].bits in (2, 4) or types[0].name == "b1":
        raise PtxError("a declaration needs a state space and one type")
    return spaces[0], types[0], lanes


def _count(token: str) -> int:
    number = parse_number(token)
    if isinstance(number, Real):
        raise PtxError(f"{token} is not a whole number")
    return number


def parse_signature(text: str) -> tuple[str, Prototype, str]:
    """The name, the prototype and the trailing directives of `(results) name (parameters) .directives`."""
    if not (match := _SIGNATURE.fullmatch(text)):
        raise PtxError("a function has no name")
    results, parameters = (
        tuple(parse_declaration(part)[0][0] for part in group.split(",")) if group and group.strip() else ()
        for group in (match[1], match[3])
    )
    return match[2], Prototype(results, parameters), match[4]


def initial_bytes(variable: Variable, address_of: Callable[[str], int]) -> Iterator[tuple[int, bytes]]:
    """The offset and bytes of each element that the initializer gives. The rest are zero."""
    type, index = variable.type, 0
    opened: list[int] = []
    for item in _ITEM.findall(variable.initializer):
        if item == "{":
            opened.append(index)
        elif item == "}":
            if not opened:
                raise PtxError(f"the braces in the initializer of {variable.name} do not match")
            start = opened.pop()
            index = start + math.prod(variable.dimensions[len(opened) :])
        elif (index + 1) * type.size > variable.size:
            raise PtxError(f"the initializer of {variable.name} is too long")
        else:
            value = _element("".join(item.split()), type, address_of) % (1 << 8 * type.size)
            yield index * type.size, value.to_bytes(type.size, "little")
            index += 1


def _element(text: str, type: Type, address_of: Callable[[str], int]) -> int:
    if match := _POINTER.fullmatch(text):
        address = address_of(match[2]) + int(match[3] or 0)
        # In a packed struct, each byte of a pointer is picked out by a mask.
        mask = int(match[1], 16) if match[1] else -1
        return (address & mask) // max(1, mask & -mask)
    (number,) = (parse_number(text),) if text.isdecimal() else parse_operands(text)
    if isinstance(number, int) and type.kind == "f":
        number = Real.of(number % 2**64 if number > 0 else -(-number % 2**64))
    if isinstance(number, Real):
        return number.as_bits(type.bits)
    if not isinstance(number, int):
        raise PtxError(f"{text[:60]!r} is not a constant")
    return number
