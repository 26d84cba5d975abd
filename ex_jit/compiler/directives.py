"""Finds the places where C source text names a header, whichever way its `#if`s go."""

import re
from collections.abc import Iterator

# Every branch begins with a plain character, which lets the regular expression engine skip ahead.
COMMENT = rb"//[^\n]*+(?:(?<=\\)\n[^\n]*+)*+|/\*[^*]*+(?:\*(?!/)[^*]*+)*+(?:\*/)?"
LITERAL = (
    rb'"(?<=R")(?P<delimiter>[^\s()\\"]{0,16})\(.*?(?:\)(?P=delimiter)"|\Z)'
    rb'|"(?:[^"\\\n]|\\.)*+"?'
    rb"|'(?<![0-9a-fA-F]')(?:[^'\\\n]|\\.){1,10}'"
)
_TOKEN = re.compile(
    COMMENT + b"|" + LITERAL + rb"|\#[ \t]*(?:include(?:_next)?\b|(?=/\*))|%:|__has_include(?:_next)?\b",
    re.DOTALL,
)
_PLAIN_SITE = re.compile(rb'#[ \t]*(include)[ \t]*(<[^>\n]*>|"[^"\n]*")')
_GAP = rb"(?:[ \t\f\v]|/\*.*?\*/)*+"
_ANY_SITE = (
    rb"(?:\#|%:|__has_)" + _GAP + rb"(include(?:_next)?)\b" + _GAP + rb"(?:\(" + _GAP + rb")?"
    rb'(<[^>\n]*>|"[^"\n]*")?'
)


class Site:
    """An `#include` or `__has_include` at `text[start:end]`.

    `operand` is the header's name with its brackets or quotes, or None where a macro gives it; the macro
    then begins at `end`.
    """

    __slots__ = ("end", "is_next", "is_test", "operand", "start")

    def __init__(self, match: re.Match[bytes]) -> None:
        self.start, self.end = match.span()
        self.is_test = match[0].startswith(b"_")
        self.is_next = match[1] == b"include_next"
        self.operand = match[2].decode() if match[2] else None


def join_spliced_includes(text: bytes) -> bytes:
    """Put each directive that names a header on one line. Blank lines keep the numbering."""
    pieces = []
    copied = 0
    splice = text.find(b"\\\n")
    while splice >= 0:
        start = text.rfind(b"\n", 0, splice) + 1
        end = splice + 1
        while end > 0 and text[end - 1] == ord("\\"):
            end = text.find(b"\n", end + 1)
        end = len(text) - 1 if end < 0 else end
        line = text[start:end].replace(b"\\\n", b"")
        if b"include" in line and line.lstrip().startswith((b"#", b"%:")):
            pieces += [text[copied:start], line, b"\n" * text.count(b"\n", start, end)]
            copied = end
        splice = text.find(b"\\\n", end)
    return b"".join([*pieces, text[copied:]]) if pieces else text


def find_sites(text: bytes) -> Iterator[Site]:
    """The sites outside comments and strings, in text that went through `join_spliced_includes`."""
    last = text.rfind(b"include")
    if last < 0:
        return
    # Includes stand near the top, so most of a header is never lexed.
    stop = text.find(b"\n", last) + 1 or len(text)
    position = 0
    while token := _TOKEN.search(text, position, stop):
        start, position = token.span()
        first = text[start]
        if first in b"/\"'" or (first != ord("_") and not _begins_line(text, start)):
            continue
        if site := _PLAIN_SITE.match(text, start) or re.compile(_ANY_SITE, re.DOTALL).match(text, start):
            position = site.end()
            if first != ord("_") or b"(" in site[0]:
                yield Site(site)


def _begins_line(text: bytes, position: int) -> bool:
    while position and text[position - 1] in b" \t\f\v":
        position -= 1
    return position == 0 or text.endswith((b"\n", b"*/"), 0, position)
