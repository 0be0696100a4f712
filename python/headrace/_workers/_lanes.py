"""`mp_prefetch`: a worker process for each lane."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from headrace import _native
from headrace._built_in import positive, runs_user_code
from headrace._context import Lane
from headrace._dataset import IterDataset
from headrace._lowering import Demand, Lowering
from headrace._options import MultiprocessingOptions
from headrace._slicing import LaneIterDataset
from headrace._streams import ThreadLanesIterDataset
from headrace._workers import _pickling
from headrace._workers._pool import PoolOwner
from headrace._workers._process_pool import ProcessPool
from headrace._workers._protocol import Settings
from headrace._workers._stream_job import StreamIterator, StreamJob

T = TypeVar("T")


def mp_prefetch(
    ds: IterDataset[T],
    options: MultiprocessingOptions,
    worker_init_fn: Callable[[int, int], None] | None,
    sequential_slice: bool,
) -> IterDataset[T]:
    if operator.index(options.num_workers) == 0:
        return ds
    lanes = positive("num_workers", options.num_workers)
    buffer_size = positive("per_worker_buffer_size", options.per_worker_buffer_size)
    if worker_init_fn is not None and not callable(worker_init_fn):
        raise TypeError(f"worker_init_fn must be a function, not {worker_init_fn!r}")
    if not runs_user_code(ds):
        return ThreadLanesIterDataset(ds, lanes, buffer_size, sequential_slice)
    return ProcessLanesIterDataset(ds, lanes, buffer_size, sequential_slice, worker_init_fn)


class ProcessLanesIterDataset(ThreadLanesIterDataset[T]):
    def __init__(
        self,
        parent: IterDataset[T],
        lanes: int,
        buffer_size: int,
        sequential: bool,
        initialise: Callable[[int, int], None] | None,
    ) -> None:
        super().__init__(parent, lanes, buffer_size, bool(sequential))
        self._initialise = initialise
        self._owner: PoolOwner | None = None

    def on_pool(self, owner: PoolOwner) -> IterDataset[T] | None:
        """The same lanes on workers that others use too, unless each needs a process of its own."""
        if self._initialise is not None:
            return None
        lanes = copy.copy(self)
        lanes._owner = owner
        return lanes

    def _runs_user_code(self) -> bool:
        return True

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        if not self._share:
            return _native.interleave([])
        owner = self._owner or PoolOwner(
            ProcessPool(lowering.resources, self._share, self._initialise, self._lanes)
        )
        owner.describe(self._parent)
        if self._owner is None:
            lowering.iterators.append(owner)
        lanes = [Lane(number, self._lanes) for number in self._share]
        jobs = [
            StreamJob(
                owner.pool,
                None if self._owner else owner.pool.seats[place],
                Settings.of(lowering, demand.but(lane=lane)),
                self._sequential,
                self._buffer_size,
            )
            for place, lane in enumerate(lanes)
        ]

        def begin() -> None:
            if jobs[-1].exported is None:
                # The workers start up while the pipeline is being pickled.
                owner.pool.start()
                exported = _pickling.export(self._parent)
                for job in jobs:
                    owner.pool.add(job, exported)

        def lower(job: StreamJob, lane: Lane) -> _native.Stream:
            iterator = StreamIterator(owner, job, begin, functools.partial(self._iterate, lane))
            name = f"worker process {lane.process_index}"
            return lowering.adopt(iterator, name, demand, defers_states=True)

        return _native.interleave(list(map(lower, jobs, lanes)))

    def _iterate(self, lane: Lane) -> Any:
        return iter(LaneIterDataset(self._parent, lane, self._sequential))
