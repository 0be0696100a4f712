"""`to_iter_dataset` and the stages right after it, with the work spread over a pool.

There are two ways to do that. *By position*, workers make each position of the MapDataset, with the
maps and filters that follow, and the client's own engine does the rest. *By output*, they also run
the stages that count or batch elements, on the guess that nothing before those is dropped or
fails. Where the guess is wrong, the client goes by position for a while.
"""

from __future__ import annotations

import collections
import copy
import itertools
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from headrace import _context, _native
from headrace._built_in import BuiltInIterDataset, BuiltInMapDataset, runs_user_code
from headrace._iter_datasets import BatchIterDataset, PrefetchIterDataset
from headrace._iterator import DatasetIterator
from headrace._lowering import Demand, Lowering, ancestry
from headrace._options import ReadOptions
from headrace._rare_maps import SkipErrorsMapDataset
from headrace._steps import Step
from headrace._workers import _pickling
from headrace._workers._failures import unpack_error
from headrace._workers._pool import PoolOwner
from headrace._workers._protocol import Settings
from headrace._workers._range_job import RangeJob, Shape
from headrace._workers._range_runner import (
    SKIPPABLE_REMARK,
    MarkErrorsMapDataset,
    State,
    position_of,
    stacked_on,
    taken_apart,
)
from headrace._workers._replies import Slot, open_slot, slots_of

T = TypeVar("T")

_COUNTER_KEYS = {"random_map": "index_for_rng", "map_with_index": "counter"}

_OWN_NOTE = "Raised by the stage distribute"
_OWN_RECORD = re.compile(r"record (\d+) of distribute$")

_SHORTEST_DETOUR = 2
_OUTPUTS_TO_REGAIN_TRUST = 64


def _method_of(stage: Any) -> str | None:
    if isinstance(stage, BatchIterDataset):
        return "batch"
    return None if stage._step is None else str(stage._step.method)


def _movable_by_position(start: PrefetchIterDataset[Any], stages: list[Any]) -> list[Any]:
    if start._allow_nones:
        return []
    return list(itertools.takewhile(lambda s: _method_of(s) in (None, "map", "filter"), stages))


def _movable_by_output(start: PrefetchIterDataset[Any], stages: list[Any]) -> list[Any]:
    if any(getattr(node, "_drops_elements", False) for node in ancestry(start)):
        return []
    seen: set[str | None] = set()
    for count, method in enumerate(map(_method_of, stages)):
        needs_all = method == "batch" or method in _COUNTER_KEYS
        if (needs_all and "filter" in seen) or (method == "filter" and "batch" in seen):
            return stages[:count]
        seen.add(method)
    return stages


def _shape_of(length: int, stages: list[Any]) -> Shape:
    unit = 1
    counters: list[tuple[str, int]] = []
    for stage in stages:
        if (method := _method_of(stage)) == "batch":
            unit *= stage._size
        elif method in _COUNTER_KEYS:
            counters.insert(0, (_COUNTER_KEYS[method], unit))
    return Shape(length, unit, counters)


def _marking_errors(dataset: Any, fractions: list[list[float]], later: list[float]) -> Any:
    """A copy without `skip_errors`. For each, `fractions` gets its limit and those downstream."""
    if not dataset._is_built_in() or not isinstance(dataset, BuiltInMapDataset):
        return dataset
    if isinstance(dataset, SkipErrorsMapDataset):
        number = len(fractions)
        fractions.append([dataset._max_fraction, *later])
        parent = _marking_errors(dataset._parent, fractions, fractions[number])
        return MarkErrorsMapDataset(parent, number)
    dataset = copy.copy(dataset)
    dataset._parents = tuple(_marking_errors(each, fractions, later) for each in dataset._parents)
    return dataset


class _Feed:
    """A `RangeJob`, which joins the pool when it is first needed."""

    def __init__(self, owner: PoolOwner, job: RangeJob, dataset: Any, stages: list[Any]) -> None:
        self._owner = owner
        self.job = job
        self._program = stacked_on(PrefetchIterDataset(dataset, ReadOptions(), False), stages)

    def start(self) -> None:
        if self.job.exported is None:
            self._owner.pool.start()
            self._owner.pool.add(self.job, _pickling.export(self._program))
        if not self.job.is_wanted:
            self.job.is_wanted = True
            self._owner.pool.wake()

    def close(self) -> None:
        self._owner.pool.remove(self.job)

    __del__ = close


