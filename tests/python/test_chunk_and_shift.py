"""`Chunk` against a flat map in Python, and `ShiftLeft` against NumPy."""

import copy
import json
import pickle

import grain
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace
from headrace import ops, records
from headrace.experimental import (
    BestFitPackIterDataset,
    BOSHandling,
    ConcatThenSplitIterDataset,
    FirstFitPackIterDataset,
)
from operator_support import assert_gives_everywhere
from support import assert_same, block_size, write_array_record

PARSE = ops.ParseExample({"x": ops.Feature("int32", (None,)), "id": ops.Feature("int64")})
REPLACE_WITH_BOS = {
    "bos_handling": BOSHandling.REPLACE_FIRST_TOKEN_WITH_BOS,
    "bos_features": ["x"],
    "bos_token_id": 1,
}


class ChunkInPython(grain.experimental.FlatMapTransform):
    max_fan_out = 4

    def flat_map(self, element):
        tokens = element["x"]
        return [element | {"x": tokens[i : i + 3]} for i in range(0, len(tokens), 3)]


def documents(lengths):
    return [
        {"x": np.arange(100 * i, 100 * i + length, dtype=np.int32), "id": np.int64(i)}
        for i, length in enumerate(lengths)
    ]


def stored(path, items):
    rows = [item if isinstance(item, bytes) else records.encode_example(item) for item in items]
    source = headrace.sources.ArrayRecordDataSource(write_array_record(path, rows))
    return headrace.MapDataset.source(source).map(PARSE)


def trace(iterator):
    """Each state, with the element or the type of error that follows it."""
    steps = []
    while not steps or steps[-1][1] is not StopIteration:
        state = json.loads(json.dumps(iterator.get_state()))
        try:
            steps.append((state, next(iterator)))
        except (StopIteration, ValueError) as error:
            steps.append((state, type(error)))
    return [*steps, (iterator.get_state(), StopIteration)]


def assert_resumes_everywhere(dataset, steps):
    iterator = iter(dataset)
    for place, (state, _) in enumerate(steps):
        iterator.set_state(state)
        rest = [outcome for _, outcome in trace(iterator)[:-2]]
        assert_same(rest, [outcome for _, outcome in steps[place:-2]])


@settings(max_examples=12)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=6), st.sampled_from([0, 1, 3, 64]))
def test_chunks_and_states_are_those_of_a_flat_map_in_grain(tmp_path_factory, lengths, slots):
    items = documents(lengths)
    theirs, kinds = grain.MapDataset.source(items), grain.experimental
    chunk = ops.Chunk("x", 3, max_fan_out=4)
    on_stream = kinds.FlatMapIterDataset(theirs.to_iter_dataset(), ChunkInPython())
    on_map = kinds.FlatMapMapDataset(theirs, ChunkInPython())
    native = stored(tmp_path_factory.mktemp("chunks") / "data", items)
    for source in (native, headrace.MapDataset.source(items)):
        mapped = source.flat_map(chunk)
        assert_same(
            [mapped[i] for i in range(len(mapped))], [on_map[i] for i in range(len(on_map))]
        )
        for ours, expected in [
            (source.to_iter_dataset().flat_map(chunk), on_stream),
            (source.to_iter_dataset().map(dict).flat_map(chunk), on_stream),
            (mapped, on_map),
            (mapped.shuffle(seed=1), on_map.shuffle(seed=1)),
        ]:
            with block_size(slots):
                steps = trace(iter(ours))
                assert_same(steps, trace(iter(expected)))
                assert_resumes_everywhere(ours, steps)


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_a_bad_record_takes_one_place_as_in_a_python_flat_map(tmp_path, slots):
    items = documents([4, 0, 7, 2])
    source = stored(tmp_path / "data", [*items[:2], b"\xff", *items[2:], b"\xff"])
    with block_size(slots):
        native = source.to_iter_dataset().flat_map(ops.Chunk("x", 3))
        steps = trace(iter(native))
        assert_same(steps, trace(iter(source.to_iter_dataset().flat_map(ChunkInPython().flat_map))))
        assert_resumes_everywhere(native, steps)
        mapped = source.flat_map(ops.Chunk("x", 3, max_fan_out=8))
        assert_same([each for _, each in trace(iter(mapped))], [each for _, each in steps])


def test_chunk_runs_natively_and_makes_each_document_about_once(tmp_path, caplog):
    source = stored(tmp_path / "data", documents([50] * 300))
    chunk = pickle.loads(pickle.dumps(ops.Chunk("x", 8)))
    for dataset in (source.flat_map(chunk), source.to_iter_dataset().flat_map(chunk)):
        assert "Python" not in dataset.explain()
        iterator = iter(dataset)
        assert len(list(iterator)) == 300 * 7
        parsed = next(s for s in iterator.stats().stages if s.name.startswith("ParseExample"))
        assert 300 <= parsed.elements < 330
    assert not caplog.records


