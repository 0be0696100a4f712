"""The stream stages where Grain loses, repeats or alters data, and in their rarer uses."""

import itertools
import logging
import threading

import grain
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import experimental
from pipelines import seeds, through_json, trace
from support import assert_same, block_size, wait_until


def numbers(*bounds, lib=headrace):
    return lib.MapDataset.range(*bounds).to_iter_dataset(lib.ReadOptions(0, 0))


def failing_at(dataset, *bad):
    def check(n):
        if n in bad:
            raise KeyError(n)
        return n

    return dataset.map(check)


def outcomes(dataset):
    """The elements, with "error" for each KeyError."""
    iterator, found = iter(dataset), []
    while True:
        try:
            found.append(next(iterator))
        except KeyError:
            found.append("error")
        except StopIteration:
            return found


def restored(dataset, state):
    iterator = iter(dataset)
    iterator.set_state(through_json(state))
    return iterator


def assert_resumes_everywhere(dataset):
    steps, last = trace(iter(dataset), 100)
    for taken, (_, state) in enumerate(steps, 1):
        assert_same(list(restored(dataset, state)), [element for element, _ in steps[taken:]])
    assert list(restored(dataset, last)) == []


@pytest.mark.parametrize("cycle", [1, 2, 3])
def test_repeating_an_interleave_gives_the_same_epoch_every_time(cycle):
    parts = [numbers(2), numbers(10, 12), numbers(20, 23)]
    epoch = experimental.InterleaveIterDataset(parts, cycle_length=cycle)
    dataset = experimental.RepeatIterDataset(epoch, 4)
    assert list(dataset) == list(epoch) * 4
    assert_resumes_everywhere(dataset)


def test_repeating_nothing_without_end_ends():
    assert list(experimental.RepeatIterDataset(numbers(0))) == []


def test_an_endless_interleave_opens_only_what_it_needs():
    opened = []
    parts = headrace.MapDataset.range(3).repeat().map(lambda n: opened.append(n) or numbers(n + 1))
    iterator = iter(experimental.InterleaveIterDataset(parts, cycle_length=2))
    assert list(itertools.islice(iterator, 6)) == [0, 0, 1, 0, 1, 0]
    assert len(opened) <= 5


def test_an_interleaves_future_states_survive_json():
    dataset = experimental.InterleaveIterDataset([numbers(2), numbers(10, 14)], cycle_length=1)
    state = {**iter(dataset).get_state(), "future_states": {1: {"next_index": 3}}}
    assert list(restored(dataset, restored(dataset, state).get_state())) == [0, 1, 13]


def test_an_interleave_goes_on_after_failures():
    parts = failing_at(headrace.MapDataset.range(3), 1).map(
        lambda n: failing_at(numbers(10 * n, 10 * n + 2), 20)
    )
    dataset = experimental.InterleaveIterDataset(parts, cycle_length=1)
    assert outcomes(dataset) == [0, 1, "error", "error", 21]


@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 2**31))
def test_a_short_last_window_stays_in_its_epoch(length, size, seed):
    ours, theirs = (
        lib.experimental.WindowShuffleMapDataset(
            lib.MapDataset.range(length).map_with_index(lambda i, _: i), window_size=size, seed=seed
        )
        for lib in (headrace, grain)
    )
    for epoch in (range(length), range(length, 2 * length)):
        assert sorted(ours[i] for i in epoch) == list(epoch)
        assert all(ours[i] == theirs[i] for i in epoch if theirs[i] in epoch)


@pytest.mark.parametrize("taken", range(1, 15))
def test_window_states_of_grain_0_2_18(taken):
    dataset = experimental.WindowShuffleIterDataset(numbers(14), window_size=4, seed=1)
    window, place = divmod(taken - 1, 4)
    state = {
        "parent_window_start_state": {"next_index": 4 * window},
        "window_index": window + (place == 3 or taken == 14),
        "pos_in_window": place + 1,
    }
    assert list(restored(dataset, state)) == list(dataset)[taken:]
    forwards = experimental.WindowShuffleIterDataset(
        numbers(14), window_size=4, seed=1, reverse=False
    )
    with pytest.raises(ValueError, match="reverse"):
        restored(forwards, state)


def test_a_window_is_not_restored_around_a_failure_of_storage():
    def read(n):
        if is_down and n == 1:
            raise ConnectionError
        return n

    is_down = False
    dataset = experimental.WindowShuffleIterDataset(numbers(8).map(read), window_size=4, seed=1)
    state = trace(iter(dataset))[0][0][1]
    is_down = True
    with pytest.raises(ConnectionError):
        restored(dataset, state)


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_a_flat_maps_indices_share_nothing(slots):
    class Thrice(experimental.FlatMapTransform):
        max_fan_out = 3

        def flat_map(self, element):
            return [np.array([element])] * 3

    dataset = headrace.MapDataset.range(4).flat_map(Thrice()).map(lambda a: int(a.__iadd__(10)[0]))
    with block_size(slots):
        assert list(dataset) == [n for n in range(10, 14) for _ in range(3)]


