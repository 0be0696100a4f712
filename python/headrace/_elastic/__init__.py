"""`ElasticIterator`: one host's batches, with a state that other numbers of hosts can take up."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from headrace._dataset import IterDataset, MapDataset
from headrace._elastic._stream import ElasticIterDatasetIterator
from headrace._errors import RecordIndexError
from headrace._iter_datasets import PrefetchIterDataset
from headrace._iterator import DatasetIterator
from headrace._lowering import ancestry
from headrace._options import MultiprocessingOptions, ReadOptions
from headrace._streams import ThreadLanesIterDataset
from headrace.sharding import ShardOptions

if TYPE_CHECKING:
    from headrace._report import Stats

_OFFSET = "global_next_index"


class ElasticIterator(DatasetIterator[Any]):
    """Shards and batches a dataset so that a run can resume on another number of hosts.

    Of a `MapDataset`, each host takes a stride of every global batch, and all have the same state.
    An `IterDataset` must come from an interleave, whose inputs are dealt out to the hosts; a change
    of their number goes through `get_shard_states` and `set_shard_states`.

    Args:
        ds: The whole dataset, neither sharded nor batched.
        global_batch_size: A multiple of the shard count. Zero leaves an `IterDataset` unbatched.
        shard_options: This host.
        read_options: For a `MapDataset`.
        multiprocessing_options: For a `MapDataset`. Workers do not change its batches.
    """

    def __init__(
        self,
        ds: MapDataset[Any] | IterDataset[Any],
        global_batch_size: int,
        shard_options: ShardOptions,
        *,
        read_options: ReadOptions | None = None,
        multiprocessing_options: MultiprocessingOptions | None = None,
    ) -> None:
        super().__init__()
        nodes = list(ancestry(ds))
        if any(getattr(node, "_drops_elements", False) for node in nodes):
            raise ValueError(
                "ElasticIterator does not support `filter`, or any other stage that drops elements "
                "of a MapDataset: hosts would fall out of step."
            )
        if isinstance(ds, IterDataset):
            if multiprocessing_options or any(isinstance(n, ThreadLanesIterDataset) for n in nodes):
                raise NotImplementedError(
                    "ElasticIterator does not support multiprocess prefetching for an IterDataset."
                )
            if any(isinstance(node, PrefetchIterDataset) for node in nodes):
                raise ValueError(
                    "ElasticIterator does not support `to_iter_dataset` outside the inputs of an "
                    "interleave. Give it the MapDataset itself."
                )
        self._dataset = ds
        self._global_batch_size = operator.index(global_batch_size)
        self._shard_options = shard_options
        self._read_options = read_options
        self._multiprocessing_options = multiprocessing_options

    @property
    def shard_options(self) -> ShardOptions:
        """This host."""
        return self._shard_options

    @functools.cached_property
    def base_iterator(self) -> DatasetIterator[Any]:
        """The iterator for this kind of dataset, which does the work."""
        self._assert_not_closed()
        ds, size, shard = self._dataset, self._global_batch_size, self._shard_options
        if size < 0 or size % shard.shard_count:
            raise ValueError(
                f"Global batch size {size} is negative or not divisible by shard count "
                f"{shard.shard_count}."
            )
        base: DatasetIterator[Any]
        if isinstance(ds, IterDataset):
            base = ElasticIterDatasetIterator(ds, size, shard)
        else:
            base = _StrideIterator(
                ds, size, shard, self._read_options, self._multiprocessing_options
            )
        self._parents = (base,)
        return base

    def __next__(self) -> Any:
        return next(self.base_iterator)

    def get_state(self) -> dict[str, Any]:
        return self.base_iterator.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.base_iterator.set_state(state)

    def start_prefetch(self) -> None:
        self.base_iterator.start_prefetch()

    def stats(self) -> Stats:
        return self.base_iterator.stats()

    def get_shard_states(self) -> dict[int, Any]:
        """The state of each of this host's inputs, by its number among all inputs."""
        return self._of_iter_dataset().get_shard_states()

    def set_shard_states(self, shard_states: Mapping[Any, Any]) -> None:
        """Goes on from the shard states of any number of hosts, of which it picks its own."""
        self._of_iter_dataset().set_shard_states(shard_states)

    def _of_iter_dataset(self) -> ElasticIterDatasetIterator:
        if not isinstance(self.base_iterator, ElasticIterDatasetIterator):
            raise NotImplementedError(
                "Shard states are only supported for an IterDataset. For a MapDataset, the state "
                "of any host suits any number of them."
            )
        return self.base_iterator


class _StrideIterator(DatasetIterator[Any]):
    def __init__(
        self,
        ds: MapDataset[Any],
        global_batch_size: int,
        shard: ShardOptions,
        read_options: ReadOptions | None,
        workers: MultiprocessingOptions | None,
    ) -> None:
        super().__init__()
        self._dataset = ds
        self._step = global_batch_size
        self._shard = shard
        self._read_options = read_options
        self._workers = workers
        self._offset = 0

    def _batches(self) -> DatasetIterator[Any]:
        """Made on demand, so that no workers start for an offset that is about to be replaced."""
        self._assert_not_closed()
        if not self._parents:
            hosts = self._shard.shard_count
            stride = self._dataset[self._offset + self._shard.shard_index :: hosts]
            batches: MapDataset[Any] = stride.batch(self._step // hosts, drop_remainder=True)
            ds = batches.to_iter_dataset(self._read_options)
            if self._workers is not None:
                ds = ds.mp_prefetch(self._workers)
            self._parents = (ds.__iter__(),)
        return self._parent

    def __next__(self) -> Any:
        batches = self._batches()
        try:
            batch = next(batches)
        except StopIteration:
            raise
        except Exception:
            self._offset += self._step  # An error uses up its batch.
            raise
        self._offset += self._step
        return batch

    def get_state(self) -> dict[str, Any]:
        return {_OFFSET: self._offset}

    def set_state(self, state: dict[str, Any]) -> None:
        self._assert_not_closed()
        offset: Any = state.get(_OFFSET) if isinstance(state, Mapping) else None
        if not hasattr(offset, "__index__") or isinstance(offset, bool):
            raise ValueError(f"The state must hold an integer under {_OFFSET!r}, but is {state!r}.")
        # The last step of some hosts may reach past the end.
        if not 0 <= offset <= len(self._dataset) + self._step:
            raise RecordIndexError(
                f"The state's {_OFFSET!r} is {offset}, but the dataset has length "
                f"{len(self._dataset)}."
            )
        for parent in self._parents:
            parent.close()
        self._parents = ()
        self._offset = operator.index(offset)

    def start_prefetch(self) -> None:
        self._batches().start_prefetch()

    def stats(self) -> Stats:
        return self._batches().stats()
