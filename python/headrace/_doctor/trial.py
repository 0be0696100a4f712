"""Runs a pipeline flat out for a moment, and never for much longer than it is allowed."""

import collections
import contextlib
import dataclasses
import itertools
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from headrace import _watching
from headrace._iter_datasets import CappedIterDataset
from headrace._iterator import pools_of
from headrace._report import TIMES, StageStats

_WARM_UP = 0.35  # This share of a run is left out: buffers fill, threads and workers are added.
_FEWEST_MARKS = 4
_MARK_SECONDS = 0.002
_PATIENCE_SECONDS = 0.2

Mark = tuple[float, int]  # The seconds since the start, and the elements until then.


@dataclasses.dataclass(frozen=True)
class Stage:
    """Equal stages in parallel branches, such as an interleave's inputs, are taken for one."""

    name: str
    depth: int
    runs_python: bool
    is_in_workers: bool
    is_pooled: bool  # Before a `to_iter_dataset`.
    occurrence: int


COUNTERS = ("elements", "bytes", "skips", *TIMES)
Usage = dict[Stage, collections.Counter[str]]


@dataclasses.dataclass(frozen=True)
class Run:
    """`usage` holds the counters of `COUNTERS` for one second, and the number of `"copies"`."""

    rate: float | None
    is_steady: bool  # Whether the rate was taken after a warm-up.
    first_seconds: float | None
    elements: int
    passes: int  # Whole ones.
    usage: Usage
    gil_held: float  # The share of the time, in this process, since the first element.
    stuck_in: frozenset[Any]  # The code that threads were in, if no element came.


def _is_one_burst(marks: Sequence[Mark]) -> bool:
    return marks[-1][0] - marks[0][0] < marks[-1][0] / 20


def rate_of(marks: Sequence[Mark]) -> float | None:
    """Elements come in bursts, so it counts from the first mark to the start of a late burst."""
    if not marks:
        return None
    (start, before), (end, count) = marks[0], marks[-1]
    if _is_one_burst(marks):  # It took all the time before it.
        return count / end
    gaps = [
        (later[0] - earlier[0], later)
        for earlier, later in itertools.pairwise(marks)
        if later[0] >= end - (end - start) / 4
    ]
    longest = max(gap for gap, _ in gaps)
    end, count = next(mark for gap, mark in reversed(gaps) if gap >= longest / 2)
    return (count - before) / (end - start)


def _is_pooled(stages: Sequence[StageStats], place: int, sources: frozenset[str]) -> bool:
    depth, is_own_branch = stages[place]._depth, True
    for stage in stages[place + 1 :]:
        if stage._depth < depth:
            depth, is_own_branch = stage._depth, True
        elif stage.name in sources:
            is_own_branch = False
        if is_own_branch and stage.name == "to_iter_dataset":
            return True
    return False


def _usage_of(iterator: Any, sources: frozenset[str]) -> Usage:
    stages = iterator.stats().stages
    in_workers = sum(len(pool._stages_in_workers()) for pool in pools_of(iterator))
    usage: Usage = collections.defaultdict(collections.Counter)
    seen: collections.Counter[tuple[str, bool]] = collections.Counter()
    for is_away, part in ((True, stages[:in_workers]), (False, stages[in_workers:])):
        for place, stats in enumerate(part):
            seen[stats.name, is_away] += stats._depth == 0
            occurrence = 0 if stats._depth else seen[stats.name, is_away]
            is_pooled = _is_pooled(part, place, sources)
            stage = Stage(
                stats.name, stats._depth, stats._runs_python, is_away, is_pooled, occurrence
            )
            usage[stage].update({name: getattr(stats, name) for name in COUNTERS}, copies=1)
    return usage


def _combined(first: Usage, second: Usage, sign: int, scale: float = 1) -> Usage:
    combined: Usage = {}
    for stage in first | second:
        one, other = (each.get(stage, collections.Counter()) for each in (first, second))
        combined[stage] = collections.Counter(copies=max(one["copies"], other["copies"]))
        combined[stage].update({n: max(0, one[n] + sign * other[n]) * scale for n in COUNTERS})
    return combined


def _running_code() -> frozenset[Any]:
    found = set()
    frame: Any
    for frame in sys._current_frames().values():
        while frame is not None:
            found.add(frame.f_code)
            frame = frame.f_back
    return frozenset(found)


