"""`ds.snapshot` and `load_snapshot`, as their users see them."""

import itertools
import json
import os
import pathlib
import pickle
import random
import shutil

import numpy as np
import pytest

import headrace
import service_support
from headrace import MapDataset, experimental, ops, records
from headrace._snapshot import writing
from service_support import secret  # noqa: F401
from support import assert_same, block_size, write_array_record


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(writing, "SHARD_RECORDS", 10)
    monkeypatch.setattr(writing, "_SHARD_SECONDS", [600])


def example(number):
    return {"tokens": np.arange(number % 5, dtype=np.int32), "label": number}


def is_odd(number):
    return number % 2 == 1


def draw(element, rng):
    return int(rng.integers(2**60))


def parsed(tmp_path, count=25):
    examples = (records.encode_example({"label": number}) for number in range(count))
    source = headrace.sources.ArrayRecordDataSource(write_array_record(tmp_path / "in", examples))
    return MapDataset.source(source).map(ops.ParseExample({"label": ops.Feature("int64")}))


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_it_has_the_same_elements_and_states(tmp_path, compression, slots):
    ds = MapDataset.range(25).filter(is_odd).map(example)
    with block_size(slots):
        snapshot = ds.snapshot(tmp_path, compression=compression)
        assert_same([snapshot[i] for i in range(50)], [ds[i] for i in range(50)])
        expected, iterator = list(ds.shuffle(1).repeat(2)), iter(snapshot.shuffle(1).repeat(2))
        for place in range(len(expected)):
            restored = iter(snapshot.shuffle(1).repeat(2))
            restored.set_state(json.loads(json.dumps(iterator.get_state())))
            assert_same(list(restored), expected[place:])
            next(iterator)
    assert "Python" not in snapshot.explain()
    assert iter(snapshot).skip(100) == 12


def test_the_shards_are_array_records(tmp_path):
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    snapshot = MapDataset.range(25).snapshot(tmp_path)
    assert len(snapshot.paths) == 3
    assert ArrayRecordDataSource(snapshot.paths)[24] == b"\1\2\x34\0" + (24).to_bytes(8, "little")


def test_a_second_call_makes_no_element(tmp_path):
    calls = []
    ds = MapDataset.range(25).map(lambda number: calls.append(number) or number)
    assert list(ds.snapshot(tmp_path)) == list(ds.snapshot(tmp_path)) == list(range(25))
    assert sorted(calls) == list(range(25))


def test_a_stream_becomes_a_map_dataset(tmp_path):
    ds = MapDataset.range(60).filter(is_odd).map(example).to_iter_dataset()
    ds = experimental.FirstFitPackIterDataset(
        ds.map(ops.Select("tokens")), length_struct={"tokens": 5}, num_packing_bins=2
    )
    snapshot = ds.snapshot(tmp_path)
    assert_same([snapshot[i] for i in range(len(snapshot))], list(ds))


def test_tuples_pass_through_later_operators_and_batches(tmp_path):
    ds = MapDataset.range(25).map(lambda number: {"a": [number, 1], "b": (number, "x")})

    def rest(ds):
        return list(ds.map(ops.Cast("a", "float32")).batch(4))

    assert_same(rest(ds.snapshot(tmp_path)), rest(ds))


def test_an_empty_dataset(tmp_path):
    for _ in range(2):
        assert list(MapDataset.range(0).snapshot(tmp_path)) == []
    assert len(headrace.load_snapshot(tmp_path)) == 0


def test_endless_datasets_are_refused(tmp_path):
    endless = MapDataset.range(3).repeat()
    stream = experimental.RepeatIterDataset(MapDataset.range(3).to_iter_dataset())
    for ds in (endless, endless.batch(64), endless.to_iter_dataset().batch(2), stream):
        with pytest.raises(ValueError, match="never ends"):
            ds.snapshot(tmp_path)
    assert list(experimental.LimitIterDataset(stream, 4).snapshot(tmp_path)) == [0, 1, 2, 0]


def test_an_unknown_compression_is_refused(tmp_path):
    with pytest.raises(ValueError, match="None or 'zstd'"):
        MapDataset.range(3).snapshot(tmp_path, compression="gzip")


