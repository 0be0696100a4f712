"""The two kinds of dataset. They only describe a pipeline; `iter()` hands it to the engine."""

from __future__ import annotations

import abc
import builtins
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from headrace import _native, transforms
from headrace._dataset_base import Dataset, apply_transformations, parse_caps, parse_fraction
from headrace._iterator import DatasetIterator
from headrace._lowering import Demand, Lowering
from headrace._options import MultiprocessingOptions, ReadOptions

if TYPE_CHECKING:
    import os

    import numpy as np

    from headrace.sharding import ShardOptions
    from headrace.sources import RandomAccessDataSource

T = TypeVar("T")
S = TypeVar("S")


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


class MapDataset(Dataset, Generic[T], metaclass=_MapDatasetConstructors):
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
        return _maps.CappedMapDataset(self, parse_caps(threads, memory))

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
        return _rare_maps.SkipErrorsMapDataset(self, parse_fraction(max_fraction))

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


class IterDataset(Dataset, Iterable[T], metaclass=_IterDatasetConstructors):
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
        return _iters.CappedIterDataset(self, parse_caps(threads, memory))

    def flat_map(
        self, transform: transforms.FlatMap | Callable[[T], Iterable[S]]
    ) -> IterDataset[S]:
        """The elements that `transform` makes of each element, in order."""
        return _streams.FlatMapIterDataset(self, transform)

    def skip_errors(self, *, max_fraction: float = 0.01) -> IterDataset[T]:
        """As for a `MapDataset`. Put it before `batch`, or a failure takes its batch along."""
        return _streams.SkipErrorsIterDataset(self, parse_fraction(max_fraction))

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
