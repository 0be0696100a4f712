"""The two kinds of dataset. They only describe a pipeline; `iter()` hands it to the engine."""

from __future__ import annotations

import abc
import builtins
import functools
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from headrace import _context, _native, _report, _seeds, transforms
from headrace._iterator import DatasetIterator, EngineIterator, pools_of
from headrace._lowering import Demand, Lowering
from headrace._options import MultiprocessingOptions, ReadOptions

if TYPE_CHECKING:
    import os

    import numpy as np

    from headrace._counts import Counts
    from headrace._storage.urls import Path, StorageOptions
    from headrace.sharding import ShardOptions
    from headrace.sources import RandomAccessDataSource

T = TypeVar("T")
S = TypeVar("S")
Caps = tuple[int | None, int | None]


def _parse_caps(threads: int | None, memory: int | str | None) -> Caps:
    if isinstance(memory, str):
        memory = _native.parse_byte_size(memory)
    threads, memory = (None if cap is None else operator.index(cap) for cap in (threads, memory))
    for name, cap in (("threads", threads), ("memory", memory)):
        if cap is not None and not 0 < cap < 2**63:
            raise ValueError(f"{name} must be positive and below 2**63, got {cap}")
    return threads, memory


def _parse_fraction(max_fraction: float) -> float:
    if not 0 <= max_fraction <= 1:
        raise ValueError(f"max_fraction must lie between 0 and 1, got {max_fraction}")
    return float(max_fraction)


def apply_transformations(
    ds: Any, transformations: transforms.Transformation | transforms.Transformations
) -> Any:
    """Applies each transformation by the method for its type."""
    for each in transformations if isinstance(transformations, Sequence) else [transformations]:
        match each:
            case transforms.Batch(size, drop_remainder, batch_fn):
                ds = ds.batch(size, drop_remainder=drop_remainder, batch_fn=batch_fn)
            case transforms.Map():
                ds = ds.map(each)
            case transforms.RandomMap():
                ds = ds.random_map(each)
            case transforms.MapWithIndex():
                ds = ds.map_with_index(each)
            case transforms.FlatMap():
                ds = ds.flat_map(each)
            case transforms.Filter():
                ds = ds.filter(each)
            case _:
                raise NotImplementedError(f"Transformation type: {each} is not supported.")
    return ds


