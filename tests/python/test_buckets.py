"""`bucket_by_length`, against a plain model of it."""

import bisect
import collections
import copy
import itertools
import json
import pathlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import experimental, ops, records
from pipelines import through_json
from support import assert_same, block_size, write_array_record

FIXTURE = pathlib.Path(__file__).parent / "data" / "buckets_v1.json"


def document(number, length):
    return {"id": np.int64(number), "x": np.arange(1, length + 1, dtype=np.int32) + 100 * number}


def from_list(elements, threads=0):
    return headrace.MapDataset.source(elements).to_iter_dataset(headrace.ReadOptions(threads, 8))


def documents(lengths, threads=0):
    return from_list([document(*each) for each in enumerate(lengths)], threads)


def stored(path, lengths):
    """The same as `documents`, with no Python in the pipeline."""
    examples = [records.encode_example(document(*each)) for each in enumerate(lengths)]
    source = headrace.sources.ArrayRecordDataSource(write_array_record(path, examples))
    features = {"id": ops.Feature("int64"), "x": ops.Feature("int32", (None,))}
    return headrace.MapDataset.source(source).map(ops.ParseExample(features)).to_iter_dataset()


def model(lengths, boundaries, sizes, consumers, patience):
    """The batches, with "error" for each element that is too long."""
    waiting = {}  # In the order of their first elements.

    def empty(bucket):
        for numbers in np.array_split(np.array(waiting.pop(bucket), np.int64), consumers):
            x = np.full((len(numbers), boundaries[bucket]), -1, np.int32)
            for row, number in zip(x, numbers, strict=True):
                row[: lengths[number]] = document(number, lengths[number])["x"]
            yield {"id": numbers, "x": x}

    for number, length in enumerate(lengths):
        bucket = bisect.bisect_left(boundaries, length)
        if bucket == len(boundaries):
            yield "error"
        else:
            waiting.setdefault(bucket, []).append(number)
            if len(waiting[bucket]) == consumers * sizes[bucket]:
                yield from empty(bucket)
        for bucket in [each for each in waiting if number + 1 - waiting[each][0] >= patience]:
            yield from empty(bucket)
    for bucket in list(waiting):
        yield from empty(bucket)


def outcomes(iterator):
    while True:
        try:
            yield next(iterator)
        except ValueError as error:
            assert "fits no bucket" in str(error)
            yield "error"
        except StopIteration:
            return


@given(
    lengths=st.lists(st.integers(0, 10), min_size=1, max_size=30),
    sizes=st.lists(st.integers(1, 3), min_size=3, max_size=3),
    consumers=st.integers(1, 3),
    patience=st.integers(1, 12) | st.just(100),
    slots=st.sampled_from([0, 1, 3, 64]),
    source=st.sampled_from(["native", "on demand", "threads"]),
)
def test_batches_follow_the_model_from_every_position(
    tmp_path_factory, lengths, sizes, consumers, patience, slots, source
):
    if source == "native":
        parent = stored(tmp_path_factory.mktemp("buckets") / "documents", lengths)
    else:
        parent = documents(lengths, threads=2 * (source == "threads"))
    dataset = parent.bucket_by_length(
        "x", [2, 5, 9], sizes, consumers=consumers, pad_value=-1, patience=patience
    )
    expected = list(model(lengths, [2, 5, 9], sizes, consumers, patience))
    with block_size(slots):
        iterator, other = iter(dataset), iter(dataset)
    states = [iterator.get_state()]
    for outcome, wanted in zip(outcomes(iterator), expected, strict=True):
        assert_same(outcome, wanted)
        states.append(iterator.get_state())
    for taken, state in enumerate(states):
        other.set_state(through_json(state))
        assert other.get_state() == state
        rest = [(outcome, other.get_state()) for outcome in outcomes(other)]
        assert_same(rest, list(zip(expected[taken:], states[taken + 1 :], strict=True)))
    other.set_state(iterator.get_state())
    assert list(other) == []


@pytest.mark.parametrize("consumers", [1, 2, 5])
def test_rounds_are_complete_and_hold_every_record_once(consumers):
    lengths = np.random.default_rng(0).geometric(0.1, 500).clip(0, 64).tolist()
    dataset = documents(lengths).bucket_by_length(
        "x", [4, 16, 48, 64], [8, 4, 2, 2], consumers=consumers
    )
    batches = list(dataset)
    widths = np.array([batch["x"].shape[1] for batch in batches]).reshape(-1, consumers)
    assert (widths == widths[:, :1]).all()
    assert sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(500))


def test_a_rare_bucket_keeps_neither_its_element_nor_the_restore_waiting():
    made = []

    def make(number):
        made.append(number)
        return document(number, 8 if number % 1000 == 0 else 1)

    numbers = headrace.MapDataset.range(10**12).map(make)
    dataset = numbers.to_iter_dataset(headrace.ReadOptions(0, 0)).bucket_by_length(
        "x", [4, 8], [10, 10], patience=200
    )
    iterator = iter(dataset)
    steps = [
        (batch["id"].tolist(), iterator.get_state()) for batch in itertools.islice(iterator, 150)
    ]
    assert [ids for ids, _ in steps if len(ids) < 10] == [[0], [1000]]
    assert max(len(json.dumps(state)) for _, state in steps) < 300
    for _, state in steps[::7]:
        made.clear()
        iterator.set_state(state)
        assert len(made) <= 200


