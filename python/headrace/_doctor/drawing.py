"""The parts of the report's page: markup that escapes its text, and charts.

A chart's coordinates are percentages, so it fills any width while its lettering keeps its size.
"""

import html
import itertools
import re
from collections.abc import Iterable, Sequence


class Markup(str):
    """Text that is HTML already. Every other string is escaped on its way into a tag."""


def tag(name: str, *children: str | None, **attributes: object) -> Markup:
    """An attribute's trailing underscore is dropped, and the others become hyphens."""
    opening = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    inside = "".join(c if isinstance(c, Markup) else _escaped(c) for c in children if c)
    return Markup(f"<{name}{opening}>{inside}</{name}>")


def _escaped(text: str) -> str:
    # A file's name may hold lone surrogates, which could not be written out.
    return html.escape(text.encode(errors="backslashreplace").decode())


def prose(text: str | None) -> Markup:
    """Sentences, in which `backticks` mark code."""
    parts = enumerate(re.split(r"`([^`]+)`", text or ""))
    return Markup("".join(tag("code", part) if i % 2 else _escaped(part) for i, part in parts))


def code(line: str) -> Markup:
    """A line to paste, which a narrow page breaks after a bracket rather than within a name."""
    return tag("pre", Markup(_escaped(line).replace("(", "(<wbr>")))


def _percent(fraction: float) -> str:
    return f"{100 * min(1.0, max(0.0, fraction)):.2f}%"


def bar(parts: Iterable[tuple[str, float]], label: str, height: int = 12) -> Markup:
    """Fractions of the width from left to right, each with the class that colours it."""
    pieces = [tag("rect", class_="track", width="100%", height=height)]
    start = 0.0
    for colour, fraction in parts:
        if fraction > 0:
            place = {"x": _percent(start), "width": _percent(max(fraction, 0.004))}
            pieces.append(tag("rect", class_=colour, height=height, **place))
            start += fraction
    return tag("svg", *pieces, class_="bar", height=height, role="img", aria_label=label)


def legend(entries: Iterable[tuple[str, str]]) -> Markup:
    items = (tag("li", tag("i", class_=colour), text) for colour, text in entries)
    return tag("ul", *items, class_="legend")


def curve(
    points: Sequence[tuple[str, float, str]], top: float, marks: Sequence[tuple[str, float]]
) -> Markup:
    """Evenly spaced points, each a name, a height and its label; `marks` are level lines."""
    floor, span = 146, 122

    def level(value: float) -> float:
        return round(floor - span * min(1.0, value / top), 1) if top > 0 else floor

    def across(colour: str, y: float) -> Markup:
        return tag("line", class_=colour, x1=0, x2="100%", y1=y, y2=y)

    places = [(_percent((i + 0.5) / len(points)), level(p[1])) for i, p in enumerate(points)]
    pieces = [across("axis", floor), *(across(colour, level(value)) for colour, value in marks)]
    for (x1, y1), (x2, y2) in itertools.pairwise(places):
        pieces.append(tag("line", class_="trend", x1=x1, y1=y1, x2=x2, y2=y2))
    for (name, _, label), (x, y) in zip(points, places, strict=True):
        pieces += [
            tag("circle", class_="work", cx=x, cy=y, r=4),
            tag("text", label, class_="value", x=x, y=y - 10),
            tag("text", name, x=x, y=floor + 18),
        ]
    described = ", ".join(f"{name}: {label}" for name, _, label in points)
    return tag("svg", *pieces, class_="curve", height=floor + 24, role="img", aria_label=described)
