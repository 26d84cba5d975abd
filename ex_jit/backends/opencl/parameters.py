"""Reads a kernel's parameters from its argument information.

That gives each type only as the source spells it. Built-in types are looked up in a table; for the rest
(structs, enums and typedefs) a probe kernel is appended to the source and run.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ex_jit.errors import CompileError
from ex_jit.program import Parameter


class Type(NamedTuple):
    """`dtype` and `lanes` are as in `Parameter`."""

    dtype: str | None
    lanes: int
    size: int
    alignment: int


_SCALARS = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}
_EXTENSIONS = {"float16": "cl_khr_fp16", "float64": "cl_khr_fp64"}
_HANDLE_TYPES = ("sampler_t", "queue_t")
_INCOMPLETE = Type(None, 1, 0, 1)


def _built_in_types() -> dict[str, Type]:
    types = {"signed char": Type("int8", 1, 1, 1), "bool": Type("bool", 1, 1, 1)}
    for name, dtype in _SCALARS.items():
        for lanes in (1, 2, 3, 4, 8, 16):
            size = np.dtype(dtype).itemsize * (4 if lanes == 3 else lanes)
            types[f"{name}{lanes}" if lanes > 1 else name] = Type(dtype, lanes, size, size)
    return types


_BUILT_IN = _built_in_types()
# Apart from the rest, because the probe names all of those, and OpenCL C 1.2 lacks these.
_ATOMIC = {f"atomic_{name}": _BUILT_IN[name] for name in ("int", "uint", "long", "ulong", "float", "double")}


class Declaration:
    """One parameter as the driver reports it."""

    def __init__(self, kernel: cl.Kernel, position: int) -> None:
        info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
        space = kernel.get_arg_info(position, info.ADDRESS_QUALIFIER)
        qualifiers = kernel.get_arg_info(position, info.TYPE_QUALIFIER)
        self.name: str = kernel.get_arg_info(position, info.NAME)
        self.spelling: str = kernel.get_arg_info(position, info.TYPE_NAME).strip("\0 ")
        self.is_pointer = self.spelling.endswith("*")
        self.is_local = bool(space == spaces.LOCAL)
        self.is_supported = self.is_pointer or (
            space == spaces.PRIVATE and self.spelling not in _HANDLE_TYPES
        )
        self.is_passed = self.is_supported and not self.is_local
        self._in_constant_space = bool(space == spaces.CONSTANT)
        self._const = self._in_constant_space or bool(qualifiers & cl.kernel_arg_type_qualifier.CONST)
        # A pointer to rows, reported as "__global float[4]*", takes an array of their elements.
        self.base = re.sub(r"\b__(global|constant|private)\b|\[\d+\]|\*$", "", self.spelling).strip()

    def parameter(self, types: Mapping[str, Type]) -> Parameter:
        base = types[self.base]
        if not self.is_pointer:
            return Parameter(
                type=self.spelling,
                name=self.name,
                size=base.size,
                alignment=base.alignment,
                dtype=base.dtype,
                lanes=base.lanes,
            )
        prefix = "constant" if self._in_constant_space else "global const" if self._const else "global"
        return Parameter(
            type=f"{prefix} {self.base}*",
            name=self.name,
            size=8,
            alignment=8,
            kind="pointer",
            dtype=base.dtype,
            lanes=base.lanes,
            const=self._const,
            pointee_size=base.size,
            pointee_alignment=base.alignment,
        )


BuildWith = Callable[[str], object]
"""Builds the source with some text appended, or raises `CompileError`."""


def resolve_types(
    declarations: Collection[Declaration], context: cl.Context, build_with: BuildWith
) -> dict[str, Type]:
    """The type of each declaration's `base`."""
    types = {**_BUILT_IN, **_ATOMIC, "void": Type("void", 1, 0, 1)}
    unknown = sorted({declaration.base for declaration in declarations} - types.keys())
    if not unknown:
        return types
    try:
        return types | _probe(unknown, context, build_with)
    except CompileError:
        pass
    # A struct that is declared and never defined has no size. That matters only if it is passed by value.
    for name in unknown:
        try:
            types |= _probe([name], context, build_with)
        except CompileError as error:
            if any(other.base == name and not other.is_pointer for other in declarations):
                message = f"The size of the parameter type {name!r} cannot be found. Name it with a typedef."
                raise CompileError(message, error.log) from None
            types[name] = _INCOMPLETE
    return types


def _probe(names: list[str], context: cl.Context, build_with: BuildWith) -> dict[str, Type]:
    extensions = context.devices[0].extensions
    candidates = [
        name
        for name, known in _BUILT_IN.items()
        if name == "half" or _EXTENSIONS.get(known.dtype or "", "") in extensions
    ]
    kernel = cl.Kernel(build_with(_probe_source(names, candidates)), "ex_jit_probe")
    facts = np.zeros((len(names), 3), np.uint32)
    buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, facts.nbytes)
    queue = cl.CommandQueue(context)
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    cl.enqueue_copy(queue, facts, buffer)

    types = {}
    for name, (size, alignment, match) in zip(names, facts.tolist(), strict=True):
        dtype, lanes = _BUILT_IN[candidates[match - 1]][:2] if match else (None, 1)
        types[name] = Type(dtype, lanes, size, alignment)
    return types


def _probe_source(names: list[str], candidates: list[str]) -> str:
    """For each name, the kernel writes its size, its alignment, and which candidate it is, from 1, or 0."""
    choices = "".join(
        f"__builtin_types_compatible_p(T, {candidate}) ? {number} : "
        for number, candidate in enumerate(candidates, 1)
    )
    lines = [
        "#ifdef __clang__",
        f"#define EX_JIT_MATCH(T) ({choices}0)",
        "#else",
        "#define EX_JIT_MATCH(T) 0",
        "#endif",
        "__kernel void ex_jit_probe(__global uint* ex_jit_out) {",
    ]
    for name in names:
        for fact in ("sizeof", "__alignof__", "EX_JIT_MATCH"):
            lines.append(f"    *ex_jit_out++ = {fact}({name});")
    return "\n".join([*lines, "}", ""])
