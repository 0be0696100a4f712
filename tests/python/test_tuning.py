"""Self-tuning as Python sees it: the stream, the limit on threads, and the line about a stall."""

import itertools
import json
import logging
import os
import threading
import time

import pytest

import headrace
from headrace import _native, _tuning
from headrace._workers import _stream_job, _stream_runner
from support import block_size, run_script, wait_until, write_array_record

SETTINGS = [
    {},
    {"block": 3, "tasks_ahead": 1, "reads_ahead": 1, "threads": 1},
    {"block": 64, "tasks_ahead": 50, "reads_ahead": 500, "threads": 64},
]


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
def test_changes_in_mid_run_leave_the_stream_and_the_limit_on_threads(tmp_path, setting):
    stored = [b"%d;" % i * (20_000 if 200 <= i < 260 else 1) for i in range(500)]
    path = write_array_record(tmp_path / "records", stored, "group_size:1")
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    seats = threading.Semaphore(3)

    def moody(index, record):
        assert seats.acquire(blocking=False), "a fourth thread"
        time.sleep(0.002 * (index // 100 % 2))
        seats.release()
        return record

    ds = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(path))
    with _tuning.pinned(**setting):
        iterator = iter(ds.map_with_index(moody).to_iter_dataset(headrace.ReadOptions(3, 100)))
    for index, record in enumerate(stored):
        time.sleep(0.01 * (index % 50 == 0))
        assert next(iterator) == record
        assert json.loads(json.dumps(iterator.get_state())) == {"next_index": index + 1}
    assert list(iterator) == []


def test_a_local_image_folder_is_the_same_when_fetched_ahead(tmp_path):
    (tmp_path / "class").mkdir()
    for number in range(100):
        (tmp_path / "class" / f"{number}.jpg").write_bytes(b"%d" % number)
    source = headrace.sources.ImageFolderDataSource(tmp_path)
    ds = headrace.MapDataset.source(source).shuffle(1)
    with _tuning.pinned(block=2, reads_ahead=64):
        assert list(ds) == [ds[index] for index in range(100)]


def test_only_urgent_bursts_deepen_the_read_ahead():
    with block_size(1):
        iterator = iter(headrace.MapDataset.range(10**9).with_resources(threads=1))
    taken = []

    def ahead_after_a_burst(is_urgent):
        _native.with_urgency(is_urgent, lambda: taken.extend(itertools.islice(iterator, 100)))
        time.sleep(0.02)
        return iterator.stats().stages[0].elements - len(taken)

    assert max(ahead_after_a_burst(False) for _ in range(5)) <= 4
    wait_until(lambda: ahead_after_a_burst(True) > 4)


def test_a_worker_is_urged_only_while_its_results_run_short(monkeypatch):
    urgencies = []

    def pull(most_bytes, is_urgent):
        urgencies.append(is_urgent)
        return _stream_runner.Pull(most_bytes, is_urgent)

    monkeypatch.setattr(_stream_job, "Pull", pull)
    numbers = headrace.MapDataset.range(10**9).map(abs).to_iter_dataset()
    iterator = iter(numbers.mp_prefetch(headrace.MultiprocessingOptions(1)))
    assert next(iterator) == 0
    wait_until(lambda: not urgencies[-1])
    assert urgencies[0]


def slowly(number):
    time.sleep(0.01)
    return number


def slow_numbers(count=20):
    return headrace.MapDataset.range(count).to_iter_dataset().map(slowly)


def train(ds):
    for _ in ds:
        time.sleep(0.002)


@pytest.fixture
def stall_lines(monkeypatch, caplog):
    monkeypatch.setattr(_tuning, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(_tuning, "_once", threading.Lock())
    caplog.set_level(logging.WARNING, "headrace")
    return lambda: [line for line in caplog.messages if "headrace.doctor" in line]


def loader():
    class Slowly(headrace.transforms.Map):
        map = staticmethod(slowly)

    return headrace.DataLoader(
        data_source=list(range(10**4)),
        sampler=headrace.samplers.IndexSampler(10**4),
        operations=[Slowly()],
        read_options=headrace.ReadOptions(0, 0),
    )


@pytest.mark.parametrize("make", [lambda: slow_numbers(10**4), loader], ids=["ds", "loader"])
def test_a_trainer_that_waits_is_told_once(stall_lines, make):
    batches = iter(make())
    wait_until(lambda: train(itertools.islice(batches, 10)) or stall_lines())
    train(slow_numbers())
    [line] = stall_lines()
    assert "\n" not in line


def test_a_first_batch_is_no_stall(stall_lines):
    ds = headrace.MapDataset.range(3).to_iter_dataset()
    train(ds.map(lambda number: time.sleep(0.2 * (number == 0))))
    assert stall_lines() == []


def test_a_pipeline_is_no_trainer_of_its_own_parts(stall_lines):
    class Training(headrace.IterDataset):
        def __iter__(self):
            train(self._parent)
            return iter(headrace.MapDataset.range(1))

    assert list(Training(slow_numbers()).map(str)) == ["0"]
    assert list(headrace.MapDataset.range(1).map(lambda _: str(train(slow_numbers())))) == ["None"]
    assert stall_lines() == []


def test_a_worker_process_is_no_trainer():
    code = """
        import time, headrace
        def train(number):
            from headrace import _tuning
            _tuning.PATIENCE_SECONDS = 0.05
            numbers = headrace.MapDataset.range(20).to_iter_dataset()
            for _ in numbers.map(lambda _: time.sleep(0.01)):
                time.sleep(0.002)
            return number
        print(list(headrace.MapDataset.range(1).map(train).distribute(processes=1)))
    """
    result = run_script(code)
    assert (result.stdout, result.stderr) == ("[0]\n", "")
