"""Hugging Face's iterable datasets, and any other iterable, as streams."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, runtime_checkable

from headrace import _states
from headrace._dataset import IterDataset
from headrace._iterator import DatasetIterator

_COUNT, _INNER = "count_elements_read", "hf_state_dict"


@runtime_checkable
class HFIterableDatasetProtocol(Iterable[Any], Protocol):
    """What `HFIterDataset` makes use of. Only `__iter__` is required."""

    def __iter__(self) -> Iterator[Any]: ...

    def shard(self, num_shards: int, index: int, **kwargs: Any) -> HFIterableDatasetProtocol: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


@dataclasses.dataclass(frozen=True)
class _Share:
    """Every `step`th item of an iterable, from `start` on."""

    items: Any
    start: int = 0
    step: int = 1

    def part(self, index: int, count: int) -> _Share:
        if count == 1:
            return self
        shards = getattr(self.items, "num_shards", None)
        if self.step == 1 and isinstance(shards, int) and index >= shards:
            return _Share(())  # Hugging Face raises for a worker that is left without a shard.
        if self.step == 1 and hasattr(self.items, "shard"):
            with contextlib.suppress(NotImplementedError):
                return _Share(self.items.shard(count, index))
        return _Share(self.items, self.start + index * self.step, self.step * count)


class HFIterDataset(IterDataset[Any]):
    """The items of a `datasets.IterableDataset`, or of any iterable.

    Workers divide it with its `shard` method; without one, each reads all and keeps its share.
    Restoring uses `load_state_dict`; without that, it reads the items up to the saved place.
    """

    def __init__(self, hf_ds: HFIterableDatasetProtocol | Iterable[Any]) -> None:
        super().__init__()
        if not isinstance(hf_ds, Iterable):
            raise TypeError(f"Expected an iterable object, got {type(hf_ds)}")
        self._share = _Share(hf_ds)
        self._is_sliced = False

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        if (sl.step or 1) > 1:
            self._share = self._share.part(sl.start or 0, sl.step)
            self._is_sliced = True

    def __iter__(self) -> DatasetIterator[Any]:
        return _HFIterator(self._share, self._is_sliced)

    def __str__(self) -> str:
        return "HFIterDataset"


def _private(items: Any) -> Any:
    """An object that holds its own place is copied, or all its iterators would share that."""
    if hasattr(items, "load_state_dict"):
        with contextlib.suppress(TypeError):  # It holds something like a file or a lock.
            return copy.deepcopy(items)
    return items


class _HFIterator(DatasetIterator[Any]):
    def __init__(self, share: _Share, is_sliced: bool) -> None:
        super().__init__()
        lane = self._ctx.mp_context
        # A dataset that is made within a worker has been out of the reach of `set_slice`.
        self._share = share if is_sliced else share.part(lane.process_index, lane.process_count)
        self._source: Any = None
        self._count = 0
        self._begin()

    def __next__(self) -> Any:
        self._assert_not_closed()
        item = next(self._items)
        self._count += 1
        self._loaded = None
        return item

    def get_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {_COUNT: self._count}
        # Hugging Face takes a loaded state up only with the next item.
        if self._loaded is not None:
            state[_INNER] = copy.deepcopy(self._loaded)
        elif hasattr(self._source, "state_dict"):
            with contextlib.suppress(NotImplementedError):
                state[_INNER] = self._source.state_dict()
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        _states.expect_keys(state, "HFIterDataset", _COUNT, optional=[_INNER])
        count = _states.count_in(state, _COUNT)
        if _INNER in state and hasattr(self._source, "load_state_dict"):
            with contextlib.suppress(NotImplementedError):
                self._begin(state[_INNER], count)
                return
        if count < self._count or self._loaded is not None:
            if isinstance(self._source, Iterator) and self._source is self._share.items:
                raise ValueError(f"Cannot rewind {self._source!r}, which can be read only once.")
            self._begin()
        for _ in itertools.islice(self, count - self._count):
            pass
        if self._count < count:
            raise ValueError(f"the state has read {count} items, but there are {self._count}")

    def _begin(self, inner_state: Any = None, count: int = 0) -> None:
        share = self._share
        source = _private(share.items) if inner_state is None else self._source
        if inner_state is not None:
            source.load_state_dict(copy.deepcopy(inner_state))
        self._items: Iterator[Any] = iter(source)
        if share.step > 1:
            skip = share.step - 1 if count else share.start
            self._items = itertools.islice(self._items, skip, None, share.step)
        self._source, self._count, self._loaded = source, count, copy.deepcopy(inner_state)

    def _get_next_index(self) -> int:
        return self._count

    def _set_next_index(self, index: int) -> None:
        self.set_state({_COUNT: index})
