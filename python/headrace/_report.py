"""What `explain()` and `stats()` print."""

import dataclasses
from collections.abc import Iterator, Sequence

from headrace import _native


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


@dataclasses.dataclass(frozen=True)
class StageStats:
    """What one stage has done, ahead of the consumer too.

    Attributes:
        name: As in `explain()`.
        elements: The elements that it made.
        bytes: Their size; an estimate for Python's objects, and zero if it only reorders.
        cpu_seconds: Over all threads; sampled for quick Python functions.
        skips: The elements that it dropped.
    """

    name: str
    elements: int
    bytes: int
    cpu_seconds: float
    skips: int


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
        rows = [("stage", "elements", "bytes", "CPU time", "skips")]
        rows += [
            (s.name, f"{s.elements:,}", f"{s.bytes:,}", f"{s.cpu_seconds:.3f} s", f"{s.skips:,}")
            for s in self.stages
        ]
        return f"{_table(rows, '<>>>>')}\nThe consumer waited {self.wait_seconds:.3f} s."


def stats(outlines: Sequence[_native.Outline], waited_nanoseconds: int) -> Stats:
    stages = tuple(
        StageStats(
            stage.name, stage.elements, stage.bytes, stage.cpu_nanoseconds / 1e9, stage.skips
        )
        for outline in outlines
        for _, stage in _first_to_last(outline)
    )
    return Stats(stages, waited_nanoseconds / 1e9)
