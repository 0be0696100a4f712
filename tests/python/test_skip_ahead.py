"""`it.skip(n)`, against n calls of `next`."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import experimental
from headrace.sharding import ShardOptions
from pipelines import digest, draw, passes
from support import assert_same, block_size

ON_DEMAND = headrace.ReadOptions(0, 0)


def numbers(length):
    return headrace.MapDataset.range(length).shuffle(1)


def planned_mixture(parts):
    weights = [1, 2, 0.5][: len(parts)]
    return headrace.IterDataset.mix(parts, weights, changes={9: [0] * (len(parts) - 1) + [1]})


# Each takes a dataset and a small number.
STAGES = [
    lambda ds, n: ds.map(digest),
    lambda ds, n: ds.random_map(draw, seed=n).map(digest),
    lambda ds, n: ds.map_with_index(lambda i, x: digest((i, x))),
    lambda ds, n: ds.batch(n, drop_remainder=n % 2 == 0, batch_fn=tuple).map(digest),
    lambda ds, n: ds.filter(passes),
    lambda ds, n: experimental.LimitIterDataset(ds, 9 * n),
    lambda ds, n: experimental.RepeatIterDataset(ds, n),
    lambda ds, n: experimental.WindowShuffleIterDataset(ds, window_size=n, seed=n),
    lambda ds, n: experimental.ThreadPrefetchIterDataset(ds, prefetch_buffer_size=n),
]
MERGES = [
    headrace.IterDataset.mix,
    planned_mixture,
    lambda parts: headrace.IterDataset.mix(dict(zip("zab", parts, strict=False))),
    lambda parts: experimental.InterleaveIterDataset(parts, cycle_length=2),
    lambda parts: headrace.lanes(lambda i, _: parts[i // 2], 2 * len(parts), ShardOptions(1, 2)),
]
sources = st.builds(
    lambda length, is_filtered, keeps_nones: (
        (numbers(length).filter(passes) if is_filtered else numbers(length))
        .to_iter_dataset(allow_nones=keeps_nones)
        .map_with_index(lambda i, x: digest(x))
    ),
    st.integers(1, 90),
    st.sampled_from([False, False, False, True]),
    st.booleans(),
)


@st.composite
def chains(draw_from, start):
    dataset = draw_from(start)
    for stage in draw_from(st.lists(st.sampled_from(STAGES), max_size=3)):
        dataset = stage(dataset, draw_from(st.integers(1, 4)))
    return dataset


def merged(parts):
    several = st.lists(parts, min_size=1, max_size=3)
    return st.builds(lambda merge, each: merge(each), st.sampled_from(MERGES), several)


in_lanes = st.builds(
    lambda ds, count: experimental.multithread_prefetch(ds, count, 2),
    chains(sources),
    st.integers(1, 3),
)


def assert_skips_as_it_reads(dataset, counts):
    skipping, reading = iter(dataset), iter(dataset)
    for count in counts:
        assert skipping.skip(count) == len(list(itertools.islice(reading, count)))
        assert skipping.get_state() == reading.get_state()
        assert_same(next(skipping, "end"), next(reading, "end"))


@given(
    chains(sources | in_lanes | merged(chains(sources))),
    st.lists(st.integers(0, 7) | st.integers(0, 100), min_size=1, max_size=4),
    st.sampled_from([0, 1, 3, 64]),
)
def test_skipping_leaves_the_state_that_reading_does(dataset, counts, slots):
    with block_size(slots):
        assert_skips_as_it_reads(dataset, counts)


@pytest.mark.parametrize("merge", MERGES)
def test_a_billion_batches_are_skipped_without_being_made(merge):
    made = []

    def stream(seed):
        endless = numbers(1000).map(lambda n: made.append(n) or n).repeat()
        shuffled = experimental.WindowShuffleIterDataset(
            endless.to_iter_dataset(ON_DEMAND, allow_nones=True), window_size=7, seed=seed
        )
        return shuffled.random_map(draw, seed=seed).map(digest)

    dataset = merge([stream(1), stream(2)]).batch(8).map(sum)
    once, twice = iter(dataset), iter(dataset)
    assert once.skip(10**9) == 10**9
    assert twice.skip(10**9 - 3) + len(list(itertools.islice(twice, 3))) == 10**9
    assert once.get_state() == twice.get_state()
    assert len(made) < 5000


def test_reading_bridges_the_ends_of_epochs_and_of_the_data():
    epochs = experimental.RepeatIterDataset(numbers(10**9 + 1).to_iter_dataset(), 3)
    iterator = iter(epochs.batch(10))
    assert iterator.skip(10**30) == 3 * 10**8 + 1
    assert list(iterator) == []


@pytest.mark.parametrize("in_lanes", [False, True])
def test_worker_processes_skip_too(in_lanes):
    dataset = numbers(10**12).map(lambda n: n + 1).to_iter_dataset(allow_nones=True).batch(4)
    dataset = dataset.random_map(lambda batch, rng: batch + rng.integers(9), seed=0)
    if in_lanes:
        dataset = dataset.mp_prefetch(headrace.MultiprocessingOptions(2))
    else:
        dataset = dataset.distribute(processes=2)
    assert_skips_as_it_reads(dataset, [0, 5, 2])
    assert iter(dataset).skip(10**10) == 10**10


WITH_NONES = [n if n % 3 else None for n in range(1, 100)]


@pytest.mark.parametrize(
    "dataset",
    [
        headrace.MapDataset.range(99).map(WITH_NONES.__getitem__),
        headrace.MapDataset.source(WITH_NONES),
        headrace.MapDataset.source(np.array(WITH_NONES)),
        headrace.MapDataset.source(dict(enumerate(WITH_NONES))),
        headrace.MapDataset.source(headrace.MapDataset.source(WITH_NONES)),
    ],
)
def test_a_none_that_has_not_been_seen_yet_is_not_counted(dataset):
    assert_skips_as_it_reads(dataset.to_iter_dataset(ON_DEMAND), [20, 20])


def test_a_list_without_none_and_operators_are_not_read():
    dataset = headrace.MapDataset.source([1.0, 2.0]).repeat().map(headrace.ops.Scale(None, 2, 0))
    assert iter(dataset).skip(10**12) == 10**12


def test_an_error_among_the_elements_that_are_read_is_raised():
    iterator = iter(headrace.MapDataset.range(-2, 5).filter(lambda n: 1 / n))
    with pytest.raises(ZeroDivisionError):
        iterator.skip(4)
    assert next(iterator) == 1


def test_other_iterators_skip_by_reading():
    sampler = headrace.samplers.IndexSampler(10, headrace.sharding.NoSharding(), num_epochs=1)
    assert_skips_as_it_reads(headrace.DataLoader(data_source=range(10), sampler=sampler), [3, 20])


def test_a_bad_count_or_a_closed_iterator_is_refused():
    iterator = iter(numbers(5))
    with pytest.raises(ValueError, match="Cannot skip -1"):
        iterator.skip(-1)
    with pytest.raises(TypeError):
        iterator.skip(1.5)
    iterator.close()
    with pytest.raises(ValueError, match="closed"):
        iterator.skip(1)