def test_a_native_pipeline_stays_native_and_names_the_record_that_is_too_long(tmp_path):
    dataset = stored(tmp_path / "documents", [1, 2, 7, 3]).bucket_by_length("x", [4], [4])
    assert "Python" not in dataset.explain()
    with pytest.raises(ValueError, match=r"length 7 fits no bucket.* is 4") as caught:
        list(dataset)
    assert "documents" in str(caught.value.__notes__) and "record 2" in str(caught.value.__notes__)
    (batch,) = dataset.skip_errors(max_fraction=1)
    assert batch["id"].tolist() == [0, 1, 3]


def test_listed_fields_reach_the_boundary_and_others_the_longest_of_the_round():
    elements = [
        {
            "in": [1],
            "out": [2, 2, 2],
            "notes": {"at": np.ones((1, 2))},
            "words": ["a"],
            "name": "p",
        },
        {"out": [], "in": [3, 3], "notes": {"at": np.ones((2, 1))}, "words": [], "name": "qq"},
    ]
    first, second = from_list(elements).bucket_by_length(
        ["in", "out"], [4], [1], consumers=2, pad_value={"out": -100}
    )
    assert_same(
        first,
        {
            "in": np.array([[1, 0, 0, 0]]),
            "name": np.array(["p"], "U2"),
            "notes": {"at": np.array([[[1.0, 1], [0, 0]]])},
            "out": np.array([[2, 2, 2, -100]]),
            "words": np.array([["a"]], object),
        },
    )
    assert_same(second["out"], np.full((1, 4), -100))
    assert_same(second["notes"]["at"], np.array([[[1.0, 0], [1, 0]]]))
    assert second["words"].tolist() == [[""]]


def test_the_longest_listed_field_decides_the_bucket():
    (batch,) = from_list([{"a": [1], "b": [2, 2, 2]}]).bucket_by_length(["a", "b"], [2, 4], [1, 1])
    assert batch["a"].shape == batch["b"].shape == (1, 4)


def test_whole_elements_of_several_types_and_axes():
    elements = [np.ones((1, 2), np.int8), np.full((3, 1), 0.5, np.float32)]
    (batch,) = from_list(elements).bucket_by_length(None, [3], [2], pad_value=np.int8(9))
    expected = [[[1, 1], [9, 9], [9, 9]], [[0.5, 9], [0.5, 9], [0.5, 9]]]
    assert_same(batch, np.array(expected, np.float32))


def test_an_empty_batch_has_the_structure_of_the_others():
    element = {"x": [1], "pair": (1, "a"), "none": None, "day": np.datetime64("2020-01-01"), "n": 3}
    full, empty = from_list([element]).bucket_by_length("x", [2], [2], consumers=2)
    assert_same(full["pair"], (np.array([1]), np.array(["a"])))
    assert_same(empty["pair"], (np.zeros(0, int), np.zeros(0, "U1")))
    assert_same(empty["x"], np.zeros((0, 2), int))
    assert (empty["none"], empty["day"].shape, empty["n"].shape) == (None, (0,), (0,))


