"""Sources and writers at URLs, against real servers."""

import collections
import errno
import gzip
import io
import itertools
import json
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import tarfile
import threading
import uuid
import zipfile

import hypothesis
import pytest
from hypothesis import strategies as st

import headrace
import stores
import support
from headrace import _storage, records
from headrace.sources import (
    ArrayRecordDataSource,
    ImageFolderDataSource,
    JsonlDataSource,
    TextLineDataSource,
    TFRecordDataSource,
)

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")

on_http = pytest.mark.parametrize("folder", ["http"], indirect=True)
on_s3 = pytest.mark.parametrize("folder", ["s3"], indirect=True)
on_http_and_s3 = pytest.mark.parametrize("folder", ["http", "s3"], indirect=True)


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    with stores.seaweed(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture(scope="module")
def gs_port():
    with stores.gcs_emulator() as port:
        yield port


@pytest.fixture(scope="module")
def http_port(tmp_path_factory):
    with stores.web_server(tmp_path_factory.mktemp("web")) as server:
        yield server.port


@pytest.fixture(params=["http", "s3", "gs", "memory"])
def folder(request):
    if request.param == "memory":
        yield stores.Folder(f"memory://{uuid.uuid4().hex}", {})
        return
    port = request.getfixturevalue(f"{request.param}_port")
    with stores.proxied_folder(request.param, port) as remote:
        yield remote


def some_records(count, size=300, seed=0):
    return [random.Random(f"{seed} {i}").randbytes(size) for i in range(count)]


def write(url, contents, writer=records.ArrayRecordWriter, *options):
    with writer(url, *options) as file:
        for record in contents:
            file.write(record)
    return url


def shuffled(source):
    return headrace.MapDataset.source(source).shuffle(3)


def is_read(request):
    return request.headers.get("Range", "bytes=0-0") != "bytes=0-0"


def test_every_format(folder):
    contents = some_records(40)
    for name, options in [("single", ""), ("grouped", "group_size:7")]:
        url = write(folder / name, contents, records.ArrayRecordWriter, options)
        assert list(shuffled(ArrayRecordDataSource(url))) == list(shuffled(contents))
    assert records.ArrayRecordReader(url).read_all() == contents
    for compression in (None, "gzip"):
        url = write(folder / f"tf-{compression}", contents, records.TFRecordWriter, compression)
        assert list(shuffled(TFRecordDataSource(url))) == list(shuffled(contents))
        assert list(headrace.experimental.TFRecordIterDataset(url)) == contents
    _storage.write_bytes(folder / "a b.jsonl", b'{"n": 1}\n\n{"n": 2}\n')
    _storage.write_bytes(folder / "text.gz", gzip.compress(b"one\r\ntwo"))
    _storage.write_bytes(folder / "empty", b"")
    assert list(JsonlDataSource(folder / "a b.jsonl")) == [{"n": 1}, {"n": 2}]
    assert list(TextLineDataSource([folder / "empty", folder / "text.gz"])) == ["one", "two"]


def test_patterns(folder):
    names = ["p-00000-of-00002", "p-00001-of-00002", "deep/er/p-x", ".p-hidden", "deep/q@2"]
    for name in names:
        _storage.write_bytes(folder / name, f"{name}\nmore".encode())

    def found(pattern):
        source = TextLineDataSource(f"{folder.url}/{pattern}", storage_options=folder.options)
        return list(source)[::2]

    assert found("p@2") == found("*p-*") == found("p-{00000..00001}-of-00002") == names[:2]
    assert found("**/p-*") == [names[2], *names[:2]]
    assert found("*/er/*") == found("deep/er/p-x[0:1]") == [names[2]]
    for missing in ("p@3", "absent", "absent/*", "z*"):
        with pytest.raises(FileNotFoundError, match=folder.url):
            found(missing)
    assert _storage.list_folder(folder / "deep/er") == ["p-x"]
    assert _storage.is_folder(folder / "deep") and not _storage.is_folder(folder / names[0])
    assert _storage.exists(folder / "deep") and not _storage.exists(folder / "absent")
    assert found("deep/q@2") == found("deep/q@*") == ["deep/q@2"]


def test_image_folder_equals_a_local_one(folder, tmp_path):
    names = ["b/2.jpg", "b/10.JPG", "b/a/1.png", "b-c/1.png", "b/.x.jpg", "b/notes.txt", "top.jpg"]
    for name in [*names, "é x/1.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
        _storage.write_bytes(folder / name, name.encode())
    local = ImageFolderDataSource(tmp_path)
    remote = ImageFolderDataSource(folder.url + "/", storage_options=folder.options)
    assert remote.classes == local.classes == ["b", "b-c", "é x"]
    assert list(shuffled(pickle.loads(pickle.dumps(remote)))) == list(shuffled(local))


@on_s3
def test_parquet_stream_and_universal_paths(folder, tmp_path):
    parquet, upath = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("upath")
    import pyarrow

    parquet.write_table(pyarrow.table({"n": range(9)}), tmp_path / "t", row_group_size=4)
    _storage.write_bytes(folder / "t", (tmp_path / "t").read_bytes())
    root = upath.UPath(folder.url, **folder.options)
    assert [row["n"] for row in headrace.experimental.ParquetIterDataset(root / "t")] == [*range(9)]
    write(root / "a", [b"x"])
    source = ArrayRecordDataSource(root / "a*")
    assert list(source) == [b"x"]
    assert "dummy" not in repr(source) + repr(source.paths)


@on_s3
def test_tar_parquet_and_conversion_in_a_bucket(folder):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    parquet.write_table(pyarrow.table({"n": range(9)}), table := io.BytesIO(), row_group_size=4)
    _storage.write_bytes(folder / "t", table.getvalue())
    rows = shuffled(headrace.sources.ParquetDataSource(folder / "t"))
    assert [row["n"] for row in rows] == list(shuffled(range(9)))

    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        member = tarfile.TarInfo("a.txt")
        member.size = 3
        tar.addfile(member, io.BytesIO(b"one"))
    _storage.write_bytes(folder / "a.tar", archive.getvalue())
    assert [x["txt"] for x in shuffled(headrace.sources.TarDataSource(folder / "a.tar"))] == [
        b"one"
    ]

    write(folder / "a.tfrecord", contents := some_records(9), records.TFRecordWriter)
    records.convert(f"{folder.url}/*.tfrecord", f"{folder.url}/out", storage_options=folder.options)
    assert list(ArrayRecordDataSource(folder / "out/*")) == contents


def test_other_names_of_files(tmp_path):
    (tmp_path / "a").write_text("one")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("b.txt", "two")
    paths = [f"file://{tmp_path}/a", f"zip://*.txt::file://{tmp_path}/all.zip"]
    assert list(TextLineDataSource(paths)) == ["one", "two"]
    with pytest.raises(OSError, match="unheard://a/b"):
        TextLineDataSource("unheard://a/b")
    epath = pytest.importorskip("etils.epath")
    assert _storage.as_path(epath.Path("gs://bucket/a")) == "gs://bucket/a"


def test_threads_do_not_mix_up_the_members_of_an_archive(tmp_path):
    lines = [record.hex() for record in some_records(120, 20_000)]
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        for name, part in [("a.txt", lines[:60]), ("b.txt", lines[60:])]:
            (tmp_path / name).write_text("\n".join(part))
            archive.add(tmp_path / name, name)
    source = TextLineDataSource(f"tar://*.txt::file://{tmp_path}/all.tar")
    assert list(shuffled(source).repeat(2)) == list(shuffled(lines).repeat(2))


@on_http_and_s3
def test_odd_names_and_folders(folder):
    url = write(folder / "in/a+b é::c", [b"x"])
    assert list(ArrayRecordDataSource([url, folder / "in/a*::c"])) == [b"x", b"x"]
    with pytest.raises(IsADirectoryError, match=folder.url):
        TextLineDataSource(folder / "in/")


@on_http
def test_a_signed_link_is_sent_as_spelled_and_not_shown(folder):
    query = "?Credential=a%2Fb%3Ac&part=%7E&X-Amz-Signature=hush%2F"
    _storage.write_bytes(folder / f"a{query}", b"line")
    moved = (302, {"Location": folder / f"a{query}"})
    folder.proxy.fault = lambda request: moved if request.path.endswith("/moved") else None
    assert list(TextLineDataSource([folder / f"a{query}", folder / "moved"])) == ["line"] * 2
    assert {path.rpartition("/")[2] for _, path, _ in folder.proxy.requests} == {
        f"a{query}",
        "moved",
    }

    for name, error in [("absent", FileNotFoundError), ("a", headrace.DataError)]:
        url = (folder / f"{name}{query}").replace("://", "://me:hush@")
        with pytest.raises(error, match=f"/{name}[?].*part=%7E") as raised:
            ArrayRecordDataSource(url)
        assert "hush" not in str(raised.value)


@on_s3
def test_an_expired_link_costs_no_record(folder, caplog):
    source = ArrayRecordDataSource(write(folder / "a", [b"x"]))
    folder.proxy.fault = lambda request: 400 if "Signature" in request.path else None
    with caplog.at_level("INFO"):
        assert source[0] == b"x"
    assert "Signature" not in caplog.text


@on_http_and_s3
@pytest.mark.parametrize("coding", ["gzip", "br", "aws-chunked"])
def test_content_encodings(folder, coding):
    _storage.write_bytes(url := folder / "a.gz", gzip.compress(b"one\ntwo"))
    folder.proxy.fault = lambda request: {"Content-Encoding": coding}
    if url.startswith("s3"):
        assert list(TextLineDataSource(url)) == ["one", "two"]
    else:
        with pytest.raises(OSError, match="Content-Encoding"):
            TextLineDataSource(url)


def test_server_without_ranges(tmp_path, caplog):
    contents = some_records(4, 100_000)
    write(tmp_path / "a", contents)
    with stores.web_server(tmp_path, ranges=False) as server:
        url = f"http://{stores.HOST}:{server.port}/a?signature=*"
        assert list(ArrayRecordDataSource(url)) == contents
    assert "ignores range requests" in caplog.text


@on_http
@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_states_at_every_position(folder, slots):
    contents = some_records(12)
    urls = [write(folder / "a", contents[:5]), write(folder / "b", contents[5:])]
    expected = list(shuffled(contents))
    with support.block_size(slots):
        dataset = shuffled(ArrayRecordDataSource(urls)).map(bytes).to_iter_dataset()
        iterator, restored = iter(dataset), iter(dataset)
        for position, record in enumerate(expected):
            restored.set_state(json.loads(json.dumps(iterator.get_state())))
            assert list(restored) == expected[position:]
            assert next(iterator) == record


@pytest.mark.parametrize("cache", ["0", "3MB"])
def test_any_ranges(monkeypatch, cache):
    monkeypatch.setenv("HEADRACE_REMOTE_CACHE_BYTES", cache)
    content = random.Random(0).randbytes(9_000_001)
    _storage.write_bytes(url := f"memory://{uuid.uuid4().hex}", content)
    places = st.integers(0, 40).map(lambda n: n * 2**18) | st.integers(0, len(content))

    @hypothesis.settings(max_examples=25)
    @hypothesis.given(st.lists(st.tuples(places, places), max_size=4), st.booleans())
    def check(ranges, in_order):
        file = _storage.open_binary(url, in_order=in_order)
        assert all(file.read_at(at, size) == content[at : at + size] for at, size in ranges)

    check()


@on_http
def test_neighbours_share_a_request(folder):
    contents = some_records(2000)
    source = ArrayRecordDataSource(write(folder / "a", contents))
    folder.proxy.requests.clear()
    assert source.__getitems__(range(0, 2000, 2)) == contents[::2]
    assert len(folder.proxy.requests) == 1


def hold_until_together(proxy, count):
    """Answers no read until so many wait. The event says that they did."""
    arrivals, together = itertools.count(1), threading.Event()

    def hold(request):
        if is_read(request) and next(arrivals) >= count:
            together.set()
        return 403 if is_read(request) and not together.wait(20) else None

    proxy.fault = hold
    return together


@on_http
@pytest.mark.parametrize("through_python", [False, True])
def test_one_thread_keeps_many_reads_in_flight(folder, through_python):
    contents = some_records(300, 40_000)
    dataset = shuffled(ArrayRecordDataSource(write(folder / "a", contents)))
    dataset = dataset.map(bytes) if through_python else dataset
    together = hold_until_together(folder.proxy, 64)
    folder.proxy.requests.clear()
    assert list(dataset.with_resources(threads=1)) == list(shuffled(contents))
    assert together.is_set()
    assert len(folder.proxy.requests) <= len(contents) + 8  # The first tasks may beat the fetching.


@on_http
def test_shards_open_together(folder):
    for shard in range(20):
        write(folder / f"a-{shard:05d}-of-00020", [bytes([shard])])
    together = hold_until_together(folder.proxy, 20)
    source = ArrayRecordDataSource(folder / "a@20")
    assert together.is_set()
    together = hold_until_together(folder.proxy, 20)
    assert pickle.loads(pickle.dumps(source)).__getitems__(range(20))[19] == b"\x13"
    assert together.is_set()


@on_http_and_s3
@pytest.mark.parametrize("fault", [429, 503, "reset", "cut", "short"])
def test_passing_faults_are_retried(folder, fault):
    attempts = collections.Counter()

    def spoil_first_attempt(request):
        attempts[key := (request.command, request.path, request.headers.get("Range"))] += 1
        applies = is_read(request) or fault not in ("cut", "short")
        return fault if applies and attempts[key] == 1 else None

    url = write(folder / "a", contents := some_records(20, 40_000))
    folder.proxy.fault = spoil_first_attempt
    source = ArrayRecordDataSource(url)
    assert list(shuffled(source)) == list(shuffled(contents))
    assert min(count for key, count in attempts.items() if key[2] not in (None, "bytes=0-0")) > 1


@pytest.mark.parametrize("folder", ["gs"], indirect=True)
def test_gcs_faults_are_retried(folder):
    source = ArrayRecordDataSource(write(folder / "a", [b"x"]))
    faults = iter(["short", 503])
    folder.proxy.fault = lambda request: next(faults, None) if is_read(request) else None
    assert source[0] == b"x"
    assert not list(faults)


@on_http
def test_a_failed_listing_loses_no_file(folder):
    for name in ("a/x", "b/x"):
        _storage.write_bytes(folder / name, b"line")
    faults = iter(["reset", "reset", 503])
    folder.proxy.fault = lambda request: next(faults, None) if "/b/" in request.path else None
    assert len(TextLineDataSource(folder / "*/x")) == 2


@on_http_and_s3
@pytest.mark.parametrize("fault", [503, "reset", "short"])
def test_a_lasting_fault_is_never_skipped(folder, fault, monkeypatch):
    monkeypatch.setenv("HEADRACE_REMOTE_PATIENCE", "0.05")
    source = ArrayRecordDataSource(url := write(folder / "a", some_records(5)))
    folder.proxy.fault = lambda request: fault
    # With no threads, no spoiled request is still in flight for the last read to join.
    by_index = shuffled(range(5)).map(source.__getitem__)
    for dataset in (shuffled(source), by_index.to_iter_dataset(headrace.ReadOptions(0, 0))):
        with pytest.raises(OSError, match=url) as raised:
            next(iter(dataset.skip_errors(max_fraction=1)))
        assert "Signature" not in str(raised.value)
    folder.proxy.fault = lambda request: None
    assert list(source) == some_records(5)


@on_s3
def test_s3_where_links_are_refused(folder):
    url = write(folder / "a", [b"old"])
    folder.proxy.fault = lambda request: 403 if "Signature" in request.path else None
    source = ArrayRecordDataSource(url)
    assert source[0] == b"old"
    assert any("Signature" in path for _, path, _ in folder.proxy.requests)
    write(url, [b"new"])
    with pytest.raises(OSError, match="replaced"):
        source[0]
    with pytest.raises(PermissionError, match=url):
        ArrayRecordDataSource(url, storage_options={"secret": "wrong"})


def test_a_replaced_object_is_an_error(folder):
    _storage.write_bytes(url := folder / "a", b"old\nold\n")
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
def test_no_parquet_row_is_skipped_for_a_fault_of_the_store(folder, monkeypatch):
    monkeypatch.setenv("HEADRACE_REMOTE_PATIENCE", "0.05")
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    def put(number):
        parquet.write_table(pyarrow.table({"n": [number]}), table := io.BytesIO())
        _storage.write_bytes(url, table.getvalue())

    url = folder / "t"
    put(1)
    pickled = pickle.dumps(headrace.sources.ParquetDataSource(url))
    assert pickle.loads(pickled)[0] == {"n": 1}
    for dataset in (
        shuffled(headrace.sources.ParquetDataSource(url)),
        headrace.experimental.ParquetIterDataset(url),
    ):
        folder.proxy.fault = lambda request: 503
        with pytest.raises(OSError, match=url):
            list(dataset.skip_errors(max_fraction=1))
    folder.proxy.fault = lambda request: None
    put(2)
    with pytest.raises(OSError, match=url) as raised:
        list(shuffled(pickle.loads(pickled)).skip_errors(max_fraction=1))
    assert raised.value.errno == errno.ESTALE


def test_an_object_appears_whole_or_not_at_all(folder):
    url = write(folder / "a", [b"old"])
    with pytest.raises(KeyError), records.ArrayRecordWriter(url) as writer:
        writer.write(random.Random(0).randbytes(2 << 20))
        assert list(ArrayRecordDataSource(url)) == [b"old"]
        raise KeyError
    assert list(ArrayRecordDataSource(url)) == [b"old"]
    assert _storage.list_folder(folder / "") == ["a"]


@on_http
def test_an_upload_is_retried_or_raises(folder):
    faults = iter([503, "reset"])
    folder.proxy.fault = lambda request: next(faults, None)
    assert list(ArrayRecordDataSource(write(folder / "a", [b"x"]))) == [b"x"]
    folder.proxy.fault = lambda request: 403
    with pytest.raises(PermissionError, match=folder.url):
        write(folder / "a", [b"x"])


@on_http
@pytest.mark.parametrize("wait", ["open", "index", "iterate", "write"])
def test_waits_answer_ctrl_c(folder, wait):
    source = ArrayRecordDataSource(url := write(folder / "a", [b"x"]))
    waits = {
        "open": lambda: ArrayRecordDataSource(url),
        "index": lambda: source[0],
        "iterate": lambda: list(shuffled(source)),
        "write": lambda: write(folder / "b", [b"x"]),
    }
    first, interrupted = threading.Lock(), threading.Event()

    def interrupt(request):
        if first.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        interrupted.wait()

    folder.proxy.fault = interrupt
    with pytest.raises(KeyboardInterrupt):
        waits[wait]()
    interrupted.set()
    assert source[0] == b"x"


def _read_all(source, expected):
    assert list(shuffled(source)) == expected


@on_http_and_s3
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_and_forks(folder):
    contents = some_records(30, 40_000)
    source = ArrayRecordDataSource(write(folder / "a", contents))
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
def test_a_child_that_exits_spares_its_parents_requests(folder):
    _storage.write_bytes(url := folder / "a", b"one\ntwo\n")
    reading, child_gone = threading.Event(), threading.Event()

    def conduct(request):
        if request.headers["Range"] == "bytes=4-7":
            reading.set()
            child_gone.wait()
        elif request.path.endswith("await-read"):
            reading.wait()
        elif request.path.endswith("child-gone"):
            child_gone.set()

    folder.proxy.fault = conduct
    subprocess.run([sys.executable, "-c", _FORK_IN_MID_READ, url], check=True, timeout=120)
    assert [span for *_, span in folder.proxy.requests].count("bytes=4-7") == 1


@pytest.fixture
def cache_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("HEADRACE_REMOTE_CACHE_BYTES", "4MB")
    return tmp_path / "remote" / "blocks-v1.headrace-cache"


@on_http
def test_the_cache_is_used_and_checked(folder, cache_file):
    def requests_to_read(contents):
        folder.proxy.requests.clear()
        assert list(shuffled(ArrayRecordDataSource(folder / "a"))) == list(shuffled(contents))
        return len(folder.proxy.requests)

    write(folder / "a", contents := some_records(20, 50_000))
    assert requests_to_read(contents) > 1
    assert requests_to_read(contents) == 1  # For the version.
    cache_file.write_bytes(cache_file.read_bytes().replace(contents[7][:64], bytes(64)))
    assert requests_to_read(contents) > 1
    assert requests_to_read(contents) == 1
    os.truncate(cache_file, 100_000)
    assert requests_to_read(contents) > 1
    write(folder / "a", contents := some_records(20, 50_000, seed=1))
    assert requests_to_read(contents) > 1


@on_http
def test_processes_share_a_cache_that_is_too_small(folder, cache_file):
    cache_file.parent.mkdir()
    (other := cache_file.with_name("notes")).write_text("mine")
    lines = [record.hex() for record in some_records(120, 30_000)]  # Text has no checksums.
    _storage.write_bytes(folder / "a", "\n".join(lines).encode())
    dataset = shuffled(TextLineDataSource(folder / "a")).repeat(2).map(str)
    assert list(dataset.distribute(processes=2)) == list(shuffled(lines).repeat(2))
    assert 2_000_000 < cache_file.stat().st_size <= 4_000_000
    assert other.read_text() == "mine"


@on_http
def test_the_cache_follows_no_link(folder, cache_file):
    cache_file.parent.mkdir()
    (other := cache_file.with_name("notes")).write_text("mine")
    cache_file.symlink_to(other)
    assert list(ArrayRecordDataSource(write(folder / "a", [b"x"]))) == [b"x"]
    assert other.read_text() == "mine"


@on_s3
def test_no_option_reaches_the_disk(folder, cache_file, tmp_path):
    _storage.write_bytes(url := folder / "a", b"line")
    assert list(TextLineDataSource(url)) == ["line"]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("*/*"))
    assert url.encode() in stored
    assert b"dummy" not in stored and b"dummy".hex().encode() not in stored
