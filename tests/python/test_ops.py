"""The array operators against NumPy, and what holds for all operators."""

import collections
import copy
import dataclasses
import pickle
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import headrace
from headrace import DataError, MapDataset, ops
from headrace.records import encode_example
from operator_support import assert_gives_everywhere, call
from support import assert_same, write_array_record

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
dtypes = st.sampled_from(["bool", *INTEGERS, "float16", "float32", "float64"]).map(np.dtype)


def arrays(dtype=dtypes, min_dims=0, **arguments):
    shapes = npst.array_shapes(min_dims=min_dims, max_dims=3, min_side=0, max_side=5)
    return npst.arrays(dtype, shapes, **arguments)


def several(strategy):
    return st.lists(strategy, min_size=1, max_size=4)


def assert_computes(make, reference, values):
    with np.errstate(all="ignore"):
        results = [np.asarray(reference(value)) for value in values]
    assert_gives_everywhere([make(None)], values, results)
    elements = [{"id": i, "x": value, "rest": [None]} for i, value in enumerate(values)]
    expected = [element | {"x": result} for element, result in zip(elements, results, strict=True)]
    assert_gives_everywhere([make("x")], elements, expected)


@given(several(arrays()), dtypes)
def test_cast(values, dtype):
    def cast(value):
        if value.dtype.kind != "f" or dtype.kind not in "iu":
            return value.astype(dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        items = [0 if x != x else int(min(max(x, low), high)) for x in value.ravel().tolist()]
        return np.array(items, dtype).reshape(value.shape)

    assert_computes(lambda field: ops.Cast(field, dtype), cast, values)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_cast_of_every_half_and_of_the_ties_between_them(half):
    halves = np.arange(2**16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        floats = halves.astype(np.float32)
        assert_same(ops.Cast(None, "float32")(halves), floats)
        floats = np.concatenate([floats, floats[1:] / 2 + floats[:-1] / 2])
        narrowed = ops.Cast(None, np.dtype(half).name)(floats)
        assert narrowed.dtype == half
        assert_same(narrowed.astype(np.float32), floats.astype(half).astype(np.float32))


@given(several(arrays()), st.floats(-300, 300), st.floats(-3, 3))
def test_scale(values, factor, offset):
    def scale(value):
        exact = value if value.dtype == np.float64 else value.astype(np.float32)
        result = exact * factor + offset
        return result.astype(value.dtype) if value.dtype.kind == "f" else result

    assert_computes(lambda field: ops.Scale(field, factor, offset), scale, values)


@given(st.data(), dtypes.filter(lambda dtype: dtype.kind != "b"), st.sampled_from("<>"))
def test_decode_raw(data, dtype, order):
    stored = dtype.newbyteorder(order)
    shape = data.draw(st.sampled_from([(-1,), (-1, 2), (3, -1), (2, 3), ()]))
    counts = st.integers(1, 3) if -1 in shape else st.just(1)
    sizes = counts.map(lambda count: count * abs(int(np.prod(shape))) * dtype.itemsize)
    values = data.draw(several(sizes.flatmap(lambda n: st.binary(min_size=n, max_size=n))))
    assert_computes(
        lambda field: ops.DecodeRaw(field, stored, shape),
        lambda value: np.frombuffer(value, stored).reshape(shape).astype(dtype),
        values,
    )


@given(several(arrays()), st.sampled_from([(-1,), (1, -1), (-1, 1, 1)]))
def test_reshape(values, shape):
    assert_computes(lambda field: ops.Reshape(field, shape), lambda x: x.reshape(shape), values)


@given(several(arrays(st.sampled_from(INTEGERS), elements=st.integers(0, 4))), dtypes)
def test_one_hot(values, dtype):
    rows = np.eye(5, dtype=dtype)
    assert_computes(lambda field: ops.OneHot(field, 5, dtype=dtype), rows.__getitem__, values)


@given(several(arrays(min_dims=1)), st.integers(0, 7), st.integers(0, 1), st.sampled_from([0, -1]))
def test_pad_or_trim(values, length, fill, axis):
    def pad_or_trim(value):
        widths = [(0, 0)] * value.ndim
        widths[axis] = (0, length)
        return np.pad(value, widths, constant_values=fill).take(np.arange(length), axis)

    assert_computes(lambda f: ops.PadOrTrim(f, length, fill, axis=axis), pad_or_trim, values)


@pytest.mark.parametrize(
    ("operator", "value", "expected"),
    [
        (ops.Cast(None, "int32"), 3, np.int32(3)),
        (ops.Cast(None, "int64"), 3, np.int64(3)),
        (ops.Cast(None, float), np.uint8(3), np.float64(3)),
        (ops.Cast(None, "int8"), [[1, 2]], np.array([[1, 2]], np.int8)),
        (ops.Cast(None, "int8"), np.arange(6, dtype=">i4")[::-2], np.array([5, 3, 1], np.int8)),
        (ops.Cast(None, "int8"), np.tri(2).T, np.array([[1, 1], [0, 1]], np.int8)),
        (ops.Scale(None, np.float32(2)), 1.5, np.float64(3)),
        (ops.Scale(None, 2), True, np.float32(2)),
        (ops.OneHot(None, np.int64(2)), 1, np.array([0, 1], np.float32)),
        (ops.Reshape(None, 1), 7, np.array([7])),
        (ops.DecodeRaw(None, "uint8"), b"", np.array([], np.uint8)),
        (ops.DecodeRaw(None, "uint8"), [b"a\0", b"\0\0"], np.array([[97, 0], [0, 0]], np.uint8)),
        (ops.PadOrTrim(None, 2, np.int32(-1)), [5], np.array([5, -1])),
        (ops.PadOrTrim(None, 2, np.True_), [False], np.array([False, True])),
        (ops.PadOrTrim(None, 2, -np.inf), [0.5], np.array([0.5, -np.inf])),
        (ops.PadOrTrim(None, 2, "é"), ["a"], np.array(["a", "é"], object)),
        (ops.PadOrTrim(None, 2), [b"a\0"], np.array([b"a\0", b""], object)),
    ],
)
def test_kinds_of_values(operator, value, expected):
    assert_gives_everywhere([operator], [value] * 3, [expected] * 3)


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        (ops.Scale(["a", "b"], 2), {"a": np.float64(2), "b": np.float64(6), "c": None}),
        (ops.Scale("a", 2, to="d"), {"a": 1.0, "b": 3.0, "c": None, "d": np.float64(2)}),
        (ops.Scale("a", 2, to="c"), {"a": 1.0, "b": 3.0, "c": np.float64(2)}),
        (ops.Cast(["a", "b"], "i1", to=["b", "a"]), {"a": np.int8(3), "b": np.int8(1), "c": None}),
        (ops.Select("c", "a"), {"c": None, "a": 1.0}),
        (ops.Rename({"a": "b", "b": "a", "c": "d"}), {"b": 1.0, "a": 3.0, "d": None}),
    ],
)
def test_keys(operator, expected):
    assert_gives_everywhere([operator], [{"a": 1.0, "b": 3.0, "c": None}] * 3, [expected] * 3)


