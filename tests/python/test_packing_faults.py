"""The packers where Grain is wrong, and on bad examples, arguments and states."""

import copy
import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace.experimental import (
    BestFitPackIterDataset,
    BOSHandling,
    ConcatThenSplitIterDataset,
    FirstFitPackIterDataset,
)
from pipelines import through_json
from support import assert_same, block_size

source = headrace.MapDataset.source
first_fit = functools.partial(FirstFitPackIterDataset, num_packing_bins=2)
best_fit = functools.partial(BestFitPackIterDataset, num_packing_bins=3)
each_packer = pytest.mark.parametrize("pack", [first_fit, best_fit, ConcatThenSplitIterDataset])
GOOD = [{"x": np.arange(i % 4 + 1) + 10 * i + 1} for i in range(14)]


def outcomes(iterator):
    """Each row or the type of its error, with the state after it."""
    while True:
        try:
            outcome = next(iterator)
        except StopIteration:
            return
        except Exception as error:
            outcome = type(error)
        yield outcome, through_json(iterator.get_state())


def rows_of(steps):
    return [outcome for outcome, _ in steps if isinstance(outcome, dict)]


@given(
    st.lists(st.tuples(st.integers(0, 14), st.integers(0, 14)), max_size=5),
    st.tuples(st.integers(1, 6), st.integers(1, 6)),
    st.sampled_from([0, 1, 3, 64]),
)
def test_an_example_that_is_cut_many_times_keeps_each_token_once(sizes, lengths, slots):
    items = [
        {"a": 100 * i + 1 + np.arange(a), "b": 100 * i + 51 + np.arange(b)}
        for i, (a, b) in enumerate(sizes)
    ]
    lengths = dict(zip("ab", lengths, strict=True))
    with block_size(slots):
        iterator = iter(ConcatThenSplitIterDataset(source(items), length_struct=lengths))
    steps = [(None, through_json(iterator.get_state())), *outcomes(iterator)]
    for key in "ab":
        tokens = [t for row in rows_of(steps) for t in row[key][row[f"{key}_segment_ids"] > 0]]
        assert tokens == [token for item in items for token in item[key]]
    for taken, (_, state) in enumerate(steps, 1):
        iterator.set_state(state)
        assert_same(list(itertools.islice(outcomes(iterator), 2)), steps[taken : taken + 2])


def test_an_empty_piece_gets_no_bos():
    items = [{"a": [5, 6], "b": [7]}, {"a": [8], "b": [3]}, {"a": [4, 4], "b": np.zeros(0, int)}]
    rows = ConcatThenSplitIterDataset(
        source(items),
        length_struct={"a": 2, "b": 3},
        bos_handling=BOSHandling.REPLACE_FIRST_TOKEN_WITH_BOS,
        bos_features=["a", "b"],
        bos_token_id=1,
    )
    assert [(row["a"].tolist(), row["b"].tolist()) for row in rows] == [
        ([1, 6], [1, 1, 0]),
        ([1, 1], [0, 0, 0]),
        ([1, 0], [0, 0, 0]),
    ]


def test_a_scalar_without_room_waits_for_the_next_row():
    items = [{"x": [i + 1], "label": i + 1} for i in range(3)]
    rows = ConcatThenSplitIterDataset(source(items), length_struct={"x": 4, "label": 2})
    assert [row["label"].tolist() for row in rows] == [[1, 2], [3, 0]]


def test_a_meta_feature_that_can_never_fit(caplog):
    items = [{"x": [i + 1], "m": [1] * size} for i, size in enumerate([1, 3, 1])]
    ds = ConcatThenSplitIterDataset(
        source(items), length_struct={"x": 2, "m": 2}, meta_features=["m"]
    )
    steps = list(outcomes(iter(ds)))
    assert steps[1][0] is ValueError
    assert [row["x"].tolist() for row in rows_of(steps)] == [[1, 0], [3, 0]]
    assert "meta feature 'm'" in caplog.text


@pytest.mark.parametrize("pack", [first_fit, ConcatThenSplitIterDataset])
def test_strings_are_not_cut_short(pack):
    (row,) = pack(source([{"x": "a"}, {"x": "longer"}]), length_struct={"x": 3})
    assert row["x"].tolist() == ["a", "longer", ""]
    (row,) = pack(source([{"x": b"a"}, {"x": b"b\0"}]), length_struct={"x": 2})
    assert row["x"].tolist() == [b"a", b"b\0"]


def _raise_if_asked(item):
    if item == "raise":
        raise ZeroDivisionError
    return item


