"""The values of JSON Lines files against `json.loads`."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import ops
from headrace.sources import JsonlDataSource
from support import assert_same, block_size
from text_support import read_all, refusal, saver


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    return saver(tmp_path_factory)


def expected_value(value):
    """What the documentation promises for a value of `json.loads`."""
    if not isinstance(value, list):
        return value
    types = set(map(type, value))
    integers = [item for item in value if type(item) is int]
    if types <= {int} and all(-(2**63) <= item < 2**63 for item in integers):
        return np.array(value, np.int64)
    if types in ({float}, {int, float}) and all(abs(item) <= 2**53 for item in integers):
        return np.array(value, np.float64)
    return np.array(value) if types == {bool} else value


def expected_row(line, columns=None):
    row = json.loads(line)
    return {key: expected_value(row[key]) for key in columns or row}


_INTEGERS = st.integers(-9, 10**9) | st.sampled_from([2**53 + 1, 2**63 - 1, -(2**63), 2**63, 9**30])
_NUMBERS = _INTEGERS | st.floats()
_KEYS = st.text('ab"é\n', max_size=2)
_VALUES = st.recursive(
    st.none() | st.booleans() | _NUMBERS | st.text() | st.lists(_INTEGERS) | st.lists(_NUMBERS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=5,
)


@given(
    rows=st.lists(st.dictionaries(_KEYS, _VALUES, max_size=4), min_size=1, max_size=6),
    separators=st.sampled_from([(",", ":"), (", ", ": "), (" ,\t", " : ")]),
    escapes=st.booleans(),
)
def test_values_are_those_of_json_loads(save, rows, separators, escapes):
    lines = [json.dumps(row, separators=separators, ensure_ascii=escapes) for row in rows]
    path = save("\n".join(lines))
    expected = list(map(expected_row, lines))
    assert_same(read_all(JsonlDataSource(path)), expected)
    assert_same(list(headrace.MapDataset.source(JsonlDataSource(path))), expected)
    if columns := list(rows[0])[::-2]:
        assert_same(JsonlDataSource(path, columns)[0], expected_row(lines[0], columns))


_SPELLINGS = (
    '{ } [ ] , : "a" "\\u0061" "\\ud83d" "\\udc00x" "\\ud83d\\ude00" "\\x" "\\u12" " \\ \t 0 -0 01 '
    "1. .5 -0.0 1e 1E+2 1e999 -1e-999 12345678 - + NaN -NaN Infinity -Infinity nan null nul true "
    "truex \0 '"
)
_TOKENS = _SPELLINGS.split(" ")


@given(st.lists(st.lists(st.sampled_from(_TOKENS), max_size=3), min_size=30, max_size=30))
def test_just_what_json_loads_refuses_is_refused(save, snippets):
    frames = ['{"k":%s}', '{"k":[%s]}', '{"k":[1,%s],"k":2}', '{"k":{"a":%s}}', '{"k":1%s}']
    lines = [frame % "".join(tokens) for tokens in snippets for frame in frames]
    source = JsonlDataSource(save("\n".join(lines)))
    for number, line in enumerate(lines):
        try:
            expected = expected_row(line)
        except ValueError:
            assert f"line {number + 1}: " in str(refusal(source.__getitem__, number)), line
        else:
            assert repr(source[number]) == repr(expected), line


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"[1, 2]", "one whole JSON object"),
        (b'{"a": 1},', "one whole JSON object"),
        (b'{"a": "cut sho', "one whole JSON object"),
        (b'{"a": 1} {"a": 2}', "goes on after"),
        (b'{"a": 1, "b": {"c": 2}', "invalid JSON"),
        (b"{'a': 1}", "invalid JSON"),
        (b'{"a": None}', "'None' is no value"),
        (b'{"a": "\xe9"}', "not UTF-8 from byte 8"),
        (b'{"b": 1}', "no key 'a'"),
        (b'{"a": ' + b"1" * 5000 + b"}", "4300 digits"),
        (b'{"a": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", "HEADRACE_MAX_JSON_DEPTH"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_fails_alone(save, line, cause):
    path = save(b'\n{"a": 0}\n\n' + line + b'\n\xef\xbb\xbf{"a": 2}')
    source = JsonlDataSource([save('{"a": -1}'), path], ["a"])
    error = refusal(list, headrace.MapDataset.source(source))
    assert (error.path, error.record) == (str(path), 1)
    assert "line 4: " in str(error)
    assert cause in str(error)
    assert [row["a"] for row in headrace.MapDataset.source(source).skip_errors()] == [-1, 0, 2]


def test_the_limit_on_depth_can_be_raised(save, monkeypatch):
    line = '{"a": ' + "[" * 200 + "]" * 200 + "}"
    assert "200 levels" in str(refusal(list, JsonlDataSource(save(line))))
    monkeypatch.setenv("HEADRACE_MAX_JSON_DEPTH", "201")
    assert list(JsonlDataSource(save(line))) == [json.loads(line)]


@pytest.mark.parametrize("columns", [[], [1], b"text"])
def test_bad_columns_are_refused(save, columns):
    with pytest.raises((TypeError, ValueError), match="`columns`"):
        JsonlDataSource(save("{}"), columns)


def _dataset_and_twin(save, rows, columns=None):
    lines = [json.dumps(row) for row in rows]
    sources = JsonlDataSource(save("\n".join(lines)), columns)
    twin = [expected_row(line, columns) for line in lines]
    return headrace.MapDataset.source(sources), headrace.MapDataset.source(twin)


@pytest.mark.parametrize("slots", [0, 1, 3])
def test_batches_are_those_of_the_same_dicts(save, slots):
    rows = [
        {"s": "é" * n, "x": n if n % 3 else 0.5, "v": [n, 1], "no": None, "m": {"t": ["a", str(n)]}}
        for n in range(8)
    ]
    rows[3] = dict(reversed(rows[3].items()))
    ours, twin = _dataset_and_twin(save, rows)
    with block_size(slots):
        for finish in (lambda ds: ds.batch(3), lambda ds: ds.to_iter_dataset().batch(2).batch(2)):
            assert_same(list(finish(ours)), list(finish(twin)))


def test_null_is_no_text_and_no_number(save):
    dataset, _ = _dataset_and_twin(save, [{"a": "X"}, {"a": None}])
    with pytest.raises(ValueError, match=r"same structure.*'a' is missing"):
        dataset.batch(2)[0]
    cleaned = iter(dataset.map(ops.CleanText("a")))
    assert next(cleaned) == {"a": "x"}
    with pytest.raises(TypeError, match=r"field 'a'.*missing"):
        next(cleaned)


def test_stored_tokens_are_packed_without_python(save):
    rows = [{"meta": {"n": None}, "ids": list(range(n % 7))} for n in range(40)]
    ours, twin = (
        headrace.experimental.FirstFitPackIterDataset(
            dataset.map(ops.Cast("ids", "int32")).to_iter_dataset(),
            length_struct={"ids": 8},
            num_packing_bins=3,
        ).batch(2)
        for dataset in _dataset_and_twin(save, rows, ["ids"])
    )
    assert_same(list(ours), list(twin))
    assert "python" in twin.explain().lower()
    assert "python" not in ours.explain().lower()