def test_fields_are_cut_alike_along_their_first_axis():
    element = {"a": np.arange(6).reshape(3, 2), "b": ["x", "y", "z"], "c": "whole"}
    first, second = ops.Chunk(["a", "b"], 2, to=["a", "d"])(element)
    assert list(first) == ["a", "b", "c", "d"]
    assert (first["a"].tolist(), first["d"].tolist()) == ([[0, 1], [2, 3]], ["x", "y"])
    assert (second["a"].tolist(), second["b"], second["c"]) == ([[4, 5]], element["b"], "whole")
    assert_same(ops.Chunk(None, 2)([1, 2, 3]), [np.array([1, 2]), np.array([3])])
    assert_same(ops.Chunk(None, 2, to="x")([1.0]), [{"x": np.array([1.0])}])


def test_documents_of_several_types_share_a_block():
    items = [{"x": np.ones(3, "uint16")}, {"x": [1.5, 2.5, 3.5], "y": 1}, {"x": np.ones((3, 2))}]
    chunk = ops.Chunk("x", 2)
    expected = [piece for item in items for piece in chunk(item)]
    source = headrace.MapDataset.source(items)
    with block_size(4096):
        assert_same(list(source.flat_map(chunk)), expected)
        assert_same(list(source.to_iter_dataset().flat_map(chunk)), expected)


def test_a_buffer_that_is_used_again_is_cut_in_time():
    buffer = np.zeros(4, int)

    def refill(number):
        buffer[:] = number
        return {"x": buffer, "y": number}

    numbers, chunk = headrace.MapDataset.range(50), ops.Chunk("x", 2, max_fan_out=2)
    one_thread = headrace.ReadOptions(1)
    for dataset in (
        numbers.map(refill).flat_map(chunk).to_iter_dataset(one_thread),
        numbers.map(refill).map(ops.Cast("y", "int32")).flat_map(chunk).to_iter_dataset(one_thread),
        numbers.to_iter_dataset().map(refill).flat_map(chunk),
    ):
        assert [element["x"].tolist() for element in dataset] == [[i // 2] * 2 for i in range(100)]


def test_chunks_share_nothing_that_can_be_changed(tmp_path):
    items = [{"x": np.arange(4), "tags": ["a"], "mask": np.zeros(2048)}]
    untouched = copy.deepcopy(items)
    path = write_array_record(tmp_path / "data", [records.encode_example(items[0])])
    native = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(path))
    chunk = ops.Chunk("x", 2)
    for source in (headrace.MapDataset.source(items), native.map(ops.ParseExample())):
        for dataset in (source.flat_map(chunk), source.to_iter_dataset().flat_map(chunk)):
            first, second = dataset
            first["x"][:], first["mask"][:], first["tags"][0] = 9, 9, b"b"
            assert not second["mask"].any()
            assert second["tags"][0] != b"b"
    assert_same(items, untouched)


@pytest.mark.parametrize(
    ("element", "error", "message"),
    [
        ({"a": [1, 2], "b": [1]}, ValueError, "'a' has 2 and 'b' has 1"),
        ({"a": "text", "b": [1]}, TypeError, "field 'a': expected an array to cut, not str"),
        ({"a": [1]}, KeyError, "no field 'b'"),
        ([1, 2], TypeError, "expected a dict"),
    ],
)
def test_what_cannot_be_cut_is_refused_in_its_turn(element, error, message):
    good = {"a": [1], "b": [2]}
    source, chunk = headrace.MapDataset.source([good, element, good]), ops.Chunk(["a", "b"], 2)
    for dataset in (source.flat_map(chunk), source.to_iter_dataset().flat_map(chunk)):
        iterator = iter(dataset)
        next(iterator)
        with pytest.raises(error, match=message) as caught:
            next(iterator)
        assert "record 1" in caught.value.__notes__[0]
        assert len(list(iterator)) == 1


def test_the_limits_of_chunk_are_named():
    with pytest.raises(TypeError, match="Chunk is for `flat_map`, not `map`"):
        headrace.MapDataset.range(1).map(ops.Chunk("tokens", 2))
    with pytest.raises(ValueError, match="length must be positive"):
        ops.Chunk("x", 0)
    with pytest.raises(ValueError, match="3 chunks, which exceeds the max_fan_out of 2"):
        headrace.MapDataset.source([[1, 2, 3]]).flat_map(ops.Chunk(None, 1, max_fan_out=2))[0]


def test_a_document_with_too_many_chunks_is_never_given_in_part():
    source = headrace.MapDataset.source([[1, 2], [3, 4, 5], [6]])
    chunks = source.flat_map(ops.Chunk(None, 1, max_fan_out=2)).skip_errors(max_fraction=1.0)
    assert [chunk.tolist() for chunk in chunks] == [[1], [2], [6]]


def shifted(values, fill, segments=None):
    result = np.roll(values, -1, -1)
    result[..., -1:] = fill
    if segments is not None:
        result[(segments != np.roll(segments, -1, -1)) | (segments == 0)] = fill
    return result


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(0, 70)), min_size=1, max_size=3),
    st.sampled_from(["uint8", "int16", "int32", "float32", "int64"]),
    st.sampled_from(["int8", "uint16", "int32", "int64"]),
    st.sampled_from([0.02, 0.5]),
)
def test_shift_left_keeps_within_lines_and_segments(shapes, dtype, id_dtype, changes):
    rng = np.random.default_rng(len(shapes))
    elements = [
        {
            "x": rng.integers(10, 99, shape).astype(dtype),
            "ids": ((rng.random(shape) < changes).cumsum(-1) + 1).astype(id_dtype) % 3,
        }
        for shape in shapes
    ]
    elements.append({key: value[0] for key, value in elements[0].items()})
    operators = [ops.ShiftLeft("x", to="y"), ops.ShiftLeft("x", fill=7, segment_ids="ids")]
    expected = [e | {"x": shifted(e["x"], 7, e["ids"]), "y": shifted(e["x"], 0)} for e in elements]
    assert_gives_everywhere(operators, elements, expected)