def test_the_element_itself_can_be_stored_under_a_key():
    operators = [ops.Scale(None, 2, to="x"), ops.Rename({"x": "y"}), ops.Cast("y", "int8")]
    assert_gives_everywhere(operators, [1, 2.0], [{"y": np.int8(2)}, {"y": np.int8(4)}])


def test_elements_may_differ_in_their_keys():
    elements = [{"x": 1, "y": 2}, {"y": 2, "x": 1.5}, {"x": 1}, {"x": 1, "z": {"deep": (1,)}}]
    expected = [element | {"x": np.int8(1)} for element in elements]
    assert_gives_everywhere([ops.Cast("x", "int8")], elements, expected)


def test_other_fields_are_the_same_objects():
    element = {"x": 1, "list": [1], "array": np.zeros(2), "object": object()}
    result = call([ops.Cast("x", "int8"), ops.Rename({"list": "renamed"})], element)
    assert result["renamed"] is element["list"]
    assert all(result[key] is element[key] for key in ("array", "object"))


def test_an_ordered_dict_keeps_its_order():
    element = collections.OrderedDict(a=1, b=2)
    element.move_to_end("a")
    assert_same(ops.Cast("a", "int8")(element), {"b": 2, "a": np.int8(1)})


PARSE = ops.ParseExample(
    {"raw": ops.Feature(bytes), "a": ops.Feature("int32", 4), "b": ops.Feature("float32", 4)}
)
names = st.sampled_from(["a", "b", "raw", "new"])
targets = st.none() | names
links = st.one_of(
    st.builds(ops.Cast, names, st.sampled_from(["float32", "float32", "int16"]), to=targets),
    st.builds(ops.Scale, names, st.sampled_from([1 / 255, 3]), st.just(0.1), to=targets),
    st.builds(ops.Reshape, names, st.just((2, -1)), to=targets),
    st.builds(ops.PadOrTrim, names, st.sampled_from([2, 6]), to=targets),
    st.lists(names, min_size=1, max_size=3).map(lambda keys: ops.Select(*keys)),
    st.builds(lambda old, new: ops.Rename({old: new}), names, names),
)


