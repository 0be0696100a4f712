"""The counters of the stages in workers, on their way into `stats()`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace._report import StageStats
from headrace._workers._protocol import Reply


def counts_of(stages: Sequence[StageStats]) -> np.ndarray:
    rows = [(stage.elements, stage.bytes, stage.cpu_seconds, stage.skips) for stage in stages]
    return np.array(rows, np.float64).reshape(-1, 4)


class Totals:
    """Adds up the reports of all jobs and workers that have the same stages."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, ...], np.ndarray] = {}

    def add(self, reply: Reply) -> None:
        if reply.stages:
            self._counts[reply.stages] = np.add(self._counts.get(reply.stages, 0), reply.counts)

    def stages(self) -> list[StageStats]:
        return [
            StageStats(name, int(elements), int(size), float(seconds), int(skips))
            for names, counts in list(self._counts.items())
            for name, (elements, size, seconds, skips) in zip(names, counts, strict=True)
        ]
