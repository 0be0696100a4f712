"""Snapshots whose shards the workers write."""

import json
import os
import signal
import subprocess
import uuid

import pytest

import headrace
from headrace import MapDataset
from headrace._snapshot import tasks, writing
from service_support import secret, service  # noqa: F401
from support import script_command, wait_until
from worker_support import workers_on_threads

MANIFEST = "headrace-snapshot.json"


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(writing, "SHARD_RECORDS", 10)
    monkeypatch.setattr(writing, "_SHARD_SECONDS", [600])


@pytest.fixture
def only_workers_write(monkeypatch):
    monkeypatch.delattr(writing.Writer, "_write_here")


@pytest.fixture
def on_threads():
    with workers_on_threads():
        yield


def numbers(length=65):
    return MapDataset.range(length).map(lambda number: number)


def with_holes(ds):
    return ds.filter(lambda number: number % 3 and not 20 <= number < 50)


def stop_at(last):
    return lambda number: next(iter(())) if number == last else number


def assert_as_without_workers(ds, snapshot, folder):
    alone = ds.snapshot(folder / "alone")
    assert list(snapshot.to_iter_dataset(allow_nones=True)) == list(ds)
    assert snapshot.fingerprint() == alone.fingerprint()


def assert_tidy(folder):
    listed = [shard["name"] for shard in json.loads((folder / MANIFEST).read_text())["shards"]]
    assert set(os.listdir(folder)) == {*listed, MANIFEST, "snapshot.lock"}