class _Dataset:
    _parents: tuple[Any, ...] = ()
    _stats = _context.NoRecorder()

    def __init__(self, parents: Any = ()) -> None:
        super().__init__()
        self._parents = (parents,) if isinstance(parents, _Dataset) else tuple(parents)

    @property
    def parents(self) -> Sequence[Any]:
        """The datasets that this one reads."""
        return self._parents

    @property
    def _parent(self) -> Any:
        (parent,) = self._parents
        return parent

    @functools.cached_property
    def _default_seed(self) -> int | None:
        return _seeds.derive_seed(self)

    @property
    def _element_spec(self) -> Any:
        from headrace import _specs

        return _specs.infer(self)

    def pipe(self, func: Callable[..., S], /, *args: Any, **kwargs: Any) -> S:
        """Returns `func(self, *args, **kwargs)`."""
        return func(self, *args, **kwargs)

    def count_by(self, field: str | Callable[[Any], Any]) -> Counts:
        """How often each value of a field or function occurs, before and after every stage.

        The result is printable. It takes a pass over the dataset, or several.
        """
        from headrace import _counts

        return _counts.count_by(self, field)

    def explain(self) -> str:
        """The plan as it will run: its stages, what was fused, and what runs in Python."""
        lowering = Lowering(self)
        stream = lowering.stream(self, Demand())
        iterator: EngineIterator[Any] = EngineIterator(stream, lowering)
        elsewhere = "".join(pool._explain_workers() for pool in pools_of(iterator))
        return elsewhere + _report.explain(iterator._engine.outline)

    def fingerprint(self) -> str:
        """A hash of the stages, their seeds and the files' content. Raises on a Python stage."""
        from headrace import _fingerprint

        return _fingerprint.fingerprint(self)

    def mp_prefetch(
        self,
        options: MultiprocessingOptions | None = None,
        worker_init_fn: Callable[[int, int], None] | None = None,
        sequential_slice: bool = False,
    ) -> IterDataset[Any]:
        """Cuts the pipeline into lanes, and takes from them in turn, as Grain does.

        Each lane has a process, unless no stage runs the user's code. Without options there are 10.

        Args:
            options: The number of lanes, on which the order depends in general.
            worker_init_fn: Called in each process with its number and their count.
            sequential_slice: Gives each lane a contiguous block of every source, not a stride.
        """
        from headrace._workers import mp_prefetch

        options = options or MultiprocessingOptions(num_workers=10)
        return mp_prefetch(self._in_order(), options, worker_init_fn, sequential_slice)

    def distribute(
        self,
        address: str | None = None,
        *,
        processes: int | None = None,
        shard_options: ShardOptions | None = None,
        share: str | None = None,
        relaxed: bool = False,
        timeout: float | None = None,
    ) -> IterDataset[Any]:
        """The same elements, order and states, with the stages upstream in worker processes.

        This declares that their functions are pure.

        Args:
            address: A dispatcher's `HOST:PORT`. Without it the processes are this machine's.
            processes: How many; by default one for each core. On the service, the most to use.
            shard_options: Host i of n takes elements i, i + n, ... of the complete rounds.
            share: Jobs with this name and the same pipeline reuse each other's results.
            relaxed: Elements come as they are ready, and there is no state.
            timeout: The seconds after which `next` raises, if the service cannot make progress.
        """
        from headrace._workers import distribute

        return distribute(
            self._in_order(), processes, address, shard_options, share, relaxed, timeout
        )

    def snapshot(
        self, path: Path, *, compression: str | None = None, storage_options: StorageOptions = None
    ) -> MapDataset[Any]:
        """Writes the first epoch once, and returns it as a dataset that reads those files.

        A later call opens, finishes or repairs what is there, and refuses another pipeline's.

        Args:
            path: A folder of its own, at a path or a URL.
            compression: None or `"zstd"`, for what this call writes.
            storage_options: For fsspec, if `path` is a URL.
        """
        from headrace._snapshot.taking import snapshot

        return snapshot(self, path, compression, storage_options)

    def _in_order(self) -> Any:
        return self

    def _runs_user_code(self) -> bool:
        """Whether this built-in stage does, leaving its parents aside."""
        return False

    def _is_built_in(self) -> bool:
        """Whether the engine may stand in for this dataset's `__getitem__` or `__iter__`."""
        return False

    def _overrides_iter(self) -> bool:
        return not self._is_built_in()

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        raise NotImplementedError


class _MapDatasetConstructors(abc.ABCMeta):
    """On the metaclass, as in Grain, so that instances do not offer them."""

    def source(cls, source: Sequence[T] | RandomAccessDataSource[T]) -> MapDataset[T]:
        """The elements of anything with `__len__` and `__getitem__`."""
        return _maps.SourceMapDataset(source)

    def range(cls, start: int, stop: int | None = None, step: int = 1) -> MapDataset[int]:
        """The integers of Python's `range`."""
        numbers = range(0, start, step) if stop is None else range(start, stop, step)
        return _maps.SourceMapDataset(numbers)

    def mix(
        cls, datasets: Sequence[MapDataset[T]], weights: Sequence[float] | None = None
    ) -> MapDataset[T]:
        """Takes from the datasets in a fixed pattern, by weight, until one runs out."""
        return _maps.MixedMapDataset(datasets, weights)

    def concatenate(cls, datasets: Sequence[MapDataset[T]]) -> MapDataset[T]:
        """One dataset after another."""
        return _maps.ConcatenateMapDataset(datasets)

    def select_from_datasets(
        cls, datasets: Sequence[MapDataset[T]], selection_map: transforms.DatasetSelectionMap
    ) -> MapDataset[T]:
        """Takes each element from the dataset and index that `selection_map` gives."""
        return _maps.SelectMapDataset(datasets, selection_map)


