"""Draws the README's chart from `./dev bench --json FILE`: `chart.py FILE > docs/speed.svg`."""

import html
import json
import math
import pathlib
import sys
from typing import NamedTuple

# The workload, what it does, and whom its targets name.
HEADLINES = [
    ("packed", "Pack stored tokens", "tuned Grain"),
    ("small", "Small records, ArrayRecord", "tuned Grain"),
    ("unchanged", "Grain code, one import changed", "tuned Grain"),
    ("small-tfrecord", "Small records, TFRecord", "tf.data"),
    ("text", "Tokenise and pack text", "tuned Grain"),
    ("clicks", "Click logs, fit and apply", "Polars"),
    ("convert", "TFRecord to ArrayRecord", "tf.data and array_record"),
    ("images", "JPEGs to training batches", "tf.data, DALI or Grain"),
    ("read", "Shuffled reads alone", "array_record"),
    ("service", "Batches from the service", "the tf.data service"),
]

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 260, 56, 64, 38
TICKS = (1, 2, 5, 10, 20, 50)
STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.faint { font-size: 12px; fill: #59636e }
.strong { font-weight: 600; stroke: #fff; stroke-width: 6; paint-order: stroke }
line { stroke: #d1d9e0 }
"""


class Bar(NamedTuple):
    ratio: float
    work: str
    peer: str


def draw(bars: list[Bar]) -> str:
    most = max(TICKS[-1], *(bar.ratio for bar in bars))
    bottom = TOP + ROW * len(bars)

    def x(ratio: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * math.log(max(ratio, 1), most), 1)

    def text(at: float, y: float, words: str, kind: str, anchor: str = "start") -> str:
        attributes = f'x="{at}" y="{y}" class="{kind}" text-anchor="{anchor}"'
        return f"<text {attributes}>{html.escape(words)}</text>"

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}"',
        f' viewBox="0 0 {WIDTH} {bottom + 32}">',
        f"<style>{STYLE}</style>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        text(16, 26, "Headrace, untuned, as a multiple of the fastest peer's rate", "strong"),
        text(16, 44, "On two cores. The scale is logarithmic.", "faint"),
    ]
    for tick in TICKS:
        parts.append(f'<line x1="{x(tick)}" x2="{x(tick)}" y1="{TOP - 4}" y2="{bottom}"/>')
        parts.append(
            text(x(tick), bottom + 18, f"{tick}\N{MULTIPLICATION SIGN}", "faint", "middle")
        )
    for row, bar in enumerate(sorted(bars, reverse=True)):
        y, length = TOP + ROW * row, round(x(bar.ratio) - LEFT, 1)
        figure = f"{bar.ratio:.1f}\N{MULTIPLICATION SIGN}"
        parts += [
            text(LEFT - 12, y + 15, bar.work, "", "end"),
            text(LEFT - 12, y + 30, f"beside {bar.peer}", "faint", "end"),
            f'<rect x="{LEFT}" y="{y + 7}" width="{length}" height="22" fill="#1b7fb8"/>',
            text(x(bar.ratio) + 6, y + 23, figure, "strong"),
        ]
    return "\n".join([*parts, "</svg>"])


def main(file: str) -> None:
    outcomes = json.loads(pathlib.Path(file).read_text())
    print(draw([Bar(outcomes[name]["lead"], *words) for name, *words in HEADLINES]))


if __name__ == "__main__":
    main(sys.argv[1])
