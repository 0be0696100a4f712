"""`distribute`: decides which stages of a pipeline run in workers, and how."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

from headrace import _context, _native, _streams
from headrace._built_in import BuiltInIterDataset, Stepping, positive, runs_user_code
from headrace._dataset import IterDataset, MapDataset
from headrace._iter_datasets import BatchIterDataset, PrefetchIterDataset
from headrace._lowering import Demand, Lowering, ancestry
from headrace._workers import _pickling
from headrace._workers._lanes import ProcessLanesIterDataset
from headrace._workers._pool import PoolOwner
from headrace._workers._protocol import Settings
from headrace._workers._spread import SpreadIterDataset
from headrace._workers._stream_job import StreamIterator, StreamJob

T = TypeVar("T")


def distribute(ds: IterDataset[T], processes: int | None) -> IterDataset[T]:
    return DistributedIterDataset(
        ds, None if processes is None else positive("processes", processes)
    )


class DistributedIterDataset(BuiltInIterDataset[T]):
    _seed_depth = 0

    def __init__(self, parent: IterDataset[T], processes: int | None) -> None:
        super().__init__(parent)
        self._processes = processes

    @property
    def _element_spec(self) -> Any:
        return self._parent._element_spec

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        if not runs_user_code(self._parent):
            return lowering.stream(self._parent, demand)
        cores, _ = _native.limits_of(lowering.resources)
        owner = PoolOwner(self._processes or cores, lowering.resources)
        lowering.iterators.append(owner)
        return lowering.stream(_on_pool(self._parent, owner), demand)


_HAVE_WORKERS = (ProcessLanesIterDataset, DistributedIterDataset)
_DIVISIBLE = (*_HAVE_WORKERS, PrefetchIterDataset, _streams.InterleaveIterDataset, MapDataset)


def _on_pool(dataset: Any, owner: PoolOwner) -> Any:
    """A dataset with the same stream. Its seeds are settled, so stages may come and go."""
    if isinstance(dataset, MapDataset):
        if dataset._overrides_iter():
            return _WholeIterDataset(dataset, owner)
        dataset = dataset.to_iter_dataset()
    if isinstance(dataset, _HAVE_WORKERS) or not runs_user_code(dataset):
        return dataset
    if _follows_to_iter_dataset(dataset):
        return SpreadIterDataset(dataset, owner)
    if isinstance(dataset, _streams.InterleaveIterDataset) and dataset._is_built_in():
        inputs = dataset._datasets
        dataset = copy.copy(dataset)
        if isinstance(inputs, list | tuple):
            dataset._datasets = [_on_pool(each, owner) for each in inputs]
        else:
            dataset._datasets = _InputsOnPool(inputs, owner)
        return dataset
    if not _has_parts_to_spread(dataset):
        return _WholeIterDataset(dataset, owner)
    dataset = copy.copy(dataset)
    dataset._parents = tuple(_on_pool(parent, owner) for parent in dataset._parents)
    return dataset


def _follows_to_iter_dataset(dataset: Any) -> bool:
    """With nothing but steps and batches in between."""
    while isinstance(dataset, Stepping | BatchIterDataset) and isinstance(dataset, IterDataset):
        dataset = dataset._parent
    return type(dataset) is PrefetchIterDataset


def _has_parts_to_spread(dataset: Any) -> bool:
    if not all(isinstance(parent, IterDataset) for parent in dataset._parents):
        # Any other dataset may need random access to its parent.
        return type(dataset).__module__ == _streams.__name__
    return any(isinstance(node, _DIVISIBLE) or len(node._parents) > 1 for node in ancestry(dataset))


class _InputsOnPool:
    """The inputs of an interleave that opens them one by one."""

    def __init__(self, inputs: Any, owner: PoolOwner) -> None:
        self._inputs = inputs
        self._owner = owner

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return _InputsOnPool(self._inputs[index], self._owner)
        return _on_pool(self._inputs[index], self._owner)


class _WholeIterDataset(BuiltInIterDataset[T]):
    """Its parent runs in one worker."""

    def __init__(self, parent: Any, owner: PoolOwner) -> None:
        super().__init__(parent)
        self._owner = owner

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        pool, context = self._owner.pool, lowering.context(demand.lane)
        settings = Settings.of(lowering, demand)
        job = StreamJob(self._owner, None, settings)
        self._owner.describe(self._parent)

        def begin() -> None:
            if job.exported is None:
                pool.start()
                exported = _pickling.export(self._parent)
                with pool.lock:
                    job.seat = job.seat or min(pool.seats, key=lambda seat: len(seat.pinned))
                    pool.add(job, exported)

        def make_here() -> Any:
            with _context.within(context):
                return iter(self._parent)

        iterator = StreamIterator(self._owner, job, begin, make_here)
        return lowering.adopt(iterator, "worker process", demand, defers_states=True)
