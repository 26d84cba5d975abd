"""Checks a call's arguments against a kernel's signature, and lays out their bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ex_jit.backends.contract import Arguments
from ex_jit.errors import ArgumentError
from ex_jit.program import Signature
from ex_jit.runtime import pointers, values
from ex_jit.runtime.lane import Lane
from ex_jit.runtime.values import Mismatch
from ex_jit.runtime.view import Unchecked, View
from ex_jit.runtime.views import try_view


class Packer:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.rules = [pointers.rule_for(parameter) for parameter in signature.parameters]
        self.converters = [values.converter(parameter) for parameter in signature.parameters]

    def pack(self, args: Sequence[Any], lane: Lane) -> tuple[Arguments, dict[int, View]]:
        """The arguments' bytes, and the arrays among them by position. Host arrays' addresses are left 0."""
        parameters = self.signature.parameters
        if len(args) != len(parameters):
            missing = f"; {parameters[len(args)]} is missing" if len(args) < len(parameters) else ""
            raise ArgumentError(
                f"{self.signature} takes {len(parameters)} arguments, but got {len(args)}{missing}."
            )
        arguments = Arguments(self.signature)
        views = {}
        for index, value in enumerate(args):
            try:
                if not self._is_pointer(index, value):
                    _put(arguments, index, self.converters[index](value))
                elif (view := self._check_pointer(index, value, lane)) is not None:
                    views[index] = view
                    if not view.on_host:
                        put_address(arguments, index, view.address)
            except (Mismatch, ArgumentError) as reason:
                which = f"Argument {index + 1} ({parameters[index]}) of {self.signature}"
                raise ArgumentError(f"{which}: {str(reason).rstrip('.')}.") from None
        return arguments, views

    def may_write(self, index: int, view: View) -> bool:
        rule = self.rules[index]
        return rule is not None and not rule.const and not view.readonly

    def _is_pointer(self, index: int, value: Any) -> bool:
        if self.signature.parameters[index].kind == "opaque":
            is_value = isinstance(value, int | float | np.generic | bytes | bytearray)
            return self.rules[index] is not None and not is_value
        return self.rules[index] is not None

    def _check_pointer(self, index: int, value: Any, lane: Lane) -> View | None:
        if value is None or (isinstance(value, Unchecked) and value._value is None):
            return None
        view = try_view(value, lane)
        if view is None:
            advice = "Check the order of the arguments; a bare address goes in ex_jit.unchecked()"
            if isinstance(value, list | tuple):
                advice = "Make one with np.array() or device.array()"
            raise Mismatch(f"expected an array or None, got {values.describe(value)}. {advice}")
        rule = self.rules[index]
        assert rule is not None
        is_prebuilt_input = view.readonly and self.signature.parameters[index].kind == "opaque"
        if isinstance(value, Unchecked | View):
            if view.dtype.hasobject:
                raise Mismatch("an array of Python objects cannot be given to a kernel. Use numbers")
        elif is_prebuilt_input:
            pointers.ANY_INPUT.check(view)
        else:
            rule.check(view)
        return view


def put_address(arguments: Arguments, index: int, address: int) -> None:
    _put(arguments, index, address.to_bytes(8, "little"))


def _put(arguments: Arguments, index: int, data: bytes) -> None:
    offset = arguments.offsets[index]
    arguments.data[offset : offset + len(data)] = data
