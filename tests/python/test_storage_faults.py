"""Stores that fail, processes that fork, and the disk cache."""

import collections
import contextlib
import errno
import io
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import uuid

import pytest

import headrace
from headrace import _storage, records
from headrace.sources import (
    ArrayRecordDataSource,
    TextLineDataSource,
)
from storage_support import is_read, on_http, on_http_and_s3, on_s3, shuffled, some_records, write

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")


@on_http_and_s3
@pytest.mark.parametrize("fault", [429, 503, "reset", "cut", "short"])
def test_passing_faults_are_retried(store, fault):
    attempts = collections.Counter()

    def spoil_first_attempt(request):
        attempts[key := (request.command, request.path, request.headers.get("Range"))] += 1
        applies = is_read(request) or fault not in ("cut", "short")
        return fault if applies and attempts[key] == 1 else None

    url = write(store / "a", contents := some_records(20, 40_000))
    store.proxy.fault = spoil_first_attempt
    source = ArrayRecordDataSource(url)
    assert list(shuffled(source)) == list(shuffled(contents))
    assert min(count for key, count in attempts.items() if key[2] not in (None, "bytes=0-0")) > 1


@pytest.mark.parametrize("store", ["gs"], indirect=True)
def test_gcs_faults_are_retried(store):
    source = ArrayRecordDataSource(write(store / "a", [b"x"]))
    faults = iter(["short", 503])
    store.proxy.fault = lambda request: next(faults, None) if is_read(request) else None
    assert source[0] == b"x"
    assert not list(faults)


@on_http
def test_a_failed_listing_loses_no_file(store):
    for name in ("a/x", "b/x"):
        _storage.write_bytes(store / name, b"line")
    faults = iter(["reset", "reset", 503])
    store.proxy.fault = lambda request: next(faults, None) if "/b/" in request.path else None
    assert len(TextLineDataSource(store / "*/x")) == 2


@on_http_and_s3
@pytest.mark.parametrize("fault", [503, "reset", "short"])
def test_a_lasting_fault_is_never_skipped(store, fault, monkeypatch):
    monkeypatch.setenv("HEADRACE_REMOTE_PATIENCE", "0.05")
    source = ArrayRecordDataSource(url := write(store / "a", some_records(5)))
    store.proxy.fault = lambda request: fault

    by_index = shuffled(range(5)).map(source.__getitem__)
    for dataset in (shuffled(source), by_index.to_iter_dataset(headrace.ReadOptions(0, 0))):
        with pytest.raises(OSError, match=url) as raised:
            next(iter(dataset.skip_errors(max_fraction=1)))
        assert "Signature" not in str(raised.value)
    store.proxy.fault = lambda request: None
    with contextlib.suppress(OSError):  # This may join a spoiled request that is still in flight.
        list(source)
    assert list(source) == some_records(5)


@on_s3
def test_s3_where_links_are_refused(store):
    url = write(store / "a", [b"old"])
    store.proxy.fault = lambda request: 403 if "Signature" in request.path else None
    source = ArrayRecordDataSource(url)
    assert source[0] == b"old"
    assert any("Signature" in path for _, path, _ in store.proxy.requests)
    write(url, [b"new"])
    with pytest.raises(OSError, match="replaced"):
        source[0]
    with pytest.raises(PermissionError, match=url):
        ArrayRecordDataSource(url, storage_options={"secret": "wrong"})


def test_a_replaced_object_is_an_error(store):
    _storage.write_bytes(url := store / "a", b"old\nold\n")
    source = TextLineDataSource(url)
    pickled = pickle.dumps(source)
    assert source[0] == "old"
    _storage.write_bytes(url, b"new\nnew\n")
    for stale in (source, pickle.loads(pickled)):
        with pytest.raises(OSError, match=url) as raised:
            list(shuffled(stale).skip_errors(max_fraction=1))
        assert raised.value.errno == errno.ESTALE
    _storage.write_bytes(url, b"n\newest\n")
    assert list(TextLineDataSource(url)) == ["n", "ewest"]


def test_workers_refuse_a_replaced_shard_that_nobody_has_read():
    url = write(f"memory://{uuid.uuid4().hex}", [b"old"])
    pickled = pickle.dumps(ArrayRecordDataSource(f"{url}[0:1]"))
    assert pickle.loads(pickled)[0] == b"old"
    write(url, [b"new"])
    with pytest.raises(OSError, match=url) as raised:
        pickle.loads(pickled)[0]
    assert raised.value.errno == errno.ESTALE


@on_http
def test_no_parquet_row_is_skipped_for_a_fault_of_the_store(store, monkeypatch):
    monkeypatch.setenv("HEADRACE_REMOTE_PATIENCE", "0.05")
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    def put(number):
        parquet.write_table(pyarrow.table({"n": [number]}), table := io.BytesIO())
        _storage.write_bytes(url, table.getvalue())

    url = store / "t"
    put(1)
    pickled = pickle.dumps(headrace.sources.ParquetDataSource(url))
    assert pickle.loads(pickled)[0] == {"n": 1}
    for dataset in (
        shuffled(headrace.sources.ParquetDataSource(url)),
        headrace.experimental.ParquetIterDataset(url),
    ):
        store.proxy.fault = lambda request: 503
        with pytest.raises(OSError, match=url):
            list(dataset.skip_errors(max_fraction=1))
    store.proxy.fault = lambda request: None
    put(2)
    with pytest.raises(OSError, match=url) as raised:
        list(shuffled(pickle.loads(pickled)).skip_errors(max_fraction=1))
    assert raised.value.errno == errno.ESTALE