@pytest.mark.parametrize(
    ("operator", "error", "message"),
    [
        (ops.ShiftLeft("x", fill=-1), ValueError, "-1 does not fit in uint8"),
        (ops.ShiftLeft("x", segment_ids="short"), ValueError, r"\(2,\), but .* is \(1,\)"),
        (ops.ShiftLeft("x", segment_ids="floats"), TypeError, "must be integers"),
        (ops.ShiftLeft("one"), TypeError, "expected an array of numbers"),
    ],
)
def test_shift_left_refuses_what_it_cannot_shift(operator, error, message):
    with pytest.raises(error, match=message):
        operator({"x": np.ones(2, "uint8"), "short": [1], "floats": [1.0, 1.0], "one": 1})


@pytest.mark.parametrize(
    ("packer", "options"),
    [(FirstFitPackIterDataset, {"num_packing_bins": 4}), (ConcatThenSplitIterDataset, {})],
)
def test_no_target_comes_from_another_document(tmp_path, packer, options):
    source = stored(tmp_path / "data", documents([5, 9, 1, 30, 2, 7] * 5)).map(ops.Select("x"))
    chunks = source.to_iter_dataset().flat_map(ops.Chunk("x", 16))
    rows = packer(chunks, length_struct={"x": 16}, **options)
    shift = ops.ShiftLeft("x", to="y", fill=-1, segment_ids="x_segment_ids")
    batches = list(rows.batch(3).map(shift))
    assert_same([b["y"] for b in rows.map(shift).batch(3)], [b["y"] for b in batches])
    for batch in batches:
        has_target = np.roll(batch["x_positions"], -1, -1) > 0
        assert_same(batch["y"], np.where(has_target, batch["x"] + 1, -1))


@pytest.mark.parametrize(
    ("packer", "options", "truncated"),
    [
        (FirstFitPackIterDataset, {"num_packing_bins": 2}, 0),
        (BestFitPackIterDataset, {"num_packing_bins": 2}, 0),
        (ConcatThenSplitIterDataset, {}, 0),
        (ConcatThenSplitIterDataset, REPLACE_WITH_BOS, 2),
    ],
)
def test_packers_count_their_tokens(packer, options, truncated):
    source = headrace.MapDataset.source(documents([6, 6, 6])).map(ops.Select("x"))
    iterator = iter(packer(source.to_iter_dataset(), length_struct={"x": 8}, **options))
    assert len(list(iterator)) == 3
    counts = iterator.stats().stages[-1].counts
    assert counts == {"tokens": {"x": 18}, "padding": {"x": 6}, "truncated": {"x": truncated}}


def test_a_late_state_of_a_packed_pipeline_reads_no_more_than_an_early_one():
    items, reads = documents([5, 9, 1, 12, 2, 7]), []

    def pipeline(library):
        source = library.MapDataset.source(items).shuffle(seed=3).repeat()
        stream = source.map(lambda e: reads.append(1) or e).to_iter_dataset(
            library.ReadOptions(0, 0)
        )
        chunks = library.experimental.FlatMapIterDataset(stream, ops.Chunk("x", 8))
        return library.experimental.FirstFitPackIterDataset(
            chunks, length_struct={"x": 8}, num_packing_bins=4
        ).batch(2)

    for step in (1, 10**9):
        parent = {"parent": {"next_index": 3 * step}, "next_index_in_buffer": 1}
        state = {"parent": parent, "next_row": 2, "counter": 2 * step}
        ours, theirs = iter(pipeline(headrace)), iter(pipeline(grain))
        theirs.set_state(copy.deepcopy(state))
        expected = next(theirs)
        reads.clear()
        ours.set_state(state)
        assert_same(next(ours), expected)
        assert len(reads) <= 2 * len(items)