def test_named_components_come_and_go():
    def rest(lib):
        def mixture(*names):
            starts = {"a": 0, "b": 100, "c": 200}
            return lib.IterDataset.mix({n: numbers(starts[n], 999, lib=lib) for n in names})

        state = trace(iter(mixture("b", "a")), 5)[1]
        return trace(restored(mixture("c", "b"), state), 4)

    assert rest(headrace) == rest(grain)


def test_a_mixture_ends_at_a_failure_as_in_grain():
    ours, theirs = (
        outcomes(lib.IterDataset.mix([failing_at(numbers(5, lib=lib), 1), numbers(5, 9, lib=lib)]))
        for lib in (headrace, grain)
    )
    assert ours == theirs == [0, 5, "error"]


@pytest.mark.parametrize("lanes", [2, 3])
def test_sequential_lanes(lanes):
    def job(lib):
        ds = lib.MapDataset.range(10).shuffle(1).repeat(2).batch(2).to_iter_dataset()
        return lib.experimental.multithread_prefetch(ds, lanes, 1, sequential_slice=True)

    assert_same(trace(iter(job(headrace)))[0], trace(iter(job(grain)))[0])


@pytest.mark.parametrize("lanes", [2, 3, 9])
@pytest.mark.parametrize(
    "join",
    [headrace.MapDataset.concatenate, headrace.MapDataset.mix, lambda parts: parts[0][1:3]],
)
def test_sequential_lanes_give_each_element_once(join, lanes):
    joined = join([headrace.MapDataset.range(4), headrace.MapDataset.range(4, 8)])
    dataset = experimental.multithread_prefetch(joined.to_iter_dataset(), lanes, 1, True)
    assert sorted(dataset) == sorted(joined)


@pytest.mark.parametrize("lanes", [2, 3])
def test_sequential_lanes_keep_a_zips_pairs(lanes):
    source = headrace.MapDataset.range
    for other in (source(10), headrace.MapDataset.concatenate([source(5), source(5, 10)])):
        pairs = experimental.ZipMapDataset([source(10), other]).to_iter_dataset()
        dataset = experimental.multithread_prefetch(pairs, lanes, 1, sequential_slice=True)
        assert sorted(dataset) == [(n, n) for n in range(10)]


def test_thread_prefetch_is_bounded_and_its_state_is_the_consumers():
    threads = []
    source = numbers(50).map(lambda n: threads.append(threading.current_thread()) or n)
    iterator = iter(experimental.ThreadPrefetchIterDataset(source, prefetch_buffer_size=3))
    assert next(iterator) == 0
    wait_until(lambda: len(threads) >= 3)
    assert iterator.get_state() == {"next_index": 1}
    assert len(threads) <= 5 and threading.current_thread() not in threads


@pytest.mark.parametrize("size", [0, 2])
def test_prefetching_a_foreign_iterator(size):
    ours = experimental.ThreadPrefetchDatasetIterator(iter(numbers(6, lib=grain)), size)
    assert trace(ours) == trace(iter(numbers(6, lib=grain)))
    ours.set_state({"next_index": 4})
    assert list(ours) == [4, 5]


@pytest.mark.parametrize("where", ["map", "iter", "interleaved"])
def test_filter_thresholds(where, caplog):
    def job(lib, **options):
        ds = lib.MapDataset.range(1500)
        ds = ds.to_iter_dataset(lib.ReadOptions(0, 0)) if where == "iter" else ds
        ds = ds.filter(lambda n: n % 20 == 0)
        ds = ds.to_iter_dataset(lib.ReadOptions(0, 0)) if where != "iter" else ds
        if where == "interleaved":
            ds = lib.experimental.InterleaveIterDataset([ds, ds], cycle_length=1)
        return lib.experimental.WithOptionsIterDataset(
            ds, lib.experimental.DatasetOptions(**options)
        )

    ours, theirs = (
        trace(iter(job(lib, filter_raise_threshold_ratio=0.95)), 99) for lib in (headrace, grain)
    )
    assert ours == theirs and ours[1] is ValueError
    caplog.clear()
    with caplog.at_level(logging.WARNING, "headrace"):
        list(job(headrace, filter_warn_threshold_ratio=None, filter_raise_threshold_ratio=0.96))
        assert not caplog.text
        list(job(headrace))
    assert "skipped 95.00 %" in caplog.text


@given(st.integers(0, 2**40), st.data(), seeds, st.sampled_from([4, 6, 32]))
def test_index_shuffle(last, data, seed, rounds):
    arguments = data.draw(st.integers(0, last)), last, seed, rounds
    if last & (last - 1):  # Grain loses a record for some powers of two.
        assert experimental.index_shuffle(*arguments) == grain.experimental.index_shuffle(
            *arguments
        )
    assert 0 <= experimental.index_shuffle(*arguments) <= last


def test_a_zip_stays_in_step_after_a_failure():
    dataset = experimental.ZipIterDataset([numbers(4), failing_at(numbers(4), 1), numbers(4)])
    assert outcomes(dataset) == [(0, 0, 0), "error", (2, 2, 2), (3, 3, 3)]