@pytest.fixture(scope="module")
def serialized():
    rng = np.random.default_rng(0)
    return [
        encode_example({"raw": rng.bytes(8), "a": rng.integers(-999, 999, 4), "b": rng.random(4)})
        for _ in range(6)
    ]


@pytest.fixture(scope="module")
def on_file(serialized, tmp_path_factory):
    path = write_array_record(tmp_path_factory.mktemp("ops") / "file", serialized, "uncompressed")
    return MapDataset.source(headrace.sources.ArrayRecordDataSource(path))


@given(st.lists(links, max_size=8), st.sampled_from([PARSE, ops.ParseExample()]))
def test_a_rewritten_chain_equals_its_links_called_in_turn(serialized, on_file, drawn, parse):
    chain = [parse, ops.DecodeRaw("raw", "uint8")]
    for link in drawn:
        try:
            call([*chain, link], serialized[0])
        except (KeyError, ValueError):
            continue
        chain.append(link)
    expected = [call(chain, record) for record in serialized]
    assert_gives_everywhere(chain, serialized, expected)
    parsed = [call(chain[:2], record) for record in serialized]
    assert_gives_everywhere(chain[2:], parsed, expected)
    assert_same(list(on_file.apply(chain)), expected)
    assert_same(list(on_file.apply(chain).batch(4)), list(MapDataset.source(expected).batch(4)))


