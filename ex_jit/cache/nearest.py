"""Says why a key missed, by comparing it with the most similar entry."""

import os
from collections.abc import Iterable

from ex_jit.cache.entry import DamagedEntry
from ex_jit.cache.folder import Folder, describe_problem
from ex_jit.cache.key import Key, kernel_tag, source_tag, stem_of

_MOST_COMPARED = 200
_MOST_NAMED = 8


def describe_miss(key: Key, folders: list[Folder]) -> str:
    """One or two sentences that name the inputs which differ."""
    nearest: list[str] | None = None
    for folder, name in _candidates(key, folders):
        try:
            found = _differences(key, folder.read(name).key)
        except (DamagedEntry, OSError) as problem:
            if name == key.name or (key.compiler is None and stem_of(name) == key.stem):
                return f"Its entry {folder.entry_path(name)} {describe_problem(problem)}."
            continue
        if nearest is None or len(found) < len(nearest):
            nearest = found
        if len(nearest) <= 1:
            break
    if nearest is None:
        places = ", ".join(folder.root for folder in folders) or "any cache folder"
        return f"There is no entry of a source named {key.source} in {places}."
    if not nearest:
        return "Its entry has only just been written."
    if len(nearest) > _MOST_NAMED:
        nearest = [*nearest[:_MOST_NAMED], f"{len(nearest) - _MOST_NAMED} more inputs differ"]
    return f"Compared with the nearest entry: {'; '.join(nearest)}."


def _differences(wanted: Key, stored: Key) -> list[str]:
    found = []
    if wanted.source != stored.source:
        found.append(_changed("the source's name", wanted.source, stored.source))
    if wanted.kernel != stored.kernel:
        plain = "the non-template kernels"
        found.append(_changed("the kernel", wanted.kernel or plain, stored.kernel or plain))
    if wanted.target != stored.target:
        found.append(_changed("the target", wanted.target, stored.target))
    for label in sorted(wanted.inputs.keys() | stored.inputs.keys()):
        now, before = wanted.inputs.get(label), stored.inputs.get(label)
        if now is None:
            found.append(f"{label} is gone{_aside('it was', before or '')}")
        elif before is None:
            found.append(f"{label} is new{_aside('it is', now)}")
        elif now != before:
            found.append(_changed(label, now, before))
    if wanted.compiler is not None and wanted.compiler != stored.compiler:
        found.append(_changed("the compiler", wanted.compiler, stored.compiler or ""))
    if wanted.compiler is None and not found:
        found.append(f"it was built by {stored.compiler}, whose output this device cannot load")
    return found


def _changed(label: str, now: str, before: str) -> str:
    if _is_digest(now) or _is_digest(before):
        return f"{label} has changed"
    return f"{label} is {now or 'empty'}, and was {before or 'empty'}"


def _aside(verb: str, value: str) -> str:
    return f" ({verb} {value})" if value and not _is_digest(value) else ""


def _is_digest(value: str) -> bool:
    return len(value) >= 32 and not value.strip("0123456789abcdef")


def _candidates(key: Key, folders: Iterable[Folder]) -> list[tuple[Folder, str]]:
    """The source's entries, the likeliest first: by the same inputs, the same kernel, then the latest use."""
    source, kernel = source_tag(key.name), kernel_tag(key.name)
    related = [(folder, name) for folder in folders for name in folder.names() if source_tag(name) == source]
    same_kernel = [(folder, name) for folder, name in related if kernel_tag(name) == kernel]

    def likelihood(candidate: tuple[Folder, str]) -> tuple[bool, int]:
        folder, name = candidate
        try:
            return stem_of(name) == key.stem, os.stat(folder.entry_path(name)).st_mtime_ns
        except OSError:
            return False, 0

    return sorted(same_kernel or related[:_MOST_COMPARED], key=likelihood, reverse=True)[:_MOST_COMPARED]