def test_a_zip_that_is_interrupted_loses_nothing():
    interrupts = [KeyboardInterrupt()]

    def slow(n):
        if interrupts:
            raise interrupts.pop()
        return n

    iterator = iter(experimental.ZipIterDataset([numbers(2), numbers(2).map(slow)]))
    with pytest.raises(KeyboardInterrupt):
        next(iterator)
    with pytest.raises(RuntimeError, match="interrupted"):
        iterator.get_state()
    assert list(iterator) == [(0, 0), (1, 1)]


@pytest.mark.parametrize(("lengths", "cause"), [((2, 1), "shorter"), ((1, 1, 2), "3 is longer")])
def test_a_strict_zip_needs_one_length(lengths, cause):
    with pytest.raises(ValueError, match=cause):
        list(experimental.ZipIterDataset([numbers(n) for n in lengths]))


def test_a_zip_refuses_a_state_whole():
    iterator = iter(experimental.ZipIterDataset([numbers(2), numbers(2)]))
    for parts in ([{"next_index": 1}], [{"next_index": 1}, {}]):
        with pytest.raises(ValueError, match="state"):
            iterator.set_state({"parents": parts})
    assert list(iterator) == [(0, 0), (1, 1)]


def test_rebatch_makes_no_empty_batch_after_a_restore():
    assert_resumes_everywhere(experimental.RebatchIterDataset(numbers(8).batch(4), 2))


def test_rebatch_keeps_its_rows_over_a_failure():
    batches = failing_at(numbers(4), 1).map(lambda n: {"a": np.full(2, n), "b": np.ones((2, 3))})
    found = outcomes(experimental.RebatchIterDataset(batches, 3))
    assert [x if x == "error" else x["a"].tolist() for x in found] == [
        "error",
        [0, 0, 2],
        [2, 3, 3],
    ]


@pytest.mark.parametrize(
    "batches",
    [
        [{"a": np.ones(2), "b": np.ones(3)}],
        [{"a": np.ones(2)}, {"b": np.ones(2)}],
        [np.ones(0)],
    ],
)
def test_rebatch_refuses_what_it_would_alter(batches):
    with pytest.raises(ValueError):
        list(experimental.RebatchIterDataset(headrace.MapDataset.source(batches), 3))


def test_a_cache_reads_once_and_is_safe_from_changes_in_place():
    def bump(element):
        element["n"] += 10
        return int(element["n"][0])

    reads = []
    cached = experimental.CacheIterDataset(
        numbers(3).map(lambda n: reads.append(n) or {"n": np.array([n])})
    )
    dataset = experimental.RepeatIterDataset(cached.map(bump), 3)
    assert list(dataset) == [10, 11, 12] * 3
    assert reads == [0, 1, 2]
    assert_resumes_everywhere(dataset)


def test_a_caches_state_of_a_later_epoch_passes_through_other_iterators():
    dataset = experimental.RepeatIterDataset(experimental.CacheIterDataset(numbers(5)), 2)
    state = restored(dataset, trace(iter(dataset), 7)[1]).get_state()
    iterator = iter(dataset)
    assert list(itertools.islice(iterator, 4)) == [0, 1, 2, 3]
    iterator.set_state(state)
    assert list(iterator) == [2, 3, 4]


def test_a_restored_mix_that_skips_errors_keeps_its_order():
    window = experimental.WindowShuffleIterDataset(
        failing_at(numbers(9), 1, 4), window_size=3, seed=1
    )
    ds = headrace.IterDataset.mix([window, numbers(100, 109)]).skip_errors(max_fraction=1)
    assert_resumes_everywhere(ds)


def filtered_interleave(lib, kept, cycle_length):
    inputs = lib.MapDataset.range(7).filter(kept.__contains__)
    inputs = inputs.map(lambda n: numbers(10 * n, 10 * n + n % 4, lib=lib))
    return lib.experimental.InterleaveIterDataset(inputs, cycle_length=cycle_length)


@pytest.mark.parametrize("cycle_length", [1, 2, 9])
@pytest.mark.parametrize("kept", [(), (3,), (1, 2, 5), (0, 2, 3, 4, 6)])
def test_an_interleave_passes_over_filtered_inputs(kept, cycle_length):
    inputs = [numbers(10 * n, 10 * n + n % 4) for n in kept]
    expected = list(experimental.InterleaveIterDataset(inputs, cycle_length=cycle_length))
    ds = filtered_interleave(headrace, kept, cycle_length)
    assert list(ds) == expected
    assert_resumes_everywhere(ds)
    assert list(experimental.RepeatIterDataset(ds, 2)) == 2 * expected
    # Grain ends as soon as it finds no further input, and loses what the open ones had left.
    in_grain = list(filtered_interleave(grain, kept, cycle_length))
    assert in_grain == expected[: len(in_grain)]


def test_an_interleave_names_an_input_that_is_no_dataset():
    with pytest.raises(TypeError, match="not a list"):
        list(experimental.InterleaveIterDataset([[1, 2]], cycle_length=1))
