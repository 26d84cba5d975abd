"""The bundle format, version 1: a POSIX tar archive, plain or gzipped.

    ex-jit-bundle.json                   {"entries": <count>, "version": 1}
    v1/entries/<2 digits>/<name>.entry   sorted by name

Members have no owner and no time, so equal entries give equal bundles. Their paths are those of a cache
folder, so an unpacked bundle is a read-only layer. The reader never uses a member's path as a path.
"""

import errno
import gzip
import io
import json
import os
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, NamedTuple, cast

from ex_jit import log
from ex_jit.cache import entry, files
from ex_jit.cache.entry import DamagedEntry, Entry
from ex_jit.cache.folder import ENTRY_SUFFIX, Folder
from ex_jit.cache.key import NAME_PATTERN
from ex_jit.errors import ExJitError

VERSION = 1
MANIFEST = "ex-jit-bundle.json"

_GZIP_MAGIC = b"\x1f\x8b"
_TAR_MAGIC = b"ustar"
_TAR_MAGIC_OFFSET = 257
_OTHER_FORMATS = (".zip", ".xz", ".bz2", ".zst")
_MOST_METADATA = 1 << 20
_MOST_REFUSED = 1000
_LAYOUT = Folder("")
_MEMBER = re.compile(f"{_LAYOUT.entries}/[0-9a-f]{{2}}/({NAME_PATTERN}){re.escape(ENTRY_SUFFIX)}")


class Refused(NamedTuple):
    """A member that is no whole entry. `reason` completes "The member ..."."""

    member: str
    reason: str


class _Unreadable(Exception):
    """The rest of the archive cannot or should not be read. The message completes "The bundle ..."."""


class _RationedStream:
    """Stops `tarfile` from reading into memory whatever size an extended header claims."""

    def __init__(self, stream: IO[bytes] | gzip.GzipFile) -> None:
        self._stream = stream
        self.ration = _MOST_METADATA

    def read(self, size: int) -> bytes:
        if self.ration < 0:
            raise _Unreadable(f"has a header of more than {_MOST_METADATA >> 20} MiB")
        self.ration -= size
        return self._stream.read(size)


def write(path: str, count: int, entries: Iterable[Entry]) -> None:
    """Write `count` entries, gzipped if the name ends in .gz or .tgz. A failure leaves `path` as it was."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(errno.EINVAL, "It is not a regular file")
    if os.path.exists(path) and os.path.getsize(path) and not _is_archive(path):
        raise OSError(errno.EEXIST, "It would replace a file that is no bundle")
    if path.lower().endswith(_OTHER_FORMATS):
        log.warn(f"{path} is a plain tar archive, whatever its name says. End it in .tgz to compress it.")
    compressed = path.lower().endswith((".gz", ".tgz"))
    path = os.path.realpath(path)
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            _write_members(file, count, entries, compressed=compressed)
        os.replace(temporary, path)
    finally:
        files.remove(temporary)


def read(path: str) -> Iterator[Entry | Refused]:
    """Each member, verified. Raises `ExJitError` on finding that this is no whole bundle."""
    with open(path, "rb") as file:
        compressed = file.peek(2).startswith(_GZIP_MAGIC)
        try:
            yield from _read_members(_RationedStream(gzip.GzipFile(fileobj=file) if compressed else file))
        except _Unreadable as problem:
            reason = str(problem)
        except (
            tarfile.TarError,
            gzip.BadGzipFile,
            zlib.error,
            EOFError,
            ValueError,
            RecursionError,
        ) as error:
            reason = f"is cut short, damaged or no tar archive ({error})"
        else:
            return
    raise ExJitError(f"The bundle {path} {reason}. Make it again with `ex-jit cache export`.")


def _is_archive(path: str) -> bool:
    """By its first bytes alone, so that a damaged bundle can be replaced."""
    with open(path, "rb") as file:
        head = file.read(tarfile.BLOCKSIZE)
    return head.startswith(_GZIP_MAGIC) or head.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET)


def _write_members(file: IO[bytes], count: int, entries: Iterable[Entry], *, compressed: bool) -> None:
    with ExitStack() as stack:
        if compressed:
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)))
        tar = stack.enter_context(tarfile.open(fileobj=file, mode="w|", format=tarfile.USTAR_FORMAT))

        def add(name: str, data: bytes) -> None:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))

        add(MANIFEST, json.dumps({"entries": count, "version": VERSION}).encode() + b"\n")
        for item in entries:
            add(_LAYOUT.entry_path(item.key.name), item.data)


def _read_members(stream: _RationedStream) -> Iterator[Entry | Refused]:
    promised, seen, refused, refused_bytes = None, 0, 0, 0
    with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|") as tar:
        for member in tar:
            name = member.name.removeprefix("./")
            limit = _MOST_METADATA if name == MANIFEST else entry.MAX_SIZE
            if not 0 <= member.size <= limit:
                raise _Unreadable(
                    f"has a member {name!r} of {member.size:,} bytes, and the limit is {limit >> 20} MiB"
                )
            stream.ration = member.size + _MOST_METADATA
            if member.isdir():
                continue
            if name == MANIFEST:
                promised = _read_manifest(_contents(tar, member) or b"")
                continue
            seen += 1
            item = _verify(tar, member, name)
            yield item
            if isinstance(item, Refused):
                refused, refused_bytes = refused + 1, refused_bytes + member.size
                if refused >= _MOST_REFUSED or refused_bytes >= entry.MAX_SIZE:
                    raise _Unreadable("holds too much that is not entries")
    if promised is None:
        raise _Unreadable(f"has no {MANIFEST}")
    if seen < promised:
        raise _Unreadable(f"is cut short: it holds {seen} of its {promised} entries")


def _verify(tar: tarfile.TarFile, member: tarfile.TarInfo, name: str) -> Entry | Refused:
    match = _MEMBER.fullmatch(name)
    if match is None:
        return Refused(name, "is not named like an entry")
    data = _contents(tar, member)
    if data is None:
        return Refused(name, "is not a regular file")
    try:
        return entry.decode(match[1], data)
    except DamagedEntry as damage:
        return Refused(name, str(damage))


def _contents(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes | None:
    file = tar.extractfile(member) if member.isfile() and not member.issparse() else None
    return file.read() if file else None


def _read_manifest(data: bytes) -> int:
    """The number of entries."""
    try:
        fields = json.loads(data)
        if fields["version"] != VERSION:
            raise _Unreadable(f"has format version {fields['version']!r}, and this ex-jit reads {VERSION}")
        return int(fields["entries"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise _Unreadable(f"has a damaged {MANIFEST}") from None