def test_later_stages_get_the_same_seeds(tmp_path):
    first = MapDataset.mix([MapDataset.range(9).seed(1).map(abs), MapDataset.range(9).seed(2)])
    second = MapDataset.range(9).seed(3).map(abs)

    def rest(ds):
        return list(MapDataset.mix([ds, second]).shuffle().random_map(draw))

    assert rest(first.snapshot(tmp_path)) == rest(first)
    assert rest(headrace.load_snapshot(tmp_path)) == rest(first)
    assert rest(first.with_resources(threads=1)) == rest(first)


def test_seeds_derive_as_in_grain_wherever_snapshots_stand(tmp_path):
    import grain

    def build(lib, choose, depth, mark):
        if depth == 0 or choose.random() < 0.2:
            return lib.MapDataset.range(2).seed(choose.randrange(99))
        parts = [build(lib, choose, depth - 1, mark) for _ in range(choose.randint(1, 3))]
        ds = lib.MapDataset.concatenate(parts) if len(parts) > 1 else parts[0].map(abs)
        return mark(ds) if choose.random() < 0.15 else ds

    folders = (tmp_path / str(number) for number in itertools.count())
    marks = [lambda ds: ds, lambda ds: ds.skip_errors(), lambda ds: ds.snapshot(next(folders))]
    for seed in range(10):
        expected = list(build(grain, random.Random(seed), 3, marks[0]).random_map(draw))
        for mark in marks:
            assert list(build(headrace, random.Random(seed), 3, mark).random_map(draw)) == expected


def test_caps_and_specs_carry_over(tmp_path):
    snapshot = MapDataset.range(5).with_resources(threads=1).snapshot(tmp_path)
    assert headrace._native.limits_of(iter(snapshot)._lowering.resources)[0] == 1
    assert experimental.get_element_spec(snapshot).dtype == np.int64


def test_a_changed_stage_is_named_and_nothing_is_touched(tmp_path):
    ds, path = parsed(tmp_path), tmp_path / "snapshot"
    ds.map(ops.Cast("label", "int32")).snapshot(path)
    before = {file: file.read_bytes() for file in path.iterdir()}
    with pytest.raises(ValueError, match=r"stage 3 was .*int32.*, and is now .*int16"):
        ds.map(ops.Cast("label", "int16")).snapshot(path)
    with pytest.raises(ValueError, match=r"stage 3 was .*Cast.*, and is now gone"):
        ds.snapshot(path)
    assert {file: file.read_bytes() for file in path.iterdir()} == before


def test_a_dataset_and_its_stream_share_a_snapshot_unless_it_has_holes(tmp_path):
    whole, holey = MapDataset.range(25), MapDataset.range(25).filter(is_odd)
    paths = whole.to_iter_dataset().snapshot(tmp_path / "a").paths
    assert whole.snapshot(tmp_path / "a").paths == paths
    assert len(holey.snapshot(tmp_path / "b")) == 25
    assert len(holey.to_iter_dataset().snapshot(tmp_path / "c")) == 12
    for ds, name in ((holey.to_iter_dataset(), "b"), (holey, "c")):
        with pytest.raises(ValueError, match="with holes"):
            ds.snapshot(tmp_path / name)


