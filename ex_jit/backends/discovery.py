"""Finds back ends by device type. Naming a built-in one never searches for plugins."""

from importlib import import_module
from typing import TYPE_CHECKING

from ex_jit.backends.contract import Backend

if TYPE_CHECKING:
    from ex_jit.backends.plugins import Plugin

_BUILT_IN = ("cuda", "cpu", "opencl")

_backends: dict[str, Backend] = {}


def find_backend(device_type: str) -> Backend:
    """The back end of a device type. It starts no driver."""
    if device_type not in _BUILT_IN:
        from ex_jit.backends import plugins

        return plugins.backend_named(device_type, _BUILT_IN)
    if device_type not in _backends:
        _backends.setdefault(device_type, import_module(f"ex_jit.backends.{device_type}").get_backend())
    return _backends[device_type]


def all_backends() -> list[Backend]:
    """The built-in back ends, then those of the plugins that loaded."""
    added = [plugin.backend for plugin in all_plugins() if plugin.backend is not None]
    return [*map(find_backend, _BUILT_IN), *added]


def all_plugins() -> "list[Plugin]":
    """Every plugin that is installed or on the plugin path, whether it loaded or was skipped."""
    from ex_jit.backends import plugins

    return plugins.scan(_BUILT_IN)