def test_an_object_appears_whole_or_not_at_all(store):
    url = write(store / "a", [b"old"])
    with pytest.raises(KeyError), records.ArrayRecordWriter(url) as writer:
        writer.write(random.Random(0).randbytes(2 << 20))
        assert list(ArrayRecordDataSource(url)) == [b"old"]
        raise KeyError
    assert list(ArrayRecordDataSource(url)) == [b"old"]
    assert _storage.list_folder(store / "") == ["a"]


@on_http
def test_an_upload_is_retried_or_raises(store):
    faults = iter([503, "reset"])
    store.proxy.fault = lambda request: next(faults, None)
    assert list(ArrayRecordDataSource(write(store / "a", [b"x"]))) == [b"x"]
    store.proxy.fault = lambda request: 403
    with pytest.raises(PermissionError, match=store.url):
        write(store / "a", [b"x"])


@on_http
@pytest.mark.parametrize("wait", ["open", "index", "iterate", "write"])
def test_waits_answer_ctrl_c(store, wait):
    source = ArrayRecordDataSource(url := write(store / "a", [b"x"]))
    waits = {
        "open": lambda: ArrayRecordDataSource(url),
        "index": lambda: source[0],
        "iterate": lambda: list(shuffled(source)),
        "write": lambda: write(store / "b", [b"x"]),
    }
    first, interrupted = threading.Lock(), threading.Event()

    def interrupt(request):
        if first.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        interrupted.wait()

    store.proxy.fault = interrupt
    with pytest.raises(KeyboardInterrupt):
        waits[wait]()
    interrupted.set()
    assert source[0] == b"x"


def _read_all(source, expected):
    assert list(shuffled(source)) == expected


@on_http_and_s3
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_and_forks(store):
    contents = some_records(30, 40_000)
    source = ArrayRecordDataSource(write(store / "a", contents))
    expected = list(shuffled(contents))
    assert list(shuffled(source).map(bytes).distribute(processes=1)) == expected
    iterator = iter(shuffled(source))
    first = next(iterator)
    child = multiprocessing.get_context("fork").Process(target=_read_all, args=(source, expected))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert [first, *iterator] == expected


_FORK_IN_MID_READ = """
import os, sys, threading
from headrace import _storage, sources

reader = threading.Thread(target=sources.TextLineDataSource(sys.argv[1]).__getitem__, args=(1,))
reader.start()
_storage.size(sys.argv[1] + "?await-read")
if os.fork() == 0:
    sys.exit()
os.wait()
_storage.size(sys.argv[1] + "?child-gone")
reader.join()
"""


@on_http
def test_a_child_that_exits_spares_its_parents_requests(store):
    _storage.write_bytes(url := store / "a", b"one\ntwo\n")
    reading, child_gone = threading.Event(), threading.Event()

    def conduct(request):
        if request.headers["Range"] == "bytes=4-7":
            reading.set()
            child_gone.wait()
        elif request.path.endswith("await-read"):
            reading.wait()
        elif request.path.endswith("child-gone"):
            child_gone.set()

    store.proxy.fault = conduct
    subprocess.run([sys.executable, "-c", _FORK_IN_MID_READ, url], check=True, timeout=120)
    assert [span for *_, span in store.proxy.requests].count("bytes=4-7") == 1


@pytest.fixture
def cache_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("HEADRACE_REMOTE_CACHE_BYTES", "4MB")
    return tmp_path / "remote" / "blocks-v1.headrace-cache"


@on_http
def test_the_cache_is_used_and_checked(store, cache_file):
    def requests_to_read(contents):
        store.proxy.requests.clear()
        assert list(shuffled(ArrayRecordDataSource(store / "a"))) == list(shuffled(contents))
        return len(store.proxy.requests)

    write(store / "a", contents := some_records(20, 50_000))
    assert requests_to_read(contents) > 1
    assert requests_to_read(contents) == 1  # For the version.
    cache_file.write_bytes(cache_file.read_bytes().replace(contents[7][:64], bytes(64)))
    assert requests_to_read(contents) > 1
    assert requests_to_read(contents) == 1
    os.truncate(cache_file, 100_000)
    assert requests_to_read(contents) > 1
    write(store / "a", contents := some_records(20, 50_000, seed=1))
    assert requests_to_read(contents) > 1


@on_http
def test_processes_share_a_cache_that_is_too_small(store, cache_file):
    cache_file.parent.mkdir()
    (other := cache_file.with_name("notes")).write_text("mine")
    lines = [record.hex() for record in some_records(120, 30_000)]  # Text has no checksums.
    _storage.write_bytes(store / "a", "\n".join(lines).encode())
    dataset = shuffled(TextLineDataSource(store / "a")).repeat(2).map(str)
    assert list(dataset.distribute(processes=2)) == list(shuffled(lines).repeat(2))
    assert 2_000_000 < cache_file.stat().st_size <= 4_000_000
    assert other.read_text() == "mine"


@on_http
def test_the_cache_follows_no_link(store, cache_file):
    cache_file.parent.mkdir()
    (other := cache_file.with_name("notes")).write_text("mine")
    cache_file.symlink_to(other)
    assert list(ArrayRecordDataSource(write(store / "a", [b"x"]))) == [b"x"]
    assert other.read_text() == "mine"


@on_s3
def test_no_option_reaches_the_disk(store, cache_file, tmp_path):
    _storage.write_bytes(url := store / "a", b"line")
    assert list(TextLineDataSource(url)) == ["line"]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("*/*"))
    assert url.encode() in stored
    assert b"dummy" not in stored and b"dummy".hex().encode() not in stored
