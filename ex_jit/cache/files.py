"""Making files and folders that other users can read whatever the umask, as a service reads an image's."""

import os
import stat
from contextlib import suppress


def make_directory(path: str) -> None:
    try:
        os.mkdir(path)
    except FileExistsError:
        return
    except FileNotFoundError:
        make_directory(os.path.dirname(path))
        try:
            os.mkdir(path)
        except FileExistsError:
            return
    # Some file systems have no modes to change.
    with suppress(OSError):
        os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) | 0o755)


def create(path: str, flags: int, mode: int = 0o666) -> int:
    """Open a file, making it and its folder if need be. The umask decides only who may write it."""
    flags |= os.O_CREAT | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags, mode)
    except FileNotFoundError:
        make_directory(os.path.dirname(path))
        descriptor = os.open(path, flags, mode)
    with suppress(OSError):
        current = stat.S_IMODE(os.fstat(descriptor).st_mode)
        if current & 0o644 != 0o644:
            os.fchmod(descriptor, current | 0o644)
    return descriptor


def remove(path: str) -> None:
    """Remove a file unless someone else already has."""
    with suppress(FileNotFoundError):
        os.unlink(path)
