"""What datasets do beyond, or otherwise than, Grain's."""

import copy
import itertools
import pickle
import threading
import time
import traceback

import cloudpickle
import numpy as np
import pytest

import headrace
from headrace import MapDataset, ReadOptions, ops, records
from support import assert_same, block_size, run_script, wait_until, write_array_record


@pytest.fixture
def examples(tmp_path):
    def example(i):
        return records.encode_example({"id": i, "pixels": bytes([i % 256]) * 64, "unused": 0.5})

    return write_array_record(tmp_path / "examples", map(example, range(500)))


def parsed(path):
    features = {
        "id": ops.Feature("int64"),
        "pixels": ops.Feature(bytes),
        "unused": ops.Feature("float32"),
    }
    return (
        MapDataset.source(headrace.sources.ArrayRecordDataSource(path))
        .shuffle(5)
        .map(ops.ParseExample(features))
        .map(ops.DecodeRaw("pixels", "uint8"))
        .map(ops.Cast("pixels", "float32"))
        .map(ops.Scale("pixels", 0.5))
    )


def test_explain_shows_fusion_and_python(examples):
    def augment(element):
        return element

    lines = parsed(examples).map(ops.Select("pixels")).map(augment).batch(8).explain().splitlines()
    by_name = {line.split()[0]: line for line in lines}
    assert "fused" in by_name["Cast+Scale(pixels)"]
    assert by_name["ParseExample"].endswith("the unused id, unused")
    assert [name for name, line in by_name.items() if line.split()[1] == "Python"] == [
        "map(augment)"
    ]


def test_stats_count_each_stage(examples):
    def is_even(element):
        return element["id"] % 2 == 0

    def slow(batch):
        time.sleep(0.002)
        return batch

    iterator = iter(parsed(examples).filter(is_even).to_iter_dataset().batch(10).map(slow))
    assert len(list(iterator)) == 25
    stats = iterator.stats()
    stages = {stage.name: stage for stage in stats.stages}
    assert stages["ParseExample"].elements == 500
    assert stages["ParseExample"].bytes == 500 * (8 + 64 + 4)
    assert stages["ParseExample"].cpu_seconds > 0
    assert (stages["filter(is_even)"].elements, stages["filter(is_even)"].skips) == (250, 250)
    assert stages["batch"].elements == 25
    assert stats.wait_seconds >= 25 * 0.002
    assert "filter(is_even)" in str(stats)


def test_resources_change_neither_seeds_nor_the_stream():
    def job(cap):
        ds = cap(MapDataset.range(100).seed(7)).shuffle().to_iter_dataset()
        return list(cap(ds).random_map(lambda x, rng: (x, rng.random())))

    assert job(lambda ds: ds.with_resources(threads=1, memory="1KiB")) == job(lambda ds: ds)
    assert (
        "1 thread, at most 3 MiB"
        in MapDataset.range(9).with_resources(threads=1, memory="3MiB").explain()
    )


@pytest.mark.parametrize("caps", [{"threads": 0}, {"memory": -1}, {"memory": "lots"}])
def test_bad_resources_are_refused(caps):
    with pytest.raises(ValueError, match=next(iter(caps))):
        MapDataset.range(3).with_resources(**caps)


def test_environment_sets_the_resources():
    code = "import headrace; print(headrace.MapDataset.range(3).explain())"
    assert (
        "3 threads, at most 64 MiB"
        in run_script(code, HEADRACE_THREADS="3", HEADRACE_MEMORY="64MiB").stdout
    )
    assert "HEADRACE_THREADS" in run_script(code, status=1, HEADRACE_THREADS="many").stderr


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda ds: pickle.loads(cloudpickle.dumps(ds))])
def test_datasets_copy_and_pickle_after_use(examples, clone):
    ds = parsed(examples).random_map(lambda x, rng: x["id"] + rng.random(), seed=1).batch(7)
    first = ds[0]
    assert_same(clone(ds)[0], first)
    assert_same(list(clone(ds)), list(ds))


