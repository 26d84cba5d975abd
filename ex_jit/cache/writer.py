"""Adding a file to a cache folder: written aside, counted, then published by one rename.

There is no fsync. What a power cut tears, the checksum refuses.
"""

import errno
import os
import re
import time
from contextlib import suppress

from ex_jit import settings
from ex_jit.cache import entry, files, lock, usage
from ex_jit.cache.folder import Folder
from ex_jit.cache.key import NAME_PATTERN

_ABANDONED_SECONDS = 60.0
_TEMPORARY = re.compile(r"[0-9a-f]{32}\.tmp")
_LOCK = re.compile(f"({NAME_PATTERN}|usage){re.escape(lock.SUFFIX)}")


def try_publish(folder: Folder, path: str, data: bytes, mode: int = 0o666) -> None:
    """Like `publish`, but a failure is a warning."""
    try:
        publish(folder, path, data, mode)
    except OSError as error:
        folder.report_unwritable(error)


def publish(folder: Folder, path: str, data: bytes, mode: int = 0o666) -> None:
    """Make `data` appear at `path` whole, or raise `OSError`."""
    if folder.readonly:
        raise OSError(errno.EROFS, "EX_JIT_CACHE_READONLY names it too")
    cap = settings.cache_max_size()
    if len(data) > entry.MAX_SIZE:
        raise OSError(errno.EFBIG, f"an entry of {len(data)} bytes is over the limit of {entry.MAX_SIZE}")
    if len(data) > cap:
        raise OSError(errno.EFBIG, f"an entry of {len(data)} bytes is over EX_JIT_CACHE_MAX_SIZE, {cap}")
    try:
        _write(folder, path, data, mode, cap)
    except OSError as error:
        # The folder was cleared or replaced meanwhile, which a second try does not notice.
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        _write(folder, path, data, mode, cap)
    remove_leftovers(folder)


def remove_leftovers(folder: Folder, age_seconds: float = _ABANDONED_SECONDS) -> None:
    """Remove the temporary files and free locks, of at least this age, that killed processes left."""
    with suppress(OSError), os.scandir(folder.work) as leftovers:
        for file in leftovers:
            with suppress(OSError):
                if time.time() - file.stat().st_mtime < age_seconds:
                    continue
                if _TEMPORARY.fullmatch(file.name):
                    os.unlink(file.path)
                elif match := _LOCK.fullmatch(file.name):
                    lock.remove_if_free(folder, match[1])


def _write(folder: Folder, path: str, data: bytes, mode: int, cap: int) -> None:
    temporary = f"{folder.work}/{os.urandom(16).hex()}.tmp"
    try:
        with open(files.create(temporary, os.O_WRONLY | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        folder.mark_used(temporary)
        files.make_directory(os.path.dirname(path))
        with usage.locked(folder) as held:
            usage.make_room(folder, held, path, len(data), cap)
            os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
