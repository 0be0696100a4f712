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
from typing import Any, TypeVar

from headrace import _context, _native
from headrace._built_in import BuiltInIterDataset, BuiltInMapDataset, runs_user_code
from headrace._iter_datasets import BatchIterDataset, PrefetchIterDataset
from headrace._iterator import DatasetIterator
from headrace._lowering import Demand, Lowering, ancestry
from headrace._map_datasets import BatchMapDataset
from headrace._rare_maps import SkipErrorsMapDataset
from headrace._runtime import log_notice
from headrace._workers._pool import PoolOwner
from headrace._workers._positions import Feed, Positions, positions_in, tidy_notes
from headrace._workers._protocol import Settings
from headrace._workers._range_job import RangeJob, Shape
from headrace._workers._range_runner import (
    MarkErrorsMapDataset,
    State,
    position_of,
    stacked_on,
    taken_apart,
)
from headrace._workers._replies import Slot, open_slot, slots_of
from headrace._workers._routed_job import RoutedJob, caches_of, needs_routing

T = TypeVar("T")

_COUNTER_KEYS = {"random_map": "index_for_rng", "map_with_index": "counter"}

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


def _can_route(head: Any, left_to_client: list[Any]) -> bool:
    """Whether cached records can go to their holders, with no Python leaving the workers."""
    batches = [node for node in ancestry(head) if isinstance(node, BatchMapDataset)]
    if any(map(caches_of, batches)) or any(stage._runs_user_code() for stage in left_to_client):
        log_notice(
            "The workers' caches do not add up, since each worker has to make whole batches. Make "
            "`batch` the last stage before `distribute`, and put `random_map` before "
            "`to_iter_dataset`.",
            None,
        )
        return False
    return True


class _SpreadIterator(DatasetIterator[T]):
    """Its parent goes by position; `outputs`, if there is one, is the other way."""

    def __init__(self, parent: DatasetIterator[T], positions: Positions, outputs: Feed | None):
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
            tidy_notes(error)
            raise

    def _fill(self, outputs: Feed) -> bool:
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
            self._parent.set_state({"next_index": position_of(state) + positions_in(overtaken)})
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

        is_routed = needs_routing(start, self._owner.pool)
        head, batch = start._parent, None
        if is_routed:
            # The records of one batch lie with many workers, so the client has to make it.
            if type(head) is BatchMapDataset and not any(s._runs_user_code() for s in moved):
                head, batch, by_position = head._parent, head, []
            is_routed = _can_route(head, moved[len(by_position) :])
            if is_routed:
                by_output, moved = [], by_position
            elif batch is not None:
                head, batch, by_position = batch, None, _movable_by_position(start, moved)

        allow_nones = start._allow_nones or batch is not None
        self._owner.describe(head if batch is not None else stacked_on(start, moved))
        fractions: list[list[float]] = []
        dataset = _marking_errors(head, fractions, [])
        settings = Settings.of(lowering, demand)

        def feed(stages: list[Any], may_overtake: bool) -> Feed:
            # Grain calls the functions after `to_iter_dataset` from one thread.
            is_serial = any(stage._runs_user_code() for stage in stages)
            threads = 1 if is_serial else start._read_options.num_threads
            shape = _shape_of(len(dataset), stages)
            job = (
                RoutedJob(self._owner.pool, settings, dataset, allow_nones, threads)
                if is_routed
                else RangeJob(self._owner.pool, settings, shape, allow_nones, threads)
            )
            job.may_overtake = may_overtake and self._owner.is_relaxed and not shape.counters
            return Feed(self._owner, job, dataset, stages)

        outputs = feed(by_output, may_overtake=True) if by_output else None
        # A detour keeps to the order, so that it has an end.
        by_positions = feed(by_position, may_overtake=not by_output and batch is None)
        positions = Positions(by_positions, len(dataset), start._allow_nones, fractions, batch)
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
