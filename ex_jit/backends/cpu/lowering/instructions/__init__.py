"""One file for each family of instructions. Importing a file adds its handlers to `table.py`."""

import functools
import importlib
import pkgutil


@functools.cache
def register_all() -> None:
    for family in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{family.name}")
