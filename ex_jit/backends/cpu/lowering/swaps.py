"""Finds the loads that only seed a compare-and-swap loop, so that they raise no false alarm.

`old = *p; do { assumed = old; old = atomicCAS(p, assumed, f(assumed)); } while (assumed != old);` is how
CUDA's own headers build an atomic. Its first read races, but a stale value costs only one more turn.
"""

from collections import defaultdict

from ex_jit.backends.cpu.ptx.body import Body


def guesses(body: Body) -> set[str]:
    """The registers whose value, perhaps after copies, is what an `atom.cas` expects."""
    copied_from, pending = defaultdict(list), []
    for instruction in body.instructions:
        words, operands = instruction.opcode.split("."), instruction.operands
        if words[0] == "atom" and "cas" in words:
            pending += operands[2:3]
        elif words[0] in ("mov", "cvt") and len(operands) == 2 and isinstance(operands[0], str):
            copied_from[operands[0]].append(operands[1])
    found = set()
    while pending:
        if isinstance(register := pending.pop(), str) and register not in found:
            found.add(register)
            pending += copied_from[register]
    return found