def test_json_lines_with_empty_lists_and_nested_values(tmp_path):
    lines = [{"x": [5, 6], "about": {"n": 1}}, {"x": [], "about": {"n": 2}}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    source = headrace.MapDataset.source(headrace.sources.JsonlDataSource(tmp_path / "a.jsonl"))
    one, two, none = source.to_iter_dataset().bucket_by_length("x", [3], [1], consumers=3)
    assert_same(one, {"about": {"n": np.array([1])}, "x": np.array([[5, 6, 0]])})
    assert_same(two, {"about": {"n": np.array([2])}, "x": np.array([[0, 0, 0]])})
    assert (len(none["about"]), none["x"].shape) == (0, (0, 3))


def test_a_function_may_use_its_buffer_again():
    buffer = np.zeros(3, int)

    def refill(number):
        buffer[:] = number
        return {"x": buffer[: number % 3 + 1]}

    (batch,) = from_list([1, 2, 3]).map(refill).bucket_by_length("x", [3], [3])
    assert batch["x"].tolist() == [[1, 1, 0], [2, 2, 2], [3, 0, 0]]


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"y": [1]}, KeyError, "'x'"),
        ({"x": 3}, TypeError, "'x' must be an array or a list"),
        ({"x": "text"}, TypeError, "'x' must be an array or a list"),
        ([1, 2], TypeError, "dict"),
    ],
)
def test_an_element_without_a_length_fails_alone(bad, error, message):
    iterator = iter(from_list([{"x": [1]}, bad, {"x": [2]}]).bucket_by_length("x", [1], [2]))
    with pytest.raises(error, match=message):
        next(iterator)
    assert next(iterator)["x"].tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("second", "pad_value", "error", "message"),
    [
        ({"x": np.ones(1, np.uint8), "y": 1}, 0, ValueError, "same structure"),
        ({"x": np.ones((1, 1), np.uint8)}, 0, ValueError, "'x'.*number of axes"),
        ({"x": np.ones(1, np.uint8)}, -1, ValueError, "'x'.*does not fit in uint8"),
        ({"x": np.ones(1, np.uint8)}, {"typo": 1}, KeyError, "typo"),
    ],
)
def test_a_round_that_cannot_be_made_fails_for_each_consumer(second, pad_value, error, message):
    dataset = from_list([{"x": np.ones(1, np.uint8)}, second]).bucket_by_length(
        "x", [2], [1], consumers=2, pad_value=pad_value
    )
    iterator = iter(dataset)
    for _ in range(2):
        with pytest.raises(error, match=message):
            next(iterator)
    assert list(iterator) == []


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"boundaries": [4, 4]}, ValueError, "must rise"),
        ({"boundaries": [0, 4]}, ValueError, "must rise"),
        ({"boundaries": [2, 10**30]}, ValueError, "must rise"),
        ({"boundaries": [2, 4.5]}, TypeError, "integer"),
        ({"batch_sizes": [1, 1, 1]}, ValueError, "2 boundaries, but 3"),
        ({"batch_sizes": [1, 0]}, ValueError, "batch sizes"),
        ({"consumers": 0}, ValueError, "consumers"),
        ({"patience": 0}, ValueError, "patience"),
        ({"field": []}, ValueError, "empty"),
        ({"pad_value": "x"}, TypeError, "pad_value"),
        ({"field": None, "pad_value": {"x": 1}}, TypeError, "pad_value"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, error, message):
    usual = {"field": "x", "boundaries": [2, 4], "batch_sizes": [1, 1]}
    with pytest.raises(error, match=message):
        documents([1]).bucket_by_length(**usual | arguments)


def example_pipeline(lengths=(1, 7, 4, 2, 1, 5, 1, 1, 8, 4, 3, 2), sizes=(2, 1, 2)):
    return documents(lengths).bucket_by_length("x", [2, 5, 9], sizes, consumers=2)


def test_states_of_version_1_still_restore():
    steps = json.loads(FIXTURE.read_text())
    iterator = iter(example_pipeline())
    for taken, step in enumerate(steps):
        iterator.set_state(step["state"])
        assert [b["id"].tolist() for b in iterator] == [each["next"] for each in steps[taken:]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version"),
        ({"read": 10**15}, "'read'"),
        ({"read": 5}, "not those"),
        ({"firsts": [0]}, "'firsts'"),
        ({"firsts": [0, 99, 1]}, "'firsts'"),
        ({"checksum": 1}, "not those"),
        ({"next_batch": 2}, "'next_batch'"),
        ({"settings": None}, "dict"),
        ({"parent": {"next_index": 1}}, "not those"),
        ({"surplus": 1}, "not of this pipeline"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(change, message):
    iterator = iter(example_pipeline())
    next(iterator)
    state = iterator.get_state() | change
    given_state = copy.deepcopy(state)
    with pytest.raises(ValueError, match=message):
        iterator.set_state(state)
    assert state == given_state
    assert_same(list(iterator), list(example_pipeline())[1:])


def test_a_state_is_refused_where_other_elements_would_take_the_place_of_those_that_wait():
    iterator = iter(example_pipeline())
    next(iterator)
    state = iterator.get_state()
    with pytest.raises(ValueError, match="other 'batch_sizes'"):
        iter(example_pipeline(sizes=(2, 2, 2))).set_state(state)
    changed = iter(example_pipeline(lengths=(2, 7, 4, 2, 1, 5, 1)))
    with pytest.raises(ValueError, match="keep only 'version' and 'parent'"):
        changed.set_state(state)
    changed.set_state({key: state[key] for key in ("version", "parent")})
    assert sorted(np.concatenate([batch["id"] for batch in changed])) == list(range(7))


def test_it_repeats_and_runs_in_workers():
    expected = list(example_pipeline())
    assert_same(list(experimental.RepeatIterDataset(example_pipeline(), 2)), 2 * expected)
    in_python = from_list([1, 7, 4, 2] * 5).map_with_index(lambda i, n: {"id": i, "x": [i] * n})
    dataset = in_python.bucket_by_length("x", [2, 9], [2, 3])
    assert_same(list(dataset.distribute(processes=2)), list(dataset))


def test_stats_show_the_padding():
    iterator = iter(documents([1, 2, 3, 4]).bucket_by_length("x", [2, 8], [2, 2]))
    collections.deque(iterator)
    stage = iterator.stats().stages[-1]
    assert stage.counts == {"tokens": {"x": 10}, "padding": {"x": 10}}
    assert (stage.elements, stage.padding) == (2, {"x": 0.5})
    assert "bucket_by_length [x]: 10 tokens, 10 padding (50%)" in str(iterator.stats())