class _Positions(BuiltInIterDataset[Any]):
    """The client's `to_iter_dataset`, which reads what the workers made of each position."""

    def __init__(
        self, feed: _Feed, length: int, allow_nones: bool, fractions: list[list[float]]
    ) -> None:
        super().__init__()
        self.feed = feed
        self._length = length
        self._allow_nones = allow_nones
        self._fractions = fractions
        self._slots: dict[int, Slot] = {}
        # The positions before this have arrived. Those of a relaxed job count as they arrive.
        self._known = 0
        self._passed_over: dict[int, int] = {}

    def go_to(self, position: int, passed_over: dict[int, int]) -> None:
        """`passed_over` has the start and end of later ranges that count as read."""
        self._slots.clear()
        self._known = position + _positions_in(passed_over)
        self._passed_over = passed_over
        self.feed.job.seek({"next_index": position}, is_wanted=False)

    def is_in_step(self, position: int) -> bool:
        """Whether a reader that has come this far has read just the positions before it."""
        return position >= max(self._passed_over.values(), default=0)

    def _await(self, position: int) -> None:
        while position >= self._known:
            self.feed.start()
            reply = self.feed.job.take()
            assert reply is not None
            slots = list(slots_of(reply))
            for start, end in _without(reply.start, reply.state["next_index"], self._passed_over):
                shift = self._known - start - 1
                self._slots.update(
                    (after + shift, slot)
                    for slot in slots
                    if start < (after := slot[-1]["next_index"]) <= end
                )
                self._known += end - start

    def _read(self, position: int) -> Any:
        """In a tuple, since a None that a later map has made is no hole."""
        self._await(position)
        if (slot := self._slots.pop(position, None)) is None:
            return None
        if slot[0]:
            raise _without_mark(unpack_error(slot[1]))[0]
        return (open_slot(slot),)

    def _choose_limit(self, position: int) -> tuple[int, int]:
        self._await(position)
        slot = self._slots.get(position)
        number = _without_mark(unpack_error(slot[1]))[1] if slot and slot[0] else None
        return (0 if number is None else 1 + number), position

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        def source() -> _native.Plan:
            return _native.python_source("distribute", True, None, lowering.hold(self._read), None)

        plans = [source()]
        for fractions in self._fractions:
            plans.append(source())
            for fraction in fractions:
                plans[-1] = plans[-1].skip_errors(fraction)
        if len(plans) > 1:
            plans = [_native.select(plans, "distribute", lowering.hold(self._choose_limit))]
        stream = _native.map_stream(
            plans[0],
            self._length,
            lowering.resources,
            self._allow_nones,
            0,
            0,
            1,
            0,
            lowering.drop_limits,
        )
        return lowering.stream_steps(stream, [Step("map", received)], demand.lane)


def _positions_in(ranges: dict[int, int]) -> int:
    return sum(ranges.values()) - sum(ranges)


def _without(start: int, end: int, ranges: dict[int, int]) -> Iterator[tuple[int, int]]:
    """The pieces of a range that lie in none of `ranges`."""
    for first in sorted(first for first, last in ranges.items() if first < end and last > start):
        if start < first:
            yield start, first
        start = ranges[first]
    if start < end:
        yield start, end


def received(boxed: tuple[T]) -> T:
    return boxed[0]


def _without_mark(error: BaseException) -> tuple[BaseException, int | None]:
    """The error, and the number of the `skip_errors` that it has passed first."""
    notes = getattr(error, "__notes__", [])
    for note in notes:
        if str(note).startswith(SKIPPABLE_REMARK):
            notes.remove(note)
            return error, int(note.removeprefix(SKIPPABLE_REMARK))
    return error, None


def _tidy_notes(error: Exception) -> None:
    """`_Positions` is no stage of the user's, and what it counts are not records."""
    if isinstance(notes := vars(error).get("__notes__"), list):
        notes[:] = [
            _OWN_RECORD.sub(r"position \1", note) if isinstance(note, str) else note
            for note in notes
            if not str(note).startswith(_OWN_NOTE)
        ]