class Counting:
    def __init__(self):
        self.batch_reads = 0

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        if index == 777:
            raise KeyError(index)
        return index

    def __getitems__(self, indices):
        self.batch_reads += 1
        return [Counting.__getitem__(self, index) for index in indices]


def test_getitems_is_used_and_a_failure_takes_one_element():
    source = Counting()
    iterator = iter(MapDataset.source(source))
    assert list(itertools.islice(iterator, 777)) == list(range(777))
    with pytest.raises(KeyError):
        next(iterator)
    assert list(iterator) == list(range(778, 1000))
    assert source.batch_reads > 0


def test_an_inherited_getitems_does_not_bypass_getitem():
    class Negated(Counting):
        def __getitem__(self, index):
            return -index

    assert list(MapDataset.source(Negated())) == [-i for i in range(1000)]


def test_indexing_follows_a_source_that_grows():
    items = [1, 2]
    ds = MapDataset.source(items).map(str)
    assert ds[2] == "1"
    items.append(3)
    assert (len(ds), ds[2]) == (3, "3")


@pytest.mark.parametrize(
    ("ds", "index"), [(MapDataset.range(3), 2**70), (MapDataset.range(3).repeat().slice([0]), 2)]
)
def test_an_index_beyond_64_bits_names_the_limit(ds, index):
    with pytest.raises(OverflowError, match=r"2\*\*63"):
        ds[index]


def test_long_chains_and_ranges_beyond_int64():
    ds = MapDataset.range(2**70, 2**70 + 2)
    for _ in range(3000):
        ds = ds.map(lambda x: x + 1)
    assert list(ds) == [2**70 + 3000, 2**70 + 3001]


@pytest.mark.parametrize("threads", [0, 4])
@pytest.mark.parametrize("slots", [0, 1, 3, 64])
@pytest.mark.parametrize("side", ["map", "iter"])
def test_a_failure_comes_in_its_turn_with_its_frames_and_place(tmp_path, threads, slots, side):
    class Unparsable(Exception):
        pass

    def parse(record):
        if record == b"13":
            raise Unparsable("bad")
        return int(record)

    paths = [
        write_array_record(tmp_path / f"{n}", (b"%d" % i for i in range(n, n + 10)))
        for n in (0, 10)
    ]
    ds = MapDataset.source(headrace.sources.ArrayRecordDataSource(paths))
    options = ReadOptions(threads)
    ds = (
        ds.map(parse).to_iter_dataset(options)
        if side == "map"
        else ds.to_iter_dataset(options).map(parse)
    )
    with block_size(slots):
        iterator = iter(ds)
    assert list(itertools.islice(iterator, 13)) == list(range(13))
    with pytest.raises(Unparsable) as caught:
        next(iterator)
    assert traceback.extract_tb(caught.tb)[-1].name == "parse"
    assert caught.value.__notes__ == [f"Raised by the stage map(parse), for record 3 of {paths[1]}"]
    assert iterator.get_state() == {"next_index": 14}
    assert list(iterator) == list(range(14, 20))


def test_functions_may_use_other_datasets():
    table = MapDataset.range(50).map(lambda x: x * x)
    ds = MapDataset.range(50).map(lambda i: table[i] + sum(table[:3]))
    assert list(ds.with_resources(threads=1, memory=1)) == [i * i + 5 for i in range(50)]


def test_an_iterator_used_within_itself_raises():
    iterator = iter(MapDataset.range(5).to_iter_dataset().map(lambda _: next(iterator)))
    with pytest.raises(RuntimeError, match="its own pipeline"):
        next(iterator)


@pytest.mark.parametrize("last", [lambda ds: ds, lambda ds: ds.map(int).to_iter_dataset().map(int)])
def test_threads_that_share_an_iterator_get_each_element_once(last):
    iterator = iter(last(MapDataset.range(20_000)))
    shares = [[] for _ in range(4)]
    threads = [threading.Thread(target=share.extend, args=(iterator,)) for share in shares]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(itertools.chain(*shares)) == list(range(20_000))


