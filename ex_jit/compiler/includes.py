"""Follows a source's includes, and reads every header of the user's that it may reach.

Each include is then rewritten to the name under which its header is handed to the compiler, which
therefore never searches the user's folders and sees only the bytes that were hashed. A header that is not
found is left for the compiler to find in its toolkit, whose version stands for its content.
"""

import errno
import os
from collections import deque

from ex_jit.compiler.contract import Snapshot, Source
from ex_jit.compiler.directives import Site, find_sites, join_spliced_includes
from ex_jit.compiler.reader import clean_text, digest, encode_text, read_file, safe_name
from ex_jit.errors import CompileError

MAX_DEPTH = 200
MAX_HEADERS = 10_000
MAX_TOTAL_BYTES = 256 << 20

# Put before a name that was not found, so that the compiler cannot find it either.
ABSENT = "absent:"

_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, 0)
_PATH_OPTIONS = {
    "-I": "folder",
    "--include-path": "folder",
    "-isystem": "folder",
    "--system-include": "folder",
    "-include": "header",
    "--pre-include": "header",
}


class File:
    """A file that was reached. `folder` is None unless it is on disk; `root` indexes its include folder."""

    __slots__ = ("depth", "folder", "name", "root", "text")

    def __init__(self, name: str, text: bytes, folder: str | None, root: int, depth: int) -> None:
        self.name, self.text, self.folder, self.root, self.depth = name, text, folder, root, depth


class IncludeWalk:
    def __init__(self, source: Source, main: str, text: bytes) -> None:
        self._source = source
        self._options, folders, self._pre_includes = _split_options(source.options)
        self._roots = [os.path.join(source.directory, folder) for folder in (*source.include_dirs, *folders)]
        self._in_memory = {os.path.normpath(name): text for name, text in source.headers.items()}
        self._main = File(main, text, source.path and os.path.dirname(source.path), -1, 0)
        self._files = {main: self._main}
        # By path on disk, or by name in `headers`; None where there is no such file.
        self._seen: dict[tuple[str, str], File | None] = {}
        self._real_folders: dict[str, str] = {}
        self._total_bytes = len(text)
        self._pending = deque([self._main])
        self._inputs: dict[str, str] = {}
        self._lookups: list[str] = []
        self._computed: list[tuple[File, Site, bytes]] = []
        self._aliases: dict[str, str] = {}
        if source.path is not None:
            self._seen["disk", os.path.realpath(source.path)] = self._main

    def snapshot(self, inputs: dict[str, str]) -> Snapshot:
        pre_includes = tuple(map(self._pre_include, self._pre_includes))
        while self._pending:
            while self._pending:
                self._rewrite(self._pending.popleft())
            if self._computed:
                self._follow_macros()

        inputs = inputs | self._inputs
        if self._options:
            inputs["options"] = repr(list(self._options))
        if pre_includes:
            inputs["pre-includes"] = repr(list(pre_includes))
        if self._lookups:
            inputs["include lookups"] = digest(repr((self._lookups, sorted(self._aliases.items()))).encode())
        return Snapshot(
            source=self._source,
            main=self._main.name,
            files={name: file.text for name, file in self._files.items()},
            inputs=inputs,
            aliases=self._aliases,
            options=self._options,
            pre_includes=pre_includes,
        )

    def _pre_include(self, path: str) -> str:
        found = (
            self._from_memory(path, self._main)
            or self._from_disk(self._source.directory, path, os.path.basename(path), -1, self._main)
            or self._find(f'"{path}"', self._main)
        )
        return _spell(found, path)

    def _rewrite(self, file: File) -> None:
        text = join_spliced_includes(file.text)
        pieces = []
        copied = 0
        for site in find_sites(text):
            if site.operand is None:
                self._computed.append((file, site, text))
                self._lookups.append("")
                continue
            spelling = site.operand[1:-1]
            found = self._find(site.operand, file, site.is_next)
            name = _spell(found, spelling)
            self._lookups.append(name)
            if found or name != spelling or site.is_next:
                directive = f"__has_include(<{name}>" if site.is_test else f"#include <{name}>"
                splices = b"\\\n" * text.count(b"\n", site.start, site.end)
                pieces += [text[copied : site.start], directive.encode(), splices]
                copied = site.end
        file.text = b"".join([*pieces, text[copied:]]) if pieces else text

    def _follow_macros(self) -> None:
        from ex_jit.compiler.macros import Macros

        texts = {file: file.text for file in self._files.values()}
        macros = Macros(texts.values(), self._source.defines, self._options)
        sites = [(file, site, macros.operand_at(text, site)) for file, site, text in self._computed]
        for _, site, text in self._computed:
            if site.is_test and (wrapper := macros.defined_at(text, site)):
                sites += [(file, site, use) for file in texts for use in macros.uses(wrapper, texts[file])]

        for file, site, expression in sites:
            for operand in macros.header_names(expression, file.name):
                found = self._find(operand, file, site.is_next)
                if found and self._aliases.setdefault(operand[1:-1], found.name) != found.name:
                    raise CompileError(
                        f"Macros in {self._source.name} include {operand}, which means both "
                        f"{self._aliases[operand[1:-1]]} and {found.name}. Rename one, or include it by name."
                    )

    def _find(self, operand: str, includer: File, is_next: bool = False) -> File | None:
        spelling = operand[1:-1]
        is_quoted = operand[0] == '"' and not is_next
        beside = os.path.join(os.path.dirname(includer.name), spelling)
        if self._in_memory and not is_next:
            if is_quoted and includer.folder is None and (found := self._from_memory(beside, includer)):
                return found
            if found := self._from_memory(spelling, includer):
                return found
        if spelling.startswith("/"):
            return self._from_disk("/", spelling, os.path.basename(spelling), -1, includer)

        places = [(root, spelling, index) for index, root in enumerate(self._roots)]
        if is_next:
            del places[: includer.root + 1]
        if is_quoted and includer.folder is not None:
            places.insert(0, (includer.folder, beside, includer.root))
        if is_quoted and self._main.folder is not None:
            places.append((self._main.folder, spelling, -1))
        for folder, name, root in places:
            if found := self._from_disk(folder, spelling, name, root, includer):
                return found
        return None

    def _from_memory(self, spelling: str, includer: File) -> File | None:
        name = os.path.normpath(spelling)
        if name in self._in_memory and ("memory", name) not in self._seen:
            text = encode_text(self._in_memory[name], f"The header {name}")
            self._seen["memory", name] = self._add(name, text, None, -1, includer)
        return self._seen.get(("memory", name))

    def _from_disk(self, folder: str, spelling: str, name: str, root: int, includer: File) -> File | None:
        folder, base = os.path.split(os.path.join(folder, spelling))
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder) if os.path.isdir(folder) else ""
        if not (folder := self._real_folders[folder]):
            return None
        path = f"{folder}/{base}"
        if ("disk", path) not in self._seen:
            # One file under two paths must stay one file, for `#pragma once`.
            real = os.path.realpath(path) if os.path.islink(path) else path
            if ("disk", real) not in self._seen:
                text = _read_header(real, name)
                found = None if text is None else self._add(name, text, folder, root, includer)
                self._seen["disk", real] = found
            self._seen["disk", path] = self._seen["disk", real]
        return self._seen["disk", path]

    def _add(self, name: str, text: bytes, folder: str | None, root: int, includer: File) -> File:
        self._total_bytes += len(text)
        for amount, limit, what in (
            (includer.depth + 1, MAX_DEPTH, "levels of nested includes (the depth limit)"),
            (len(self._files), MAX_HEADERS, "headers (the count limit)"),
            (self._total_bytes, MAX_TOTAL_BYTES, "bytes of headers (the size limit)"),
        ):
            if amount > limit:
                raise CompileError(
                    f"{self._source.name} reaches more than {limit:,} {what}, at {name} in {includer.name}. "
                    "Include only the headers that its kernels need."
                )

        unique = plain = safe_name(name)
        copies = 1
        while unique in self._files:
            copies += 1
            unique = f"({copies})/{plain}"
        file = self._files[unique] = File(unique, text, folder, root, includer.depth + 1)
        self._inputs[f"header {unique}"] = digest(text)
        self._pending.append(file)
        return file


