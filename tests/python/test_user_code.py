"""Functions and sources that are not as pure as they might be."""

import asyncio
import collections
import dataclasses
import gc
import threading
import types
import weakref

import numpy as np
import pytest

from headrace import DatasetIterator, IterDataset, MapDataset, ReadOptions, ops
from support import assert_same, wait_until

_local = threading.local()


def into_reused_buffer(value):
    buffer = vars(_local).setdefault("buffer", np.zeros(1, np.int32))
    buffer[:] = value
    return buffer


def into_reused_dict(value):
    row = vars(_local).setdefault("row", {})
    row["x"] = np.array([value])
    return row


class ReusingSource:
    def __len__(self):
        return 300

    def __getitem__(self, index):
        return into_reused_buffer(index)


class Counter(DatasetIterator):
    """Raises KeyboardInterrupt once at each of `interruptions`."""

    def __init__(self, interruptions=()):
        super().__init__()
        self.count, self.interruptions = 0, set(interruptions)

    def __next__(self):
        if self.count in self.interruptions:
            self.interruptions.remove(self.count)
            raise KeyboardInterrupt
        if self.count == 300:
            raise StopIteration
        self.count += 1
        return into_reused_buffer(self.count - 1) if self.reuses else self.count - 1

    reuses = False

    def get_state(self):
        return {"count": self.count}

    def set_state(self, state):
        self.count = state["count"]


class Counting(IterDataset):
    def __init__(self, interruptions=(), reuses=False):
        super().__init__()
        self.interruptions, self.reuses = interruptions, reuses

    def __iter__(self):
        iterator = Counter(self.interruptions)
        iterator.reuses = self.reuses
        return iterator


numbers = MapDataset.range(300)


@pytest.mark.parametrize("copy", [np.copy, ops.Cast(None, "int64"), ops.Reshape(None, 1)])
@pytest.mark.parametrize(
    "reusing",
    [
        MapDataset.source(ReusingSource()),
        numbers.map(into_reused_buffer)[:],
        numbers.to_iter_dataset().map(into_reused_buffer),
        Counting(reuses=True),
    ],
)
def test_a_reused_buffer_is_read_before_it_is_filled_again(reusing, copy):
    assert np.concatenate(list(reusing.map(copy).batch(50)), axis=None).tolist() == list(range(300))


def test_a_reused_dict_is_read_before_it_is_filled_again():
    batch = numbers.map(into_reused_dict).map(ops.Cast("x", "int16")).batch(4)[1]
    assert batch["x"].ravel().tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("container", [tuple, list])
def test_getitems_that_gives_columns_is_not_taken_for_elements(container):
    class Columns:
        def __len__(self):
            return 9

        def __getitem__(self, index):
            return container([np.arange(9)[index], np.arange(100, 109)[index]])

        __getitems__ = __getitem__

    ds = MapDataset.source(Columns())
    assert [list(pair) for pair in ds] == [[i, 100 + i] for i in range(9)]
    assert_same(ds.batch(2)[0], container([np.array([0, 1]), np.array([100, 101])]))


@pytest.mark.parametrize("taken", [5, 21])
def test_a_failure_does_not_keep_its_iterator_alive(taken):
    class Trainer:
        def __init__(self):
            self.has_failed = False
            self.iterator = iter(numbers.map(self.parse))

        def parse(self, value):
            self.has_failed |= value == 20
            return 1 / (value - 20)

        def train(self):
            for _ in range(taken):
                next(self.iterator)
            wait_until(lambda: self.has_failed)

    trainer = Trainer()
    try:
        trainer.train()
    except ZeroDivisionError:
        assert taken == 21
    reference = weakref.ref(trainer)
    del trainer
    wait_until(lambda: gc.collect() >= 0 and reference() is None)


def test_a_refused_state_runs_no_function_twice():
    calls = collections.Counter()
    ds = numbers.map(lambda x: calls.update([x]) or x).to_iter_dataset().map_with_index(max)
    iterator = iter(ds.batch(7))
    batches = [next(iterator)]
    with pytest.raises(IndexError):
        iterator.set_state({"parent": {"next_index": 10**6}, "counter": 500})
    assert np.concatenate([*batches, *iterator]).tolist() == list(range(300))
    assert set(calls.values()) == {1}


def test_interruptions_lose_nothing_and_repeat_no_call():
    seen, pending = set(), {13, 14, 40}

    def is_new(value):
        return value not in seen and not seen.add(value)

    def numbered(index, value):
        if value in pending:
            pending.remove(value)
            raise KeyboardInterrupt
        return index, value

    iterator = iter(Counting([6, 99]).filter(is_new).map_with_index(numbered).batch(4))
    batches, interruptions = [], 0
    while len(batches) < 75:
        try:
            batches.append(next(iterator))
        except KeyboardInterrupt:
            interruptions += 1
    assert interruptions == 5
    assert np.concatenate(batches, axis=1).tolist() == [list(range(300))] * 2


def test_other_base_exceptions_use_up_their_position():
    def cancel_one(value):
        if value == 0:
            raise asyncio.CancelledError
        return value

    iterator = iter(numbers.to_iter_dataset().map(cancel_one))
    with pytest.raises(asyncio.CancelledError):
        next(iterator)
    assert next(iterator) == 1


@dataclasses.dataclass
class Sample:
    pixels: np.ndarray


@dataclasses.dataclass(slots=True)
class SlottedSample:
    pixels: np.ndarray


@pytest.mark.parametrize(
    "wrap", [Sample, SlottedSample, lambda x: (0, 0, 0, 0, 0, x), lambda x: x[:1]]
)
def test_large_arrays_are_weighed_wherever_they_lie(wrap):
    iterator = iter(
        numbers.map(lambda _: wrap(np.zeros(1 << 20, np.uint8))).to_iter_dataset(ReadOptions(0))
    )
    next(iterator)
    assert iterator.stats().stages[1].bytes >= 1 << 20


def test_indexing_sees_indices_that_change_in_place():
    indices = [1, 2, 3]
    ds = numbers.slice(indices)
    assert ds[0] == 1
    indices.reverse()
    assert [ds[0], *ds] == [3, 3, 2, 1]


def test_a_batch_of_one_keeps_its_mask():
    (batch,) = MapDataset.source([np.ma.array([1, 2], mask=[0, 1])]).batch(1)
    assert batch.mask.tolist() == [[False, True]]


def test_states_as_checkpoint_libraries_return_them():
    iterator = iter(Counting().map_with_index(max))
    inner = {"count": 7, "file": "caf\udce9"}
    iterator.set_state(types.MappingProxyType({"parent": inner, "counter": np.array(7)}))
    assert iterator.get_state() == {"parent": {"count": 7}, "counter": 7}
