"""The way from an `ops` function to its operator's launches."""

from collections.abc import Sequence
from typing import Any

from ex_jit.errors import ArgumentError
from ex_jit.ops._arrays import as_argument, describe
from ex_jit.ops._layout import Layout, require
from ex_jit.ops._operator import Operator, Plan
from ex_jit.registry import default_registry
from ex_jit.runtime.array import Array
from ex_jit.runtime.stream import Stream
from ex_jit.runtime.views import as_kind_of, new_array, stream_for

# Each token count has a plan, so the number kept needs a limit. Making one again takes microseconds.
_MOST_PLANS = 4096


class Caller:
    """Checks each new combination of layouts and options once, and keeps the plan."""

    def __init__(self, operator: type[Operator]) -> None:
        self._operator = operator
        self._plans: dict[object, tuple[Plan, Stream]] = {}

    def call(self, stream: Any, arrays: Sequence[Any], options: Sequence[Any] = ()) -> Sequence[Any]:
        """Queue the operator and return its results, as arrays of the kind of the first argument."""
        if type(arrays[0]) is not Array:
            return self._call_in_full(stream, arrays, options)
        try:
            layouts = [None if array is None else array._layout for array in arrays]
            # 8 and 8.0 are equal keys, but only one is a valid size.
            plan, queue = self._plans[(*layouts, *options, *map(type, options))]
        except (AttributeError, KeyError, TypeError):
            return self._call_in_full(stream, arrays, options)
        if stream is not None:
            queue = stream if type(stream) is Stream else stream_for(arrays, stream)
        if not plan.results and not plan.scratch:
            plan.launch(queue, *arrays)
            return ()
        return self._launch(plan, queue, arrays[0], arrays)

    def _call_in_full(self, stream: Any, arrays: Sequence[Any], options: Sequence[Any]) -> Sequence[Any]:
        try:
            for name, array in zip(self._operator.arrays, arrays, strict=True):
                require(
                    array is not None or self._operator.form.may_be_null(name), f"{name} must not be None."
                )
            queue = stream_for(arrays, stream)
            named = zip(self._operator.arrays, arrays, strict=True)
            arguments = [None if array is None else as_argument(name, array, queue) for name, array in named]
            plan = self._plan(queue, arguments, options)
        except ArgumentError as error:
            raise self._operator.refusal(error) from None
        return [as_kind_of(arrays[0], result) for result in self._launch(plan, queue, arrays[0], arguments)]

    def _plan(self, queue: Stream, arguments: Sequence[Any], options: Sequence[Any]) -> Plan:
        if all(argument is None or type(argument) is Array for argument in arguments):
            facts: list[object] = [None if array is None else array._layout for array in arguments]
        else:
            facts = [queue.device, *map(_facts_of, arguments)]
        key = (*facts, *options, *map(type, options))
        try:
            return self._plans[key][0]
        except (KeyError, TypeError):
            pass
        named = zip(self._operator.arrays, arguments, strict=True)
        layouts = [None if argument is None else describe(name, argument, queue) for name, argument in named]
        hardware = queue.device.hardware
        plan = self._operator.tuned_for(hardware).plan(*layouts, *options)
        if hardware.platform != self._operator.platform:
            plan = self._handed_to_engine(plan, layouts, hardware.platform)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[key] = plan, stream_for((), None, queue.device)
        return plan

    def _handed_to_engine(self, plan: Plan, layouts: Sequence[Layout | None], platform: str) -> Plan:
        """Another platform has the operator if its engine has a factor of that name, with the generic call."""
        operator, dims = self._operator, plan.dims
        contiguous = all(layout is None or layout.is_dense_from(0) for layout in layouts)
        if dims is None or not contiguous:
            raise ArgumentError(
                f"on the platform {platform!r}, only calls that `{operator.form.text}` can express are "
                "possible. Pass contiguous arrays, and leave the other options at their defaults."
            )

        def launch(stream: Stream, *arguments: Any) -> None:
            named = dict(zip((*operator.arrays, *plan.results), arguments, strict=True))
            output, input, *aux = operator.form.arrange(named)
            default_registry().dispatch(operator.name, output, input, aux, dims, stream)

        return Plan(launch, plan.results)

    @staticmethod
    def _launch(plan: Plan, queue: Stream, like: Any, arguments: Sequence[Any]) -> list[Any]:
        results = [new_array(like, shape, dtype, queue) for shape, dtype in plan.results.values()]
        scratch = [new_array(like, shape, dtype, queue) for shape, dtype in plan.scratch]
        plan.launch(queue, *arguments, *results, *scratch)
        return results


def _facts_of(argument: Any) -> object:
    if argument is None or isinstance(argument, Array):
        return None if argument is None else argument._layout
    return argument.shape, argument.strides, argument.dtype, argument.readonly
