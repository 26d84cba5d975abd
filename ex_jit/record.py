"""Frozen, keyword-only dataclasses that are quick to define.

`dataclass` compiles six methods for each class, which took a third of a warm start. These share one set.
"""

from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field
from typing import Any, ClassVar, NoReturn, dataclass_transform


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class Record:
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclass(init=False, repr=False, eq=False, kw_only=True)(cls)

    def __init__(self, **values: object) -> None:
        state, kind = vars(self), type(self).__name__
        for name, spec in self.__dataclass_fields__.items():
            state[name] = values.pop(name, spec.default)
            if state[name] is MISSING:
                if not callable(spec.default_factory):
                    raise TypeError(f"{kind} needs the keyword argument {name!r}.")
                state[name] = spec.default_factory()
        if values:
            raise TypeError(f"{kind} has no field {min(values)!r}.")

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def __setattr__(self, name: str, _: object = None) -> NoReturn:
        raise FrozenInstanceError(f"{type(self).__name__} is frozen: change {name} with dataclasses.replace.")

    __delattr__ = __setattr__