@pytest.mark.parametrize(
    "ds",
    [
        numbers().to_iter_dataset(),
        numbers(20).to_iter_dataset(),
        with_holes(numbers()).to_iter_dataset(),
        with_holes(numbers().to_iter_dataset()).map(str),
        numbers().filter(lambda number: number < 10).to_iter_dataset(),
        numbers().filter(lambda number: number > 33).to_iter_dataset(),
        numbers().filter(lambda number: False).to_iter_dataset(),
        with_holes(numbers()).to_iter_dataset(allow_nones=True),
        numbers().seed(1).shuffle().random_map(lambda x, rng: x + rng.random()).to_iter_dataset(),
        numbers().batch(2, batch_fn=tuple).to_iter_dataset(),
        *(numbers().map(stop_at(last)).to_iter_dataset() for last in (0, 29, 30)),
    ],
)
def test_the_snapshot_is_the_same(tmp_path, ds, on_threads, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(writing.Writer, "_write_here")
        snapshot = ds.distribute(processes=3).snapshot(tmp_path / "spread")
    assert_as_without_workers(ds, snapshot, tmp_path)
    assert_tidy(tmp_path / "spread")


@pytest.mark.parametrize(
    "ds",
    [
        with_holes(numbers()).to_iter_dataset().batch(4, batch_fn=tuple),
        with_holes(numbers()).to_iter_dataset().map_with_index(lambda *pair: pair),
        numbers(0).to_iter_dataset(),
    ],
)
def test_stages_that_count_stay_right(tmp_path, ds, on_threads):
    assert_as_without_workers(ds, ds.distribute(processes=2).snapshot(tmp_path / "a"), tmp_path)


def test_shards_that_are_cut_short_lose_nothing(tmp_path, on_threads, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 3 << 20)
    ds = numbers(30).to_iter_dataset().filter(lambda number: number % 3)
    ds = ds.map(lambda number: bytes(number + (0 if 10 <= number < 20 else 1 << 20)))
    snapshot = ds.distribute(processes=2).snapshot(tmp_path / "a")
    assert len(snapshot.paths) > 3
    assert_as_without_workers(ds, snapshot, tmp_path)


def test_one_damaged_shard_is_mended(tmp_path, on_threads):
    ds = with_holes(numbers()).distribute(processes=2)
    first, second, *rest = ds.snapshot(tmp_path).paths
    kept = [os.stat(file).st_mtime_ns for file in (first, *rest)]
    os.truncate(second, 100)
    assert list(ds.snapshot(tmp_path)) == list(with_holes(numbers()))
    assert [os.stat(file).st_mtime_ns for file in (first, *rest)] == kept


@pytest.mark.parametrize("goes_on_with_workers", [True, False])
@pytest.mark.parametrize("offset", [0, 100])
def test_after_an_error_old_and_new_are_never_mixed(
    tmp_path, on_threads, goes_on_with_workers, offset
):
    def fail(number):
        return {}[number] if number in (35, 45) else number

    with pytest.raises(KeyError, match="35"):
        numbers().map(lambda x: fail(x)).distribute(processes=3).snapshot(tmp_path)
    begun = set(tmp_path.glob("snapshot-00000-*"))
    ds = numbers().map(lambda x: x + offset).to_iter_dataset()
    ds = ds.distribute(processes=2) if goes_on_with_workers else ds
    assert list(ds.snapshot(tmp_path)) == list(range(offset, offset + 65))
    assert (begun == set(tmp_path.glob("snapshot-00000-*"))) == (offset == 0)
    assert_tidy(tmp_path)


def test_a_worker_that_cannot_write_keeps_what_is_done(tmp_path, on_threads, monkeypatch, caplog):
    write = tasks.ShardRunner._write

    def write_or_lose_sight(self, request):
        if request.start >= 30:
            self._lease += "-elsewhere"
        return write(self, request)

    monkeypatch.setattr(tasks.ShardRunner, "_write", write_or_lose_sight)
    assert list(numbers().distribute(processes=1).snapshot(tmp_path)) == list(range(65))
    assert "workers only make its elements" in caplog.text
    assert_tidy(tmp_path)


def test_workers_that_see_another_folder_only_make_the_elements(tmp_path, caplog):
    def count(number):
        with open(tmp_path / "calls", "ab") as calls:
            calls.write(b".")
        return number

    ds = numbers().map(count)
    snapshot = ds.distribute(processes=1).snapshot(f"memory://{uuid.uuid4().hex}")
    assert list(snapshot) == list(range(65))
    assert (tmp_path / "calls").stat().st_size == 65
    assert "a worker does not see the folder" in caplog.text


def test_a_service_outlasts_a_death_in_mid_shard(tmp_path, only_workers_write):
    def die_once(number):
        if number == 15 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    ds = numbers().map(die_once)
    with service(on_threads=False) as address:
        snapshot = with_holes(ds).distribute(address).snapshot(tmp_path / "a")
    assert (tmp_path / "died").exists()
    assert list(snapshot) == list(with_holes(numbers()))
    assert_tidy(tmp_path / "a")


def test_a_task_that_runs_twice_counts_once(tmp_path, on_threads, only_workers_write, monkeypatch):
    accept, seen = tasks.ShardJob.accept, set()

    def lose_the_first_reply(self, task, reply):
        accept(self, task, reply) if task in seen else self.lose([task], [], "")
        seen.add(task)

    monkeypatch.setattr(tasks.ShardJob, "accept", lose_the_first_reply)
    ds = with_holes(numbers())
    assert list(ds.distribute(processes=2).snapshot(tmp_path)) == list(ds)
    assert_tidy(tmp_path)


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_a_service_writes_to_a_bucket(store, only_workers_write):
    ds, url = with_holes(numbers(25)), f"{store.url}/spread"
    with service(workers=2) as address:
        snapshot = ds.distribute(address).snapshot(url, storage_options=store.options)
    assert list(snapshot) == list(ds)


def test_credentials_are_not_stored(on_threads, only_workers_write):
    url = f"memory://{uuid.uuid4().hex}"
    numbers().distribute(processes=2).snapshot(url, storage_options={"key": "sesame"})
    names = headrace._storage.list_folder(url)
    stored = b"".join(headrace._storage.read_bytes(f"{url}/{name}") for name in names)
    assert len(names) == 7 + 1
    assert b"sesame" not in stored
    assert b"sesame".hex().encode() not in stored


_CALLER = """
    import os, sys, time
    import headrace
    from headrace._snapshot import writing

    writing.SHARD_RECORDS, writing._SHARD_SECONDS = 10, [600]

    def make(number):
        time.sleep(600 if str(number) == os.environ["HANGS_AT"] else 0)
        return number, os.getppid()

    ds = headrace.MapDataset.range(45).map(make).distribute(processes=2)
    numbers, callers = zip(*ds.snapshot(sys.argv[1]))
    assert numbers == tuple(range(45))
    print(*callers)
"""


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_shards_beyond_a_gap_outlast_the_caller(tmp_path, signal_number):
    def has_all_but_one():
        file = tmp_path / MANIFEST
        return file.exists() and len(json.loads(file.read_text())["sequel"]["parts"]) == 4

    command = script_command(_CALLER, tmp_path)
    with subprocess.Popen(
        command, stderr=subprocess.DEVNULL, env={**os.environ, "HANGS_AT": "15"}
    ) as first:
        try:
            wait_until(has_all_but_one)
        finally:
            first.send_signal(signal_number)
    callers = subprocess.check_output(command, env={**os.environ, "HANGS_AT": ""}).split()
    is_old = [int(caller) == first.pid for caller in callers]
    assert is_old == [True] * 10 + [False] * 10 + [True] * 25
    assert_tidy(tmp_path)
    assert len(headrace.load_snapshot(tmp_path)) == 45
