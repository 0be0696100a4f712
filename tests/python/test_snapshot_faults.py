"""Snapshots that are damaged, half written, or written by several at once."""

import errno
import fcntl
import itertools
import json
import os
import pathlib
import shutil
import signal
import subprocess
import uuid

import pytest

import headrace
from headrace import MapDataset
from headrace._snapshot import turns, writing
from service_support import in_parallel
from support import run_script, script_command, wait_until

MANIFEST = "headrace-snapshot.json"
ELEMENTS = [b"%300d" % number for number in range(35)]


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(writing, "SHARD_RECORDS", 10)
    monkeypatch.setattr(writing, "_SHARD_SECONDS", [600])


class Counted:
    def __init__(self, fails_at=None):
        self.calls, self.fails_at = [], fails_at

    def __call__(self, number):
        if number == self.fails_at:
            raise OSError("planted")
        self.calls.append(number)
        return ELEMENTS[number]


def as_map(function):
    return MapDataset.range(35).map(function)


def as_stream(function):
    return MapDataset.range(35).to_iter_dataset().map(function)


both_kinds = pytest.mark.parametrize("pipeline", [as_map, as_stream])


def shards_in(folder):
    return sorted(pathlib.Path(folder).glob("*.array_record"))


def flip_a_bit(file):
    status, content = file.stat(), bytearray(file.read_bytes())
    content[1000] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def swap_for_first(file):
    shutil.copyfile(shards_in(file.parent)[0], file)


@both_kinds
@pytest.mark.parametrize(
    "harm", [os.remove, flip_a_bit, swap_for_first, lambda file: os.truncate(file, 5000)]
)
def test_only_a_damaged_shard_is_written_again(tmp_path, pipeline, harm, caplog):
    pipeline(Counted()).snapshot(tmp_path)
    first, second, *rest = shards_in(tmp_path)
    kept = [file.stat().st_mtime_ns for file in (first, *rest)]
    harm(second)
    function = Counted()
    assert list(pipeline(function).snapshot(tmp_path)) == ELEMENTS
    assert min(function.calls) == 10
    assert [file.stat().st_mtime_ns for file in (first, *rest)] == kept
    assert second.name in caplog.text


@pytest.mark.parametrize(
    "harm",
    [
        lambda text: "",
        lambda text: text[:-20],
        lambda text: "[" * 100_000,
        lambda text: text.replace('"records": 5', '"records": 4'),
        lambda text: text.replace('"version": 1', '"version": null'),
    ],
)
def test_a_damaged_manifest_is_noticed(tmp_path, harm):
    as_map(Counted()).snapshot(tmp_path)
    (tmp_path / MANIFEST).write_text(harm((tmp_path / MANIFEST).read_text()))
    with pytest.raises(headrace.DataError, match="is damaged"):
        headrace.load_snapshot(tmp_path)
    assert list(as_map(Counted()).snapshot(tmp_path)) == ELEMENTS
    assert len(shards_in(tmp_path)) == 4


def test_a_later_version_is_refused_and_kept(tmp_path):
    as_map(Counted()).snapshot(tmp_path)
    later = json.dumps({"format": "headrace.snapshot", "version": 2})
    (tmp_path / MANIFEST).write_text(later)
    for opener in (headrace.load_snapshot, as_map(Counted()).snapshot):
        with pytest.raises(ValueError, match="of version 2"):
            opener(tmp_path)
    assert (tmp_path / MANIFEST).read_text() == later


def test_loading_refuses_damage(tmp_path):
    as_map(Counted()).snapshot(tmp_path)
    flip_a_bit(shards_in(tmp_path)[0])
    with pytest.raises(headrace.DataError, match="snapshot-00000"):
        list(headrace.load_snapshot(tmp_path))
    shards_in(tmp_path)[1].unlink()
    with pytest.raises(headrace.DataError, match=r"snapshot-00001.* is missing"):
        headrace.load_snapshot(tmp_path)


def test_a_copy_is_kept_even_where_nothing_can_be_written(tmp_path, monkeypatch):
    as_map(Counted()).snapshot(tmp_path / "a")
    for name in "bc":
        shutil.copytree(tmp_path / "a", tmp_path / name)
    function = Counted()
    assert list(as_map(function).snapshot(tmp_path / "b")) == ELEMENTS

    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "open", refuse)
    assert list(as_map(function).snapshot(tmp_path / "c")) == ELEMENTS
    assert function.calls == []


def test_what_a_link_points_to_is_not_overwritten(tmp_path):
    as_map(Counted()).snapshot(tmp_path / "a")
    (tmp_path / "mine").write_text("mine")
    for file in (shards_in(tmp_path / "a")[0], tmp_path / "a" / MANIFEST):
        file.unlink()
        file.symlink_to(tmp_path / "mine")
        assert list(as_map(Counted()).snapshot(tmp_path / "a")) == ELEMENTS
    assert (tmp_path / "mine").read_text() == "mine"


