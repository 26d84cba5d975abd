"""The table of instructions. A handler takes the modifiers that it understands; any left over are refused."""

import functools
from collections.abc import Callable, Collection
from typing import TypeVar

from ex_jit.backends.cpu.lowering.builder import Value
from ex_jit.backends.cpu.lowering.emitter import Emitter
from ex_jit.backends.cpu.ptx.syntax import PRED, TYPES, U32, Instruction, Operand, PtxError, Type

SIGNED = ("s16", "s32", "s64")
INTEGERS = ("u16", "u32", "u64", *SIGNED)
BITS = ("b16", "b32", "b64")
FLOATS = ("f32", "f64")
HALVES = ("f16", "f16x2", "bf16", "bf16x2")
WORDS = (*BITS, *INTEGERS, *FLOATS)


class Operation:
    """An instruction's opcode, taken apart. `type` is the last of its `types`."""

    __slots__ = ("modifiers", "name", "opcode", "operands", "types")

    def __init__(self, instruction: Instruction, name: str, modifiers: list[str], types: list[Type]) -> None:
        self.opcode = instruction.opcode
        self.operands = instruction.operands
        self.name = name
        self.modifiers = modifiers
        self.types = types

    @property
    def type(self) -> Type:
        return self.types[-1]

    def take(self, modifier: str) -> bool:
        if modifier not in self.modifiers:
            return False
        self.modifiers.remove(modifier)
        return True

    def choose(self, choices: Collection[str], default: str | None = None) -> str:
        """Take the first modifier that is among `choices`. Without a default, there must be one."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        if default is None:
            raise PtxError(f"it needs one of .{', .'.join(choices)}")
        return default

    def expect(self, *counts: int) -> list[Operand]:
        if len(self.operands) not in counts:
            raise PtxError(f"it has {len(self.operands)} operands instead of {' or '.join(map(str, counts))}")
        return self.operands


Handler = Callable[[Emitter, Operation], None]
H = TypeVar("H", bound=Handler)
C = TypeVar("C", bound=Callable[..., Value])

# By name, then by the last type, then the handler and how many types it takes.
_TABLE: dict[str, dict[str, tuple[Handler, Collection[int]]]] = {}
_LEFT_OUT: dict[str, str] = {}


def instruction(
    *names: str, types: Collection[str] = ("",), type_counts: Collection[int] = ()
) -> Callable[[H], H]:
    """Register a handler. A name may go on with modifiers that always come first, as in "mul.wide".

    `types` are those that the opcode may end with; "" stands for none.
    """

    def register(handler: H) -> H:
        for name in names:
            for type in types:
                assert type not in _TABLE.setdefault(name, {}), f"{name}.{type} has two handlers"
                _TABLE[name][type] = (handler, type_counts or (1 if type else 0,))
        return handler

    return register


def computation(
    *names: str, types: Collection[str], sources: str, type_count: int = 1, inline: bool = False
) -> Callable[[C], C]:
    """Register an instruction that computes its first operand from the others.

    The function gets the operation and the source values. Each letter of `sources` gives one's type: "t" for
    the opcode's last, "f" for its first, "w" for twice as wide, "u" for u32 and "p" for a predicate.
    Unless `inline` is set, it is called once for each opcode, to write a function that all uses call.
    """

    def register(compute: C) -> C:
        def handle(e: Emitter, op: Operation) -> None:
            destination, *operands = op.expect(1 + len(sources))
            values = [
                e.read(item, _source_type(op, code)) for item, code in zip(operands, sources, strict=True)
            ]
            e.write(destination, compute(op, *values) if inline else outlined(e, op, compute, *values))

        instruction(*names, types=types, type_counts=(type_count,))(handle)
        return compute

    return register


def outlined(e: Emitter, op: Operation, compute: Callable[..., Value], *values: Value) -> Value:
    """`compute(op, *values)` as a call. Its modifiers are checked when the function is written."""

    def build(*parameters: Value) -> Value:
        result = compute(op, *parameters)
        _refuse_leftovers(op)
        return result

    result = e.outline(op.opcode, build, *values)
    op.modifiers.clear()
    return result


def leave_out(feature: str, *names: str) -> None:
    """Refuse these instructions, naming the feature that they belong to."""
    _LEFT_OUT.update(dict.fromkeys(names, feature))


def _source_type(op: Operation, code: str) -> Type:
    if code == "w":
        return TYPES[f"{op.type.kind}{2 * op.type.bits}"]
    return op.type if code == "t" else op.types[0] if code == "f" else U32 if code == "u" else PRED


def lower(e: Emitter, source: Instruction) -> None:
    handler, name, modifiers, types = _decode(source.opcode)
    op = Operation(source, name, list(modifiers), types)
    handler(e, op)
    _refuse_leftovers(op)


def _refuse_leftovers(op: Operation) -> None:
    if op.modifiers:
        raise PtxError(f"the modifier .{op.modifiers[0]} is not supported")


@functools.lru_cache(maxsize=4096)
def _decode(opcode: str) -> tuple[Handler, str, list[str], list[Type]]:
    words = opcode.split(".")
    for length in range(min(len(words), 4), 0, -1):
        name, rest = ".".join(words[:length]), words[length:]
        if name in _LEFT_OUT:
            raise PtxError(f"{_LEFT_OUT[name]} not supported")
        if name in _TABLE:
            types = [TYPES[word] for word in rest if word in TYPES]
            handler, counts = _TABLE[name].get(types[-1].name if types else "", (None, ()))
            if handler is None or len(types) not in counts:
                raise PtxError(f"this form of {name} is not supported")
            return handler, name, [word for word in rest if word not in TYPES], types
    raise PtxError(f"the instruction {words[0]} is not supported")
