"""Ranges of a MapDataset's positions, and the stages after it: a worker's half."""

from __future__ import annotations

import copy
import threading
from typing import Any, NamedTuple

from headrace import _context, _lowering, _native, _report
from headrace._built_in import BuiltInIterDataset, BuiltInMapDataset
from headrace._iter_datasets import PrefetchIterDataset
from headrace._lowering import Demand, Lowering
from headrace._options import DatasetOptions
from headrace._report import StageStats
from headrace._workers._outbox import Outbox
from headrace._workers._protocol import Reply, Settings
from headrace._workers._stats import Reporter

SKIPPABLE_REMARK = "This has passed the skip_errors numbered "

State = dict[str, Any]


class Range(NamedTuple):
    """Makes what follows `state`, as far as the position `end`."""

    state: State
    end: int
    most_bytes: int


def position_of(state: State) -> int:
    while "parent" in state:
        state = state["parent"]
    return state["next_index"]


def taken_apart(last: Any) -> tuple[PrefetchIterDataset[Any], list[Any]]:
    """The nearest `to_iter_dataset` upstream, and the datasets since."""
    stages: list[Any] = []
    while not isinstance(last, PrefetchIterDataset):
        stages.insert(0, last)
        last = last._parent
    return last, stages


def stacked_on(base: Any, stages: list[Any]) -> Any:
    """Copies of datasets that follow one another, with `base` before the first."""
    for stage in stages:
        stage = copy.copy(stage)
        stage._parents = (base,)
        base = stage
    return base


class MarkErrorsMapDataset(BuiltInMapDataset[Any]):
    """Stands in for `skip_errors`, whose limit only the client can judge."""

    _keeps_epochs = True

    def __init__(self, parent: Any, number: int) -> None:
        super().__init__(parent)
        self._number = number

    def _lower(self, lowering: Lowering) -> _native.Plan:
        remark = f"{SKIPPABLE_REMARK}{self._number}"
        return _native.remark_on_failures(lowering.plan(self._parent), remark)


class _FirstPositions(BuiltInIterDataset[Any]):
    """`to_iter_dataset` of a plan's beginning. The user's code runs on demand."""

    def __init__(self, plan: _native.Plan, length: int, allow_nones: bool) -> None:
        super().__init__()
        self._plan, self._length, self._allow_nones = plan, length, allow_nones

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        return _native.map_stream(
            self._plan,
            self._length,
            lowering.resources,
            self._allow_nones,
            0,
            0,
            demand.unit,
            _lowering.FIXED_BLOCK_SLOTS,
            lowering.drop_limits,
        )


class RangeRunner:
    """Runs a `to_iter_dataset` and the stages after it. Each output takes `unit` positions."""

    sends_partial_replies = False

    def __init__(self, last: Any, settings: Settings, allow_nones: bool, unit: int) -> None:
        start, self._stages = taken_apart(last)
        dataset = start._parent
        self._allow_nones = allow_nones
        self._unit = unit
        # The client counts the positions that are dropped.
        options = DatasetOptions(
            filter_warn_threshold_ratio=None, filter_raise_threshold_ratio=None
        ).merge(settings.context.dataset_options)
        lane = settings.context.mp_context
        with _context.within(_context.Context(lane, options)):
            self._lowering = Lowering(dataset)
        self._context = self._lowering.context(lane)
        self._plan = self._lowering.plan(dataset)
        self._length = len(dataset)
        self._reporting = threading.Lock()
        self._reporter = Reporter()

    def close(self) -> None:
        pass

    def run(self, request: Range, outbox: Outbox) -> None:
        self._run_plan(self._plan, request, outbox)

    def _run_plan(self, plan: _native.Plan, request: Range, outbox: Outbox) -> None:
        # A batch that has lost an element reaches past the range. With one more position to take,
        # it can be told from a full one.
        is_open = self._unit > 1 and request.end < self._length
        positions = _FirstPositions(plan, request.end + is_open, self._allow_nones)
        with _context.within(self._context):
            iterator = iter(stacked_on(positions, self._stages))
        try:
            iterator.set_state(request.state)
            self._make(iterator._engine, request, is_open, outbox)
            self._report(iterator._engine, outbox.reply)
        finally:
            iterator.close()

    def _make(self, engine: _native.Iterator, request: Range, is_open: bool, out: Outbox) -> None:
        reply = out.reply
        reply.state = request.state
        while not (is_open and position_of(reply.state) == request.end):
            if out.size >= request.most_bytes:
                reply.is_cut = position_of(reply.state) < request.end
                return
            element, failure = _next_of(engine)
            state = engine.state()
            if is_open and position_of(state) > request.end:
                return
            reply.state = state
            if failure is None:
                out.add(element, state, request.most_bytes)
            elif _is_the_end(failure) and position_of(state) == request.end:
                return
            else:
                out.add_error(failure, state)

    def _report(self, engine: _native.Iterator, reply: Reply) -> None:
        with self._reporting:
            stages = _report.stats([engine.outline], 0).stages
            # The plan serves every task, so its counters run on.
            in_plan = [stage.name for stage in stages].index("to_iter_dataset")
            self._reporter.report(*self._reported(list(stages), in_plan), reply)

    def _reported(self, stages: list[StageStats], end: int) -> tuple[list[StageStats], int]:
        """The stages to report, and how many of them, up to the plan's `end`, are lasting."""
        return stages, end


def _next_of(engine: _native.Iterator) -> tuple[Any, BaseException | None]:
    try:
        return engine.next(), None
    except BaseException as error:
        return None, error


def _is_the_end(error: BaseException) -> bool:
    """Rather than a StopIteration from a user's function, which has that function's frame."""
    frames = error.__traceback__
    return isinstance(error, StopIteration) and frames is not None and frames.tb_next is None