@pytest.mark.parametrize("slots", [0, 1, 3])
@pytest.mark.parametrize("is_stepped", [False, True])
@pytest.mark.parametrize(
    ("bad", "bin_error", "split_error"),
    [
        ("raise", ZeroDivisionError, ZeroDivisionError),
        ({"x": np.ones(9, int)}, ValueError, None),
        ({"y": np.ones(1, int)}, KeyError, ValueError),
        ({"x": [[1], [2, 3]]}, ValueError, ValueError),
        (None, TypeError, ValueError),
        (5, TypeError, ValueError),
    ],
)
def test_a_bad_example_costs_no_other(bad, bin_error, split_error, is_stepped, slots):
    for pack, error in ((first_fit, bin_error), (ConcatThenSplitIterDataset, split_error)):
        if error is None:
            continue
        parent = source([bad, *GOOD[:6], bad, bad, *GOOD[6:], bad])
        if is_stepped:
            parent = parent.to_iter_dataset(allow_nones=True).map(_raise_if_asked)
        else:
            parent = parent.map(_raise_if_asked).to_iter_dataset(allow_nones=True)
        with block_size(slots):
            iterator = iter(pack(parent, length_struct={"x": 5}))
        steps = list(outcomes(iterator))
        assert [outcome for outcome, _ in steps if not isinstance(outcome, dict)] == [error] * 4
        assert_same(rows_of(steps), list(pack(source(GOOD), length_struct={"x": 5})))
        for taken, (_, state) in enumerate(steps, 1):
            iterator.set_state(state)
            assert_same(rows_of(outcomes(iterator)), rows_of(steps[taken:]))


@each_packer
@pytest.mark.parametrize(
    ("bad", "error", "words"),
    [
        (np.ones((1, 2), np.int8), ValueError, "only the first dimension may differ"),
        ("text", ValueError, "cannot be packed with int8"),
        (300, OverflowError, "300 is out of bounds for int8"),
    ],
)
def test_a_value_that_does_not_suit_its_row(pack, bad, error, words):
    items = [{"x": np.int8([1])}, {"x": bad}, {"x": np.int8([2])}]
    iterator = iter(pack(source(items), length_struct={"x": 3}))
    with pytest.raises(error, match=words):
        next(iterator)
    assert [row["x"].tolist() for row in iterator] == [[1, 2, 0]]


def test_skipping_long_examples():
    items = [*GOOD[:5], {"x": np.ones(9, int)}, *GOOD[5:]]
    ds = first_fit(source(items), length_struct={"x": 5})
    with pytest.raises(ValueError, match="'x' has 9 tokens, and a row holds 5") as raised:
        list(ds)
    assert "5 of" in "".join(raised.value.__notes__)
    expected = list(first_fit(source(GOOD), length_struct={"x": 5}))
    assert_same(list(ds.skip_errors(max_fraction=0.5)), expected)


def test_a_storage_fault_while_restoring_is_not_passed_over():
    faults = []

    def read(item):
        if faults and item is GOOD[1]:
            raise faults.pop()
        return item

    iterator = iter(first_fit(source(GOOD).to_iter_dataset().map(read), length_struct={"x": 5}))
    next(iterator)
    state, rest = iterator.get_state(), list(iterator)
    faults.append(ConnectionResetError())
    with pytest.raises(ConnectionResetError):
        iterator.set_state(state)
    iterator.set_state(state)
    assert_same(list(iterator), rest)


@pytest.mark.parametrize(
    ("pack", "arguments", "error"),
    [
        (first_fit, {"num_packing_bins": 0}, ValueError),
        (first_fit, {"max_sequences_per_bin": 0}, ValueError),
        (first_fit, {"seed": -1}, ValueError),
        (first_fit, {"length_struct": 5}, ValueError),
        (first_fit, {"length_struct": {"x": -1}}, ValueError),
        (first_fit, {"length_struct": {"x": {"y": 5}}}, ValueError),
        (first_fit, {"pack_alignment_struct": {"x": 0}}, ValueError),
        (first_fit, {"padding_struct": {"y": 0}}, ValueError),
        (first_fit, {"padding_struct": {"x": 2**70}}, OverflowError),
        (first_fit, {"shuffle_bins_group_by_feature": "y"}, KeyError),
        (ConcatThenSplitIterDataset, {"length_struct": {"x": 0}}, ValueError),
        (ConcatThenSplitIterDataset, {"bos_token_id": 1}, ValueError),
        (ConcatThenSplitIterDataset, {"bos_handling": list(BOSHandling)[1]}, ValueError),
    ],
)
def test_bad_arguments(pack, arguments, error):
    with pytest.raises(error):
        list(pack(source(GOOD), **{"length_struct": {"x": 5}, **arguments}))


@pytest.mark.parametrize(
    ("pack", "change"),
    [
        (first_fit, {"next_row": 2, "counter": 9}),
        (first_fit, {"counter": 0}),
        (first_fit, {"next_row": -1}),
        (first_fit, {"next_index": 0}),
        (ConcatThenSplitIterDataset, {"elements_from_buffer_after_checkpoint": 2}),
        (ConcatThenSplitIterDataset, {"remainder_slices": {"y": (-1, -1)}}),
        (ConcatThenSplitIterDataset, {"remainder_slices": {"x": (2, 99)}}),
        (ConcatThenSplitIterDataset, {"remainder_slices": {"x": (-2, 1)}}),
        (ConcatThenSplitIterDataset, {"remainder_slices": {"x": 3}}),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(pack, change):
    ds = pack(source(GOOD), length_struct={"x": 5})
    iterator = iter(ds)
    next(iterator)
    state = iterator.get_state() | change
    kept = copy.deepcopy(state)
    with pytest.raises(ValueError):
        iterator.set_state(state)
    assert state == kept
    assert_same(list(iterator), list(ds)[1:])