class MapDataset(_Dataset, Generic[T], metaclass=_MapDatasetConstructors):
    """A dataset with random access. Index `epoch * len(ds) + i` is element i of that epoch."""

    def __init__(self, parents: MapDataset[Any] | Sequence[MapDataset[Any]] = ()) -> None:
        super().__init__(parents)

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @overload
    def __getitem__(self, index: builtins.slice) -> MapDataset[T]: ...

    @overload
    def __getitem__(self, index: int) -> T | None: ...

    @abc.abstractmethod
    def __getitem__(self, index: int | builtins.slice) -> Any: ...

    def __iter__(self) -> DatasetIterator[T]:
        return self.to_iter_dataset().__iter__()

    def seed(self, seed: int) -> MapDataset[T]:
        """Gives every random stage downstream a seed of its own, derived from this one."""
        return _maps.SeededMapDataset(self, seed)

    def shuffle(self, seed: int | None = None) -> MapDataset[T]:
        """A global shuffle, with a new order in each epoch."""
        return _maps.ShuffleMapDataset(self, seed)

    def slice(self, sl: builtins.slice | Sequence[int], wrap_around: bool = False) -> MapDataset[T]:
        """The elements at a slice or a sequence of indices.

        With `wrap_around`, every epoch of a slice reads the parent's first epoch.
        """
        if isinstance(sl, builtins.slice):
            return _maps.SliceMapDataset(self, sl, wrap_around)
        return _maps.ReindexMapDataset(self, sl)

    def repeat(
        self, num_epochs: int | None = None, *, reseed_each_epoch: bool = True
    ) -> MapDataset[T]:
        """Several epochs, or endlessly many."""
        return _maps.RepeatMapDataset(self, num_epochs, reseed_each_epoch)

    def map(self, transform: transforms.Map | Callable[[T], S]) -> MapDataset[S]:
        """Transforms each element, natively if `transform` is from `headrace.ops`."""
        return _maps.StepMapDataset(self, "map", transform)

    def map_with_index(
        self, transform: transforms.MapWithIndex | Callable[[int, T], S]
    ) -> MapDataset[S]:
        """Calls `transform(index, element)`."""
        return _maps.StepMapDataset(self, "map_with_index", transform)

    def random_map(
        self,
        transform: transforms.RandomMap | Callable[[T, np.random.Generator], S],
        *,
        seed: int | None = None,
    ) -> MapDataset[S]:
        """Calls `transform(element, rng)`, with a generator set by the seed and the index."""
        return _maps.StepMapDataset(self, "random_map", transform, seed)

    def filter(self, transform: transforms.Filter | Callable[[T], bool]) -> MapDataset[T]:
        """Turns the elements that fail into None, which iteration leaves out."""
        return _maps.StepMapDataset(self, "filter", transform)

    def batch(
        self,
        batch_size: int,
        *,
        drop_remainder: bool = False,
        batch_fn: Callable[[Sequence[T]], S] | None = None,
    ) -> MapDataset[S]:
        """Stacks consecutive elements leaf by leaf, or passes their list to `batch_fn`."""
        return _maps.BatchMapDataset(self, batch_size, drop_remainder, batch_fn)

    def apply(
        self, transformations: transforms.Transformation | transforms.Transformations
    ) -> MapDataset[Any]:
        """Applies each transformation by the method for its type."""
        return apply_transformations(self, transformations)

    def with_resources(
        self, *, threads: int | None = None, memory: int | str | None = None
    ) -> MapDataset[T]:
        """Caps the pipeline's native threads and the bytes that it reads ahead, as `"4GiB"`."""
        return _maps.CappedMapDataset(self, _parse_caps(threads, memory))

    def to_iter_dataset(
        self, read_options: ReadOptions | None = None, *, allow_nones: bool = False
    ) -> IterDataset[T]:
        """The elements in order, read ahead, without the Nones unless `allow_nones`."""
        return _iters.PrefetchIterDataset(self, read_options or ReadOptions(), allow_nones)

    def flat_map(self, transform: transforms.FlatMap) -> MapDataset[Any]:
        """Gives each element `transform.max_fan_out` indices: its outputs, then None."""
        return _rare_maps.FlatMapMapDataset(self, transform)

    def skip_errors(self, *, max_fraction: float = 0.01) -> MapDataset[T]:
        """Drops, logs and counts the elements that raise upstream, as a filter would drop them.

        Past `max_fraction` of a window of 1,000 positions the error is raised. So is every
        `MemoryError`, and every failure of storage or the network.
        """
        return _rare_maps.SkipErrorsMapDataset(self, _parse_fraction(max_fraction))

    def cache(
        self, *, limit: int | str | None = None, directory: str | os.PathLike[str] | None = None
    ) -> MapDataset[T]:
        """Keeps what the stages upstream make, which must not depend on the epoch.

        Args:
            limit: The most bytes, as `"4GiB"`; by default what the machine can spare. A full cache
                keeps what it has.
            directory: A folder on a local disk, which jobs share. Without it, memory is used.
        """
        from headrace._cache import CacheMapDataset

        return CacheMapDataset(self, limit, directory)

    def split(
        self, fractions: Sequence[float], *, seed: int, stratify: Any = None, groups: Any = None
    ) -> list[MapDataset[T]]:
        """Disjoint datasets whose members never change with the epoch.

        Args:
            fractions: The share of each.
            seed: Decides the members.
            stratify: Labels whose proportions each part keeps.
            groups: Labels whose elements stay together.
        """
        from headrace import _partition

        return _partition.split(self, fractions, seed, stratify, groups)

    def folds(
        self, k: int, *, seed: int, stratify: Any = None, groups: Any = None
    ) -> list[tuple[MapDataset[T], MapDataset[T]]]:
        """A `(train, test)` pair for each of `k` equal parts, which are made as by `split`."""
        from headrace import _partition

        return _partition.folds(self, k, seed, stratify, groups)

    def balance(self, labels: Any, *, seed: int, size: int | str = "largest") -> MapDataset[T]:
        """As many elements of each class, drawn and shuffled anew in each epoch.

        Args:
            labels: A field's name, a function of the element, or a label for each element.
            seed: Decides the draws.
            size: How many of each: a number, or that of the "largest" or the "smallest" class.
        """
        from headrace import _partition

        return _partition.balance(self, labels, seed, size)

    def batch_sharded(
        self, batch_size: int, shard_options: ShardOptions
    ) -> MapDataset[tuple[Any, np.ndarray]]:
        """One host's `(batch, mask)` pairs: all take as many steps, and mark each record once."""
        from headrace import _partition

        return _partition.batch_sharded(self, batch_size, shard_options)

    def _in_order(self) -> IterDataset[T]:
        return self.to_iter_dataset()

    def _overrides_iter(self) -> bool:
        return type(self).__iter__ is not MapDataset.__iter__

    def _lower(self, lowering: Lowering) -> _native.Plan:
        raise NotImplementedError

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        return lowering.stream(self.to_iter_dataset(), demand)


