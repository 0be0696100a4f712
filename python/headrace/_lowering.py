"""Turns a graph of datasets into the engine's stages."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import TYPE_CHECKING, Any

from headrace import _context, _native, _runtime
from headrace._context import Context, Lane
from headrace._steps import Step, name_of
from headrace.ops._tokens import Tokenize

if TYPE_CHECKING:
    from headrace._dataset import MapDataset


# For tests: if not zero, every block has this many elements.
FIXED_BLOCK_SLOTS = 0

# False in a worker process that has to find the element which killed the one before it.
READS_AHEAD = True

# The most elements that a reader runs ahead of an operator that works in bulk.
_BULK_SUPPLY = 512


@dataclasses.dataclass(frozen=True)
class Demand:
    """How the stages downstream will read a stream."""

    unit: int = 1  # They batch this many elements.
    history: bool = False  # They may hold elements back, and so need earlier states.
    # They go on reading after a failure.
    survives_errors: bool = dataclasses.field(
        default_factory=lambda: _context.current().survives_errors
    )
    lane: Lane = dataclasses.field(default_factory=lambda: _context.current().mp_context)
    # They use only these keys. Only a dataset that `_heeds_fields` hears of it, and may pass it on.
    fields: set[str] | None = None

    def but(self, **changes: Any) -> Demand:
        return dataclasses.replace(self, **changes)


def ancestry(dataset: Any) -> Iterator[Any]:
    """The dataset or iterator and all upstream of it, each once."""
    seen = set()
    pending = [dataset]
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            pending.extend(reversed(getattr(node, "_parents", ())))


def _resources_of(nodes: Sequence[Any]) -> _native.Resources:
    caps = [node._caps for node in nodes if hasattr(node, "_caps")]
    threads = min((cap for cap, _ in caps if cap is not None), default=None)
    memory = min((cap for _, cap in caps if cap is not None), default=None)
    return _native.Resources(threads, memory)


def _works_in_bulk(step: Any) -> bool:
    return isinstance(step, Step) and isinstance(step.operator, Tokenize)


class Lowering:
    """One translation. The engine refers to Python's objects weakly, so this must outlive it."""

    def __init__(self, dataset: Any, is_for_indexing: bool = False) -> None:
        enclosing, nodes = _context.current(), list(ancestry(dataset))
        # A dataset keeps the lowering that it is indexed through, which must not keep it in turn.
        self.dataset = None if is_for_indexing else dataset
        self.is_for_indexing = is_for_indexing
        self.only_routes = False  # Its plans will not run, so they open no cache.
        self.failures = _runtime.Failures()
        self.resources = enclosing.resources or _resources_of(nodes)
        self.options = enclosing.dataset_options
        for node in nodes:
            if hasattr(node, "_pipeline_options"):
                self.options = self.options.merge(node._pipeline_options)
        bulk = [node for node in nodes if _works_in_bulk(getattr(node, "_step", None))]
        self._feed_bulk = {id(each) for node in bulk for each in ancestry(node)}
        self.iterators: list[Any] = []  # To close along with the engine.
        self._lengths: list[tuple[Sized, int]] = []
        self._held: list[Callable[..., Any]] = []

    def hold(self, function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:

        self._held.append(functools.partial(function, *arguments))
        vars(self._held[-1])["headrace_failures"] = self.failures
        return self._held[-1]

    def context(self, lane: Lane, survives_errors: bool = False) -> Context:
        return Context(lane, self.options, self.resources, survives_errors)

    @property
    def drop_limits(self) -> _native.DropLimits:
        return _native.DropLimits(
            self.options.filter_warn_threshold_ratio or math.inf,
            self.options.filter_raise_threshold_ratio or math.inf,
        )

    def watch_length(self, source: Sized) -> int:
        self._lengths.append((source, len(source)))
        return self._lengths[-1][1]

    def is_current(self) -> bool:
        """Whether every source still has the length that the stages were built for."""
        for source, length in self._lengths:  # noqa: SIM110 (all() would slow every ds[i] down)
            if len(source) != length:
                return False
        return True

    def plan(self, dataset: MapDataset[Any]) -> _native.Plan:
        if dataset._is_built_in():
            return dataset._lower(self)
        self.watch_length(dataset)
        return _native.python_source(
            type(dataset).__name__, True, None, self.hold(dataset.__getitem__), None
        )

    def stream(self, dataset: Any, demand: Demand) -> _native.Stream:
        if demand.fields is not None and not getattr(dataset, "_heeds_fields", False):
            demand = demand.but(fields=None)
        if dataset._overrides_iter():
            with _context.within(self.context(demand.lane, demand.survives_errors)):
                return self.adopt(dataset.__iter__(), type(dataset).__name__, demand)
        stream = dataset._lower_stream(self, demand)
        # Python makes one element at a time, unless it is only there to open and read files.
        if id(dataset) in self._feed_bulk and getattr(dataset, "_only_reads", False):
            return stream if stream.is_native else self.prefetch(stream, _BULK_SUPPLY)
        return stream

    def adopt(
        self, iterator: Any, name: str, demand: Demand, defers_states: bool = False
    ) -> _native.Stream:
        """A Python iterator as a stream.

        With `defers_states`, its `get_state()` returns a function, which gives that moment's state
        whenever it is called. So a state costs nothing unless it is wanted.
        """
        from headrace._iterator import outlines_of

        def method(method_name: str) -> Callable[..., Any]:
            # A plain iterator serves until a method that it lacks is called.
            found = getattr(iterator, method_name, None)
            return self.hold(found or (lambda *args: getattr(iterator, method_name)(*args)))

        self.iterators.append(iterator)
        next_, get_state, set_state, start = map(
            method, ("__next__", "get_state", "set_state", "start_prefetch")
        )
        states = _native.States.COPIED if demand.history else _native.States.PRESENT
        states = _native.States.DEFERRED if defers_states else states
        return _native.iterator_stream(
            name, next_, get_state, set_state, start, states, outlines_of(iterator)
        )

    def ahead(self, stream: _native.Stream) -> _native.Stream:
        """Takes a stream's native work off the thread that reads it."""
        return stream.ahead(self.resources) if stream.is_native else stream

    def prefetch(self, stream: _native.Stream, size: int, is_least: bool = False) -> _native.Stream:
        """Runs Python's part too on a thread, `size` elements ahead at most, or else at least."""
        if size == 0 or not READS_AHEAD:
            return self.ahead(stream)
        return stream.prefetch(self.resources, size, max(size, 128) if is_least else size)

    def collator(self, batch_fn: Callable[..., Any] | None, is_native: bool) -> _native.Collator:
        if batch_fn is None:
            return _native.stacker(not is_native)
        return _native.function_collator(f"batch({name_of(batch_fn)})", self.hold(batch_fn))

    def plan_steps(self, plan: _native.Plan, steps: Sequence[Step]) -> _native.Plan:
        for is_native, run in _runs(steps):
            if is_native:
                plan = _then(plan, _operator_stages(run, plan.is_native))
            else:
                plan = plan.then(_native.python_run(self._python_steps(run)))
        return plan

    def plan_arrays(
        self, plan: _native.Plan, steps: Sequence[Step], keys: Sequence[str]
    ) -> _native.Plan:
        """The same, with the fields under `keys` as arrays."""
        earlier, last = _split_last_operators(steps)
        plan = self.plan_steps(plan, earlier)
        return _then(plan, _operator_stages(last, plan.is_native, keys))

    def plan_until_bulk(
        self, plan: _native.Plan, steps: Sequence[Step]
    ) -> tuple[_native.Plan, list[_native.Stage]]:
        """The same, less the last stages if they are better applied to the plan's stream.

        After Python, blocks are too small for an operator that works in bulk.
        """
        earlier, last = _split_last_operators(steps)
        plan = self.plan_steps(plan, earlier)
        is_random = any(step.seed is not None for step in last)
        if plan.is_native or is_random or not any(map(_works_in_bulk, last)):
            return self.plan_steps(plan, last), []
        importer, *stages = _operator_stages(last, input_is_native=False)
        return plan.then(importer), stages

    def stream_steps(
        self, stream: _native.Stream, steps: Sequence[Step], lane: Lane
    ) -> _native.Stream:
        for is_native, run in _runs(steps):
            if is_native:
                stages = _operator_stages(run, stream.is_native)
                stream = _native.apply_to_stream(
                    stream, stages, self.resources, lane.process_index, lane.process_count
                )
            else:
                stream = self.ahead(stream).steps(
                    self._python_steps(run),
                    lane.process_index,
                    lane.process_count,
                    self.drop_limits,
                )
        return stream

    def _python_steps(self, run: Sequence[Step]) -> list[_native.Step]:
        return [_native.step(s.kind, s.name, self.hold(s.function), s.seed) for s in run]


def fields_needed(steps: Sequence[Step], later: set[str] | None) -> set[str] | None:
    """The keys that a stream's steps use, if `later` ones are used after them. None is all."""
    is_native, run = next(_runs(steps), (True, []))
    if not is_native:
        return None
    stages = _operator_stages(run, input_is_native=True)
    needed: set[str] | None = _native.needed_by(stages, later if len(run) == len(steps) else None)
    return needed


def _runs(steps: Sequence[Step]) -> Iterator[tuple[bool, list[Step]]]:
    for is_native, run in itertools.groupby(steps, lambda step: step.operator is not None):
        yield is_native, list(run)


def _split_last_operators(steps: Sequence[Step]) -> tuple[Sequence[Step], Sequence[Step]]:
    end = max((i + 1 for i, step in enumerate(steps) if step.operator is None), default=0)
    return steps[:end], steps[end:]


def _then(plan: _native.Plan, stages: Sequence[_native.Stage]) -> _native.Plan:
    return functools.reduce(_native.Plan.then, stages, plan)


def _operator_stages(
    run: Sequence[Step], input_is_native: bool, later_keys: Sequence[str] = ()
) -> list[_native.Stage]:
    operators = [(step.operator, step.seed) for step in run if step.operator is not None]
    stages = _native.rewrite([operator._stage(seed) for operator, seed in operators])
    if input_is_native:
        return stages
    keys = {key for op, _ in operators for key in op._keys_read()}
    return [_native.importer(keys.union(later_keys)), *stages]
