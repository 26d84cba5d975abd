"""How the commands print: results on standard output, problems on standard error."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ex_jit.fleet.tasks import Failure


def print_json(fields: Mapping[str, object]) -> None:
    """Always an object, so that a later release can add fields."""
    print(json.dumps(fields, indent=2))


def failure_fields(failures: "Iterable[Failure]") -> list[dict[str, str | None]]:
    return [{"item": label, "arch": arch or None, "reason": str(error)} for label, arch, error in failures]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, with integers to the right. `headings` may be empty."""
    body = [tuple(row) for row in rows]
    lines = [tuple(headings), *body] if headings else body
    widths = [max(len(str(cell)) for cell in column) for column in zip(*lines, strict=True)]
    numeric = [bool(body) and all(type(row[index]) is int for row in body) for index in range(len(widths))]
    for line in lines:
        cells = (
            str(cell).rjust(width) if right else str(cell).ljust(width)
            for cell, width, right in zip(line, widths, numeric, strict=True)
        )
        print("  ".join(cells).rstrip())


def print_problem(severity: str, message: object) -> None:
    print(f"ex-jit: {severity}: {message}", file=sys.stderr)


def format_size(nbytes: float) -> str:
    """Such as `512 B` or `1.5 MiB`."""
    for unit, scale in (("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes:.0f} B"


def counted(number: int, singular: str, plural: str = "") -> str:
    """Such as `1 kernel` or `3 entries`."""
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"