class _IterDatasetConstructors(abc.ABCMeta):
    def mix(
        cls,
        datasets: Sequence[IterDataset[T]] | Mapping[str, IterDataset[T]],
        weights: Sequence[float] | Mapping[str, float] | None = None,
        *,
        changes: Mapping[int, Sequence[float] | Mapping[str, float]] | None = None,
    ) -> IterDataset[T]:
        """Takes from the datasets in a fixed pattern, by weight, until the chosen one has ended.

        `changes` gives the weights that hold once the mixture has drawn so many elements. With it,
        a dataset rests while its weight is zero or left out.
        """
        return _streams.MixedIterDataset(datasets, weights, changes)


class IterDataset(_Dataset, Iterable[T], metaclass=_IterDatasetConstructors):
    """A dataset that is read in order."""

    def __init__(
        self,
        parents: MapDataset[Any]
        | IterDataset[Any]
        | Sequence[MapDataset[Any] | IterDataset[Any]] = (),
    ) -> None:
        super().__init__(parents)

    @abc.abstractmethod
    def __iter__(self) -> DatasetIterator[T]: ...

    def seed(self, seed: int) -> IterDataset[T]:
        """Gives every random stage downstream a seed of its own, derived from this one."""
        return _iters.SeededIterDataset(self, seed)

    def map(self, transform: transforms.Map | Callable[[T], S]) -> IterDataset[S]:
        """Transforms each element, natively if `transform` is from `headrace.ops`."""
        return _iters.StepIterDataset(self, "map", transform)

    def map_with_index(
        self, transform: transforms.MapWithIndex | Callable[[int, T], S]
    ) -> IterDataset[S]:
        """Calls `transform(count, element)`, counting from zero."""
        return _iters.StepIterDataset(self, "map_with_index", transform)

    def random_map(
        self,
        transform: transforms.RandomMap | Callable[[T, np.random.Generator], S],
        *,
        seed: int | None = None,
    ) -> IterDataset[S]:
        """Calls `transform(element, rng)`, with a generator set by the seed and the count."""
        return _iters.StepIterDataset(self, "random_map", transform, seed)

    def filter(self, transform: transforms.Filter | Callable[[T], bool]) -> IterDataset[T]:
        """Leaves out the elements that fail."""
        return _iters.StepIterDataset(self, "filter", transform)

    def batch(
        self,
        batch_size: int,
        *,
        drop_remainder: bool = False,
        batch_fn: Callable[[Sequence[T]], S] | None = None,
    ) -> IterDataset[S]:
        """Stacks consecutive elements leaf by leaf, or passes their list to `batch_fn`."""
        return _iters.BatchIterDataset(self, batch_size, drop_remainder, batch_fn)

    def apply(
        self, transformations: transforms.Transformation | transforms.Transformations
    ) -> IterDataset[Any]:
        """Applies each transformation by the method for its type."""
        return apply_transformations(self, transformations)

    def with_resources(
        self, *, threads: int | None = None, memory: int | str | None = None
    ) -> IterDataset[T]:
        """Caps the pipeline's native threads and the bytes that it reads ahead, as `"4GiB"`."""
        return _iters.CappedIterDataset(self, _parse_caps(threads, memory))

    def flat_map(
        self, transform: transforms.FlatMap | Callable[[T], Iterable[S]]
    ) -> IterDataset[S]:
        """The elements that `transform` makes of each element, in order."""
        return _streams.FlatMapIterDataset(self, transform)

    def skip_errors(self, *, max_fraction: float = 0.01) -> IterDataset[T]:
        """As for a `MapDataset`. Put it before `batch`, or a failure takes its batch along."""
        return _streams.SkipErrorsIterDataset(self, _parse_fraction(max_fraction))

    def bucket_by_length(
        self,
        field: str | Sequence[str] | None,
        boundaries: Iterable[int],
        batch_sizes: Iterable[int],
        *,
        consumers: int = 1,
        pad_value: float | Mapping[str, float] = 0,
        patience: int | None = None,
    ) -> IterDataset[Any]:
        """Batches elements of like length, padded to their bucket's boundary.

        Args:
            field: What is measured and so padded: a key, several, or None for the element itself.
            boundaries: The greatest length in each bucket. A longer element is an error.
            batch_sizes: One for each bucket.
            consumers: Each run of this many batches comes from one bucket.
            pad_value: A number, or one for each of some fields.
            patience: Once this many elements have been read since a bucket's first, it gives short
                batches. A restore reads at most this many again.
        """
        from headrace._buckets import BucketIterDataset

        return BucketIterDataset(
            self, field, boundaries, batch_sizes, consumers, pad_value, patience
        )

    def prefetch(self, multiprocessing_options: MultiprocessingOptions) -> IterDataset[T]:
        """A deprecated spelling of `mp_prefetch`."""
        warnings.warn("Use `mp_prefetch` instead.", DeprecationWarning, stacklevel=2)
        return self.mp_prefetch(multiprocessing_options)


# The built-in datasets derive from the classes above.
from headrace import _iter_datasets as _iters  # noqa: E402
from headrace import _map_datasets as _maps  # noqa: E402
from headrace import _rare_maps, _streams  # noqa: E402
