"""`MapDataset.cache` in memory, and what holds for both kinds."""

import collections
import dataclasses
import itertools
import os
import pickle

import numpy as np
import pytest

import headrace
from cache_support import counts_of, element, run
from headrace import MapDataset, experimental, ops
from pipelines import through_json
from support import assert_same, block_size, write_array_record

SERIAL = headrace.ReadOptions(num_threads=0)


def ragged(x):
    return {"v": np.arange(x % 4), "s": "é" * x, "n": x}


UPSTREAM = {
    "native": lambda cache: MapDataset.range(13),
    "python": lambda cache: MapDataset.range(13).map(ragged),
    "list": lambda cache: MapDataset.source([ragged(x) for x in range(13)]),
    "objects": lambda cache: MapDataset.range(13).map(lambda x: (x, [None]) if x % 2 else x),
    "holes": lambda cache: MapDataset.range(13).filter(lambda x: x % 3),
    "batches": lambda cache: MapDataset.range(13).map(element).batch(3),
    "nested": lambda cache: cache(MapDataset.range(13).map(element)).map(lambda x: x["x"]),
    "mix": lambda cache: MapDataset.mix(
        [MapDataset.range(4), MapDataset.range(8).map(str)], [1, 2]
    ),
    "concatenate": lambda cache: MapDataset.concatenate([MapDataset.range(3)] * 2).repeat(2)[1:],
    "split": lambda cache: MapDataset.range(26).shuffle(1).split([1 / 2, 1 / 2], seed=0)[0],
}


@pytest.mark.parametrize(
    ("on_disk", "limit", "slots"),
    [(False, None, 0), (True, None, 1), (False, 700, 3), (True, 700, 64)],
)
@pytest.mark.parametrize("name", UPSTREAM)
def test_the_stream_and_the_states_stay_the_same(name, on_disk, limit, slots, tmp_path):
    def build(cache):
        ds = cache(UPSTREAM[name](cache).seed(3)).shuffle().repeat(3)
        return ds.random_map(lambda x, rng: (x, rng.random()))

    plain = iter(build(lambda ds: ds))
    expected = [(each, plain.get_state()) for each in plain]
    with block_size(slots):
        ds = build(lambda ds: ds.cache(limit=limit, directory=tmp_path if on_disk else None))
        for _ in range(2):
            cached = iter(ds)
            assert_same([(each, cached.get_state()) for each in cached], expected)
        for (_, state), (following, _) in itertools.pairwise(expected):
            cached.set_state(through_json(state))
            assert_same(next(cached), following)


def test_hits_and_misses_share_a_batch():
    def build(cache):
        ds = cache(MapDataset.range(40).map(element)).shuffle(0).repeat(3)
        return ds.map(ops.Cast("x", "float32")).batch(8)

    assert_same(list(build(lambda ds: ds.cache(limit=3000))), list(build(lambda ds: ds)))


def test_a_complete_cache_batches_unlike_values_as_before():
    plain = MapDataset.source([1, "a"]).map(lambda x: {"id": x})
    cached = plain.cache()
    for _ in range(2):
        assert_same(list(cached.batch(2)), list(plain.batch(2)))


def test_each_record_is_made_once_and_errors_each_time():
    calls = collections.Counter()

    def make(x):
        calls[x] += 1
        return None if x == 2 else 1 / (x - 5)

    ds = MapDataset.range(9).map(make).skip_errors(max_fraction=1).cache()
    assert len(list(ds.shuffle(0).repeat(4).to_iter_dataset(SERIAL))) == 28
    assert (ds[2], ds[9 + 6]) == (None, 1)
    assert calls == dict.fromkeys(range(9), 1) | {5: 4}


def test_the_hit_rate_is_the_share_that_fits():
    ds = MapDataset.range(200).map(element).cache(limit=10_000)
    kept = 200 - counts_of(run(ds.shuffle(0)))["not kept"]
    assert 30 < kept < 170
    assert [counts_of(run(ds.shuffle(seed)))["hits"] for seed in (1, 2)] == [kept, kept]