class _SpreadIterator(DatasetIterator[T]):
    """Its parent goes by position; `outputs`, if there is one, is the other way."""

    def __init__(self, parent: DatasetIterator[T], positions: _Positions, outputs: _Feed | None):
        self._positions = positions
        self._outputs = outputs
        super().__init__(parent)
        self._slots: collections.deque[Slot] = collections.deque()
        self._state = parent.get_state()
        self._is_by_output = outputs is not None
        self._detour = _SHORTEST_DETOUR
        self._steps_this_way = 0

    def __next__(self) -> T:
        if self._outputs is not None:
            if not self._is_by_output and self._steps_this_way >= self._detour:
                state = self._parent.get_state()
                if self._positions.is_in_step(position_of(state)):
                    self._go_by_output(state)
            if self._is_by_output and self._fill(self._outputs):
                slot = self._slots.popleft()
                self._state = slot[-1]
                self._steps_this_way += 1
                return open_slot(slot)
            self._steps_this_way += 1
        try:
            return next(self._parent)
        except Exception as error:
            _tidy_notes(error)
            raise

    def _fill(self, outputs: _Feed) -> bool:
        while not self._slots:
            outputs.start()
            if (reply := outputs.job.take()) is None:
                is_trusted = self._steps_this_way >= _OUTPUTS_TO_REGAIN_TRUST
                self._detour = _SHORTEST_DETOUR if is_trusted else 4 * self._detour
                self._go_by_position(outputs.job.delivered, outputs.job.overtaken)
                return False
            if reply.has_ended:
                self._state = reply.state
                raise StopIteration
            self._slots.extend(slots_of(reply))
        return True

    def _go_by_position(self, state: State, overtaken: dict[int, int]) -> None:
        self._parent.set_state(state)
        state = self._parent.get_state()
        self._positions.go_to(position_of(state), overtaken)
        if overtaken:  # Then no stage counts, and the position is all of the state.
            self._parent.set_state({"next_index": position_of(state) + _positions_in(overtaken)})
        self._slots.clear()
        if self._outputs is not None:
            self._outputs.job.seek(state, is_wanted=False)
        self._is_by_output, self._steps_this_way = False, 0

    def _go_by_output(self, state: State) -> None:
        assert self._outputs is not None
        self._positions.go_to(position_of(state), {})
        self._outputs.job.seek(state, is_wanted=False)
        self._state = state
        self._is_by_output, self._steps_this_way = True, 0

    def get_state(self) -> State:
        return self._state if self._is_by_output else self._parent.get_state()

    def set_state(self, state: State) -> None:
        self._go_by_position(state, {})
        if self._outputs is not None:
            self._go_by_output(self._parent.get_state())

    def start_prefetch(self) -> None:
        (self._outputs if self._outputs and self._is_by_output else self._positions.feed).start()

    def close(self) -> None:
        for feed in filter(None, (self._positions.feed, self._outputs)):
            feed.close()
        super().close()


class SpreadIterDataset(BuiltInIterDataset[T]):
    """Its parent is a `to_iter_dataset`, or the last of the steps and batches after one."""

    def __init__(self, parent: Any, owner: PoolOwner) -> None:
        super().__init__(parent)
        self._owner = owner

    def _runs_user_code(self) -> bool:
        return True

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        start, stages = taken_apart(self._parent)
        by_position = _movable_by_position(start, stages)
        by_output = _movable_by_output(start, stages)
        if lowering.options.filter_raise_threshold_ratio is not None:
            # Which element raises depends on what each stage has dropped before it.
            by_position = by_output = []
        if not any(map(_method_of, by_output[len(by_position) :])):
            by_output = []
        moved = by_output or by_position
        runs_python = runs_user_code(start) or any(stage._runs_user_code() for stage in moved)
        if not runs_python and not self._owner.pool.is_remote:
            return lowering.stream(self._parent, demand)

        self._owner.describe(stacked_on(start, moved))
        fractions: list[list[float]] = []
        dataset = _marking_errors(start._parent, fractions, [])
        settings = Settings.of(lowering, demand)

        def feed(stages: list[Any], may_overtake: bool) -> _Feed:
            # Grain calls the functions after `to_iter_dataset` from one thread.
            is_serial = any(stage._runs_user_code() for stage in stages)
            threads = 1 if is_serial else start._read_options.num_threads
            shape = _shape_of(len(dataset), stages)
            job = RangeJob(self._owner.pool, settings, shape, start._allow_nones, threads)
            job.may_overtake = may_overtake and self._owner.is_relaxed and not shape.counters
            return _Feed(self._owner, job, dataset, stages)

        outputs = feed(by_output, may_overtake=True) if by_output else None
        # A detour keeps to the order, so that it has an end.
        by_positions = feed(by_position, may_overtake=not by_output)
        positions = _Positions(by_positions, len(dataset), start._allow_nones, fractions)
        with _context.within(lowering.context(demand.lane)):
            parent = iter(stacked_on(positions, moved[len(by_position) :]))
            iterator = _SpreadIterator(parent, positions, outputs)
        rest = stacked_on(_Adopted(iterator), stages[len(moved) :])
        return lowering.stream(rest, demand)


class _Adopted(BuiltInIterDataset[T]):
    def __init__(self, iterator: DatasetIterator[T]) -> None:
        super().__init__()
        self._iterator = iterator

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        # Earlier states let the engine go back after Ctrl-C in the middle of a batch.
        return lowering.adopt(self._iterator, "worker processes", demand.but(history=True))
