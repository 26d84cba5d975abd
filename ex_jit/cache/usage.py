"""What a cache folder holds, and keeping that under the size cap.

Writers keep a running total, so that a write need not list the folder. They count afresh when the total
passes the cap, and then free a tenth of it; and after as many writes as there were files, which mends a
total that drifted. Both spread a cost in proportion to the files over writes in the same proportion.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ex_jit.cache import files
from ex_jit.cache.folder import ENTRY_SUFFIX, HOST_SUFFIX, Folder
from ex_jit.cache.key import NAME_PATTERN
from ex_jit.cache.lock import Lock

_LOCK_TIMEOUT = 60.0
_RECORD = b"1 %020d %020d\n"
RECORD_SIZE = len(_RECORD % (0, 0))


class StoredFile(NamedTuple):
    """Sorts with the least recently used first."""

    used_ns: int
    size: int
    path: str

    @property
    def name(self) -> str:
        return os.path.splitext(os.path.basename(self.path))[0]


def stored_entries(folder: Folder) -> list[StoredFile]:
    return list(_scan(folder.entries, NAME_PATTERN + re.escape(ENTRY_SUFFIX)))


def stored_host_code(folder: Folder) -> list[StoredFile]:
    return list(_scan(folder.host, "[0-9a-f]{40}" + re.escape(HOST_SUFFIX)))


def stored_files(folder: Folder) -> list[StoredFile]:
    return stored_entries(folder) + stored_host_code(folder)


def locked(folder: Folder) -> Lock:
    """Held by whoever adds or removes files."""
    return Lock(folder, "usage", _LOCK_TIMEOUT)


def make_room(folder: Folder, lock: Lock, path: str, size: int, cap: int) -> None:
    """Count a file that is about to appear at `path`, and evict what must go for it."""
    total, writes_left = _read_total(folder)
    with suppress(FileNotFoundError):
        total -= os.stat(path).st_size
    room = cap - size - RECORD_SIZE
    if total > room or writes_left == 0:
        with lock.heartbeat():
            others = [file for file in stored_files(folder) if file.path != path]
            kept = evict(others, room, slack=cap // 10)
        total, writes_left = sum(file.size for file in kept), len(kept) + 1
    _write_total(folder, max(total, 0) + size, writes_left - 1)


def evict(stored: Iterable[StoredFile], room: int, slack: int = 0) -> list[StoredFile]:
    """Remove the least recently used files until the rest fit in `room`, and return the rest.

    If any had to go, more follow for as long as no more than `slack` bytes are left free.
    """
    kept = sorted(stored, reverse=True)
    total = sum(file.size for file in kept)
    floor = room - slack if total > room else total
    while kept and (total > room or total - kept[-1].size >= floor):
        oldest = kept.pop()
        files.remove(oldest.path)
        total -= oldest.size
    return kept


def forget_total(folder: Folder) -> None:
    """Make the next writer count afresh."""
    files.remove(folder.usage)


def _scan(directory: str, pattern: str) -> Iterator[StoredFile]:
    is_ours = re.compile(pattern).fullmatch
    for shard in _children(directory):
        if len(shard.name) != 2 or not shard.is_dir(follow_symlinks=False):
            continue
        for file in _children(shard.path):
            if file.name.startswith(shard.name) and is_ours(file.name) and file.is_file():
                try:
                    status = file.stat()
                except FileNotFoundError:
                    continue
                yield StoredFile(status.st_mtime_ns, status.st_size, file.path)


def _children(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as children:
            return list(children)
    except FileNotFoundError:
        return []


def _read_total(folder: Folder) -> tuple[int, int]:
    """The bytes stored, and how many more writes may trust that."""
    try:
        with open(folder.usage, "rb", buffering=0) as file:
            record = re.fullmatch(rb"1 (\d{20}) (\d{20})\n", file.read(RECORD_SIZE))
    except OSError:
        record = None
    return (int(record[1]), int(record[2])) if record else (0, 0)


def _write_total(folder: Folder, total: int, writes_left: int) -> None:
    try:
        descriptor = files.create(folder.usage, os.O_WRONLY)
    except PermissionError:
        # It is another user's, in a shared folder.
        forget_total(folder)
        descriptor = files.create(folder.usage, os.O_WRONLY)
    try:
        os.write(descriptor, _RECORD % (total, writes_left))
    finally:
        os.close(descriptor)
