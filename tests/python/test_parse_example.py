"""Parsing and encoding Examples, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import DataError, ops
from headrace.ops import Feature
from headrace.records import encode_example
from headrace.sources import ArrayRecordDataSource, TFRecordDataSource
from operator_support import assert_gives_everywhere
from support import assert_same, block_size, write_array_record

VALUES = {
    "bytes_list": st.binary(max_size=6),
    "float_list": st.floats(width=32),
    "int64_list": st.integers(-(2**63), 2**63 - 1),
}
DTYPES = {"bytes_list": object, "float_list": np.float32, "int64_list": np.int64}
TF_DTYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}

kinds = st.sampled_from(list(VALUES))
keys = st.sampled_from(["", "a", "b", "image/encoded", "é"])
typed_lists = kinds.flatmap(lambda k: st.tuples(st.just(k), st.lists(VALUES[k], max_size=5)))


def our_dtype(kind):
    return bytes if kind == "bytes_list" else DTYPES[kind]


def feature(kind, values):
    return tf.train.Feature(**{kind: {"value": values}})


def example(lists):
    features = {key: feature(*typed) for key, typed in lists.items()}
    return tf.train.Example(features={"feature": features}).SerializeToString(deterministic=True)


def by_protobuf(record):
    features = sorted(tf.train.Example.FromString(record).features.feature.items())
    return {
        key: np.array(list(getattr(stored, kind).value), DTYPES[kind])
        for key, stored in features
        if (kind := stored.WhichOneof("kind"))
    }


def field(number, *payloads):
    payload = b"".join(payloads)
    size = len(payload)
    length = [size] if size < 128 else [size & 127 | 128, size >> 7]
    return bytes([number << 3 | 2, *length]) + payload


@given(st.lists(st.dictionaries(keys, typed_lists), min_size=1, max_size=4))
def test_every_feature(contents):
    serialized = list(map(example, contents))
    assert_gives_everywhere([ops.ParseExample()], serialized, list(map(by_protobuf, serialized)))


@given(st.data(), kinds, st.sampled_from([(), (1,), (3,), (2, 2)]), st.booleans())
def test_fixed_shapes_are_tensorflows(tmp_path, data, kind, shape, has_default):
    size = int(np.prod(shape))
    values = st.lists(VALUES[kind], min_size=size, max_size=size)
    default = np.array(data.draw(values), DTYPES[kind]).reshape(shape) if has_default else None
    rows = data.draw(st.lists(values | st.none() if has_default else values, min_size=1))
    serialized = [
        example({"other": ("int64_list", [1])} | ({} if row is None else {"x": (kind, row)}))
        for row in rows
    ]
    theirs = {"x": tf.io.FixedLenFeature(shape, TF_DTYPES[kind], default)}
    expected = tf.io.parse_example(serialized, theirs)["x"].numpy()
    parse = ops.ParseExample({"x": Feature(our_dtype(kind), shape, default)})
    assert_gives_everywhere([parse], serialized, [{"x": row} for row in expected])

    source = ArrayRecordDataSource(write_array_record(tmp_path / "file", serialized))
    dataset = headrace.MapDataset.source(source)
    assert_same(list(dataset.map(parse)), [{"x": row} for row in expected])
    (batch,) = dataset.map(parse).batch(len(rows))
    assert_same(batch["x"].astype(expected.dtype), expected)


@given(st.data(), kinds, st.sampled_from([(), (2,)]))
def test_free_lengths_are_tensorflows(data, kind, inner):
    values = st.lists(VALUES[kind], max_size=3).map(lambda row: row * int(np.prod(inner)))
    rows = data.draw(st.lists(values | st.none(), min_size=1, max_size=4))
    serialized = [example({} if row is None else {"x": (kind, row)}) for row in rows]
    theirs = {"x": tf.io.FixedLenSequenceFeature(inner, TF_DTYPES[kind], allow_missing=True)}
    expected = [{"x": tf.io.parse_single_example(s, theirs)["x"].numpy()} for s in serialized]
    parse = ops.ParseExample({"x": Feature(our_dtype(kind), (None, *inner))})
    assert_gives_everywhere([parse], serialized, expected)


def repeated(parts):
    return st.lists(parts, max_size=3).map(b"".join)


def nested(number, parts):
    return repeated(parts).map(lambda payload: field(number, payload))


unknown = st.sampled_from([b"\x78\x05", b"\x7a\x01x", b"\x7d1234", b"\x7b\x08\x01\x7c"])
odd_lists = st.one_of(
    nested(1, st.sampled_from([field(1, b"ab"), field(1)]) | unknown),
    nested(2, st.sampled_from([b"\x0d\0\0\x80?", field(1, b"\0\0\0@" * 2), field(1)]) | unknown),
    nested(3, st.sampled_from([b"\x08\x07", b"\x08\x81\x80\x00", field(1, b"\1\x80\1")]) | unknown),
)
odd_entries = nested(1, st.sampled_from([field(1, b"a"), field(1, b"b")]) | nested(2, odd_lists))


@given(st.lists(repeated(nested(1, odd_entries | unknown) | unknown), min_size=1, max_size=5))
def test_unusual_encodings_are_read_as_protobuf_reads_them(serialized):
    parsed = list(headrace.MapDataset.source(serialized).map(ops.ParseExample()))
    assert_same(parsed, list(map(by_protobuf, serialized)))


def test_a_cut_example_is_refused():
    whole = example({"a": ("int64_list", [300, -1]), "b": ("float_list", [1.0])})
    for parse in (ops.ParseExample(), ops.ParseExample({"a": Feature("int64", [None])})):
        for size in range(1, len(whole)):
            with pytest.raises(DataError, match="Example"):
                parse(whole[:size])


@pytest.mark.parametrize(
    ("stored", "spec", "expected"),
    [
        ("é\0", Feature(str), "é\0"),
        (b"a\0", Feature(bytes), b"a\0"),
        (["a", "b\0"], Feature(str, 2), np.array(["a", "b\0"], object)),
        (255, Feature("uint8"), np.uint8(255)),
        ([0, 1], Feature(bool, [None]), np.array([False, True])),
        (np.uint64(2**64 - 1), Feature("uint64"), np.uint64(2**64 - 1)),
        (0.1, Feature(float), np.float64(np.float32(0.1))),
        (0.1, Feature(np.float16), np.float16(0.1)),
        ([], Feature("int32", (2, 2), default=7), np.full((2, 2), 7, np.int32)),
        ([], Feature("int32", [None], default=[1, 2]), np.array([1, 2], np.int32)),
        ([], Feature("int32", [None]), np.array([], np.int32)),
        ([], Feature(str, default="é"), "é"),
        ([], Feature(bytes, default=b""), b""),
        ([], Feature("float32", default=np.float32("nan")), np.float32("nan")),
    ],
)
def test_dtypes_and_defaults(stored, spec, expected):
    record = encode_example({"x": stored})
    assert_gives_everywhere([ops.ParseExample({"x": spec})], [record] * 2, [{"x": expected}] * 2)


@pytest.mark.parametrize(
    ("good", "bad", "spec", "cause"),
    [
        (1, [], Feature("int64"), "is missing"),
        (1, 1.5, Feature("int64"), "holds floats"),
        (1, [1, 2], Feature("int64"), "holds 2 values"),
        (1, np.array([], int), Feature("int64", default=0), "holds 0 values"),
        ([1, 2], [1, 2, 3], Feature("int64", (None, 2)), "holds 3 values"),
        (1, 256, Feature("uint8"), "holds 256"),
        (1, -1, Feature("uint32"), "holds -1"),
        ("a", b"\xff", Feature(str), "is not valid UTF-8"),
    ],
)
@pytest.mark.parametrize("slots", [0, 4])
def test_an_error_names_file_record_feature_and_cause(tmp_path, good, bad, spec, cause, slots):
    good, bad = (encode_example({"label": value}) for value in (good, bad))
    paths = [
        write_array_record(tmp_path / "first", [good] * 3),
        write_array_record(tmp_path / "second", [good, good, bad, good]),
    ]
    dataset = headrace.MapDataset.source(ArrayRecordDataSource(paths))
    with block_size(slots):
        iterator = iter(dataset.map(ops.ParseExample({"label": spec})))
    for _ in range(5):
        next(iterator)
    with pytest.raises(DataError, match=f"'label' {cause}") as error:
        next(iterator)
    assert (error.value.path, error.value.record) == (paths[1], 2)
    assert paths[1] in str(error.value)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Feature("complex64"), (TypeError, ValueError)),
        (lambda: Feature(None), TypeError),
        (lambda: Feature("int64", (None, None)), ValueError),
        (lambda: Feature("int64", 3, default=[1, 2]), ValueError),
        (lambda: Feature("int64", (2, 3), default=np.zeros((3, 2), int)), ValueError),
        (lambda: Feature("int64", default=1.5), ValueError),
        (lambda: Feature("uint8", default=256), ValueError),
        (lambda: Feature(bytes, default=0), TypeError),
        (lambda: Feature("float32", default="1"), TypeError),
        (lambda: Feature(str, default=b"\xff"), ValueError),
        (lambda: "int64", TypeError),
    ],
)
def test_bad_features_are_refused_at_once(make, error):
    with pytest.raises(error):
        ops.ParseExample({"x": make()})


def test_only_one_serialized_record_is_taken():
    for other in ("text", {"a": b""}, 3, None):
        with pytest.raises(TypeError, match="serialized record"):
            ops.ParseExample()(other)
    record = encode_example({"a": 1})
    for view in (bytearray(record), memoryview(record), np.bytes_(record)):
        assert_same(ops.ParseExample()(view), {"a": np.array([1])})


def sequence_example(context, kind, steps):
    return tf.train.SequenceExample(
        context={"feature": {"id": feature("int64_list", [context])}},
        feature_lists={"feature_list": {"x": {"feature": [feature(kind, s) for s in steps]}}},
    ).SerializeToString()


@given(st.data(), kinds, st.sampled_from([(), (2,), (1, 3)]))
def test_sequences_are_tensorflows(data, kind, shape):
    size = int(np.prod(shape))
    steps = st.lists(st.lists(VALUES[kind], min_size=size, max_size=size), max_size=3)
    rows = data.draw(st.lists(steps, min_size=1, max_size=3))
    serialized = [sequence_example(i, kind, row) for i, row in enumerate(rows)]
    expected = []
    for record in serialized:
        context, sequences = tf.io.parse_single_sequence_example(
            record,
            {"id": tf.io.FixedLenFeature((), tf.int64)},
            {"x": tf.io.FixedLenSequenceFeature(shape, TF_DTYPES[kind])},
        )
        expected.append({key: value.numpy() for key, value in (context | sequences).items()})
    parse = ops.ParseSequenceExample(
        {"id": Feature("int64")}, {"x": Feature(our_dtype(kind), shape)}
    )
    assert_gives_everywhere([parse], serialized, expected)


def test_uneven_steps_need_a_value_to_pad_with(monkeypatch):
    record = sequence_example(0, "int64_list", [[1], [2, 3, 4], []])
    padded = ops.ParseSequenceExample(None, {"x": Feature("int64", [None], default=-1)})
    assert_same(padded(record), {"x": np.array([[1, -1, -1], [2, 3, 4], [-1, -1, -1]])})
    with pytest.raises(DataError, match="'x' differ in length"):
        ops.ParseSequenceExample(None, {"x": Feature("int64", [None])})(record)
    monkeypatch.setenv("HEADRACE_MAX_CHUNK_BYTES", "71")
    with pytest.raises(DataError, match="HEADRACE_MAX_CHUNK_BYTES"):
        padded(record)


@given(st.dictionaries(keys, typed_lists))
def test_tensorflow_parses_what_we_encode(lists):
    arrays = {key: np.array(values, DTYPES[kind]) for key, (kind, values) in lists.items()}
    record = encode_example(arrays)
    assert_same(by_protobuf(record), dict(sorted(arrays.items())))
    for key, (kind, values) in lists.items():
        assert encode_example({key: arrays[key]}) == example({key: (kind, values)})
        if key.isascii() and key:
            parsed = tf.io.parse_single_example(record, {key: tf.io.VarLenFeature(TF_DTYPES[kind])})
            assert_same(parsed[key].values.numpy(), arrays[key])


@pytest.mark.parametrize(
    ("value", "kind", "stored"),
    [
        (True, "int64_list", [1]),
        (np.int8(-3), "int64_list", [-3]),
        (np.array(4), "int64_list", [4]),
        (range(3), "int64_list", [0, 1, 2]),
        (np.arange(4, dtype=">u2").reshape(2, 2).T, "int64_list", [0, 2, 1, 3]),
        (2**63, "int64_list", [-(2**63)]),
        ([1, 2.5], "float_list", [1.0, 2.5]),
        (np.float16(0.5), "float_list", [0.5]),
        ("é", "bytes_list", ["é".encode()]),
        (bytearray(b"a\0"), "bytes_list", [b"a\0"]),
        ([1, 2**63 + 1], "int64_list", [1, 1 - 2**63]),
        ([[b"a\0"], [b""]], "bytes_list", [b"a\0", b""]),
        (np.array(["a", "bc"]), "bytes_list", [b"a", b"bc"]),
    ],
)
def test_values_that_can_be_encoded(value, kind, stored):
    assert encode_example({"x": value}) == example({"x": (kind, stored)})


@pytest.mark.parametrize(
    "value",
    [None, {}, [[1], [2, 3]], 2**64, 1j, [b"a", 1], [1, "a"], [2**63, -1], [bytearray(b"a")]],
)
def test_values_that_cannot_be_encoded(value):
    with pytest.raises(TypeError, match="'x'"):
        encode_example({"x": value})


def test_real_examples(shared_data):
    for source in (
        ArrayRecordDataSource(shared_data / "c4" / "c4-train.array_record@8"),
        ArrayRecordDataSource(shared_data / "tfds" / "photos_demo" / "*" / "*.array_record*"),
        TFRecordDataSource(shared_data / "tfds" / "bridge_dataset" / "*" / "*.tfrecord*"),
    ):
        parsed = headrace.MapDataset.source(source).map(ops.ParseExample())
        assert_same(list(parsed), list(map(by_protobuf, source)))


def test_real_sequence_examples(shared_data):
    source = TFRecordDataSource(shared_data / "tfrecord" / "sequence_example.tfrecord")
    assert len(source) > 0
    for record in source:
        lists = tf.train.SequenceExample.FromString(record).feature_lists.feature_list
        assert lists
        for key, stored in lists.items():
            kind = stored.feature[0].WhichOneof("kind")
            steps = [list(getattr(step, kind).value) for step in stored.feature]
            parse = ops.ParseSequenceExample({}, {key: Feature(our_dtype(kind), [None])})
            assert_same(parse(record), {key: np.array(steps, DTYPES[kind])})
