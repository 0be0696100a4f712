"""Each stage's time is counted, once, and for that stage.

Planted costs are set amounts of CPU time or sleep, so a busy machine cannot change the outcome.
"""

import time

import numpy as np
import pytest

from headrace import (
    DatasetIterator,
    IterDataset,
    MapDataset,
    MultiprocessingOptions,
    ReadOptions,
    _watching,
    experimental,
    ops,
    sources,
)

COUNT, COST = 20, 0.004
PLANTED = COUNT * COST
INLINE = ReadOptions(0, 0)


def works(element):
    until = time.thread_time() + COST
    while time.thread_time() < until:
        pass
    return element


def sleeps(element):
    time.sleep(COST)
    return element


class Working(IterDataset):
    def __iter__(self):
        return WorkingIterator(iter(self._parent))


class WorkingIterator(DatasetIterator):
    def __next__(self):
        return works(next(self._parent))

    def get_state(self):
        return self._parent.get_state()

    def set_state(self, state):
        self._parent.set_state(state)


class Wrapper:
    """A user's source that reads from a dataset."""

    def __init__(self, dataset):
        self._dataset = dataset

    def __len__(self):
        return len(self._dataset)

    def __getitem__(self, index):
        return self._dataset[index]


def stages_of(dataset):
    iterator = iter(dataset)
    for _ in iterator:
        pass
    return {stage.name: stage for stage in iterator.stats().stages}


def numbers():
    return MapDataset.range(COUNT)


def stream():
    return numbers().to_iter_dataset(INLINE)


@pytest.mark.parametrize(
    ("dataset", "names"),
    [
        (numbers().map(works).batch(2), ["works"]),
        (stream().map(works).batch(2).map(str), ["works"]),
        (numbers().map(works).to_iter_dataset(INLINE).batch(2), ["works"]),
        (
            experimental.ThreadPrefetchIterDataset(stream().map(works), prefetch_buffer_size=2),
            ["works"],
        ),
        (Working(stream()).batch(2), ["Working"]),
        (Working(stream().map(works)).batch(2), ["works", "Working"]),
        (MapDataset.source(Wrapper(numbers().map(works))).batch(2), ["Wrapper"]),
        (stream().map(lambda x: next(iter(stream().map(works)))), ["lambda"]),
        (stream().map(works).mp_prefetch(MultiprocessingOptions(1)), ["works"]),
    ],
)
def test_work_counts_once_and_for_its_own_stage(dataset, names):
    stages = stages_of(dataset).values()
    costly = [stage for stage in stages if stage._runs_python and stage.cpu_seconds > PLANTED / 2]
    assert len(costly) == len(names), stages
    for stage, name in zip(costly, names, strict=True):
        assert name in stage.name
        assert 0.9 * PLANTED < stage.cpu_seconds < 1.8 * PLANTED
        assert stage.wall_seconds >= stage.cpu_seconds
    assert all(stage.cpu_seconds < PLANTED / 2 for stage in stages if stage not in costly)


def test_wall_time_tells_waiting_from_working_and_is_not_counted_twice():
    began = time.monotonic()
    stages = stages_of(Working(numbers().map(sleeps).to_iter_dataset(INLINE)).batch(2).batch(2))
    assert sum(stage.wall_seconds for stage in stages.values()) <= time.monotonic() - began
    assert stages["map(sleeps)"].wall_seconds >= PLANTED
    assert stages["map(sleeps)"].cpu_seconds < PLANTED / 2


def test_waiting_for_other_threads_is_no_stage_s_time():
    stages = stages_of(numbers().map(sleeps).to_iter_dataset(ReadOptions(1, 4)))
    assert stages["to_iter_dataset"].wall_seconds == 0


def test_native_stream_stages_are_timed():
    rows = MapDataset.source([{"ids": np.arange(1 + i % 7)} for i in range(200)]).to_iter_dataset()
    rows = experimental.WindowShuffleIterDataset(rows, window_size=8, seed=1)
    rows = experimental.FirstFitPackIterDataset(rows, length_struct={"ids": 8}, num_packing_bins=4)
    *_, shuffle, packer, cast, batch = stages_of(
        rows.map(ops.Cast("ids", "int32")).batch(2)
    ).values()
    assert all(0 < s.cpu_seconds <= s.wall_seconds for s in (shuffle, packer, cast, batch))
    assert batch._export_seconds > 0


def test_close_watching_tells_who_holds_the_gil():
    with _watching.closely():
        before = _watching.gil_times()
        stages = stages_of(stream().map(works).map(sleeps))
        after = _watching.gil_times()
    holder, sleeper = stages["map(works)"], stages["map(sleeps)"]
    assert holder._gil_seconds > sleeper._gil_seconds
    assert 0 < after.held - before.held < after.watched - before.watched
    assert stages_of(stream().map(works))["map(works)"]._gil_seconds == 0


def test_each_stage_counts_the_bytes_of_the_fields_that_it_changes_and_keeps(tmp_path):
    (tmp_path / "table.csv").write_text("kept,parsed\n" + "text,ff\n" * 300)
    table = MapDataset.source(sources.CsvDataSource(tmp_path / "table.csv"))
    iterator = iter(table.map(ops.HexToInt("parsed")).map(ops.Cast("parsed", "int32")))
    assert len(list(iterator)) == 300
    assert [stage.bytes / 300 for stage in iterator.stats().stages[:3]] == [4 + 2, 4 + 8, 4 + 4]
