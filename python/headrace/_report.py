"""What `explain()` and `stats()` print."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from headrace import _native, _watching  # noqa: F401  A worker process may have to watch.

# The fields of `StageStats`, in the order of an outline's `nanoseconds`.
TIMES = (
    "cpu_seconds",
    "wall_seconds",
    "_core_wait_seconds",
    "_gil_seconds",
    "_gil_wait_seconds",
    "_export_seconds",
)


def _first_to_last(
    outline: _native.Outline, depth: int = 0
) -> Iterator[tuple[int, _native.Outline]]:
    """The stages, each with the number of branchings between it and the consumer."""
    chain = [outline]
    while len(parents := chain[-1].parents) == 1:
        chain.append(parents[0])
    for parent in parents:
        yield from _first_to_last(parent, depth + 1)
    for stage in reversed(chain):
        yield depth, stage


def _table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{align}{width}" for align, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)


def explain(outline: _native.Outline) -> str:
    rows = [
        ("  " * depth + stage.name, "Python" if stage.runs_python else "native", stage.detail)
        for depth, stage in _first_to_last(outline)
    ]
    return _table(rows, "<<<")


def _private(default: Any) -> Any:
    return dataclasses.field(default=default, repr=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class StageStats:
    """What one stage has done, ahead of the consumer too.

    Attributes:
        name: As in `explain()`.
        elements: The elements that it made.
        bytes: Their size; an estimate for Python's objects, and zero if it only reorders.
        cpu_seconds: Over all threads; sampled for quick Python functions.
        skips: The elements that it dropped.
        counts: What only some stages count. A mixture has `"drawn"`, by source. A stage that packs
            or pads has `"tokens"`, `"padding"` and perhaps `"truncated"`, by field.
        wall_seconds: Like `cpu_seconds`, with the stage's own waiting, as for storage or a lock.
    """

    name: str
    elements: int
    bytes: int
    cpu_seconds: float
    skips: int
    counts: Mapping[str, Mapping[str, int]] = dataclasses.field(default_factory=dict, hash=False)
    wall_seconds: float = 0.0
    _core_wait_seconds: float = _private(0.0)  # Ready, without a core. Only if watched closely.
    _gil_seconds: float = _private(0.0)  # With the GIL. Only if watched closely.
    _gil_wait_seconds: float = _private(0.0)  # Where the engine itself asked for the GIL.
    _export_seconds: float = _private(0.0)  # The consumer's, in making Python's objects.
    _depth: int = _private(0)  # The branchings between it and the consumer.
    _runs_python: bool = _private(False)

    @property
    def shares(self) -> dict[str, float]:
        """Each source's fraction of a mixture's elements, by its name or else its number."""
        drawn = self.counts.get("drawn", {})
        total = max(1, sum(drawn.values()))
        return {source: amount / total for source, amount in drawn.items()}

    @property
    def padding(self) -> dict[str, float]:
        """The fraction of each field's positions that is padding."""
        tokens = self.counts.get("tokens", {})
        return {
            field: amount / max(1, amount + tokens.get(field, 0))
            for field, amount in self.counts.get("padding", {}).items()
        }

    def _remarks(self) -> list[str]:
        fractions = {"drawn": self.shares, "padding": self.padding}
        remarks: dict[str, list[str]] = {}
        for quantity, amounts in self.counts.items():
            for subject, amount in amounts.items():
                remark = f"{amount:,} {quantity}"
                if quantity in fractions:
                    remark += f" ({100 * fractions[quantity][subject]:.3g}%)"
                remarks.setdefault(subject, []).append(remark)
        return [
            f"{self.name}{f' [{subject}]' if subject else ''}: {', '.join(parts)}"
            for subject, parts in remarks.items()
        ]


@dataclasses.dataclass(frozen=True)
class Stats:
    """An iterator's counters.

    Attributes:
        stages: From the sources to the consumer.
        wait_seconds: How long the consumer has been held up in `next`.
    """

    stages: tuple[StageStats, ...]
    wait_seconds: float

    def __str__(self) -> str:
        rows = [("stage", "elements", "bytes", "CPU time", "wall time", "skips")]
        for s in self.stages:
            times = (f"{s.cpu_seconds:.3f} s", f"{s.wall_seconds:.3f} s")
            rows.append((s.name, f"{s.elements:,}", f"{s.bytes:,}", *times, f"{s.skips:,}"))
        remarks = [remark for stage in self.stages for remark in stage._remarks()]
        waited = f"The consumer waited {self.wait_seconds:.3f} s."
        return "\n".join([_table(rows, "<>>>>>"), *remarks, waited])


def grouped(tallies: Iterable[tuple[str, str, int]]) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = {}
    for quantity, subject, amount in tallies:
        counts.setdefault(quantity, {})[subject] = amount
    return counts


def stats(outlines: Sequence[_native.Outline], waited_nanoseconds: int) -> Stats:
    stages = tuple(
        StageStats(
            name=stage.name,
            elements=stage.elements,
            bytes=stage.bytes,
            skips=stage.skips,
            counts=grouped(stage.tallies),
            _depth=depth,
            _runs_python=stage.runs_python,
            **{name: time / 1e9 for name, time in zip(TIMES, stage.nanoseconds, strict=True)},
        )
        for outline in outlines
        for depth, stage in _first_to_last(outline)
    )
    return Stats(stages, waited_nanoseconds / 1e9)
