"""The checked launch at full speed.

After one full check, the kernel's call is replaced by a function generated for its signature. That function
takes what it recognises, and gives everything else, errors included, to the full check:

- A scalar's type is tested inline, and `struct` tests its range.
- An `Array` remembers each (pointer type, stream) it was admitted for under a `Ticket`, so one dict look-up
  checks its device, dtype, alignment and writability, and gives its packed address.
- A launch shape is checked once, and kept as a `Plan` that calls the driver directly.
"""

import struct
from collections.abc import Callable, Sequence
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from ex_jit.backends.contract import Arguments, DirectLaunch
from ex_jit.program import Signature
from ex_jit.runtime import values
from ex_jit.runtime.array import Array
from ex_jit.runtime.lane import Lane
from ex_jit.runtime.packer import Packer
from ex_jit.runtime.pointers import PointerRule
from ex_jit.runtime.shape import check_launch
from ex_jit.runtime.stream import Stream, foreign_handle
from ex_jit.runtime.unit import LoadedKernel
from ex_jit.runtime.view import Unchecked, View

# How each argument is handled. An anchor is an `Array` that is not None, and so settles the device.
VALUE, ANCHOR, ARRAY, TENSOR = "value", "anchor", "array", "tensor"

_MOST_ROUTES, _MOST_PLANS, _MOST_TICKETS = 64, 1024, 64
_MISSING = object()
_NULL = bytes(8)

_TEMPLATE = """
def launch({parameters}*more, grid, block, shared_bytes=0, stream=None, device=None, **options):
    if {scalars_fit}not more:
        # A slot is taken, not shared: the driver reads its bytes without the GIL.
        try:
            slot = idle.pop()
        except IndexError:
            slot = new_slot()
        try:
            plan = slot.plan
            if not (
                (grid is plan.grid or type(grid) is int and grid == plan.grid)
                and (block is plan.block or type(block) is int and block == plan.block)
                and (stream is plan.stream or type(stream) is Stream and stream._lane is plan.own_lane)
                and (shared_bytes is plan.shared or type(shared_bytes) is int and shared_bytes == plan.shared)
                and device is plan.device
                and not options
            ):
                plan = slot.find(grid, block, shared_bytes, stream, device, options)
            {unpack_tickets}
            try:
                pack(slot.data, 0, {remembered})
            except (KeyError, AttributeError):
                pack(slot.data, 0, {admitted})
        except Exception:  # the full check says what is wrong
            pass
        else:
            if plan.lane.direct{still_holds}:
                status = plan.start()[0]
                if status:
                    plan.recover(status)
                idle.append(slot)
                return
        slot.plan = NO_PLAN
        idle.append(slot)
    args = tuple(arg for arg in ({arguments}) if arg is not MISSING) + more
    check_and_launch(
        *args, grid=grid, block=block, shared_bytes=shared_bytes, stream=stream, device=device, **options
    )
"""


class Ticket:
    """Stands for one pointer type on one stream."""

    __slots__ = ("lane", "rule")

    def __init__(self, rule: PointerRule, lane: Lane) -> None:
        self.rule = rule
        self.lane = lane


def ticket_for(rule: PointerRule, lane: Lane) -> Ticket:
    ticket: Ticket = lane.tickets.setdefault(rule, Ticket(rule, lane))
    return ticket


def admit(value: Any, ticket: Ticket) -> bytes:
    """The packed address of an `Array` or bare address that fits. Anything else raises `LookupError`."""
    lane, rule = ticket.lane, ticket.rule
    if type(value) is not Array:
        return _admit_unchecked(value._value if type(value) is Unchecked else None, lane)
    admitted = value._admitted
    if ticket in admitted:
        return admitted[ticket]
    address = value._buffer.address
    fits = value._device is lane.device and rule.takes(value._dtype) and not address % rule.alignment
    if not fits or (value._readonly and not rule.const):
        raise LookupError
    lanes = value._resource.lanes
    if len(admitted) >= _MOST_TICKETS:
        admitted.clear()
        lanes.difference_update([used for used in lanes.copy() if used.retired])
    lanes.add(lane)
    packed = admitted[ticket] = address.to_bytes(8, "little")
    return packed


def _admit_unchecked(value: Any, lane: Lane) -> bytes:
    if type(value) is Array and value._device is lane.device:
        value._resource.lanes.add(lane)
        return value._buffer.address.to_bytes(8, "little")
    if type(value) is View and value.owner is None:
        return value.address.to_bytes(8, "little")
    raise LookupError


class Route(NamedTuple):
    """Where calls with one `stream=` and `device=` went last time.

    `tickets` has a `Ticket` or a tensor's checker for each pointer. `holds()` says whether a route that
    rests on more than the arguments, such as a framework's current stream, is still right.
    """

    kernel: LoadedKernel
    lane: Lane
    tickets: tuple[Any, ...]
    holds: Callable[[], bool] | None


class Plan:
    """A prepared launch over one slot's bytes, with the arguments that it was last found for."""

    __slots__ = (
        "block",
        "device",
        "grid",
        "holds",
        "lane",
        "own_lane",
        "recover",
        "route",
        "shared",
        "start",
        "stream",
        "tickets",
    )

    def __init__(self, route: Route, launch: DirectLaunch) -> None:
        self.route = route
        self.lane, self.tickets, self.holds = route.lane, route.tickets, route.holds
        self.start, self.recover = launch.call, launch.recover
        self.grid: Any = _MISSING
        self.block: Any = _MISSING
        self.shared: Any = _MISSING
        self.stream: Any = _MISSING
        self.device: Any = _MISSING
        self.own_lane: Lane | None = None


_NO_PLAN = Plan.__new__(Plan)
_NO_PLAN.grid = _MISSING


