"""The doctor's report as one HTML page, which needs no network and no script."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace._cli.survey import size_text
from headrace._doctor.drawing import Markup, bar, code, curve, legend, prose, tag
from headrace._doctor.page_style import STYLE
from headrace._doctor.report import duration, figure

Json = Mapping[str, Any]

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_LIMITS = {
    "storage": "Storage",
    "cpu": "Cores",
    "gil": "The GIL",
    "waiting": "Waiting",
    "serial": "One thread",
}
_RESOURCES = {"cores": "Cores", "processes": "Worker processes", "workers": "Service workers"}


def render(report: Json) -> str:
    """Takes what a report's `to_json()` returns."""
    parts = (_verdict, _advice, _stall, _stages, _predictions, _storage, _notes)
    head = tag("head", _HEAD, tag("title", "Headrace doctor"), tag("style", Markup(STYLE)))
    body = tag("body", tag("main", *(part(report) for part in parts)))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _rate(rate: float | None) -> str:
    return "not measured" if rate is None else f"{figure(rate)}/s"


def _share(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def _gain(rate: float | None, now: float | None) -> str:
    return (
        f", {figure(round(rate / now, 1))}\N{MULTIPLICATION SIGN} as fast" if rate and now else ""
    )


def _part(value: float | None, whole: float) -> float:
    return value / whole if value and whole > 0 else 0.0


def _section(title: str, hint: str | None, *children: str | None) -> Markup:
    return tag("section", tag("h2", title), hint and tag("p", hint, class_="hint"), *children)


def _badge(text: str, kind: str = "") -> Markup:
    return tag("span", text, class_=f"badge {kind}".strip())


def _gauge(parts: Sequence[tuple[str, float]], value: str, remark: str = "") -> Markup:
    return tag("div", tag("small", tag("b", value), remark), bar(parts, value + remark))


def _titles(*titles: str) -> Markup:
    return tag("div", *(tag("div", title) for title in titles), class_="row titles")


def _needed_rate(report: Json) -> float | None:
    return report["stall"]["ideal_rate"] if report["stall"] else None


def _headline(report: Json) -> str:
    if report["rate"] is None:
        return "No element came in time"
    if stall := report["stall"]:
        waits = _share(stall["prepare"] + stall["fetch"])
        return f"The trainer waits {waits} of the time" if stall["stalls"] else "The input keeps up"
    if report["bottleneck"]:
        return f"The bottleneck is {report['bottleneck']}"
    return f"{figure(report['rate'])} steps a second"


def _verdict(report: Json) -> Markup:
    start, busy, held = report["first_element_seconds"], report["cores_busy"], report["gil"]["held"]
    needed = _needed_rate(report)
    facts = {
        "Rate": _rate(report["rate"]),
        "Trainer needs": None if needed is None else _rate(needed),
        "Limit": _LIMITS.get(report["limit"]),
        "Cores busy": None if busy is None else f"{busy:.1f} of {report['cores']}",
        "GIL held": None if held is None else _share(held),
        "First element": None if start is None else duration(start),
    }
    shown = (tag("div", tag("dt", name), tag("dd", fact)) for name, fact in facts.items() if fact)
    mood = report["stall"] and ("stalls" if report["stall"]["stalls"] else "keeps-up")
    return tag(
        "header",
        tag("small", "Headrace doctor"),
        tag("h1", _headline(report)),
        *(tag("p", prose(sentence)) for sentence in report["summary"]),
        tag("dl", *shown),
        class_=mood,
    )


def _advice(report: Json) -> Markup | None:
    entries = [
        tag(
            "div",
            tag(
                "h3",
                advice["rate"] and _rate(advice["rate"]) + _gain(advice["rate"], report["rate"]),
                advice["rate"] and _badge("measured" if advice["tried"] else "predicted"),
            ),
            tag("p", prose(advice["reason"])),
            code(advice["code"]),
            tag("small", prose(f"Put it {advice['where']}. {advice['caveat'] or ''}")),
            class_="advice",
        )
        for advice in report["advice"]
    ]
    hint = "What helps at once on this machine comes first. A click selects the code."
    return _section("What to do", hint, *entries) if entries else None


def _stall(report: Json) -> Markup | None:
    stall, inputs = report["stall"], report["input"]
    rates = [
        ("Cold input", "work", inputs["cold_rate"]),
        ("Cached input", "work", inputs["cached_rate"]),
        ("No input: the trainer alone", "good", _needed_rate(report)),
    ]
    top = max(rate or 0 for *_, rate in rates)
    rows = [
        tag("div", tag("div", name), _gauge([(colour, rate / top)], _rate(rate)), class_="row wide")
        for name, colour, rate in rates
        if rate
    ]
    basis = tag("small", prose(inputs["basis"]))
    if not stall:
        hint = "Give the doctor a step time to learn whether the trainer would wait."
        return _section("Fetching and preparing", hint, *rows, basis) if rows else None
    split = [
        ("good", stall["compute"], "training"),
        ("prepare", stall["prepare"], "waiting for preparation"),
        ("wait", stall["fetch"], "waiting for fetches"),
    ]
    labels = [(colour, f"{_share(share)} {name}") for colour, share, name in split]
    return _section(
        "The trainer's time",
        f"With steps of {duration(stall['step_seconds'])}.",
        bar([part[:2] for part in split], ", ".join(text for _, text in labels), height=28),
        legend(labels),
        *rows,
        basis,
    )


def _stages(report: Json) -> Markup | None:
    stages = report["stages"]
    if not stages:
        return None
    largest = max(stage["bytes"] or 0 for stage in stages)
    # Branches may repeat a name, and then the costliest of them is meant.
    named = [stage for stage in stages if stage["name"] == report["bottleneck"]]
    bottleneck = max(named, key=lambda stage: stage["share"] or 0, default=None)
    return _section(
        "Stages",
        "From the sources to the trainer. Times and sizes are for one step, over all threads.",
        _titles("Stage", "Share of the time", "Output"),
        *(_stage(stage, stage is bottleneck, largest) for stage in stages),
        legend([("work", "working"), ("wait", "waiting"), ("size", "bytes made")]),
    )


def _stage(stage: Json, is_bottleneck: bool, largest: float) -> Markup:
    share, cpu, wait = (stage[key] or 0.0 for key in ("share", "cpu_seconds", "wait_seconds"))
    name = tag(
        "div",
        tag("span", stage["name"], class_="chosen" if is_bottleneck else None),
        _badge("Python") if stage["runs_python"] else None,
        _badge("bottleneck", "alarm") if is_bottleneck else None,
        class_="branch" if stage["depth"] else None,
        style=f"margin-left: {12 * min(max(0, int(stage['depth']) - 1), 6)}px",
    )
    waiting = _part(wait, cpu + wait)
    times = [("work", share * (1 - waiting)), ("wait", share * waiting)]
    time = _gauge(times, _share(share), f" · {duration(cpu + wait)}" if cpu + wait > 0 else "")
    if not stage["bytes"]:
        return tag("div", name, time, class_="row")
    is_one = round(stage["elements"] or 1, 1) == 1
    each = "" if is_one else f" · {size_text(stage['bytes_per_element'] or 0)} each"
    size = _gauge([("size", _part(stage["bytes"], largest))], size_text(stage["bytes"]), each)
    return tag("div", name, time, size, class_="row")


def _predictions(report: Json) -> Markup | None:
    rows = [row for row in report["predictions"] if row["rate"] is not None]
    if not rows:
        return None
    levels = [("now", report["rate"], "now"), ("needed", _needed_rate(report), "the trainer needs")]
    marks = [(colour, rate) for colour, rate, _ in levels if rate]
    # A cache's rate is not drawn, and would flatten the curves.
    drawn = [row["rate"] for row in rows if row["resource"] in _RESOURCES]
    top = max(drawn + [rate for _, rate in marks], default=0)
    charts = []
    for resource, title in _RESOURCES.items():
        own = [row for row in rows if row["resource"] == resource]
        if points := [(str(row["amount"]), row["rate"], _brief(row["rate"])) for row in own]:
            charts.append(tag("div", tag("h3", title), curve(points, top, marks)))
    key = [(colour, f"{name}: {_rate(rate)}") for colour, rate, name in levels if rate]
    cached = [
        tag("p", "With a cache: ", tag("b", _rate(row["rate"])), _gain(row["rate"], report["rate"]))
        for row in rows
        if row["resource"] == "cache"
    ]
    return _section(
        "Predicted rates",
        "Steps a second, worked out from the stages' costs.",
        *([tag("div", *charts, class_="curves"), legend(key)] if charts else []),
        *cached,
    )


def _brief(rate: float) -> str:
    """Short enough to stand above a point on a phone."""
    size, unit = (1e6, "M") if rate >= 1e6 else (1e3, "k") if rate >= 1e3 else (1, "")
    return figure(rate / size) + unit


def _storage(report: Json) -> Markup | None:
    if not report["storage"]:
        return None
    cuts, note = report["storage"]["cuts"], report["storage"]["note"]
    fastest = max((cut["rate"] or 0 for cut in cuts), default=0)
    largest = max((cut["bytes"] or 0 for cut in cuts), default=0)
    return _section(
        "What to store",
        "Measured on a sample, and scaled to the whole dataset." if cuts else None,
        _titles("Store", "Rate afterwards", "Size and one-off cost") if cuts else None,
        *(_cut(cut, fastest, largest) for cut in cuts),
        tag("small", prose(note)),
    )


def _cut(cut: Json, fastest: float, largest: float) -> Markup:
    is_chosen, stores = cut["recommended"], cut["after"] is not None
    name = tag(
        "div",
        tag(
            "span",
            f"after {cut['after']}" if stores else "nothing",
            class_="chosen" if is_chosen else None,
        ),
        cut["compression"] and _badge(cut["compression"]),
        _badge("recommended", "praise") if is_chosen else None,
    )
    speed = [("good" if is_chosen else "work", _part(cut["rate"], fastest))]
    cells = [name, _gauge(speed, _rate(cut["rate"]))]
    if stores and cut["bytes"] is not None:
        cost = f" · {duration(cut['build_seconds'])}" if cut["build_seconds"] else ""
        cells.append(
            _gauge([("size", _part(cut["bytes"], largest))], size_text(cut["bytes"]), cost)
        )
    if is_chosen and cut["code"]:
        cells.append(code(cut["code"]))
    return tag("div", *cells, class_="row")


def _notes(report: Json) -> Markup | None:
    items = [tag("li", prose(note)) for note in report["notes"]]
    return _section("Notes", None, tag("ul", *items, class_="notes")) if items else None