def _read_header(path: str, name: str) -> bytes | None:
    """A header that cannot be used becomes an `#error`, since its include may lie under a false `#if`."""
    try:
        return clean_text(read_file(path), name)
    except ValueError:
        return None
    except OSError as error:
        if error.errno in _NOT_THERE:
            return None
        problem = f"Cannot read {name}: {error.strerror}. Make it readable."
    except CompileError as error:
        problem = str(error).replace(path, name)
    return f'#error "{problem}"\n'.encode(errors="replace")


def _spell(found: File | None, spelling: str) -> str:
    """The `./` keeps a user's helpers.h apart from the one that a toolkit header includes."""
    if found:
        return f"./{found.name}"
    return ABSENT + spelling if spelling.startswith((".", "/")) else spelling


def _split_options(options: tuple[str, ...]) -> tuple[tuple[str, ...], list[str], list[str]]:
    """The options that hold no path, the include folders, and the headers to include first."""
    others = []
    paths: dict[str, list[str]] = {"folder": [], "header": []}
    remaining = iter(options)
    for option in map(str.strip, remaining):
        flag = next((flag for flag in _PATH_OPTIONS if option.startswith(flag)), None)
        if flag is None:
            others.append(option)
        elif path := option.removeprefix(flag).removeprefix("=").strip() or next(remaining, ""):
            paths[_PATH_OPTIONS[flag]].append(path.strip('"'))
        else:
            raise CompileError(f"The option {flag} needs a {_PATH_OPTIONS[flag]}. Write it as {flag}=PATH.")
    return tuple(others), paths["folder"], paths["header"]
