"""An iterator's place as one number, where each stage maps it simply to its parent's."""

from __future__ import annotations

import operator
from typing import Any

from headrace import _streams
from headrace._built_in import Stepping
from headrace._dataset import MapDataset
from headrace._iter_datasets import BatchIterDataset, PrefetchIterDataset
from headrace._iterator import DatasetIterator, EngineIterator
from headrace._workers._distribute import DistributedIterDataset

State = dict[str, Any]

_COUNTERS = {"random_map": "index_for_rng", "map_with_index": "counter"}
SEATS = "iterators_in_use_states"


def get_next_index(ds_iter: DatasetIterator[Any]) -> int:
    """The index of the next element. A NotImplementedError after a filter, a mix and the like."""
    if not isinstance(ds_iter, EngineIterator):
        return operator.index(_own_method(ds_iter, "_get_next_index")())
    return _Walk(ds_iter).index(ds_iter._lowering.dataset, ds_iter.get_state())


def set_next_index(ds_iter: DatasetIterator[Any], index: int) -> None:
    """Moves to an index, where `get_next_index` could give one."""
    index = operator.index(index)
    if not isinstance(ds_iter, EngineIterator):
        _own_method(ds_iter, "_set_next_index")(index)
    else:
        walk = _Walk(ds_iter)
        ds_iter.set_state(walk.moved(ds_iter._lowering.dataset, ds_iter.get_state(), index))


def _unsupported(stage: Any) -> NotImplementedError:
    return NotImplementedError(f"{type(stage).__name__} does not keep its place as an index.")


def _own_method(iterator: Any, name: str) -> Any:
    if not hasattr(iterator, name):
        raise _unsupported(iterator)
    return getattr(iterator, name)


def counter_of(ds: Any) -> str | None:
    """The key under which a stage that gives one element for each counts them."""
    if isinstance(ds, Stepping) and ds._step is not None:
        return _COUNTERS.get(ds._step.method)
    return "count_elements_read" if isinstance(ds, _streams.LimitIterDataset) else None


def is_transparent(ds: Any) -> bool:
    if isinstance(ds, Stepping):
        return ds._step is None or ds._step.method == "map"
    passing = (_streams.ThreadPrefetchIterDataset, _streams.WithOptionsIterDataset)
    return isinstance(ds, (*passing, DistributedIterDataset))


def _only_input(ds: Any) -> Any:
    """That of an interleave of one dataset, or of one worker."""
    if isinstance(ds, _streams.InterleaveIterDataset) and len(ds._datasets) == 1:
        return ds._datasets[0]
    if isinstance(ds, _streams.ThreadLanesIterDataset) and ds._lanes == 1:
        return ds._parent
    raise _unsupported(ds)


class _Walk:
    """Goes upstream through the datasets and the state together, as far as a user's iterator."""

    def __init__(self, iterator: EngineIterator[Any]) -> None:
        self._iterator = iterator

    def index(self, ds: Any, state: State) -> int:
        if ds is None or ds._overrides_iter():
            return get_next_index(self._users_iterator(ds, state))
        if isinstance(ds, MapDataset | PrefetchIterDataset):
            return int(state["next_index"])
        if (counter := counter_of(ds)) is not None:
            return int(state[counter])
        if isinstance(ds, BatchIterDataset):
            return -(-self.index(ds._parent, state) // ds._size)
        if is_transparent(ds):
            return self.index(ds._parent, state)
        return self.index(_only_input(ds), state[SEATS][0])

    def moved(self, ds: Any, state: State, index: int) -> State:
        if ds is None or ds._overrides_iter():
            iterator = self._users_iterator(ds, state)
            set_next_index(iterator, index)
            return iterator.get_state()
        if isinstance(ds, MapDataset | PrefetchIterDataset):
            return {"next_index": index}
        if (counter := counter_of(ds)) is not None:
            return {"parent": self.moved(ds._parent, state["parent"], index), counter: index}
        if isinstance(ds, BatchIterDataset):
            return self.moved(ds._parent, state, index * ds._size)
        if is_transparent(ds):
            return self.moved(ds._parent, state, index)
        seat = self.moved(_only_input(ds), state[SEATS][0], index)
        return {**state, SEATS: [seat], "exhausted": [0]}

    def _users_iterator(self, ds: Any, state: State) -> DatasetIterator[Any]:
        """One that stands at `state`, and that no thread is reading."""
        live = [it for it in self._iterator._parents if hasattr(it, "_get_next_index")]
        if ds is None or live:
            self._iterator.set_state(self._iterator.get_state())  # Takes back what was read ahead.
            return (live or self._iterator._parents)[0]
        iterator: DatasetIterator[Any] = ds.__iter__()
        iterator.set_state(state)
        return iterator