def test_a_complete_cache_is_native_and_reads_nothing(tmp_path):
    path = write_array_record(tmp_path / "a", [bytes([x]) for x in range(50)])
    ds = MapDataset.source(headrace.sources.ArrayRecordDataSource(path)).map(bytes.hex).cache()
    assert "Python on" in ds.explain()
    first = list(ds)
    assert "Python on" not in ds.explain()
    assert list(ds) == first
    assert [stage.elements for stage in run(ds).stats().stages[:3]] == [0, 0, 50]


@pytest.mark.parametrize("on_disk", [False, True])
def test_writing_to_an_element_leaves_the_cache_alone(on_disk, tmp_path):
    buffer = np.zeros(2048, np.int64)

    def fill(x):
        buffer[:] = x
        return buffer

    def spoil(x):
        x += 100
        return int(x[0])

    ds = MapDataset.range(6).map(fill).cache(directory=tmp_path if on_disk else None)
    assert list(ds.map(spoil).repeat(3).to_iter_dataset(SERIAL)) == [*range(100, 106)] * 3
    ds[1][:] = -1
    assert ds[1][0] == 1


def test_an_element_without_a_stored_form_goes_by(caplog):
    Point = dataclasses.make_dataclass("Point", ["x"])
    ds = MapDataset.source([1, Point(2), 3]).cache()
    assert list(ds) == list(ds) == [1, Point(2), 3]
    assert counts_of(run(ds)) == {"hits": 2, "misses": 1, "not kept": 1}
    assert "cannot be cached" in caplog.text


@pytest.mark.parametrize(
    ("name", "vary"),
    [
        ("shuffle", lambda ds: ds.shuffle(0)),
        ("random_map", lambda ds: ds.random_map(lambda x, rng: x, seed=0)),
        ("map_with_index", lambda ds: ds.map_with_index(lambda i, x: i)),
        ("mix", lambda ds: MapDataset.mix([ds, MapDataset.range(7)])),
        ("slice", lambda ds: ds.repeat()[:7]),
        ("window", lambda ds: experimental.WindowShuffleMapDataset(ds, window_size=3, seed=0)),
    ],
)
def test_what_depends_on_the_epoch_is_refused_until_it_is_frozen(name, vary):
    ds = vary(MapDataset.range(6)).map(str)
    with pytest.raises(ValueError, match=f"after `{name}.*reseed_each_epoch=False"):
        ds.cache()
    assert list(ds.repeat(1, reseed_each_epoch=False).cache().repeat(2)) == list(ds) * 2


def test_bad_arguments_are_refused():
    ds = MapDataset.range(3)
    with pytest.raises(ValueError, match="before `repeat`"):
        ds.repeat().cache()
    for limit in (0, -1, "much"):
        with pytest.raises(ValueError, match="limit must be a positive size"):
            ds.cache(limit=limit)
    with pytest.raises(ValueError, match="local disk"):
        ds.cache(directory="memory://cache")
    assert list(MapDataset.range(0).cache()) == []


def test_a_source_that_grows_starts_afresh():
    items = [1, 2]
    ds = MapDataset.source(items).cache()
    assert (ds[2], list(ds)) == (1, [1, 2])
    items.append(3)
    assert (ds[2], list(ds)) == (3, [1, 2, 3])


@pytest.mark.parametrize("sequential", [False, True])
def test_lanes_do_not_mistake_each_others_records(sequential):
    def build(ds):
        options = headrace.MultiprocessingOptions(3)
        return list(ds.shuffle(1).repeat(2).mp_prefetch(options, sequential_slice=sequential))

    cached = MapDataset.range(12).cache()
    assert list(cached) == list(range(12))
    assert build(cached) == build(cached) == build(MapDataset.range(12))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_pickles_stay_small_and_a_fork_inherits_the_content():
    ds = MapDataset.range(500).map(element).cache()
    size = len(pickle.dumps(ds))
    run(ds)
    assert len(pickle.dumps(ds)) == size
    assert counts_of(run(pickle.loads(pickle.dumps(ds))))["hits"] == 500
    if (child := os.fork()) == 0:
        try:
            os._exit(counts_of(run(ds))["misses"] != 0)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
