"""The operations of a DataLoader that read an iterator of records."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from support import assert_same
from test_loader import GRAIN, OURS, loader, resumed, trace


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1, max_size=14),
    st.integers(1, 3),
    st.none() | st.integers(1, 3),
)
def test_packing_is_grains_and_resumes_without_loss(lengths, rows, most):
    source = [
        {"b": np.full((n, 2), i + 1, np.float32), "a": np.full(m, i + 1)}
        for i, (n, m) in enumerate(lengths)
    ]

    def make(lib):
        pack = lib.PackAndBatchOperation({"b": 5, "a": 4}, rows, most)
        return loader(source, pack, lib=lib, read_options=lib.ReadOptions(0, 0))

    batches, states = trace(make(OURS))
    assert_same(batches, list(make(GRAIN)))
    for place, state in enumerate(states):
        assert_same(resumed(make(OURS), state), batches[place:])
    assert_same(resumed(make(GRAIN), states[-2]), batches[-1:])


def test_packing_refuses_a_long_example():
    with pytest.raises(ValueError, match="has 3 values, but its rows hold 2"):
        list(loader([np.arange(3)], OURS.PackAndBatchOperation(2, 1)))


def runs_of_ten(records):
    """Learns that a group has ended from the next record."""
    for _, group in itertools.groupby(records, lambda record: record.data // 10):
        members = list(group)
        yield headrace.Record(members[-1].metadata, [record.data for record in members])


def pairs_named_by_first(records):
    for first, second in zip(records, records, strict=False):
        yield headrace.Record(first.metadata, [first.data, second.data])


@pytest.mark.parametrize("operation", [runs_of_ten, pairs_named_by_first])
def test_a_callable_resumes_at_the_first_record_that_it_has_not_covered(operation):
    made = loader([1, 2, 3, 11, 21, 22, 31, 32, 33, 41], operation)
    groups, states = trace(made)
    iterator = iter(made)
    for place, state in reversed(list(enumerate(states))):
        iterator.set_state(state)
        assert list(iterator) == groups[place:]


def test_legacy_operations_raise_grains_types():
    with pytest.raises(ValueError, match="map function") as caught:
        list(loader([0], OURS.MapOperation(lambda x: 1 / x)))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(TypeError, match="structures do not match"):
        list(loader([{"a": 1}, {"b": 1}], OURS.BatchOperation(2)))


def test_batch_operation_works_on_its_own():
    records = [headrace.Record(headrace.RecordMetadata(i, i), i) for i in range(5)]
    batches = list(OURS.BatchOperation(2, drop_remainder=True)(iter(records)))
    assert [(b.metadata.index, b.data.tolist()) for b in batches] == [(1, [0, 1]), (3, [2, 3])]