@given(several(arrays()), st.floats(-3, 3), st.sampled_from([None, "y"]))
def test_fused_cast_and_scale_equal_the_two_apart(values, factor, to):
    chain = [ops.Cast("x", "float32", to=to), ops.Scale(to or "x", factor, 0.1)]
    elements = [{"x": value} for value in values]
    dataset = MapDataset.source(elements).apply(chain)
    assert "Cast+Scale" in dataset.explain()
    assert_same(list(dataset), [call(chain, element) for element in elements])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (ops.DecodeRaw("raw", "uint16", (2, 2)), None),
        (ops.Cast(["a", "b"], "float16"), None),
        (ops.Scale("a", 0.3, 1, to="c"), None),
        (ops.Rename({"a": "c"}), None),
        (ops.Select("b", "raw"), None),
        (ops.PadOrTrim("a", 6, 9, axis=-1), None),
        (ops.Reshape("a", (2, 2)), ops.Reshape("a", (-1, 2, 2))),
    ],
)
@pytest.mark.parametrize("in_python", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_before_and_after_batch(on_file, before, after, in_python, streamed):
    dataset = (on_file.to_iter_dataset() if streamed else on_file).map(PARSE)
    dataset = dataset.map(dict) if in_python else dataset
    for late, early in zip(
        dataset.batch(4).map(after or before), dataset.map(before).batch(4), strict=True
    ):
        assert_same(dict(sorted(late.items())), dict(sorted(early.items())))


@pytest.mark.parametrize("in_python", [False, True])
def test_bytes_that_end_in_nuls_decode_after_batch(tmp_path, in_python):
    items = [b"\1\0", b"\0\0", b"\0\2", b"\0\0"]
    source = headrace.sources.ArrayRecordDataSource(write_array_record(tmp_path / "file", items))
    batches = MapDataset.source(items if in_python else source).batch(2)
    decoded = [batch.tobytes() for batch in batches.map(ops.DecodeRaw(None, "uint8"))]
    assert decoded == [b"\1\0\0\0", b"\0\2\0\0"]


@pytest.mark.parametrize(
    ("operator", "value"),
    [
        (ops.Cast("x", "int64", to="y"), np.arange(4)),
        (ops.Scale("x", 1, to="y"), np.ones(4, np.float32)),
        (ops.Reshape("x", (2, 2), to="y"), np.arange(4)),
        (ops.PadOrTrim("x", 4, to="y"), np.arange(4)),
        (ops.DecodeRaw("x", "uint8", to="y"), bytes(range(4))),
    ],
)
def test_results_are_writable_and_share_nothing(operator, value):
    element = {"x": value}
    before = copy.deepcopy(element)
    dataset = MapDataset.source([element] * 2).map(operator).repeat(2)
    results = [operator(element), dataset[0], *dataset, *dataset.batch(1)]
    for number, result in enumerate(results):
        result["y"][...] = 100 + number
    assert [set(result["y"].flat) for result in results] == [{100 + i} for i in range(10)]
    assert_same(element, before)


@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_native_fields_share_no_memory(on_file, batch_size):
    dataset = on_file.map(PARSE)
    dataset = (dataset.batch(batch_size) if batch_size else dataset).apply(
        [ops.Reshape("a", -1, to="c"), ops.Cast("c", "int32", to="d"), ops.DecodeRaw("raw", "i2")]
    )
    values = [value for element in dataset.repeat(2) for value in element.values()]
    for number, value in enumerate(values):
        value[...] = number
    assert all((value == number).all() for number, value in enumerate(values))


EVERY_OPERATOR = [
    lambda: ops.ParseExample(),
    lambda: ops.ParseExample({"x": ops.Feature("int64", [2], default=np.array([1, 2]))}),
    lambda: ops.ParseSequenceExample({"x": ops.Feature(str)}, {"y": ops.Feature(bytes)}),
    lambda: ops.Select("a", "b"),
    lambda: ops.Rename({"a": "b"}),
    lambda: ops.DecodeRaw(["a"], np.uint8, [2, None]),
    lambda: ops.Cast(["a", "b"], np.dtype("int8"), to=["c", "d"]),
    lambda: ops.Scale(None, np.array(0.5)),
    lambda: ops.Reshape("a", np.array([2, 2])),
    lambda: ops.OneHot("a", np.array(3)),
    lambda: ops.PadOrTrim("a", 3, np.array(1)),
]


@pytest.mark.parametrize("make", EVERY_OPERATOR)
def test_operators_are_frozen_values(make):
    operator = make()
    assert isinstance(operator, headrace.transforms.Map)
    for twin in (make(), pickle.loads(pickle.dumps(operator)), copy.deepcopy(operator)):
        assert (twin, hash(twin), repr(twin)) == (operator, hash(operator), repr(operator))
    assert sum(other() == operator for other in EVERY_OPERATOR) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(operator, dataclasses.fields(operator)[0].name, None)


def test_a_subclass_has_its_say():
    class Negated(ops.Scale):
        def map(self, element):
            return -super().map(element)

    assert list(MapDataset.source([1.0]).map(Negated(None, 2))) == [Negated(None, 2)(1.0)] == [-2]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ops.Cast(0, "int8"), TypeError, "a key"),
        (lambda: ops.Cast("a", str), TypeError, "numbers"),
        (lambda: ops.Cast(["a", "b"], "int8", to="c"), ValueError, "one key for each"),
        (lambda: ops.Cast(["a", "b"], "int8", to=["c", "c"]), ValueError, "under one key"),
        (lambda: ops.Reshape("a", (-1, -1)), ValueError, "one dimension free"),
        (lambda: ops.Reshape("a", [1] * 31), ValueError, "limited to 30"),
        (lambda: ops.OneHot("a", 0), ValueError, "positive"),
        (lambda: ops.PadOrTrim("a", -1), ValueError, "negative"),
        (lambda: ops.PadOrTrim("a", 1, None), TypeError, "padding"),
        (lambda: ops.Select(), ValueError, "empty"),
        (lambda: ops.Rename({"a": 1}), TypeError, "str to str"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("operator", "error", "message"),
    [
        (ops.Cast("c", "int8"), KeyError, "'c'"),
        (ops.Select("c"), KeyError, "'c'"),
        (ops.Rename({"a": "b"}), ValueError, "'b'"),
        (ops.Cast(None, "int8"), TypeError, "dict"),
        (ops.Scale("raw", 2), TypeError, "'raw'.*bytes"),
        (ops.DecodeRaw("a", "int8"), TypeError, "'a'.*expected bytes"),
        (ops.DecodeRaw("raw", "int8", 3), DataError, "'raw'.*8 bytes"),
        (ops.Reshape("a", 3), ValueError, "'a'.*cannot reshape"),
        (ops.OneHot("a", 2), ValueError, "'a'.*class"),
        (ops.OneHot("b", 2), TypeError, "'b'.*integers"),
        (ops.PadOrTrim("a", 9, 0.5), ValueError, "'a'.*does not fit"),
        (ops.PadOrTrim("a", 9, axis=1), ValueError, "'a'.*no axis"),
    ],
)
def test_an_error_names_file_record_field_and_cause(serialized, on_file, operator, error, message):
    with pytest.raises(error, match=message):
        operator(PARSE(serialized[4]))
    parsed = on_file[4:].map(PARSE)
    for dataset in (parsed, parsed.map(dict), parsed.to_iter_dataset()):
        with pytest.raises(error, match=message) as caught:
            list(dataset.map(operator).batch(2))
        text = " ".join([str(caught.value), *caught.value.__notes__])
        assert all(part in text for part in ("/file", "record 4", type(operator).__name__)), text


@pytest.mark.parametrize("kind", ["array", "record"])
def test_a_call_releases_the_gil(kind):
    operator, value = ops.Scale(None, 2), np.zeros(1 << 21, np.uint8)
    if kind == "record":
        operator, value = ops.ParseExample(), encode_example({"x": value})
    asked, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: asked.wait() and ran.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread now runs only if this one lets go.
    try:
        other.start()
        asked.set()
        assert any(operator(value) is not None and ran.is_set() for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
