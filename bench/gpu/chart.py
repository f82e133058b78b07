"""Draws the JSON of a run as an SVG chart: python bench/gpu/chart.py bench.json docs/images/bench.svg"""

import html
import json
import statistics
import sys
from pathlib import Path

from table import LIBRARIES, OURS, ratios

# A panel's title, its peers, which of our compilers meets them, and its colour.
PANELS = [
    ("Of cuBLAS, cuDNN or a copy", LIBRARIES, OURS[0], "#2a9d78"),
    ("Of TileLang, same source", ["tilelang"], OURS[0], "#3b6fe0"),
    ("Of Triton, same source", ["triton"], OURS[1], "#e8833a"),
]
LOWEST, HIGHEST, TICKS = 0.8, 1.6, (0.8, 1, 1.2, 1.4, 1.6)
LEFT, TOP, PANEL, GAP, ROW = 150, 72, 190, 52, 26


def text(x, y, words, anchor="start", kind=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" class="{kind}">{html.escape(words)}</text>'


def panel(families, left, title, peers, ours, colour):
    def x_of(ratio):
        return left + PANEL * (min(max(ratio, LOWEST), HIGHEST) - LOWEST) / (HIGHEST - LOWEST)

    bottom = TOP + ROW * len(families)
    yield text(left, TOP - 10, title, kind="heading")
    for tick in TICKS:
        yield f'<path d="M{x_of(tick):.0f} {TOP}V{bottom}" stroke="{"#475467" if tick == 1 else "#e2e5ea"}"/>'
        yield text(x_of(tick), bottom + 15, f"{tick:.1f}{'+' * (tick == HIGHEST)}", "middle", "faint")
    for i, rows in enumerate(families.values()):
        if not (values := ratios(rows, *peers, ours=ours).values()):
            continue
        mean, y = statistics.geometric_mean(values), TOP + ROW * i + ROW // 2
        start, end = sorted([x_of(1), x_of(mean)])
        yield f'<rect x="{start:.1f}" y="{y - 8}" width="{max(end - start, 1):.1f}" height="16" fill="{colour}"/>'
        yield from (f'<circle cx="{x_of(value):.1f}" cy="{y}" r="2.5"/>' for value in values)
        yield text(left + PANEL + 8, y + 4, f"{mean:.2f}", kind="heading")


def chart(figures):
    families = {}
    for row in figures["rows"]:
        if row["is_in_means"]:
            families.setdefault(row["family"], []).append(row)
    width, height = LEFT + len(PANELS) * (PANEL + GAP), TOP + ROW * len(families) + 28
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img">',
        "<style>text { font: 12px system-ui, sans-serif; fill: #1b2230 } .heading { font-weight: 600 }",
        ".faint { fill: #667085 } circle { fill: #1b2230; fill-opacity: 0.55; stroke: #fff; stroke-width: 0.5 }",
        "</style>",
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
        text(14, 22, f"Tilewright's speed on an {figures['device']}. Above 1, it is faster.", kind="heading"),
        text(14, 39, "A dot is one size of a kernel, and a bar is their geometric mean.", kind="faint"),
        *(text(14, TOP + ROW * i + ROW // 2 + 4, family) for i, family in enumerate(families)),
    ]
    for i, each in enumerate(PANELS):
        parts += panel(families, LEFT + i * (PANEL + GAP), *each)
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(chart(json.loads(Path(sys.argv[1]).read_text())))
