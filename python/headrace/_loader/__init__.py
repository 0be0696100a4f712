"""`DataLoader`: a source, a sampler and operations, built into a dataset."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Awaitable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from headrace import transforms
from headrace._loader._order import Order
from headrace._loader._pipeline import build_pipeline
from headrace._loader._state import StateFormat
from headrace._options import MultiprocessingOptions, ReadOptions
from headrace.samplers import IndexSampler, Sampler
from headrace.sharding import NoSharding, ShardOptions

if TYPE_CHECKING:
    from headrace._operations import Operation
    from headrace._report import Stats
    from headrace.sources import RandomAccessDataSource

T = TypeVar("T")

_NO_SHARDING = NoSharding()


class DataLoader:
    """Reads a source in a sampler's order, and applies operations to the records.

    Args:
        data_source: Anything with `__len__` and `__getitem__`.
        sampler: Gives the record's key and the random generator for each index.
        operations: Transformations, or functions from one iterator of `Record` to another.
        worker_count: The lanes of `mp_prefetch`, on which the order depends in general. None is
            the number of CPUs.
        worker_buffer_size: How many elements each worker makes ahead, at least.
        shard_options: The stride of the sampler that this host reads. By default, the sampler's.
        read_options: How a source or sampler written in Python is run.
        enable_profiling: Accepted for Grain's sake.
    """

    def __init__(
        self,
        *,
        data_source: RandomAccessDataSource[Any],
        sampler: Sampler,
        operations: Sequence[transforms.Transformation | Operation] = (),
        worker_count: int | None = 0,
        worker_buffer_size: int = 1,
        shard_options: ShardOptions | None = None,
        read_options: ReadOptions | None = None,
        enable_profiling: bool = False,
    ) -> None:
        workers = (os.cpu_count() or 1) if worker_count is None else operator.index(worker_count)
        for name, value in (("worker_count", workers), ("worker_buffer_size", worker_buffer_size)):
            if value < 0:
                raise ValueError(f"{name} must be non-negative, got {value}")
        if shard_options is None:
            shard_options = getattr(sampler, "_shard_options", None)
            if not isinstance(shard_options, ShardOptions):
                raise ValueError(
                    "No shard options were provided, and the sampler has none. Pass "
                    "`shard_options` to the DataLoader; `NoSharding()` reads everything."
                )
        self._data_source = data_source
        self._sampler = sampler
        self._operations = list(operations)
        self._shard_options = shard_options
        self._read_options = read_options or ReadOptions()
        self._multiprocessing_options = MultiprocessingOptions(
            workers, worker_buffer_size, enable_profiling
        )

        order = Order(sampler, shard_options)
        self._dataset = build_pipeline(data_source, order, self._operations, self._read_options)
        if workers:
            self._dataset = self._dataset.mp_prefetch(self._multiprocessing_options)
        # The indices of records cannot tell a place within a flat map's outputs.
        expands = any(isinstance(each, transforms.FlatMap) for each in self._operations)
        self._state_format = None if expands else StateFormat(data_source, order, workers)

    @property
    def multiprocessing_options(self) -> MultiprocessingOptions:
        """The workers."""
        return self._multiprocessing_options

    def __iter__(self) -> DataLoaderIterator[Any]:
        return DataLoaderIterator(self)


class DataLoaderIterator(Iterator[T]):
    """The iterator of a `DataLoader`. Its state is JSON, as bytes."""

    def __init__(
        self,
        data_loader: DataLoader,
        state: dict[str, Any] | None = None,
        validate_state: bool = True,
    ) -> None:
        self._data_loader = data_loader
        self._dataset = data_loader._dataset
        self._format = data_loader._state_format
        self._validates_state = validate_state
        self._iterator = self._dataset.__iter__()
        if state is not None:
            self.load_state_dict(state)

    def __iter__(self) -> DataLoaderIterator[T]:
        return self

    def __next__(self) -> T:
        return self._iterator.__next__()

    def get_state(self) -> bytes:
        """The place after the elements delivered so far."""
        return json.dumps(self.state_dict(), indent=4).encode()

    def set_state(self, state: bytes) -> None:
        """Goes on from a state of an equal loader's, under Headrace or Grain."""
        self.load_state_dict(state)

    def state_dict(self) -> dict[str, Any]:
        """The state as a dict, as PyTorch's checkpoints take it."""
        state = self._iterator.get_state()
        return state if self._format is None else self._format.of_loader(state)

    def load_state_dict(self, state: dict[str, Any] | bytes) -> None:
        """PyTorch's spelling of `set_state`."""
        try:
            parsed = json.loads(state) if isinstance(state, bytes | bytearray | str) else state
        except ValueError as error:
            raise ValueError(f"The state of a DataLoader must be JSON: {error}") from error
        if self._format is not None:
            parsed = self._format.of_dataset(parsed, self._validates_state)
        self._iterator.set_state(parsed)

    def skip(self, count: int) -> int:
        """Goes past `count` elements, as that many calls of `next` would. Returns how many."""
        return self._iterator.skip(count)

    def start_prefetch(self) -> None:
        """Begins reading ahead now, rather than at the first `next`."""
        self._iterator.start_prefetch()

    def stats(self) -> Stats:
        """Each stage's elements, bytes, CPU time and skips, and how long the consumer waited."""
        return self._iterator.stats()

    async def save(self, directory: Any) -> Awaitable[None]:
        """For Orbax's v1 API: takes the state now, and returns the step that writes it."""
        from headrace.checkpoint._storage import save_later

        return save_later(self, directory)

    async def load(self, directory: Any) -> Awaitable[None]:
        """For Orbax's v1 API: returns the step that reads the state and sets it."""
        from headrace.checkpoint._storage import load_later

        return load_later(self, directory)

    def __str__(self) -> str:
        return f"PyGrainDatasetIterator(state={self.get_state().decode()})"


def load(
    source: RandomAccessDataSource[Any],
    *,
    num_epochs: int | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    shard_options: ShardOptions = _NO_SHARDING,
    transformations: transforms.Transformations = (),
    batch_size: int | None = None,
    drop_remainder: bool = False,
    worker_count: int | None = 0,
    read_options: ReadOptions | None = None,
) -> DataLoader:
    """A `DataLoader` with an `IndexSampler` and, given a `batch_size`, a batch at the end."""
    batch = [] if batch_size is None else [transforms.Batch(batch_size, drop_remainder)]
    return DataLoader(
        data_source=source,
        sampler=IndexSampler(len(source), shard_options, shuffle, num_epochs, seed),
        operations=[*transformations, *batch],
        worker_count=worker_count,
        read_options=read_options,
    )
