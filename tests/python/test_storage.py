"""Sources and writers at URLs, against real servers."""

import gzip
import io
import itertools
import json
import pickle
import random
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
from storage_support import is_read, on_http, on_http_and_s3, on_s3, shuffled, some_records, write

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")


def test_every_format(store):
    contents = some_records(40)
    for name, options in [("single", ""), ("grouped", "group_size:7")]:
        url = write(store / name, contents, records.ArrayRecordWriter, options)
        assert list(shuffled(ArrayRecordDataSource(url))) == list(shuffled(contents))
    assert records.ArrayRecordReader(url).read_all() == contents
    for compression in (None, "gzip"):
        url = write(store / f"tf-{compression}", contents, records.TFRecordWriter, compression)
        assert list(shuffled(TFRecordDataSource(url))) == list(shuffled(contents))
        assert list(headrace.experimental.TFRecordIterDataset(url)) == contents
    _storage.write_bytes(store / "a b.jsonl", b'{"n": 1}\n\n{"n": 2}\n')
    _storage.write_bytes(store / "text.gz", gzip.compress(b"one\r\ntwo"))
    _storage.write_bytes(store / "empty", b"")
    assert list(JsonlDataSource(store / "a b.jsonl")) == [{"n": 1}, {"n": 2}]
    assert list(TextLineDataSource([store / "empty", store / "text.gz"])) == ["one", "two"]


def test_patterns(store):
    names = ["p-00000-of-00002", "p-00001-of-00002", "deep/er/p-x", ".p-hidden", "deep/q@2"]
    for name in names:
        _storage.write_bytes(store / name, f"{name}\nmore".encode())

    def found(pattern):
        source = TextLineDataSource(f"{store.url}/{pattern}", storage_options=store.options)
        return list(source)[::2]

    assert found("p@2") == found("*p-*") == found("p-{00000..00001}-of-00002") == names[:2]
    assert found("**/p-*") == [names[2], *names[:2]]
    assert found("*/er/*") == found("deep/er/p-x[0:1]") == [names[2]]
    for missing in ("p@3", "absent", "absent/*", "z*"):
        with pytest.raises(FileNotFoundError, match=store.url):
            found(missing)
    assert _storage.list_folder(store / "deep/er") == ["p-x"]
    assert _storage.is_folder(store / "deep") and not _storage.is_folder(store / names[0])
    assert _storage.exists(store / "deep") and not _storage.exists(store / "absent")
    assert found("deep/q@2") == found("deep/q@*") == ["deep/q@2"]