@both_kinds
def test_writing_goes_on_after_a_failure(tmp_path, pipeline, caplog):
    with pytest.raises(OSError, match="planted"):
        pipeline(Counted(fails_at=25)).snapshot(tmp_path)
    with pytest.raises(headrace.DataError, match="not finished"):
        headrace.load_snapshot(tmp_path)
    function = Counted()
    assert list(pipeline(function).snapshot(tmp_path)) == ELEMENTS
    assert sorted(function.calls) == list(range(20, 35))
    assert "goes on, although the code of Counted" in caplog.text


class Forgetful(headrace.IterDataset):
    """Its state says nothing."""

    def __iter__(self):
        class Iterator(headrace.DatasetIterator):
            __next__ = iter(range(35)).__next__

            def get_state(self):
                return {}

            def set_state(self, state):
                pass

        return Iterator()


@pytest.mark.parametrize("stream", [Forgetful(), MapDataset.range(35).distribute(relaxed=True)])
def test_a_stream_that_cannot_go_back_starts_again(tmp_path, stream):
    with pytest.raises(OSError, match="planted"):
        stream.map(Counted(fails_at=25)).snapshot(tmp_path)
    assert sorted(stream.map(Counted()).snapshot(tmp_path)) == ELEMENTS
    shards_in(tmp_path)[1].unlink()
    assert sorted(stream.map(Counted()).snapshot(tmp_path)) == ELEMENTS


def test_a_repair_never_mixes_old_elements_with_new(tmp_path):
    MapDataset.range(35).map(lambda number: "old").snapshot(tmp_path)
    shards_in(tmp_path)[1].unlink()
    assert set(MapDataset.range(35).map(lambda number: "new").snapshot(tmp_path)) == {"new"}


@both_kinds
def test_going_on_never_mixes_in_what_changed_code_makes(tmp_path, pipeline):
    with pytest.raises(ZeroDivisionError):
        pipeline(lambda number: "old" if number < 25 else 1 / 0).snapshot(tmp_path)
    assert set(pipeline(lambda number: "new").snapshot(tmp_path)) == {"new"}


_WRITER = """
    import os, sys, time
    import headrace
    from headrace._snapshot import writing

    writing.SHARD_RECORDS, writing._SHARD_SECONDS = 10, [600]

    def make(number):
        time.sleep(600 if number == int(sys.argv[2]) else 0.005)
        return number, os.getpid()

    stream = headrace.MapDataset.range(35).to_iter_dataset().map(make)
    numbers, makers = zip(*stream.snapshot(sys.argv[1]))
    assert numbers == tuple(range(35))
    print(*makers)
"""


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_finished_shards_outlast_their_writer(tmp_path, signal_number):
    with subprocess.Popen(
        script_command(_WRITER, tmp_path, 15), stderr=subprocess.DEVNULL
    ) as first:
        try:
            wait_until((tmp_path / MANIFEST).exists)
        finally:
            first.send_signal(signal_number)
    makers = run_script(_WRITER, tmp_path, -1).stdout.split()
    assert [int(maker) == first.pid for maker in makers] == [True] * 10 + [False] * 25
    assert len(list(tmp_path.iterdir())) == 4 + 2


def test_processes_at_once_share_one_writing(tmp_path):
    outputs = in_parallel(lambda _: run_script(_WRITER, tmp_path / "new", -1).stdout, range(3))
    assert len({maker for output in outputs for maker in output.split()}) == 1


@pytest.fixture(params=["a store", "no locks"])
def lockless(request, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    return f"memory://{uuid.uuid4().hex}" if request.param == "a store" else str(tmp_path)


def test_without_locks_one_of_many_writes(lockless):
    function = Counted()
    results = in_parallel(lambda _: list(as_map(function).snapshot(lockless)), range(12))
    assert results == [ELEMENTS] * 12
    assert sorted(function.calls) == list(range(35))
    assert list(headrace.load_snapshot(lockless)) == ELEMENTS


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_in_a_bucket(store):
    function, url = Counted(), f"{store.url}/snapshot"

    def take(_):
        return list(as_map(function).snapshot(url, storage_options=store.options))

    assert in_parallel(take, range(3)) == [ELEMENTS] * 3
    assert sorted(function.calls) == list(range(35))
    first, *_ = headrace.load_snapshot(url, storage_options=store.options).paths
    headrace._storage.write_bytes(first, b"damaged")
    assert take(None) == ELEMENTS


def test_a_writer_that_was_taken_for_dead_gives_way(lockless, monkeypatch):

    monkeypatch.setattr(turns.Turn, "_is_renewed", lambda self, lease: False)
    attempts, seen = itertools.count(), []

    def make(number):
        if number == 15 and next(attempts) == 0:
            seen.append(as_stream(make).snapshot(lockless))
        return ELEMENTS[number]

    assert list(as_stream(make).snapshot(lockless)) == list(seen[0]) == ELEMENTS
    assert sum(name.endswith(".array_record") for name in turns.names_in(lockless)) == 4


def test_the_lease_of_a_dead_host_runs_out(lockless, monkeypatch):
    monkeypatch.setattr(turns, "LEASE_SECONDS", 0.2)
    lease = f"{lockless}/snapshot-{'0' * 16}-{'0' * 16}.lease"
    headrace._storage.write_bytes(lease, b"old")
    assert list(as_map(Counted()).snapshot(lockless)) == ELEMENTS
    assert not headrace._storage.exists(lease)