def test_functions_that_wait_get_more_threads_up_to_the_limit():
    together = threading.Barrier(4, timeout=30)
    names = set()

    def wait_for_others(x):
        names.add(threading.current_thread().name)
        together.wait()
        return x

    with block_size(1):
        iterator = iter(MapDataset.range(8).map(wait_for_others).to_iter_dataset(ReadOptions(4)))
    assert list(iterator) == list(range(8))
    assert names == {f"grain-prefetch_{n}" for n in range(4)}


def test_functions_run_no_further_ahead_than_the_buffer():
    calls = []
    iterator = iter(
        MapDataset.range(10_000)
        .map(calls.append)
        .to_iter_dataset(ReadOptions(4, 30), allow_nones=True)
    )
    iterator.start_prefetch()
    wait_until(lambda: calls)
    for taken in range(1, 300):
        next(iterator)
        assert len(calls) <= taken + 30 + 30 // 6


def test_batches_are_writable_aligned_and_outlive_their_iterator(examples):
    ds = parsed(examples).batch(50)
    iterator = iter(ds)
    batches = list(itertools.islice(iterator, 6))
    iterator.close()
    for spoiled in itertools.chain(ds, batches[::2]):
        spoiled["pixels"][:] = -1
    assert_same(batches[1::2], [ds[i] for i in (1, 3, 5)])
    assert all(batch["pixels"].ctypes.data % 64 == 0 for batch in batches)
    with pytest.raises(ValueError, match="closed"):
        next(iterator)
    assert iterator.get_state() == {"next_index": 6}


def counted():
    return MapDataset.range(10).to_iter_dataset().map_with_index(lambda i, x: (i, x))


@pytest.mark.parametrize(
    ("state", "error", "cause"),
    [
        (None, ValueError, "expects a dict"),
        ({"next_index": 1}, ValueError, "not of this pipeline"),
        ({"parent": {"next_index": 1}, "index_for_rng": 1}, ValueError, "'counter'"),
        ({"parent": {"next_index": 1}, "counter": -1}, ValueError, "cannot be -1"),
        ({"parent": {"next_index": "1"}, "counter": 7}, ValueError, "integer"),
        ({"parent": {"next_index": 1.5}, "counter": 7}, ValueError, "integer"),
        ({"parent": {"next_index": 11}, "counter": 7}, IndexError, "out of range"),
        ({"parent": {"next_index": 2**80}, "counter": 7}, IndexError, "out of range"),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(state, error, cause):
    iterator = iter(counted())
    next(iterator)
    with pytest.raises(error, match=cause):
        iterator.set_state(state)
    assert list(iterator) == [(i, i) for i in range(1, 10)]


def test_a_state_loads_twice_and_rewinds_a_finished_iterator():
    iterator = iter(counted())
    list(iterator)
    state = {"parent": {"next_index": np.int64(8)}, "counter": np.array(8)}
    for _ in range(2):
        iterator.set_state(state)
        assert list(iterator) == [(8, 8), (9, 9)]
    assert state == {"parent": {"next_index": 8}, "counter": 8}


def test_restoring_far_into_a_stream_replays_nothing():
    ds = MapDataset.range(1000).shuffle(1).repeat().batch(10)
    iterator = iter(ds)
    iterator.set_state({"next_index": 10**15})
    assert_same(next(iterator), ds[10**15])


def test_batching_without_jax_gives_what_it_gives_with_jax():
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        if sys.argv[2] == "with":
            import jax
        import headrace, pipelines
        for function in pipelines.MAPS.values():
            try:
                print(list(headrace.MapDataset.range(20).map(function).batch(3)))
            except (ValueError, TypeError) as error:
                print(type(error))
        assert ("jax" in sys.modules) == (sys.argv[2] == "with")
    """
    folder = __file__.rpartition("/")[0]
    assert run_script(code, folder, "without").stdout == run_script(code, folder, "with").stdout
