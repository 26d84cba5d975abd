"""Decides whether a fully checked call can be repeated on the fast path, and on what conditions."""

from collections.abc import Callable, Sequence
from typing import Any

from ex_jit.runtime import tensors
from ex_jit.runtime.array import Array
from ex_jit.runtime.call import Call
from ex_jit.runtime.codegen import ANCHOR, ARRAY, TENSOR, VALUE
from ex_jit.runtime.fastpath import Route
from ex_jit.runtime.lookup import get_device
from ex_jit.runtime.stream import Stream
from ex_jit.runtime.tickets import ticket_for
from ex_jit.runtime.view import Unchecked


def route_of(
    call: Call, args: Sequence[Any], stream: Any, device: Any
) -> tuple[tuple[str, ...], Route] | None:
    """How to handle each argument, and where the call goes; None if it needs the full check every time."""
    lane, packer = call.lane, call.kernel.packer
    handling: list[str] = []
    tickets: list[Any] = []
    for index, (rule, value) in enumerate(zip(packer.rules, args, strict=True)):
        view = call.views.get(index)
        array = value._value if isinstance(value, Unchecked) else value
        if rule is None or (view is None and array is not None):
            handling.append(VALUE)
        elif view is None or view.owner is None or isinstance(array, Array):
            handling.append(ANCHOR if type(value) is Array and ANCHOR not in handling else ARRAY)
            tickets.append(ticket_for(rule, lane))
        elif view.producer is lane and tensors.is_tensor(array):
            handling.append(TENSOR)
            tickets.append(tensors.checker(value, rule.alignment))
        else:
            return None

    home: object = lane.device if ANCHOR in handling else None
    conditions: list[Callable[[], bool]] = []
    if TENSOR in handling:
        first = handling.index(TENSOR)
        home = tensors.home(args[first])
        conditions.append(tensors.is_current(call.views[first].owner, lane))
    elif home is None and device is None and not isinstance(stream, Stream):
        conditions.append(lambda: get_device() is lane.device)
    if lane.foreign is not None:
        conditions.append(lambda: not lane.is_captured_by_others())
    return tuple(handling), Route(home, call.kernel, lane, tuple(tickets), _all_of(conditions))


def _all_of(conditions: list[Callable[[], bool]]) -> Callable[[], bool] | None:
    if len(conditions) < 2:
        return conditions[0] if conditions else None
    first, second = conditions
    return lambda: first() and second()
