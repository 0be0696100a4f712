"""`distribute` gives the elements, errors and states of `iter`, wherever the stages run."""

import logging
import os
import time

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import headrace
import pipelines
from headrace import experimental
from pipelines import build, digest
from support import assert_same
from worker_support import (
    OTHER_STREAMS,
    File,
    assert_as_local,
    die_once,
    fail_rarely,
    interleave,
    lanes,
    numbers,
    outcomes,
    rarely,
    spread,
    watch_workers,
    workers_on_threads,
)

block_sizes = st.sampled_from([0, 1, 3, 64])


@given(pipelines.iter_recipes, st.integers(1, 3), block_sizes)
def test_any_pipeline(recipe, processes, slots):
    try:
        ds = build(headrace, recipe)
        iter(ds)
    except (ValueError, OverflowError):
        reject()
    assert_as_local(ds, spread(ds, processes), slots)


def end(x):
    raise StopIteration


STEPS = {
    "map": lambda ds: ds.map(digest),
    "to_none": lambda ds: ds.map(lambda x: None if rarely(x) else digest(x)),
    "fail": lambda ds: ds.map(fail_rarely),
    "filter": lambda ds: ds.filter(pipelines.passes),
    "random_map": lambda ds: ds.random_map(lambda x, rng: digest((x, rng.random())), seed=3),
    "with_index": lambda ds: ds.map_with_index(lambda i, x: digest((i, x))),
    "batch": lambda ds: ds.batch(3, batch_fn=digest),
    "whole_batch": lambda ds: ds.batch(2, drop_remainder=True, batch_fn=digest),
    "skip": lambda ds: ds.skip_errors(max_fraction=0.002),
}


@given(
    st.integers(0, 90),
    st.lists(st.sampled_from(["map", "to_none", "fail", "filter", "skip"]), max_size=3),
    st.lists(st.sampled_from(list(STEPS)), max_size=4),
    st.booleans(),
    block_sizes,
)
def test_stream_stages_among_holes_and_errors(length, before, after, allow_nones, slots):
    ds = numbers(length)
    for name in before:
        ds = STEPS[name](ds)
    ds = ds.to_iter_dataset(allow_nones=allow_nones)
    for name in after:
        ds = STEPS[name](ds)
    assert_as_local(ds, spread(ds), slots, limit=100)


def test_a_function_that_ends_the_stream():
    ds = numbers(20).map(lambda x: end(x) if x == 9 else x)
    for pipeline in (ds, ds.to_iter_dataset().batch(2), ds.to_iter_dataset().batch(3)):
        with workers_on_threads():
            assert_same(list(spread(pipeline)), list(pipeline))


@pytest.mark.parametrize("make", OTHER_STREAMS)
@pytest.mark.parametrize("slots", [0, 3])
def test_other_stream_stages(make, slots):
    assert_as_local(make(), spread(make()), slots, limit=130)


def test_seeds_pass_through_unchanged():
    ds = numbers(5).seed(3)
    with workers_on_threads():
        actual = list(spread(ds).random_map(pipelines.draw))
    assert actual == list(ds.to_iter_dataset().random_map(pipelines.draw))


def test_dropped_elements_are_judged_as_locally(caplog):
    ds = numbers(2100).to_iter_dataset().filter(lambda x: x % 100 == 0)
    with workers_on_threads(), caplog.at_level(logging.WARNING, "headrace"):
        assert len(list(spread(ds))) == 21
    assert "filter_warn_threshold_ratio" in caplog.text
    options = experimental.DatasetOptions(filter_raise_threshold_ratio=0.5)
    strict = experimental.WithOptionsIterDataset(ds, options)
    with workers_on_threads():
        assert outcomes(iter(spread(strict))) == outcomes(iter(strict))


def test_foreign_states_are_refused():
    with workers_on_threads():
        iterator = iter(
            spread(numbers(9).to_iter_dataset().batch(2).map_with_index(lambda i, x: i))
        )
        assert next(iterator) == 0
        for state in ({"next_index": 2}, {"parent": {"next_index": 2}, "counter": "x"}, None):
            with pytest.raises(ValueError):
                iterator.set_state(state)
        assert list(iterator) == [1, 2, 3, 4]


def test_elements_that_grow_are_cut_into_more_replies():
    ds = headrace.MapDataset.range(700).map(lambda x: np.full(2**17 if x > 660 else 1, x))
    for pipeline in (ds, ds.to_iter_dataset().batch(2, batch_fn=np.concatenate)):
        with workers_on_threads():
            assert_same(list(spread(pipeline)), list(pipeline))


def test_a_native_plan_starts_no_process():
    workers = watch_workers()
    ds = headrace.MapDataset.range(9).shuffle(1).to_iter_dataset()
    for pipeline in (ds.batch(2), interleave(headrace.MapDataset.range(2).map(lambda _: ds))):
        iterator = iter(pipeline.distribute())
        assert_same(list(iterator), list(pipeline))
        assert workers() == []


def test_where_the_stages_run(tmp_path):
    workers = watch_workers()

    def sign(x, *_):
        return (*x, os.getpid())

    def job(hole):
        ds = headrace.MapDataset.range(600).map(lambda x: None if x == hole else (x,)).map(sign)
        ds = ds.to_iter_dataset().map(sign).random_map(sign, seed=1)
        return ds.batch(2, batch_fn=lambda pair: sign(pair[0])).flat_map(lambda x: [sign(x)])

    def whole(x):
        if x == 303:
            die_once(tmp_path / "died")
        return sign((x,))

    rows = [job(None), job(100), File(3).map(whole)]
    iterator = iter(spread(experimental.InterleaveIterDataset(rows, cycle_length=1)))
    rows = list(iterator)
    in_client = np.array([row[1:] for row in rows[:600]]) == os.getpid()
    assert in_client[:, -1].all() and not in_client[:, :2].any() and not in_client[:300, :-1].any()
    assert 0 < in_client[300:, 2].sum() < 20  # After the hole, the workers soon take over again.
    assert [row[0] for row in rows[600:]] == list(range(300, 309))
    assert os.getpid() not in {row[1] for row in rows[600:]}
    assert len(workers()) == 2
    assert "random_map(sign)" in str(iterator.stats())


def test_a_source_that_waits_gets_threads():
    waiting = set()

    def wait(x):
        waiting.add(x)
        time.sleep(0.003)
        waiting.remove(x)
        return 1 + len(waiting)

    ds = headrace.MapDataset.range(150).map(wait)
    assert 1 < max(spread(ds.to_iter_dataset(headrace.ReadOptions(4)), 1)) <= 4


def test_within_lanes():
    ds = numbers(20).to_iter_dataset().random_map(pipelines.draw, seed=2).batch(3)
    expected = list(experimental.multithread_prefetch(ds, 2, 1))
    with workers_on_threads():
        assert_same(list(lanes(spread(ds))), expected)
