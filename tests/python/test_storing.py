"""The doctor's advice on what to store."""

import dataclasses
import json
import os
import random
import tempfile
import time

import numpy as np
import pytest

import headrace
from headrace import MapDataset, experimental, ops
from headrace._doctor import machine
from headrace._doctor.cuts import cuts_of
from headrace._doctor.storing import compare_cuts
from support import assert_same


def slow(number):
    time.sleep(0.005)
    return {"a": np.full(1000, number, np.int32)}


def is_odd(number):
    return number % 2 == 1


def add_noise(number, rng):
    return number + int(rng.integers(100))


def test_cuts_end_at_the_first_random_stage_and_move_the_shuffle():
    ds = MapDataset.range(100)[:50].seed(1).shuffle().map(abs).repeat(2).to_iter_dataset()
    cuts = cuts_of(ds.filter(is_odd).random_map(add_noise).map(str))
    assert [(cut.after, cut.moved, len(cut.records)) for cut in cuts] == [
        ("range", [], 50),
        ("map(abs)", ["shuffle"], 50),
        ("filter(is_odd)", ["shuffle", "repeat", "to_iter_dataset"], 50),
    ]


def test_each_cut_leaves_the_stream_as_it_was(tmp_path):
    first = MapDataset.range(-20, 20).shuffle(1).map(abs).repeat(2).filter(is_odd)
    second = MapDataset.range(30)[5:].map(ops.Cast(None, "int32")).map(int).shuffle(2)
    ds = MapDataset.mix([first, second]).random_map(add_noise, seed=3).to_iter_dataset().batch(4)
    cuts = cuts_of(ds)
    assert len(cuts) == 6
    for number, cut in enumerate(cuts):
        snapshot = cut.stored(cut.records).snapshot(tmp_path / str(number))
        assert_same(list(cut.reading(snapshot)), list(ds))


def test_the_advice_can_be_pasted_and_has_the_right_size(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    report = compare_cuts(MapDataset.range(2000).shuffle(1).repeat().map(slow).batch(4), 1.5)
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    assert os.listdir() == []
    (advised,) = (cut for cut in report["cuts"] if cut["recommended"])
    assert advised["after"] == "map(slow)"
    assert advised["code"].endswith("# Move shuffle, repeat below this line.")
    (cut,) = (c for c in report["cuts"] if (c["after"], c["compression"]) == ("map(slow)", None))
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    exec(cut["code"], {"ds": MapDataset.range(2000).map(slow)})
    size = sum(file.stat().st_size for file in (tmp_path / "snapshot").glob("*.array_record"))
    assert cut["bytes"] == pytest.approx(size, rel=0.2)


def test_what_exceeds_the_memory_is_rated_by_the_disk(monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 1)
    monkeypatch.setattr(machine.Files, "uncached_bytes_per_second", lambda *arguments: 1.0)
    report = compare_cuts(MapDataset.range(2000).map(slow), 0.1)
    assert [cut["after"] for cut in report["cuts"] if cut["recommended"]] == [None]
    assert "exceeds the memory" in report["note"]


@dataclasses.dataclass
class Box:
    number: int


@pytest.mark.parametrize(
    ("function", "note"),
    [(Box, "Cannot store an object"), (lambda _: random.random(), "differs each time")],
)
def test_what_cannot_be_stored_is_not_advised(function, note):
    report = compare_cuts(MapDataset.range(100).map(function), 0.1)
    assert {cut["after"] for cut in report["cuts"]} <= {None, "range"}
    assert note in report["note"]


def test_a_pipeline_without_a_cut_says_so():
    report = compare_cuts(MapDataset.range(0).map(abs), 0.1)
    assert report["cuts"] == []
    assert "finite source" in report["note"]


def test_cuts_go_past_a_concatenation_unless_it_varies(tmp_path):
    first, second = MapDataset.range(9).map(abs), MapDataset.range(5)
    ds = MapDataset.concatenate([first, second]).shuffle(1).map(str)
    cuts = cuts_of(ds)
    assert [cut.after for cut in cuts] == ["range", "map(abs)", "range", "concatenate", "map(str)"]
    snapshot = cuts[-1].stored(cuts[-1].records).snapshot(tmp_path)
    assert list(cuts[-1].reading(snapshot)) == list(ds)
    varying = MapDataset.concatenate([first.random_map(add_noise, seed=1), second]).map(str)
    assert "map(str)" not in [cut.after for cut in cuts_of(varying)]


def test_a_stream_gets_advice_that_can_be_pasted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = [MapDataset.range(start, start + 300).to_iter_dataset() for start in (0, 300)]
    stream = experimental.InterleaveIterDataset(parts, cycle_length=2).map(slow)
    report = compare_cuts(experimental.RepeatIterDataset(stream).batch(4), 0.8)
    (cut,) = (c for c in report["cuts"] if (c["after"], c["compression"]) == ("map(slow)", None))
    assert cut["bytes"] == pytest.approx(600 * 4000, rel=0.2)
    assert "not read to its end" not in report["note"]
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    pasted = {"ds": stream}
    exec(cut["code"], pasted)
    assert isinstance(pasted["ds"], headrace.IterDataset)
    assert_same(list(pasted["ds"]), list(stream))


class Endless(headrace.IterDataset):
    def __init__(self, make):
        super().__init__()
        self.make = make

    def __iter__(self):
        return iter(self.make, None)


def test_streams_that_are_too_long_or_random_are_told_of():
    assert "not read to its end" in compare_cuts(Endless(lambda: 1), 0.1)["note"]
    assert "differs each time" in compare_cuts(Endless(random.random), 0.1)["note"]
    augmented = MapDataset.range(9).random_map(add_noise, seed=1)
    assert cuts_of(experimental.InterleaveIterDataset([augmented], cycle_length=1).map(str)) == []


def test_a_dataset_that_uses_the_epoch_is_not_advised():
    class Counting(MapDataset):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return index

    report = compare_cuts(Counting(), 0.1)
    assert [cut["after"] for cut in report["cuts"]] == [None]


def test_trials_put_no_sample_in_a_cache():
    ds = MapDataset.range(5000).map(abs).cache().map(str)
    assert cuts_of(ds)[-1].after == "map(str)"
    sample = MapDataset.range(1).repeat(5000)
    for cut in cuts_of(ds):
        assert len(set(cut.reading(cut.stored(sample)))) == 1
    assert list(ds) == list(map(str, range(5000)))
