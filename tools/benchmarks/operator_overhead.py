"""The host time that an `ops` call on `Array`s adds to its launches, allocation included."""

from functools import partial

import ex_jit
from tools.benchmarks.harness import Row, interleave, seconds_per_call
from tools.benchmarks.operator_cases import all_cases

LIMIT_SECONDS = 5e-6
# A real driver blocks once about a thousand launches are queued.
CALLS = 150


def launches_of(call, kernels):
    """The checked launches that a call makes, to be repeated on the same outputs and scratch memory."""
    launches = []

    def note(kernel, *arguments, **options):
        launches.append(partial(kernel, *arguments, **options))

    for kernel in kernels:
        kernel._call_through(partial(note, kernel))
    call()
    for kernel in kernels:
        kernel._forget()
    return launches


def run(bench):
    device, seen = ex_jit.get_device("cuda"), set()
    registry = ex_jit.Registry(device)
    registry.load_builtin()
    for case in all_cases([1]):
        if case.operator in seen:
            continue
        seen.add(case.operator)
        arguments = case.on_device(device, filled=bench.real_gpu)
        launches = launches_of(partial(case.call, arguments), registry.find(case.operator).kernels)
        names = {"operator": getattr(ex_jit.ops, case.operator), **arguments}
        names |= {f"launch{index}": launch for index, launch in enumerate(launches)}
        statements = {
            "call": f"operator({', '.join(f'{name}={name}' for name in arguments)})",
            "launches": "; ".join(f"launch{index}()" for index in range(len(launches))),
        }
        rivals = {
            name: seconds_per_call(statement, names, calls=CALLS) for name, statement in statements.items()
        }
        rivals["drain"] = lambda: device.synchronize() or 0
        figures = interleave(rivals, rounds=50 if bench.quick else 300)
        work = f"Host time added by ops.{case.operator}"
        yield Row(work=work, measured=figures["call"] - figures["launches"], limit=LIMIT_SECONDS)