def test_image_folder_equals_a_local_one(store, tmp_path):
    names = ["b/2.jpg", "b/10.JPG", "b/a/1.png", "b-c/1.png", "b/.x.jpg", "b/notes.txt", "top.jpg"]
    for name in [*names, "é x/1.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
        _storage.write_bytes(store / name, name.encode())
    local = ImageFolderDataSource(tmp_path)
    remote = ImageFolderDataSource(store.url + "/", storage_options=store.options)
    assert remote.classes == local.classes == ["b", "b-c", "é x"]
    assert list(shuffled(pickle.loads(pickle.dumps(remote)))) == list(shuffled(local))


@on_s3
def test_parquet_stream_and_universal_paths(store, tmp_path):
    parquet, upath = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("upath")
    import pyarrow

    parquet.write_table(pyarrow.table({"n": range(9)}), tmp_path / "t", row_group_size=4)
    _storage.write_bytes(store / "t", (tmp_path / "t").read_bytes())
    root = upath.UPath(store.url, **store.options)
    assert [row["n"] for row in headrace.experimental.ParquetIterDataset(root / "t")] == [*range(9)]
    write(root / "a", [b"x"])
    source = ArrayRecordDataSource(root / "a*")
    assert list(source) == [b"x"]
    assert "dummy" not in repr(source) + repr(source.paths)


@on_s3
def test_tar_parquet_and_conversion_in_a_bucket(store):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    parquet.write_table(pyarrow.table({"n": range(9)}), table := io.BytesIO(), row_group_size=4)
    _storage.write_bytes(store / "t", table.getvalue())
    rows = shuffled(headrace.sources.ParquetDataSource(store / "t"))
    assert [row["n"] for row in rows] == list(shuffled(range(9)))

    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        member = tarfile.TarInfo("a.txt")
        member.size = 3
        tar.addfile(member, io.BytesIO(b"one"))
    _storage.write_bytes(store / "a.tar", archive.getvalue())
    assert [x["txt"] for x in shuffled(headrace.sources.TarDataSource(store / "a.tar"))] == [b"one"]

    write(store / "a.tfrecord", contents := some_records(9), records.TFRecordWriter)
    records.convert(f"{store.url}/*.tfrecord", f"{store.url}/out", storage_options=store.options)
    assert list(ArrayRecordDataSource(store / "out/*")) == contents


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
def test_odd_names_and_folders(store):
    url = write(store / "in/a+b é::c", [b"x"])
    assert list(ArrayRecordDataSource([url, store / "in/a*::c"])) == [b"x", b"x"]
    with pytest.raises(IsADirectoryError, match=store.url):
        TextLineDataSource(store / "in/")


@on_http
def test_a_signed_link_is_sent_as_spelled_and_not_shown(store):
    query = "?Credential=a%2Fb%3Ac&part=%7E&X-Amz-Signature=hush%2F"
    _storage.write_bytes(store / f"a{query}", b"line")
    moved = (302, {"Location": store / f"a{query}"})
    store.proxy.fault = lambda request: moved if request.path.endswith("/moved") else None
    assert list(TextLineDataSource([store / f"a{query}", store / "moved"])) == ["line"] * 2
    assert {path.rpartition("/")[2] for _, path, _ in store.proxy.requests} == {
        f"a{query}",
        "moved",
    }

    for name, error in [("absent", FileNotFoundError), ("a", headrace.DataError)]:
        url = (store / f"{name}{query}").replace("://", "://me:hush@")
        with pytest.raises(error, match=f"/{name}[?].*part=%7E") as raised:
            ArrayRecordDataSource(url)
        assert "hush" not in str(raised.value)


@on_s3
def test_an_expired_link_costs_no_record(store, caplog):
    source = ArrayRecordDataSource(write(store / "a", [b"x"]))
    store.proxy.fault = lambda request: 400 if "Signature" in request.path else None
    with caplog.at_level("INFO"):
        assert source[0] == b"x"
    assert "Signature" not in caplog.text


@on_http_and_s3
@pytest.mark.parametrize("coding", ["gzip", "br", "aws-chunked"])
def test_content_encodings(store, coding):
    _storage.write_bytes(url := store / "a.gz", gzip.compress(b"one\ntwo"))
    store.proxy.fault = lambda request: {"Content-Encoding": coding}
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
def test_states_at_every_position(store, slots):
    contents = some_records(12)
    urls = [write(store / "a", contents[:5]), write(store / "b", contents[5:])]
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
def test_neighbours_share_a_request(store):
    contents = some_records(2000)
    source = ArrayRecordDataSource(write(store / "a", contents))
    store.proxy.requests.clear()
    assert source.__getitems__(range(0, 2000, 2)) == contents[::2]
    assert len(store.proxy.requests) == 1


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
def test_one_thread_keeps_many_reads_in_flight(store, through_python):
    contents = some_records(300, 40_000)
    dataset = shuffled(ArrayRecordDataSource(write(store / "a", contents)))
    dataset = dataset.map(bytes) if through_python else dataset
    together = hold_until_together(store.proxy, 64)
    store.proxy.requests.clear()
    assert list(dataset.with_resources(threads=1)) == list(shuffled(contents))
    assert together.is_set()
    assert len(store.proxy.requests) <= len(contents) + 8  # The first tasks may beat the fetching.


@on_http
def test_shards_open_together(store):
    for shard in range(20):
        write(store / f"a-{shard:05d}-of-00020", [bytes([shard])])
    together = hold_until_together(store.proxy, 20)
    source = ArrayRecordDataSource(store / "a@20")
    assert together.is_set()
    together = hold_until_together(store.proxy, 20)
    assert pickle.loads(pickle.dumps(source)).__getitems__(range(20))[19] == b"\x13"
    assert together.is_set()
