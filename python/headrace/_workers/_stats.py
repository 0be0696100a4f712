"""The counters of the stages in workers, on their way into `stats()`."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from headrace import _native
from headrace._report import TIMES, StageStats, grouped
from headrace._workers._protocol import Counts, Reply

_AMOUNTS = ("elements", "bytes", "skips")
_USUAL = (*_AMOUNTS, *TIMES)


def _counts_of(stages: Sequence[StageStats]) -> Counts:
    counts: Counts = {}
    for place, stage in enumerate(stages):
        counts |= {(place, name, None): getattr(stage, name) for name in _USUAL}
        for quantity, amounts in stage.counts.items():
            counts |= {(place, quantity, subject): n for subject, n in amounts.items()}
    return counts


def added(counts: Counts, more: Counts) -> Counts:
    return counts | {key: counts.get(key, 0) + n for key, n in more.items()}


class Reporter:
    """Tells what some stages have done since its last report."""

    def __init__(self) -> None:
        self._names: tuple[str, ...] | None = None
        self._reported: Counts = {}

    def report(self, stages: Sequence[StageStats], lasting: int, reply: Reply) -> None:
        """The counters of the first `lasting` stages run on; the others start anew each time."""
        names, counts = tuple(stage.name for stage in stages), _counts_of(stages)
        # A user's iterator may swap its parents, and then there is nothing to compare with.
        if self._names in (None, names[:lasting]):
            reply.stages = names
            reply.counts = {key: n - self._reported.get(key, 0) for key, n in counts.items()}
            # Reports can only be added up, so what never changes travels as a sum and its count.
            for place, stage in enumerate(stages):
                fixed = {"reports": 1, "depth": stage._depth, "python": int(stage._runs_python)}
                reply.counts |= {(place, name, None): n for name, n in fixed.items()}
        _native.flush_trace()  # A worker may be killed once it has replied.
        self._names = names[:lasting]
        self._reported = {key: n for key, n in counts.items() if key[0] < lasting}


class Totals:
    """Adds up the reports of all jobs and workers that have the same stages."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, ...], Counts] = {}

    def add(self, reply: Reply) -> None:
        if reply.stages:
            self._counts[reply.stages] = added(self._counts.get(reply.stages, {}), reply.counts)

    def stages(self) -> list[StageStats]:
        return [
            stage
            for names, counts in self._counts.copy().items()
            for stage in _stages_of(names, counts)
        ]


def _stages_of(names: Sequence[str], counts: Counts) -> list[StageStats]:
    tallies = collections.defaultdict(list)
    for (place, quantity, subject), amount in counts.items():
        if subject is not None:
            tallies[place].append((quantity, subject, int(amount)))
    stages = []
    for place, name in enumerate(names):
        fields: dict[str, Any] = {
            **{each: int(counts.get((place, each, None), 0)) for each in _AMOUNTS},
            **{each: float(counts.get((place, each, None), 0)) for each in TIMES},
        }
        reports, depth, python = (
            int(counts.get((place, each, None), 0)) for each in ("reports", "depth", "python")
        )
        fields |= {"_depth": depth // max(1, reports), "_runs_python": python > 0}
        stages.append(StageStats(name, counts=grouped(tallies[place]), **fields))
    return stages