class _Consumer:
    """Takes elements until it has seen enough or is stopped. A finite dataset is begun again."""

    def __init__(self, build: Callable[[], Any], seconds: float, sources: frozenset[str]) -> None:
        self.error: BaseException | None = None
        self.result: Run | None = None
        self._build = build
        self._seconds = seconds
        self._sources = sources
        self._lock = threading.Lock()
        self._start = time.perf_counter()
        self._iterator: Any = None
        self._marks: list[Mark] = []
        self._count = self._passes = 0
        self._of_passes: Usage = {}
        self._at_first: Usage = {}
        self._gil_at_first = _watching.gil_times()
        self._warm: tuple[float, int, Usage] | None = None  # When, at which mark, and the usage.

    def _usage(self) -> Usage:
        current = {} if self._iterator is None else _usage_of(self._iterator, self._sources)
        return _combined(self._of_passes, current, 1)

    def _has_seen_enough(self, now: float) -> bool:
        with self._lock:
            self._marks.append((now, self._count))
            elapsed = now - self._marks[0][0]
            if len(self._marks) == 1:
                self._at_first, self._gil_at_first = self._usage(), _watching.gil_times()
            if self._warm is None and elapsed >= _WARM_UP * self._seconds:
                self._warm = (now, len(self._marks) - 1, self._usage())
            return self.result is not None or (elapsed >= self._seconds and self._is_warm())

    def _is_warm(self) -> bool:
        if self._warm is None or len(self._marks) - self._warm[1] < _FEWEST_MARKS:
            return False
        return self._marks[-1][0] - self._warm[0] >= _WARM_UP * self._seconds

    def _take_one_pass(self, iterator: Any) -> bool:
        """Whether to begin another."""
        before, next_mark = self._count, self._marks[-1][0] + _MARK_SECONDS if self._marks else 0
        clock, start = time.perf_counter, self._start
        for self._count, _ in enumerate(iterator, before + 1):
            if (now := clock() - start) >= next_mark:
                next_mark = now + _MARK_SECONDS
                if self._has_seen_enough(now):
                    return False
        with self._lock:
            self._of_passes, self._iterator = self._usage(), None
            self._passes += 1
        return self._count > before

    def run(self) -> None:
        try:
            # The engine's iterator has statistics, and another thread can close it.
            ds: Any = CappedIterDataset(self._build(), (None, None))
            goes_on = True
            while goes_on and self.result is None:
                self._iterator = iterator = iter(ds)
                try:
                    goes_on = self.result is None and self._take_one_pass(iterator)
                    if not goes_on:
                        self._conclude()
                finally:
                    iterator.close()
        except BaseException as error:
            if self.result is None or isinstance(error, KeyboardInterrupt):
                self.error = error

    def _beginning(self) -> tuple[float, int, Usage]:
        """Of the part that is judged. It leaves a slow start out if there is anything else."""
        if self._warm is not None and self._is_warm():
            return self._warm
        if len(self._marks) >= _FEWEST_MARKS and not _is_one_burst(self._marks):
            return self._marks[0][0], 0, self._at_first
        return 0.0, 0, {}

    def _conclude(self) -> None:
        with self._lock:
            if self.result is not None:
                return
            now = time.perf_counter() - self._start
            since, first, earlier = self._beginning()
            marks = [(at - since, count) for at, count in self._marks[first:]]
            before, gil = self._gil_at_first, _watching.gil_times()
            self.result = Run(
                rate=rate_of(marks),
                is_steady=self._is_warm(),
                first_seconds=self._marks[0][0] if self._marks else None,
                elements=self._count,
                passes=self._passes,
                usage=_combined(self._usage(), earlier, -1, 1 / (now - since)),
                gil_held=(gil.held - before.held) / max(1e-9, gil.watched - before.watched),
                stuck_in=frozenset() if self._marks else _running_code(),
            )

    def stop(self) -> None:
        """From any thread."""
        if self.error is None:
            self._conclude()
        if (iterator := self._iterator) is not None:
            # A user's iterator may refuse to close while it runs.
            with contextlib.suppress(Exception):
                iterator.close()

    def outcome(self) -> Run:
        if self.error is not None:
            raise self.error
        assert self.result is not None
        return self.result


def measure(
    build: Callable[[], Any],
    seconds: float,
    limit: float,
    sources: frozenset[str] = frozenset(),
    on_this_thread: bool = False,
) -> Run:
    """Runs `build()` for `seconds` from its first element on, and for `limit` in all at most.

    A thread that is stuck in the user's code is left to end by itself. `on_this_thread` is for code
    that needs the caller's thread, and must wait for such a call. Raises what the pipeline raises.
    """
    consumer = _Consumer(build, seconds, sources)
    thread = threading.Timer(*((limit, consumer.stop) if on_this_thread else (0, consumer.run)))
    thread.name, thread.daemon = "headrace-doctor", True
    thread.start()
    try:
        if on_this_thread:
            consumer.run()
        else:
            thread.join(max(0.0, limit))
    finally:
        thread.cancel()
        consumer.stop()
    thread.join(_PATIENCE_SECONDS)
    return consumer.outcome()
