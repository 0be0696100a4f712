"""Elements, order, random draws, dtypes and states, against the real Grain."""

import itertools

import grain
import jax  # noqa: F401 (what Grain does depends on whether it is there)
import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import headrace
import pipelines
from pipelines import build, trace
from support import assert_same, block_size, write_array_record

block_sizes = st.sampled_from([0, 1, 3, 64])
more_examples = settings(max_examples=4 * settings().max_examples)


def build_both(recipe):
    try:
        theirs = build(grain, recipe)
    except OverflowError:
        reject()
    except ValueError:
        with pytest.raises(ValueError):
            build(headrace, recipe)
        reject()
    return build(headrace, recipe), theirs


def grains_trace(dataset):
    try:
        return trace(iter(dataset))
    except (ZeroDivisionError, OverflowError):  # Indexing an empty or an endless dataset.
        reject()


def within_int64(function):
    try:
        return function()
    except OverflowError as error:
        assert "2**63" in str(error)
        reject()


@more_examples
@given(pipelines.map_recipes, st.lists(st.integers(0, 200), max_size=6))
def test_lengths_and_indexing(recipe, indices):
    ours, theirs = build_both(recipe)
    try:
        length = len(theirs)
    except OverflowError:
        reject()
    assert len(ours) == length
    for index in indices:
        try:
            expected = theirs[index]
        except ZeroDivisionError:
            with pytest.raises(IndexError):
                ours[index]
        except (ValueError, TypeError) as error:
            with pytest.raises(type(error)):
                within_int64(lambda index=index: ours[index])
        except OverflowError:
            reject()
        else:
            assert_same(within_int64(lambda index=index: ours[index]), expected)


@more_examples
@given(pipelines.iter_recipes, block_sizes, st.integers(1, 3))
def test_streams_and_states(recipe, slots, threads):
    ours, theirs = build_both(recipe)
    expected = grains_trace(theirs)
    with block_size(slots):
        actual = within_int64(lambda: trace(iter(ours.with_resources(threads=threads))))
    assert_same(actual, expected)


@given(pipelines.iter_recipes, block_sizes)
def test_resuming_from_each_of_grains_states(recipe, slots):
    ours, theirs = build_both(recipe)
    steps, _ = grains_trace(theirs)
    with block_size(slots):
        iterator = iter(ours)
    for taken, (_, state) in reversed(list(enumerate(steps, 1))):
        iterator.set_state(state)
        rest = steps[taken : taken + 3]
        assert_same(within_int64(lambda rest=rest: trace(iterator, len(rest))[0]), rest)


@given(st.integers(1, 10**12), pipelines.seeds, st.integers(0, 10**13))
def test_shuffle_at_any_size(length, seed, start):
    ours, theirs = (lib.MapDataset.range(length).shuffle(seed) for lib in (headrace, grain))
    assert [ours[start + i] for i in range(3)] == [theirs[start + i] for i in range(3)]


def test_later_epochs_of_a_part_of_an_endless_dataset():
    def job(lib):
        return lib.MapDataset.range(700).shuffle(1).map(str).batch(3).repeat()[:5].repeat(4)

    assert_same(list(job(headrace)), list(job(grain)))


def test_shuffle_keeps_the_record_that_grain_loses():
    length = 2**16 + 1
    ours = np.concatenate(list(headrace.MapDataset.range(length).shuffle(3).batch(4096)))
    theirs = grain.MapDataset.range(length).shuffle(3)
    assert theirs[length - 1] == theirs[0]
    assert sorted(ours) == list(range(length))
    assert [ours[i] for i in range(0, length - 1, 997)] == [
        theirs[i] for i in range(0, length - 1, 997)
    ]


def test_batched_strings_keep_their_trailing_nuls():
    assert_same(headrace.MapDataset.source([b"a", b"bc"]).batch(2)[0], np.array([b"a", b"bc"]))
    for items in ([b"a\0", b"bc"], ["a\0", "bc"]):
        assert_same(headrace.MapDataset.source(items).batch(2)[0], np.array(items, object))


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_the_main_job_on_files(tmp_path, slots):
    paths = [
        write_array_record(
            tmp_path / f"{shard}", (b"%d %d" % (shard, i) for i in range(70 * shard))
        )
        for shard in range(4)
    ]

    def parse(record):
        return {"numbers": np.array(record.split(), np.int32), "raw": record}

    def job(lib):
        source = lib.sources.ArrayRecordDataSource(paths)
        return (
            lib.MapDataset.source(source).shuffle(seed=42).map(parse).batch(32, drop_remainder=True)
        )

    with block_size(slots):
        assert_same(trace(iter(job(headrace))), trace(iter(job(grain))))


def test_transform_classes_and_pipe():
    def job(lib):
        class Add(lib.transforms.Map):
            def map(self, element):
                return element + 1

        class Jitter(lib.transforms.RandomMap):
            def random_map(self, element, rng):
                return element + rng.normal()

        class Weigh(lib.transforms.MapWithIndex):
            def map_with_index(self, index, element):
                return index * element

        class Large(lib.transforms.Filter):
            def filter(self, element):
                return element > 5

        steps = [Add(), Jitter(), Weigh(), Large()]
        ds = lib.MapDataset.range(30).seed(1).apply(steps).pipe(lambda ds, n: ds[n:], 2)
        return ds.to_iter_dataset().apply([*steps, lib.transforms.Batch(4)])

    assert_same(list(job(headrace)), list(job(grain)))


@pytest.mark.parametrize("where", ["before", "after"])
def test_functions_are_called_in_grains_order_without_threads(where):
    def calls(lib):
        log = []

        def logged(name):
            return lambda x: log.append((name, x)) or x

        ds = lib.MapDataset.range(20).map(logged("a")).shuffle(1).map(logged("b"))
        ds = ds.batch(2, batch_fn=sum) if where == "before" else ds
        ds = ds.to_iter_dataset(lib.ReadOptions(0, 0)).map(logged("c")).filter(logged("d"))
        for batch in itertools.islice(ds.batch(3, batch_fn=logged("e")), 2):
            log.append(("taken", batch))
        return log

    assert calls(headrace) == calls(grain)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda lib, ds: ds.shuffle(),
        lambda lib, ds: ds.shuffle(2**32),
        lambda lib, ds: ds.shuffle(-1),
        lambda lib, ds: ds.random_map(pipelines.draw),
        lambda lib, ds: ds.repeat(0),
        lambda lib, ds: ds.repeat().repeat(),
        lambda lib, ds: ds.batch(0),
        lambda lib, ds: ds.filter(bool).batch(2),
        lambda lib, ds: ds.to_iter_dataset().batch(-1),
        lambda lib, ds: ds[::0],
        lambda lib, ds: ds.apply([len]),
        lambda lib, ds: lib.MapDataset.mix([ds, ds], [1, 0]),
        lambda lib, ds: lib.MapDataset.mix([ds, ds[:0]]),
        lambda lib, ds: lib.MapDataset.concatenate([ds, ds.repeat()]),
        lambda lib, ds: lib.ReadOptions(-1),
        lambda lib, ds: iter(ds).set_state({"next_index": 6}),
        lambda lib, ds: ds.source([1]),
    ],
)
def test_misuse_raises_grains_type(misuse):
    with pytest.raises((ValueError, IndexError, NotImplementedError, AttributeError)) as theirs:
        misuse(grain, grain.MapDataset.range(5))
    with pytest.raises(theirs.type):
        misuse(headrace, headrace.MapDataset.range(5))
