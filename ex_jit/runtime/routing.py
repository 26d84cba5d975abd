"""Decides whether a fully checked call can be repeated on the fast path, and on what conditions."""

from collections.abc import Callable, Sequence
from typing import Any

from ex_jit.runtime import tensors
from ex_jit.runtime.array import Array
from ex_jit.runtime.call import Call
from ex_jit.runtime.fastpath import ANCHOR, ARRAY, TENSOR, VALUE, Route, ticket_for
from ex_jit.runtime.lookup import get_device
from ex_jit.runtime.stream import Stream
from ex_jit.runtime.view import Unchecked


def route_of(
    call: Call, args: Sequence[Any], stream: Any, device: Any
) -> tuple[tuple[str, ...], Route] | None:
    """How to handle each argument, and where the call goes; None if it needs the full check every time."""
    lane, packer = call.lane, call.kernel.packer
    handling: list[str] = []
    tickets: list[Any] = []
    conditions: dict[str, Callable[[], bool]] = {}
    for index, (rule, value) in enumerate(zip(packer.rules, args, strict=True)):
        view = call.views.get(index)
        if rule is None or (view is None and value is not None and not isinstance(value, Unchecked)):
            handling.append(VALUE)
        elif view is None or view.owner is None or isinstance(view.owner, Array):
            anchors = type(value) is Array and ANCHOR not in handling
            handling.append(ANCHOR if anchors else ARRAY)
            tickets.append(ticket_for(rule, lane))
        elif view.producer is lane and tensors.is_tensor(
            value._value if isinstance(value, Unchecked) else value
        ):
            handling.append(TENSOR)
            tickets.append(tensors.checker(value, rule.alignment))
            conditions["stream"] = tensors.is_current(view.owner, lane)
        else:
            return None
    if not (ANCHOR in handling or TENSOR in handling or device is not None or isinstance(stream, Stream)):
        conditions["device"] = lambda: get_device() is lane.device
    if lane.foreign is not None:
        conditions["capture"] = lambda: not lane.is_captured_by_others()
    return tuple(handling), Route(call.kernel, lane, tuple(tickets), _all_of(list(conditions.values())))


def _all_of(conditions: list[Callable[[], bool]]) -> Callable[[], bool] | None:
    if len(conditions) < 2:
        return conditions[0] if conditions else None
    first, second = conditions
    return lambda: first() and second()
