"""The stored form of an element gives back what went in, and refuses what it cannot vouch for."""

import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import json
import zoneinfo

import hypothesis
import hypothesis.extra.numpy as arrays
import hypothesis.strategies as st
import ml_dtypes
import numpy as np
import pytest

import headrace
from headrace import _native, ops
from support import block_size


def exactly(value):
    """Equal only for the same types, order and bits."""
    kind = type(value)
    if isinstance(value, np.ma.MaskedArray):
        return kind, exactly(np.asarray(value.data)), exactly(np.ma.getmask(value))
    if isinstance(value, np.ndarray | np.generic):
        is_object = value.dtype == object
        return (
            kind,
            value.dtype,
            value.shape,
            exactly(value.tolist()) if is_object else value.tobytes(),
        )
    if isinstance(value, dict):
        return kind, exactly(list(value.items()))
    if isinstance(value, list | tuple):
        return kind, list(map(exactly, value))
    return kind, value if isinstance(value, set | frozenset) else repr(value)


_SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
_ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=4)
_KEYS = st.sampled_from(["a", "b", "", "é"])
_LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.binary(max_size=300),
    _ANY_TEXT,
    arrays.arrays(arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), _SHAPES),
    arrays.scalar_dtypes().flatmap(arrays.from_dtype),
    st.lists(st.binary() | _ANY_TEXT, max_size=3).map(lambda items: np.array(items, object)),
)
_ELEMENTS = st.recursive(
    _LEAVES,
    lambda inner: st.one_of(
        st.dictionaries(_KEYS, inner),
        st.dictionaries(st.integers() | _ANY_TEXT, inner, max_size=2),
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
    ),
    max_leaves=6,
)


@hypothesis.given(st.lists(_ELEMENTS, max_size=6), st.sampled_from([0, 1, 3, 64]))
def test_any_elements_come_back_exactly(tmp_path_factory, elements, slots):
    with block_size(slots):
        ds = headrace.MapDataset.source(elements).snapshot(tmp_path_factory.mktemp("any"))
        back = list(ds.to_iter_dataset(allow_nones=True))
    assert exactly(back) == exactly(elements)


@pytest.mark.parametrize(
    "value",
    [
        np.arange(6).reshape(2, 3).T,
        np.arange(600)[::2],
        np.array([1.5], ml_dtypes.bfloat16),
        ml_dtypes.bfloat16(2),
        np.zeros(2, "i4,(2,)f4"),
        np.array([1, None, (2,)], object),
        np.str_("a\0"),
        np.bytes_(b"a\0"),
        np.ma.array([1, 2], mask=[False, True]),
        np.ma.masked,
        collections.OrderedDict(b=1, a=2),
        {1, "a"},
        frozenset([(1, 2)]),
        bytearray(b"ab"),
        1 + 2j,
        -(2**63),
        -(2**200),
        decimal.Decimal("1.50"),
        datetime.date(2020, 2, 29),
        datetime.time(1, 2, 3, 4, datetime.timezone(datetime.timedelta(hours=1), "here")),
        datetime.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("UTC")),
        datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
    ],
    ids=lambda value: type(value).__name__,
)
def test_rarer_values_come_back_exactly(value):
    for element in (value, {"key": value}, [value]):
        assert exactly(_native.unpack_element(_native.store_element(element))) == exactly(element)


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_what_native_stages_make_comes_back_exactly(tmp_path, slots):
    lines = ['{"a": [1, 2], "b": null}', '{"b": {"c": ["x"]}, "a": [0.5]}', '{"a": [], "b": "é"}']
    (tmp_path / "rows.jsonl").write_text("\n".join(lines * 3))
    rows = headrace.MapDataset.source(headrace.sources.JsonlDataSource(tmp_path / "rows.jsonl"))
    texts = headrace.MapDataset.source(headrace.sources.TextLineDataSource(tmp_path / "rows.jsonl"))
    for number, ds in enumerate([rows, rows[1::3].map(ops.Select("b")).batch(2), texts.batch(4)]):
        with block_size(slots):
            snapshot = ds.snapshot(tmp_path / str(number))
            assert exactly(list(snapshot)) == exactly(list(ds))
        assert "Python" not in snapshot.explain()


_CELLS = st.none() | st.integers(-9, 9) | st.just(0.5) | st.just("x") | st.just([1]) | st.just({})


@hypothesis.given(st.lists(st.dictionaries(_KEYS, _CELLS), min_size=1, max_size=8))
def test_rows_whose_fields_differ_are_stored_alike_in_any_block(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("rows")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    ds = headrace.MapDataset.source(headrace.sources.JsonlDataSource(folder / "rows.jsonl"))
    with block_size(1):
        alone = ds.snapshot(folder / "alone")
    with block_size(64):
        together = ds.snapshot(folder / "together")
        assert exactly(list(together)) == exactly(list(ds))
    assert alone.fingerprint() == together.fingerprint()


def test_a_list_that_an_operator_has_read_stays_a_list(tmp_path):
    ds = headrace.MapDataset.source([{"a": [1, 2]}]).map(ops.Cast("a", "float32", to="b"))
    assert exactly(ds.snapshot(tmp_path)[0]) == exactly(ds[0])


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    "value",
    [
        Point(1),
        collections.namedtuple("Pair", "a b")(1, 2),
        collections.defaultdict(list),
        enum.IntEnum("Color", "RED").RED,
        np.zeros(1).view(np.recarray),
        np.zeros(1, ml_dtypes.float8_e4m3fn),
        len,
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_objects_are_refused(value):
    with pytest.raises(TypeError, match=r"Cannot store .* Only plain data"):
        _native.store_element({"a": [value]})


@pytest.mark.parametrize("wrap", [lambda inner: {"a": inner}, lambda inner: [inner]])
def test_nesting_is_limited(wrap):
    element = 1
    for _ in range(64):
        element = wrap(element)
    assert _native.unpack_element(_native.store_element(element)) == element
    with pytest.raises(ValueError, match="64 levels"):
        _native.store_element(wrap(element))


@hypothesis.given(_ELEMENTS)
def test_an_element_cut_short_or_made_longer_is_refused(element):
    stored = _native.store_element(element)
    for wrong in [stored + b"\0", *(stored[:end] for end in range(len(stored)))]:
        with pytest.raises(headrace.DataError):
            _native.unpack_element(wrong)


def test_no_changed_byte_does_worse_than_raise():
    rare = (np.ones((2, 1), ">i2"), {1: np.ones(2)}, np.int8(1), datetime.date.min, bytearray(1))
    stored = _native.store_element({"a": np.array(["x"], object), "b": np.ones((1, 2)), "c": rare})
    for place in range(len(stored)):
        for byte in (0, 1, 9, 12, 64, 65, 127, 255):
            with contextlib.suppress(headrace.DataError):
                _native.unpack_element(stored[:place] + bytes([byte]) + stored[place + 1 :])


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (b"\2\0", "its version is 2"),
        (b"\1\2\x0d\1" + b"\xff" * 4 + b"\x7f", "ends too early"),
        (b"\1\2\1\3\0" + (b"\xff" * 8 + b"\x7f") * 2, "impossible shape"),
        (b"\1\2\x2e\0\1\xff", "UTF-8"),
        (b"\1\x0a\x40\2\1a\x40\0\1a\x40\0", "twice"),
        (b"\1\3\x41\x0e\1\0", "without text"),
        (b"\1\1\x42\x08\x0c\1\6\4eval", "malformed"),
    ],
)
def test_malformed_bytes_say_why(stored, cause):
    with pytest.raises(headrace.DataError, match=cause):
        _native.unpack_element(stored)