def test_changed_sources_are_noticed_but_not_new_dates(tmp_path):
    path = tmp_path / "snapshot"
    paths = parsed(tmp_path).snapshot(path).paths
    assert parsed(tmp_path).snapshot(path).paths == paths
    (path / "notes.txt").write_text("mine")
    snapshot = parsed(tmp_path, 7).snapshot(path)
    assert [element["label"] for element in snapshot] == list(range(7))
    assert not any(map(os.path.exists, paths))
    assert (path / "notes.txt").read_text() == "mine"


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "headrace-snapshot.json").write_text("mine")
    with pytest.raises(FileExistsError, match="a folder of its own"):
        MapDataset.range(3).snapshot(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_failure_is_raised_unless_it_is_skipped(tmp_path):
    ds = MapDataset.range(25).map(lambda number: 1 / (number - 3))
    with pytest.raises(ZeroDivisionError):
        ds.snapshot(tmp_path)
    snapshot = ds.skip_errors(max_fraction=0.5).snapshot(tmp_path)
    assert [i for i in range(25) if snapshot[i] is None] == [3]


@pytest.mark.parametrize("last", [9, 14])
def test_stop_iteration_ends_a_stream_but_not_a_map_dataset(tmp_path, last):
    def stopping(number):
        return next(iter([number] if number <= last else []))

    stream = MapDataset.range(25).to_iter_dataset().map(stopping)
    assert list(stream.snapshot(tmp_path / "a")) == list(range(last + 1))
    with pytest.raises(RuntimeError, match=f"after {last + 1} of its 25"):
        MapDataset.range(25).map(stopping).snapshot(tmp_path / "b")


def test_a_generator_needs_no_state(tmp_path):
    class Squares(headrace.IterDataset):
        def __iter__(self):
            return (number**2 for number in range(25))

    assert list(Squares().snapshot(tmp_path)) == list(Squares())


def test_a_lambda_may_move(tmp_path, caplog):
    paths = MapDataset.range(5).map(lambda number: -number).snapshot(tmp_path).paths
    assert MapDataset.range(5).map(lambda number: -number).snapshot(tmp_path).paths == paths
    assert caplog.text == ""


def test_it_never_replaces_its_own_source(tmp_path):
    second = MapDataset.range(25).snapshot(tmp_path / "a").map(str).snapshot(tmp_path / "b")
    with pytest.raises(ValueError, match="its own source"):
        second.map(str).snapshot(tmp_path / "b")
    assert second[24] == "24"


def test_a_copy_opens_without_its_sources(tmp_path):
    ds = parsed(tmp_path)
    expected, fingerprint = list(ds), ds.snapshot(tmp_path / "snapshot").fingerprint()
    (tmp_path / "in").unlink()
    copy = shutil.move(tmp_path / "snapshot", tmp_path / "copy [1]*")
    snapshot = pickle.loads(pickle.dumps(headrace.load_snapshot(copy)))
    assert_same(list(snapshot), expected)
    assert snapshot.fingerprint() == fingerprint


def test_the_fingerprint_follows_the_elements_and_not_the_shards(tmp_path, monkeypatch):
    fingerprint = MapDataset.range(25).snapshot(tmp_path / "a").fingerprint()
    monkeypatch.setattr(writing, "SHARD_RECORDS", 7)
    assert MapDataset.range(25).snapshot(tmp_path / "b").fingerprint() == fingerprint
    assert MapDataset.range(1, 26).snapshot(tmp_path / "c").fingerprint() != fingerprint


def test_lanes_can_cut_it(tmp_path):
    options = headrace.multiprocessing.MultiprocessingOptions(num_workers=2)
    ds = MapDataset.range(25)
    lanes = [
        each.mp_prefetch(options, sequential_slice=True) for each in (ds, ds.snapshot(tmp_path))
    ]
    assert list(lanes[0]) == list(lanes[1])


def test_worker_processes_write_and_read_it(tmp_path):
    ds = MapDataset.range(25).map(lambda number: (number, os.getpid()))
    snapshot = ds.distribute(processes=2).snapshot(tmp_path)
    numbers, makers = zip(*snapshot.map(list).distribute(processes=1), strict=True)
    assert numbers == tuple(range(25))
    assert os.getpid() not in makers


def test_service_workers_write_it(tmp_path):
    with service_support.service(workers=2) as address:
        for name, ds in (("a", parsed(tmp_path)), ("b", MapDataset.range(25).map(example))):
            assert_same(list(ds.distribute(address).snapshot(tmp_path / name)), list(ds))


def test_version_1_is_read(tmp_path):
    shutil.unpack_archive(pathlib.Path(__file__).parent / "data/snapshot_v1.tar.gz", tmp_path)
    snapshot = headrace.load_snapshot(tmp_path)
    expected = [
        {"a": np.array([[1, 2]], np.int16), "b": {"c": "é", "d": np.float32(0.5)}, "e": True},
        None,
        (-1, [b"x", None, 2.5], {3: np.uint8(4)}, 2**70),
    ]
    assert_same([snapshot[i] for i in range(len(snapshot))], expected)
    assert MapDataset.source(expected).snapshot(tmp_path / "new").fingerprint() == (
        snapshot.fingerprint()
    )
