"""One SVG chart: for each piece of work with a target, a bar for ex-jit and one for each peer."""

from html import escape

from tools.benchmarks.harness.rows import Row, format_figure

_WIDTH, _LEFT, _LONGEST_BAR, _LINE = 720, 170, 460, 20
_OURS, _THEIRS = "#1f6fb2", "#a9b0b8"


def draw(rows: list[Row], caption: str) -> str:
    """Each group has a scale of its own, from zero."""
    shapes, y = [_text(12, 24, "Cost beside the peers (shorter is better)", bold=True)], 32
    for work in dict.fromkeys(row.work for row in rows if row.ratio and (row.at_most or row.faster_by)):
        group = [row for row in rows if row.work == work and row.peer_measured]
        figures = {"ex-jit": group[0].measured} | {row.peer: row.peer_measured for row in group}
        y += _LINE + 8
        shapes.append(_text(12, y, work, bold=True))
        for name, figure in figures.items():
            y += _LINE
            length = _LONGEST_BAR * figure / max(figures.values())
            colour = _OURS if name == "ex-jit" else _THEIRS
            shapes += [
                _text(_LEFT - 8, y, name, anchor="end"),
                f'<rect x="{_LEFT}" y="{y - 12}" width="{length:.1f}" height="15" fill="{colour}"/>',
                _text(_LEFT + length + 6, y, format_figure(figure, group[0].unit)),
            ]
    height = y + 3 * _LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
            'font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            _text(12, height - _LINE, caption),
            "</svg>\n",
        ]
    )


def _text(x: float, y: int, text: str, *, anchor: str = "start", bold: bool = False) -> str:
    weight = "bold" if bold else "normal"
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" font-weight="{weight}">{escape(text)}</text>'
