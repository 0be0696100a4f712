"""What the doctor found."""

import copy
import dataclasses
import itertools
import textwrap
from collections.abc import Iterator
from typing import Any

from headrace._cli.survey import printable, size_text
from headrace._report import _table

FORMAT = "headrace.doctor"
VERSION = 1
_WIDTH = 100
_RESOURCES = {"cores": "cores", "processes": "processes", "workers": "service workers"}


@dataclasses.dataclass(frozen=True)
class Advice:
    """One change to the pipeline. It prints as its line of code.

    Attributes:
        code: A line of Python, or for a DataLoader an argument.
        where: Where that goes.
        rate: The rate to expect.
        tried: Whether the rate was measured for a moment, rather than worked out.
        reason: Why it helps.
        caveat: What must hold for the stream to stay the same, or how it changes.
    """

    code: str
    where: str
    rate: float
    tried: bool
    reason: str
    caveat: str | None = None

    def __str__(self) -> str:
        return self.code


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    for unit, scale in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale:
            return f"{figure(seconds / scale)} {unit}"
    return f"{seconds * 1e9:.0f} ns" if seconds >= 1e-9 else "0"


def _wrapped(text: str, indent: str = "") -> Iterator[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, indent, indent, break_on_hyphens=False)
    yield from wrapper.wrap(printable(text))


class Report:
    """Print it, or read its attributes. A rate counts the dataset's elements in a second.

    Attributes:
        bottleneck: The stage's name, as in `explain()`; None if no stage did any work.
        rate: None if no element came in time.
        advice: What helps at once comes first, then a cache, then other machines.
    """

    def __init__(self, findings: dict[str, Any]) -> None:
        self._findings = {"format": FORMAT, "version": VERSION, **findings}
        self.bottleneck: str | None = findings["bottleneck"]
        self.rate: float | None = findings["rate"]
        self.advice = [Advice(**each) for each in findings["advice"]]

    def to_json(self) -> dict[str, Any]:
        """All that was found, as values that `json.dumps` takes."""
        return copy.deepcopy(self._findings)

    def to_html(self) -> str:
        """A page with charts, which needs no other file."""
        from headrace._doctor import page

        return page.render(self.to_json())

    def __repr__(self) -> str:
        sections = (self._summary, self._stages, self._rates, self._advice, self._cuts, self._notes)
        return "\n\n".join(text for section in sections if (text := "\n".join(section())))

    def _summary(self) -> Iterator[str]:
        for sentence in self._findings["summary"]:
            yield from _wrapped(sentence)

    def _stages(self) -> Iterator[str]:
        rows = [("stage", "runs in", "share", "CPU a step", "waits", "output")]
        rows += [
            (
                "  " * stage["depth"] + printable(stage["name"]),
                "Python" if stage["runs_python"] else "native",
                f"{stage['share']:.0%}",
                "" if self.rate is None else duration(stage["cpu_seconds"]),
                duration(stage["wait_seconds"]) if self.rate and stage["wait_seconds"] else "",
                size_text(stage["bytes_per_element"]) if stage["bytes_per_element"] else "",
            )
            for stage in self._findings["stages"]
        ]
        if rows[1:]:
            yield _table(rows, "<<>>>>")

    def _rates(self) -> Iterator[str]:
        found = self._findings["input"]
        rates = [
            f"{figure(found[key])} {label}"
            for key, label in (("cold_rate", "cold"), ("cached_rate", "from memory"))
            if found[key] is not None
        ]
        if rates:
            yield from _wrapped(f"Elements a second: {', '.join(rates)}. {found['basis']}")
        predictions = self._findings["predictions"]
        for resource, rows in itertools.groupby(predictions, lambda row: row["resource"]):
            if resource == "cache":
                yield f"Predicted with a cache: {figure(next(rows)['rate'])}"
            else:
                curve = ", ".join(f"{figure(row['rate'])} with {row['amount']}" for row in rows)
                yield f"Predicted by {_RESOURCES[resource]}: {curve}"

    def _advice(self) -> Iterator[str]:
        for number, advice in enumerate(self.advice, 1):
            how = "tried" if advice.tried else "predicted"
            gain = f"{figure(advice.rate)} a second ({how})"
            yield from _wrapped(f"Advice {number}, for {gain}. Put this {advice.where}:")
            yield f"    {advice.code}"
            yield from _wrapped(" ".join(filter(None, (advice.reason, advice.caveat))), "  ")

    def _cuts(self) -> Iterator[str]:
        if (storage := self._findings["storage"]) is None:
            return
        rows = [("store after", "compression", "one-off", "size", "rate", "")]
        rows += [
            (
                printable(cut["after"] or "(nothing)"),
                cut["compression"] or "",
                duration(cut["build_seconds"]) if cut["build_seconds"] else "",
                size_text(cut["bytes"]) if cut["bytes"] else "",
                figure(cut["rate"]) if cut["rate"] else "",
                f"best: {cut['code'] or 'store nothing'}" if cut["recommended"] else "",
            )
            for cut in storage["cuts"]
        ]
        if rows[1:]:
            yield _table(rows, "<<>>><")
        yield from _wrapped(storage["note"] or "")

    def _notes(self) -> Iterator[str]:
        for note in self._findings["notes"]:
            yield from _wrapped(f"Note: {note}")
