"""One line of results, and the table that they make."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Row:
    """A measured cost, beside a peer's if there is one. Less is better. Give at most one target.

    `unit` is "s", "B" or any word. The targets are `at_most` (measured / peer), `faster_by`
    (peer / measured) and `limit` (on the measured figure itself).
    """

    work: str
    measured: float
    unit: str = "s"
    peer: str = ""
    peer_measured: float | None = None
    at_most: float | None = None
    faster_by: float | None = None
    limit: float | None = None

    @property
    def ratio(self) -> float | None:
        return self.measured / self.peer_measured if self.peer_measured else None

    @property
    def met(self) -> bool | None:
        """None where there is no target."""
        if self.limit is not None:
            return self.measured <= self.limit
        if self.ratio is not None and self.at_most is not None:
            return self.ratio <= self.at_most
        if self.ratio is not None and self.faster_by is not None:
            return self.ratio * self.faster_by <= 1
        return None

    def cells(self) -> tuple[str, ...]:
        peer = ratio = target = ""
        if self.peer_measured is not None:
            peer = f"{self.peer}: {format_figure(self.peer_measured, self.unit)}"
        if self.ratio:
            ratio = f"{1 / self.ratio:.2f}x faster" if self.faster_by else f"{self.ratio:.2f}x"
        if self.limit is not None:
            target = f"at most {format_figure(self.limit, self.unit)}"
        elif self.at_most is not None:
            target = f"at most {self.at_most:g}x"
        elif self.faster_by is not None:
            target = f"{self.faster_by:g}x faster"
        if self.met is not None:
            target += ": met" if self.met else ": MISSED"
        return self.work, format_figure(self.measured, self.unit), peer, ratio, target


_SCALES = {
    "s": ((1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")),
    "B": ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")),
}


def format_figure(value: float, unit: str) -> str:
    scales = _SCALES.get(unit, ((1, unit),))
    scale, name = next((pair for pair in scales if abs(value) >= pair[0]), scales[-1])
    value /= scale
    return f"{value:.0f} {name}" if abs(value) >= 100 else f"{value:.3g} {name}"


def format_table(header: tuple[str, ...], lines: list[tuple[str, ...]]) -> str:
    """Markdown, padded so that it also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    rule = tuple("-" * width for width in widths)
    padded = (map(str.ljust, line, widths) for line in (header, rule, *lines))
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def format_rows(rows: list[Row]) -> str:
    return format_table(("Work", "ex-jit", "Peer", "Ratio", "Target"), [row.cells() for row in rows])
