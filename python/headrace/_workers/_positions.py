"""The client's reader of what the workers make of each position."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, TypeVar

from headrace import _native
from headrace._built_in import BuiltInIterDataset
from headrace._iter_datasets import PrefetchIterDataset
from headrace._lowering import Demand, Lowering
from headrace._map_datasets import BatchMapDataset
from headrace._options import ReadOptions
from headrace._steps import Step
from headrace._workers import _pickling
from headrace._workers._failures import unpack_error
from headrace._workers._pool import PoolOwner
from headrace._workers._range_job import RangeJob
from headrace._workers._range_runner import (
    SKIPPABLE_REMARK,
    stacked_on,
)
from headrace._workers._replies import Slot, open_slot, slots_of

T = TypeVar("T")

_OWN_NOTE = "Raised by the stage distribute"
_OWN_RECORD = re.compile(r"record (\d+) of distribute$")


class Feed:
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


class Positions(BuiltInIterDataset[Any]):
    """The client's `to_iter_dataset`, which reads what the workers made of each position."""

    def __init__(
        self,
        feed: Feed,
        length: int,
        allow_nones: bool,
        fractions: list[list[float]],
        batch: BatchMapDataset[Any] | None,
    ) -> None:
        super().__init__()
        self._batch = batch  # The workers make its members.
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
        if self._batch is not None:
            position = min(position * self._batch._size, self._length)
        self._slots.clear()
        self._known = position + positions_in(passed_over)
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
        steps, length = [Step("map", received)], self._length
        if (batch := self._batch) is not None:
            members, collator = (
                lowering.plan_steps(plans[0], steps),
                lowering.collator(batch._batch_fn, False),
            )
            steps, length = [], len(batch)
            plans = [
                members.batch(self._length, min(batch._size, self._length or 1), length, collator)
            ]
        stream = _native.map_stream(
            plans[0],
            length,
            lowering.resources,
            self._allow_nones,
            0,
            0,
            1,
            0,
            lowering.drop_limits,
        )
        return lowering.stream_steps(stream, steps, demand.lane)


def positions_in(ranges: dict[int, int]) -> int:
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


def tidy_notes(error: Exception) -> None:
    """`Positions` is no stage of the user's, and what it counts are not records."""
    if isinstance(notes := vars(error).get("__notes__"), list):
        notes[:] = [
            _OWN_RECORD.sub(r"position \1", note) if isinstance(note, str) else note
            for note in notes
            if not str(note).startswith(_OWN_NOTE)
        ]
