"""`distribute`: decides which stages of a pipeline run in workers, and how."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from headrace import _context, _native, _streams
from headrace._built_in import BuiltInIterDataset, Stepping, positive, runs_user_code
from headrace._dataset import IterDataset, MapDataset
from headrace._iter_datasets import BatchIterDataset, PrefetchIterDataset
from headrace._lowering import Demand, Lowering, ancestry
from headrace._workers import _pickling
from headrace._workers._lanes import ProcessLanesIterDataset
from headrace._workers._pool import PoolOwner
from headrace._workers._process_pool import ProcessPool
from headrace._workers._protocol import Settings
from headrace._workers._rounds import RoundsIterator, StatelessIterator
from headrace._workers._spread import SpreadIterDataset
from headrace._workers._stream_job import StreamIterator, StreamJob
from headrace.sharding import ShardOptions

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Placement:
    """The arguments of `distribute`. `shard` is None where there is only one host."""

    address: str | None = None
    processes: int | None = None
    shard: ShardOptions | None = None
    share: str | None = None
    is_relaxed: bool = False
    timeout: float | None = None
    is_hub: bool = False  # The job runs on a worker, for consumers that have their own time limits.


def distribute(
    ds: IterDataset[T],
    processes: int | None,
    address: str | None = None,
    shard_options: ShardOptions | None = None,
    share: str | None = None,
    relaxed: bool = False,
    timeout: float | None = None,
) -> IterDataset[T]:
    if address is not None:
        from headrace.service._link import split_address

        split_address(address)
    elif share is not None or timeout is not None:
        raise ValueError("`share` and `timeout` need the address of a service.")
    if share is not None and not (isinstance(share, str) and share):
        raise ValueError(f"share must be a name, not {share!r}")
    if timeout is not None and not timeout > 0:
        raise ValueError(f"timeout must be positive, but got {timeout}.")
    if not isinstance(shard_options, ShardOptions | None):
        raise TypeError(f"shard_options must be a ShardOptions, not {shard_options!r}")
    shard = None
    if shard_options is not None and shard_options.shard_count > 1:
        shard = ShardOptions(int(shard_options.shard_index), int(shard_options.shard_count))
    processes = None if processes is None else positive("processes", processes)
    placement = Placement(address, processes, shard, share, bool(relaxed), timeout)
    return (_Distributed if shard or relaxed else DistributedIterDataset)(ds, placement)


class _Distributed(BuiltInIterDataset[T]):
    _seed_depth = 0

    def __init__(self, parent: IterDataset[T], placement: Placement) -> None:
        super().__init__(parent)
        self._placement = placement

    @property
    def _element_spec(self) -> Any:
        return self._parent._element_spec

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        place = self._placement
        if place.address is not None and (place.shard or place.share):
            dataset = self._through_hub(lowering, demand)
        else:
            dataset = self._spread(lowering)
            if place.shard is not None:
                dataset = _Wrapped(dataset, functools.partial(RoundsIterator, shard=place.shard))
        if not place.is_relaxed:
            return lowering.stream(dataset, demand)
        with _context.within(lowering.context(demand.lane, demand.survives_errors)):
            iterator: StatelessIterator[T] = StatelessIterator(iter(dataset))
        return lowering.adopt(iterator, "relaxed", demand.but(history=False))

    def _spread(self, lowering: Lowering) -> Any:
        place = self._placement
        # Other stream stages go back to an earlier state after an interruption.
        may_reorder = (
            place.is_relaxed and not place.shard and _follows_to_iter_dataset(self._parent)
        )
        if place.address is not None:
            from headrace.service._client import ServicePool

            owner = PoolOwner(ServicePool(lowering.resources, place), may_reorder)
        elif runs_user_code(self._parent):
            count = place.processes or _native.limits_of(lowering.resources)[0]
            owner = PoolOwner(ProcessPool(lowering.resources, range(count)), may_reorder)
        else:
            return self._parent
        lowering.iterators.append(owner)
        return _on_pool(self._parent, owner)

    def _through_hub(self, lowering: Lowering, demand: Demand) -> Any:
        """One worker runs the stream for all that read it, and spreads its tasks over the rest."""
        from headrace.service._client import ServicePool
        from headrace.service._identity import identify

        place = self._placement
        context = Settings.of(lowering, demand).context
        key, files = identify(self._parent, context, place.share, place.shard)
        owner = PoolOwner(ServicePool(lowering.resources, place, key, files))
        lowering.iterators.append(owner)
        in_hub = Placement(place.address, place.processes, timeout=math.inf, is_hub=True)
        hub: IterDataset[T] = DistributedIterDataset(self._parent, in_hub)
        # Now, or the key might not be that of what is sent.
        return _WholeIterDataset(self._parent, owner, _pickling.export(hub, key))


class DistributedIterDataset(_Distributed[T]):
    """Has the very stream and states of its parent."""


class _Wrapped(BuiltInIterDataset[T]):
    def __init__(self, parent: Any, wrap: Callable[[Any], Any]) -> None:
        super().__init__(parent)
        self._wrap = wrap

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        with _context.within(lowering.context(demand.lane, demand.survives_errors)):
            return lowering.adopt(self._wrap(iter(self._parent)), "shard", demand)


_READ_IN_ORDER = ("headrace._buckets", "headrace._packing", "headrace._streams")
_HAVE_WORKERS = (ProcessLanesIterDataset, _Distributed)
_DIVISIBLE = (
    _Distributed,
    _streams.ThreadLanesIterDataset,
    _streams.InterleaveIterDataset,
    PrefetchIterDataset,
    MapDataset,
)


def _on_pool(dataset: Any, owner: PoolOwner) -> Any:
    """A dataset with the same stream. Its seeds are settled, so stages may come and go."""
    if isinstance(dataset, MapDataset):
        if dataset._overrides_iter():
            return _WholeIterDataset(dataset, owner)
        dataset = dataset.to_iter_dataset()
    if owner.pool.is_remote and isinstance(dataset, ProcessLanesIterDataset):
        # `worker_init_fn` expects a process of the lane's own.
        return dataset.on_pool(owner) or _WholeIterDataset(dataset, owner)
    if owner.pool.is_remote and isinstance(dataset, DistributedIterDataset):
        is_local = dataset._placement.address is None
        return _on_pool(dataset._parent, owner) if is_local else dataset
    if isinstance(dataset, _HAVE_WORKERS) or not (owner.pool.is_remote or runs_user_code(dataset)):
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
        return type(dataset).__module__ in _READ_IN_ORDER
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
    """Its parent runs in one worker, or what is `exported` in its stead."""

    def __init__(self, parent: Any, owner: PoolOwner, exported: bytes | None = None) -> None:
        super().__init__(parent)
        self._owner = owner
        self._exported = exported

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        pool, context = self._owner.pool, lowering.context(demand.lane)
        job = StreamJob(pool, None, Settings.of(lowering, demand))
        self._owner.describe(self._parent)

        def begin() -> None:
            if job.exported is None:
                pool.start()
                pool.add(job, self._exported or _pickling.export(self._parent))

        def make_here() -> Any:
            with _context.within(context):
                return iter(self._parent)

        iterator = StreamIterator(self._owner, job, begin, make_here)
        return lowering.adopt(iterator, "worker process", demand, defers_states=True)