class Slot:
    """The argument bytes of one call in progress, and the plans prepared over them."""

    __slots__ = ("_arguments", "_plans", "_routes", "data", "plan")

    def __init__(self, signature: Signature, routes: dict[Any, Route]) -> None:
        self._arguments = Arguments(signature)
        self._routes = routes
        self._plans: dict[Any, Plan] = {}
        self.data = self._arguments.data
        self.plan = _NO_PLAN

    def find(self, grid: Any, block: Any, shared_bytes: Any, stream: Any, device: Any, options: Any) -> Plan:
        # 4.0 equals 4 as a key, but is no size.
        if not (_is_exact(grid) and _is_exact(block) and type(shared_bytes) is int):
            raise LookupError
        where = _route_key(stream, device)
        route = self._routes[where]
        key: tuple[Any, ...] = (where, grid, block, shared_bytes)
        if options:
            if options.get("cluster") is not None and not _is_exact(options["cluster"]):
                raise LookupError
            key += tuple(options.items())
        plan = self._plans.get(key)
        if plan is None or plan.route is not route:
            plan = self._prepare(route, grid, block, shared_bytes, options)
            self._plans[key] = plan
        if not options:
            plan.grid, plan.block, plan.shared, plan.device = grid, block, shared_bytes, device
            # Holding on to a stream object would keep the stream from ever being destroyed.
            plan.stream = stream if stream is None or type(stream) is int else _MISSING
            plan.own_lane = route.lane if type(stream) is Stream else None
            self.plan = plan
        return plan

    def _prepare(self, route: Route, grid: Any, block: Any, shared_bytes: int, options: Any) -> Plan:
        if not route.lane.direct:
            raise LookupError
        launch = check_launch(route.kernel.entry, route.lane, grid, block, shared_bytes, **options)
        if launch is None:
            raise LookupError
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        return Plan(route, DirectLaunch.of(route.kernel.function.prepare(launch, self._arguments)))


def _is_exact(sizes: Any) -> bool:
    if type(sizes) is not tuple:
        return type(sizes) is int
    for size in sizes:  # noqa: SIM110  (twice as fast as all())
        if type(size) is not int:
            return False
    return True


def _route_key(stream: Any, device: Any) -> tuple[Any, Any]:
    if stream is None:
        return None, device
    return stream._lane if type(stream) is Stream else foreign_handle(stream), device


class FastPath:
    """The generated `launch` for one signature and one way of handling each argument."""

    def __init__(
        self,
        packer: Packer,
        handling: tuple[str, ...],
        conditional: bool,
        check_and_launch: Callable[..., None],
    ) -> None:
        signature = packer.signature
        routes: dict[Any, Route] = {}
        code, layout = _generate(signature, handling, conditional)
        namespace: dict[str, Any] = {
            **{f"convert{index}": convert for index, convert in enumerate(packer.converters)},
            "idle": [],
            "new_slot": lambda: Slot(signature, routes),
            "pack": layout.pack_into,
            "admit": admit,
            "check_and_launch": check_and_launch,
            "Stream": Stream,
            "integer": np.integer,
            "REALS": values.REALS,
            "MISSING": _MISSING,
            "NULL": _NULL,
            "NO_PLAN": _NO_PLAN,
        }
        exec(code, namespace)
        self.launch: Callable[..., None] = namespace.pop("launch")
        self._routes = routes

    def add_route(self, stream: Any, device: Any, route: Route) -> None:
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        key = _route_key(stream, device)
        if self._routes.get(key) != route:
            self._routes[key] = route


@cache
def _generate(
    signature: Signature, handling: Sequence[str], conditional: bool
) -> tuple[CodeType, struct.Struct]:
    layout, guards, tickets, remembered, admitted = "=", [], [], [], []
    offsets = Arguments(signature).offsets
    for index, (parameter, way) in enumerate(zip(signature.parameters, handling, strict=True)):
        arg, ticket = f"arg{index}", f"ticket{index}"
        scalar = parameter.dtype if parameter.kind == "value" and parameter.lanes == 1 else None
        code, first_try = f"{parameter.size}s", None
        if way == VALUE and scalar in values.INTEGER_CODES:
            code, value = values.INTEGER_CODES[scalar], arg
            guards.append(f"(type({arg}) is int or isinstance({arg}, integer))")
        elif way == VALUE and scalar in values.FLOAT_CODES:
            code, value = values.FLOAT_CODES[scalar], arg
            guards.append(f"(type({arg}) is float or isinstance({arg}, REALS))")
        elif way == VALUE:
            value = f"convert{index}({arg})"
        elif way == TENSOR:
            code, value = "Q", f"{ticket}({arg})"
        else:
            unless_null = "" if way == ANCHOR else f"NULL if {arg} is None else "
            first_try, value = (
                f"{unless_null}{arg}._admitted[{ticket}]",
                f"{unless_null}admit({arg}, {ticket})",
            )
        if way != VALUE:
            tickets.append(ticket)
        layout += f"{offsets[index] - struct.calcsize(layout)}x{code}"
        remembered.append(first_try or value)
        admitted.append(value)
    names = [f"arg{index}" for index in range(len(handling))]
    source = _TEMPLATE.format(
        parameters="".join(f"{name}=MISSING, " for name in names) + ("/, " if names else ""),
        arguments="".join(f"{name}, " for name in names),
        scalars_fit="".join(f"{guard} and " for guard in guards),
        unpack_tickets=f"{', '.join(tickets)}, = plan.tickets" if tickets else "",
        remembered=", ".join(remembered),
        admitted=", ".join(admitted),
        still_holds=" and plan.holds()" if conditional else "",
    )
    return compile(source, f"<launch of {signature.name}>", "exec"), struct.Struct(layout)
