"""Loads plugins from entry points and plugin folders, and says why one was skipped."""

import os
import re
import sys
import threading
import types
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata

from ex_jit import log, settings
from ex_jit.backends.contract import API_VERSION, Backend
from ex_jit.compiler.contract import Compiler
from ex_jit.errors import DeviceError

ENTRY_POINT_GROUP = "ex_jit.backends"


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """What became of a plugin: it has either a `backend` or the `problem` for which it was skipped.

    `name` is that of its entry point or file. `device_type` is None if it never got as far as giving one.
    """

    name: str
    origin: str
    device_type: str | None = None
    backend: Backend | None = None
    problem: str | None = None

    def skipped(self, problem: str) -> "Plugin":
        return replace(self, backend=None, problem=problem)

    def explain(self) -> str:
        return f"The plugin {self.name!r} ({self.origin}) was skipped: {self.problem}. Update or remove it."


# Re-entrant, because a plugin may list the devices while it is being imported.
_lock = threading.RLock()
_by_origin: dict[str, Plugin | None] = {}
_named: dict[tuple[str, tuple[str, ...]], Backend] = {}


def backend_named(device_type: str, built_in: Collection[str]) -> Backend:
    """The back end that a plugin gives for this type of device."""
    key = (device_type, settings.plugin_path())
    if key in _named:
        return _named[key]
    plugins = scan(built_in)
    loaded = {plugin.backend.device_type: plugin.backend for plugin in plugins if plugin.backend is not None}
    if device_type in loaded:
        return _named.setdefault(key, loaded[device_type])
    skipped = [plugin for plugin in plugins if plugin.backend is None]
    for plugin in skipped:
        if device_type in (plugin.name, plugin.device_type):
            raise DeviceError(f"There is no device type {device_type!r}. {plugin.explain()}")
    advice = f"Use one of {', '.join([*built_in, *loaded])}, or install the plugin that provides it."
    if skipped:
        names = ", ".join(plugin.name for plugin in skipped)
        advice += f" `ex-jit info` says why these plugins were skipped: {names}."
    raise DeviceError(f"There is no device type {device_type!r}. {advice}")


def scan(built_in: Collection[str]) -> list[Plugin]:
    """All plugins, in order of precedence. Each is imported, and warned about, once in a process."""
    plugins = []
    owners = dict.fromkeys(built_in, "ex-jit itself")
    with _lock:
        for candidate, importer in dict([*_installed(), *_in_folders()]).items():
            plugin = _load_once(candidate, importer)
            if plugin is None:
                continue
            if plugin.backend is not None:
                device_type = plugin.backend.device_type
                owner = owners.setdefault(device_type, plugin.origin)
                if owner != plugin.origin:
                    plugin = plugin.skipped(f"its device type {device_type!r} is already provided by {owner}")
            plugins.append(plugin)
    for plugin in plugins:
        if plugin.backend is None:
            log.warn_once(("plugin", plugin.origin), plugin.explain())
    return plugins


_Importer = Callable[[], object]


def _installed() -> Iterator[tuple[Plugin, _Importer]]:
    found = {}
    for package in metadata.distributions():
        # Asking each package in turn keeps one with damaged metadata from hiding the rest.
        try:
            for entry in package.entry_points.select(group=ENTRY_POINT_GROUP):
                origin = f"entry point {entry.name} = {entry.value} of the package {package.name}"
                found[origin] = (Plugin(name=entry.name, origin=origin), entry.load)
        except (OSError, TypeError, ValueError) as error:
            log.info(f"The entry points of an installed package cannot be read: {error}")
    for origin in sorted(found):
        yield found[origin]


def _in_folders() -> Iterator[tuple[Plugin, _Importer]]:
    for folder in settings.plugin_path():
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            message = f"EX_JIT_PLUGIN_PATH names {folder}, which cannot be listed: {error.strerror}."
            log.warn_once(("plugin folder", folder), f"{message} It takes folders that hold plugin files.")
            continue
        for name in names:
            if name.endswith(".py") and not name.startswith(("_", ".")):
                path = os.path.realpath(os.path.join(folder, name))
                yield Plugin(name=name.removesuffix(".py"), origin=path), partial(_import_file, path)


def _import_file(path: str) -> types.ModuleType:
    """Run the file itself, so that no .pyc is read or written, under a name that shadows no other module."""
    module = types.ModuleType(f"ex_jit_plugin_{len(_by_origin)}")
    module.__file__ = path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    sys.modules[module.__name__] = module
    exec(code, module.__dict__)
    return module


def _load_once(candidate: Plugin, importer: _Importer) -> Plugin | None:
    """None while the plugin is still being imported further up the stack."""
    if candidate.origin not in _by_origin:
        _by_origin[candidate.origin] = None
        try:
            _by_origin[candidate.origin] = _load(candidate, importer)
        except BaseException:
            del _by_origin[candidate.origin]
            raise
    return _by_origin[candidate.origin]


def _load(plugin: Plugin, importer: _Importer) -> Plugin:
    step = "importing it"
    try:
        entry = importer()
        if isinstance(entry, types.ModuleType):
            entry = getattr(entry, "get_backend", None)
        if not callable(entry):
            return plugin.skipped("it has no function get_backend()")
        step = "its get_backend()"
        return _checked(plugin, entry())
    except (Exception, SystemExit) as error:
        return plugin.skipped(f"{step} raised {type(error).__name__}: {str(error).rstrip('.')}")


def _checked(plugin: Plugin, backend: object) -> Plugin:
    if not isinstance(backend, Backend):
        return plugin.skipped(f"its get_backend() returned {backend!r}, not an ex_jit.plugin.Backend")
    device_type = getattr(backend, "device_type", None)
    if isinstance(device_type, str) and device_type:
        plugin = replace(plugin, device_type=device_type)

    version = getattr(backend, "api_version", None)
    if version is None:
        return plugin.skipped(f"it declares no api_version; this ex-jit has version {API_VERSION}")
    if version != API_VERSION:
        return plugin.skipped(
            f"it was written for back-end API version {version!r}, and this ex-jit has version {API_VERSION}"
        )
    if plugin.device_type is None:
        return plugin.skipped("it gives no device type in device_type")
    if not re.fullmatch(r"[a-z0-9_-]+", plugin.device_type):
        return plugin.skipped(
            f"its device type {device_type!r} is not made of lower-case letters, digits, '_' and '-'"
        )
    if not isinstance(getattr(backend, "compiler", None), Compiler):
        return plugin.skipped("its compiler is not an ex_jit.plugin.Compiler")
    return replace(plugin, backend=backend)
