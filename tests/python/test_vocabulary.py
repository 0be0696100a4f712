"""Vocabulary, against scikit-learn and against a Counter."""

import collections
import pathlib

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import headrace
from headrace import ops
from operator_support import assert_gives_everywhere
from support import assert_same, block_size

source = headrace.MapDataset.source


def entries_of(values, min_count=1, max_size=None):
    counts = collections.Counter(value for value in values if value is not None)
    frequent = {value for value, count in counts.most_common(max_size) if count >= min_count}
    return [value for value in counts if value in frequent]


# Those of the first list have equal tags in the table.
POOLS = [
    [0, 1, 2**32 + 1, 2**32, -1, -(2**32), 2**63 - 1, -(2**63)],
    ["", "a", "a\0", "é", "long" * 50],
    [b"", b"\0", b"\xff", b"abcdefgh"],
]


@hypothesis.given(
    st.sampled_from(POOLS).flatmap(
        lambda pool: st.lists(st.sampled_from([None, *pool]), min_size=1)
    ),
    st.integers(1, 3),
    st.none() | st.integers(1, 4),
    st.sampled_from([0, 1, 3, 64]),
)
def test_entries_are_the_frequent_values_by_first_appearance(values, min_count, max_size, slots):
    rows = source([{"x": value} for value in values])
    entries = entries_of(values, min_count, max_size)
    ids = {value: place + 1 for place, value in enumerate(entries)} | {None: None}
    with block_size(slots):
        fitted = ops.Vocabulary("x", min_count=min_count, max_size=max_size).fit(rows)
        assert [row["x"] for row in rows.map(fitted)] == [ids.get(value, 0) for value in values]
    assert fitted.entries.tolist() == entries
    assert fitted.size == len(entries) + 1


@pytest.mark.parametrize("kind", ["int32", "int64", "U20"])
def test_large_vocabularies_group_as_the_ordinal_encoder_does(kind):
    from sklearn.preprocessing import OrdinalEncoder

    drawn = np.random.default_rng(0).zipf(1.1, (2, 60, 500, 2))
    train, test = (drawn * 0x9E3779B1).astype(kind)
    rows = source([{"a": part[:, 0], "b": part[:, 1]} for part in train])
    fitted = ops.Vocabulary(["a", "b"]).fit(rows)
    assert fitted == ops.Vocabulary(["a", "b"]).fit(rows.with_resources(threads=1))
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    ranks = encoder.fit(train.reshape(-1, 2)).transform(test.reshape(-1, 2)).astype(int)
    ids = fitted({"a": test[..., 0], "b": test[..., 1]})
    for column, key in enumerate("ab"):
        entries = fitted.entries[key]
        assert entries.tolist() == entries_of(train[..., column].ravel().tolist())
        id_by_rank = np.append(np.argsort(entries) + 1, 0).astype("int32")
        assert_same(ids[key], id_by_rank[ranks[:, column]].reshape(60, 500))


def test_arrays_of_any_shape_everywhere():
    rows = [{"x": x, "y": "kept"} for x in (["b", "a"], [], [[b"a"], [b"c"]], "d", None)]
    fitted = ops.Vocabulary("x", to="ids").fit(source(rows[:3]))
    ids = [np.int32(each) for each in ([1, 2], [], [[2], [3]], 0)]
    expected = [row | {"ids": each} for row, each in zip(rows, [*ids, None], strict=True)]
    assert_gives_everywhere([fitted], rows, expected)
    assert fitted.entries.tolist() == [b"b", b"a", b"c"]


def test_integers_match_by_value():
    signed = ops.Vocabulary(None).fit(source([np.int8(-1), np.uint64(5), True]))
    assert signed(np.array([2**64 - 1, 5, 1], "uint64")).tolist() == [0, 2, 3]
    unsigned = ops.Vocabulary(None).fit(source([np.uint64(2**64 - 1), 5]))
    assert_same(unsigned.entries, np.array([2**64 - 1, 5], "uint64"))
    assert unsigned([-1, 5]).tolist() == [0, 2]


def test_a_large_value_is_not_taken_for_a_small_one_with_its_tag():
    small = np.arange(200)
    fitted = ops.Vocabulary(None).fit(source([small]))
    high = np.arange(1, 300)[:, None]
    assert not fitted(high << 32 | (small ^ high)).any()


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ([1, 2.5], TypeError, "field 'x': expected integers or strings"),
        ([1, "a"], TypeError, "both integers and strings"),
        ([-1, np.uint64(2**63)], ValueError, "no integer type"),
    ],
)
def test_what_cannot_be_fitted(values, error, message):
    with pytest.raises(error, match=message):
        ops.Vocabulary("x").fit(source([{"x": value} for value in values]))


def test_misuse():
    with pytest.raises(TypeError, match="holds integers, not str"):
        ops.Vocabulary(None).fit(source([1]))("1")
    with pytest.raises(ValueError, match="not fitted"):
        ops.Vocabulary(None)(1)
    for name in ("min_count", "max_size"):
        with pytest.raises(ValueError, match=name):
            ops.Vocabulary("x", **{name: 0})


def test_a_saved_vocabulary_and_one_of_version_1(tmp_path):
    rows = source([{"n": 7, "s": "é", "b": b"\xff"}, {"n": -2, "s": "", "b": None}])
    fitted = ops.Vocabulary(["n", "s", "b"], max_size=9).fit(rows)
    fitted.save(tmp_path / "saved")
    for path in (tmp_path / "saved", pathlib.Path(__file__).parent / "data/vocabulary-v1.fitted"):
        loaded = ops.load(path)
        assert loaded == fitted
        assert list(rows.map(loaded)) == [{"n": 1, "s": 1, "b": 1}, {"n": 2, "s": 2, "b": None}]


@pytest.mark.parametrize(
    "arrays",
    [
        {"integers": np.array([1, 1])},
        {"integers": np.array([1.0])},
        {"bytes": np.zeros(2, "uint8"), "ends": np.array([3])},
        {"bytes": np.zeros(2, "uint8"), "ends": np.array([2, 1])},
        {"bytes": np.zeros(2, "uint8"), "ends": np.array([-1])},
        {"text": np.array([255], "uint8"), "ends": np.array([1])},
        {"ends": np.array([1])},
    ],
)
def test_a_file_with_impossible_entries_is_refused(arrays, tmp_path):
    from headrace.ops import _fitted_file

    content = _fitted_file.Content("Vocabulary", {"field": "x"}, [arrays])
    (tmp_path / "bad").write_bytes(_fitted_file.encode(content))
    with pytest.raises(headrace.DataError, match="cannot load"):
        ops.load(tmp_path / "bad")


@pytest.mark.parametrize("scale", [1, 2**40 + 1])
def test_gaps_are_left_out_of_long_columns(scale):
    rng = np.random.default_rng(0)
    values = [None if rng.random() < 0.3 else int(n) * scale for n in rng.zipf(1.2, 5000) % 9999]
    rows = headrace.MapDataset.source([{"a": value, "b": 0} for value in values])
    present = [value for value in values if value is not None]
    with block_size(700):
        vocabulary = ops.Vocabulary(["b", "a"], min_count=2).fit(rows)
    expected = [value for value, count in collections.Counter(present).items() if count >= 2]
    assert vocabulary.entries["a"].tolist() == expected


def test_it_cannot_run_inside_another_operator():
    fitted = ops.Vocabulary(None).fit(headrace.MapDataset.range(3))
    with pytest.raises(TypeError, match="Vocabulary cannot run inside"):
        ops.RandomApply(fitted)
