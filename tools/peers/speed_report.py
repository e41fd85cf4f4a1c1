"""Shows the rows that compare_speed.py measures, as a Markdown table or a chart."""

from dataclasses import dataclass
from html import escape
from math import log10


@dataclass
class Row:
    work: str
    seconds: float
    peer: str
    peer_seconds: float
    charted: bool = False

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def duration(seconds: float) -> str:
    for unit, size in ("s", 1.0), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def three_digits(ratio: float) -> str:
    return f"{float(f'{ratio:.3g}'):,g}"


def print_table(rows: list[Row]) -> None:
    print("| Work | weft | Beside | Its time | Ratio |\n|---|--:|---|--:|--:|")
    for row in rows:
        cells = [row.work, duration(row.seconds), row.peer, duration(row.peer_seconds)]
        print("|", " | ".join([*cells, three_digits(row.ratio)]), "|")


def draw_chart(rows: list[Row]) -> str:
    """Bars of the ratios on a logarithmic scale, as SVG."""
    one, decade, height = 440, 110, 24 * len(rows) + 60
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{height}">',
        "<style>text { font: 13px sans-serif }</style>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="20">How many times faster weft is</text>',
    ]
    for power in range(4):
        x = one + decade * power
        parts.append(f'<path d="M{x} 32V{height - 24}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{height - 8}" text-anchor="middle">{10**power}x</text>')
    for index, row in enumerate(rows):
        y, end = 44 + 24 * index, one + decade * log10(row.ratio)
        colour = "#2b7bba" if row.ratio >= 1 else "#c8553d"
        parts += [
            f'<text x="10" y="{y + 4}">{escape(row.work)}',
            f'<tspan dx="6" fill="#666">against {escape(row.peer)}</tspan></text>',
            f'<path d="M{one} {y}H{end:.1f}" stroke="{colour}" stroke-width="16"/>',
            f'<text x="{max(one, end) + 6:.1f}" y="{y + 4}">{three_digits(row.ratio)}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
