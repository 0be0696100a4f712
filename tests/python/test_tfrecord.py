"""TFRecord files against TensorFlow, and the cache of their indexes."""

import gzip
import os
import random
import shutil
import struct
import subprocess
import zlib

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import records
from headrace.sources import ArrayRecordDataSource, TFRecordDataSource
from support import run_script, script_command

COMPRESSIONS = ["", "GZIP", "ZLIB"]
ITEMS = [random.Random(i).randbytes(i * 7) for i in range(50)]

each_cached_kind = pytest.mark.parametrize("compression", ["", "GZIP"], ids=["plain", "gzip"])
record_lists = st.lists(
    st.binary(max_size=40) | st.integers(0, 300_000).map(lambda n: random.Random(n).randbytes(n)),
    max_size=8,
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tfrecord"


def write(path, items, compression="", writer=records.TFRecordWriter):
    with writer(str(path), compression) as opened:
        for item in items:
            opened.write(item)
    return path


def read(paths):
    return list(headrace.MapDataset.source(TFRecordDataSource(paths)))


def read_with_tensorflow(path, compression=""):
    return list(tf.compat.v1.io.tf_record_iterator(str(path), compression))


@given(record_lists, st.sampled_from(COMPRESSIONS))
def test_we_read_what_tensorflow_writes(tmp_path, items, compression):
    source = TFRecordDataSource(write(tmp_path / "file", items, compression, tf.io.TFRecordWriter))
    assert len(source) == len(items)
    assert source.__getitems__(range(len(items))[::-1]) == items[::-1]


@given(record_lists, st.sampled_from(COMPRESSIONS))
def test_tensorflow_reads_what_we_write(tmp_path, items, compression):
    assert read_with_tensorflow(write(tmp_path / "file", items, compression), compression) == items


@pytest.mark.parametrize(
    ("compression", "inflate"), [("", bytes), ("gzip", gzip.decompress), ("zlib", zlib.decompress)]
)
def test_our_frames_are_tensorflows_byte_for_byte(tmp_path, compression, inflate):
    items = [*ITEMS, b"ab" * 1_500_000, *ITEMS]
    theirs = write(tmp_path / "theirs", items, "", tf.io.TFRecordWriter).read_bytes()
    assert inflate(write(tmp_path / "ours", items, compression).read_bytes()) == theirs


def test_a_writer_refuses_at_once(tmp_path):
    with pytest.raises(ValueError, match="snappy"):
        records.TFRecordWriter(tmp_path / "file", "snappy")
    with pytest.raises(FileNotFoundError, match="missing"):
        records.TFRecordWriter(tmp_path / "missing" / "file")


@pytest.mark.parametrize("start", [b"\x1f\x8b", b"\x1f\x8b\x08", b"\x78\x9c", b"\x78\x01"])
def test_a_plain_file_that_begins_like_a_compressed_one(tmp_path, start):
    items = [bytes(int.from_bytes(start, "little")), b"second"]
    path = write(tmp_path / "file.gz", items, "", tf.io.TFRecordWriter)
    assert path.read_bytes().startswith(start)
    assert read(path) == items


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_members_are_read_to_the_end_wherever_they_divide(tmp_path, compress):
    plain = write(tmp_path / "plain", ITEMS).read_bytes()
    members = [b"", plain[:5], plain[5:1000], b"", plain[1000:], b""]
    (tmp_path / "joined").write_bytes(b"".join(map(compress, members)))
    assert read(tmp_path / "joined") == ITEMS


def test_junk_after_the_last_member_is_refused(tmp_path):
    path = write(tmp_path / "file", ITEMS, "gzip")
    path.write_bytes(path.read_bytes() + b"junk")
    with pytest.raises(headrace.DataError, match="damaged"):
        read(path)


def test_shuffle_is_global_over_files_of_every_kind(tmp_path):
    paths = [write(tmp_path / f"{i}", ITEMS[i::3], kind) for i, kind in enumerate(COMPRESSIONS)]
    in_memory = headrace.MapDataset.source(ITEMS[0::3] + ITEMS[1::3] + ITEMS[2::3])
    on_disk = headrace.MapDataset.source(TFRecordDataSource(paths))
    assert list(on_disk.shuffle(3).repeat(2)) == list(in_memory.shuffle(3).repeat(2))


@each_cached_kind
def test_an_entry_is_used_again(tmp_path, cache, compression):
    path = write(tmp_path / "file", ITEMS, compression)
    assert read(path) == ITEMS
    (entry,) = cache.iterdir()
    before = entry.stat()
    assert read(path) == ITEMS
    assert (entry.stat().st_ino, entry.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert sorted(os.listdir(tmp_path)) == ["cache", "file"]


@each_cached_kind
def test_an_entry_has_the_documented_layout(tmp_path, cache, compression):
    path = write(tmp_path / "file", [b"a", b"bcd"], compression)
    read(path)
    (entry,) = (entry.read_bytes() for entry in cache.iterdir())
    copy = gzip.decompress(path.read_bytes()) if compression else b""
    assert entry[:-96] == copy + struct.pack("<3I", 0, 17, 36) + bytes(path)
    stat = path.stat()
    assert struct.unpack("<8Q16xQ8s", entry[-96:]) == (
        *(len(copy), 3, 0, len(bytes(path)), bool(compression)),
        *(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, 1, b"hdrindex"),
    )


@each_cached_kind
def test_a_stale_entry_is_rebuilt_even_if_size_and_time_are_kept(tmp_path, compression):
    def write_in_place(items):
        plain = write(tmp_path / "plain", items).read_bytes()
        path.write_bytes(gzip.compress(plain, 0) if compression else plain)
        os.utime(path, (1, 1))

    path = tmp_path / "file"
    for items in (ITEMS, ITEMS[::-1], ITEMS[:7]):
        write_in_place(items)
        assert read(path) == items


@each_cached_kind
def test_an_entry_with_any_damage_is_rebuilt(tmp_path, cache, compression):
    items = [b"one", b"", b"three"]
    path = write(tmp_path / "file", items, compression)
    read(path)
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in range(len(whole))]
    for damaged in [*flipped, *(whole[:size] for size in range(0, len(whole), 11)), whole * 2]:
        entry.write_bytes(damaged)
        assert list(TFRecordDataSource(path)) == items
        assert entry.read_bytes() == whole


def test_an_entry_of_another_file_is_not_believed(tmp_path, cache):
    paths = [write(tmp_path / name, [name.encode()], "gzip") for name in "ab"]
    read(paths)
    one, other = cache.iterdir()
    one.write_bytes(other.read_bytes())
    assert read(paths) == [b"a", b"b"]


@pytest.mark.parametrize("harm", [os.remove, lambda entry: os.truncate(entry, 100)])
def test_the_cache_may_be_harmed_while_it_is_in_use(tmp_path, cache, harm):
    source = TFRecordDataSource(write(tmp_path / "file", ITEMS, "gzip"))
    for _ in range(4):
        for entry in cache.iterdir():
            harm(entry)
        assert list(source) == ITEMS


def test_the_whole_cache_may_be_deleted_while_it_is_in_use(tmp_path, cache):
    source = TFRecordDataSource(write(tmp_path / "file", ITEMS, "gzip"))
    for entry in cache.iterdir():
        os.truncate(entry, 0)  # Or the open descriptor would still serve.
    shutil.rmtree(cache.parent)
    assert list(source) == ITEMS


@pytest.mark.parametrize("locked", ["data", "cache", "cache/tfrecord"])
def test_read_only_folders(tmp_path, locked):
    for name in ("data", locked):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
    for compression in COMPRESSIONS:
        write(tmp_path / "data" / f"file{compression}", [b"a", b"b"], compression)
    (tmp_path / locked).chmod(0o555)
    code = """
        import ctypes, os, sys
        from headrace.sources import TFRecordDataSource
        # Root obeys permissions only once it has given up its capabilities.
        ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
        assert not os.access(sys.argv[2], os.W_OK, effective_ids=True)
        print(list(TFRecordDataSource(sys.argv[1])))
    """
    before = os.listdir(tmp_path / locked)
    result = run_script(code, tmp_path / "data" / "*", tmp_path / locked)
    assert result.stdout.strip() == str([b"a", b"b"] * 3)
    assert os.listdir(tmp_path / locked) == before


def test_a_full_cache_disk_does_not_stop_plain_files(tmp_path, cache):
    code = """
        import resource, sys
        from headrace.sources import TFRecordDataSource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        print(len(list(TFRecordDataSource(sys.argv[1]))))
    """
    assert run_script(code, write(tmp_path / "file", ITEMS)).stdout.strip() == "50"
    assert not list(cache.iterdir())


def test_the_users_cache_is_the_default(tmp_path, monkeypatch):
    path = write(tmp_path / "file", ITEMS)
    monkeypatch.delenv("HEADRACE_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for variable, folder in [("HOME", ".cache/headrace"), ("XDG_CACHE_HOME", "headrace")]:
        monkeypatch.setenv(variable, str(tmp_path / variable))
        assert read(path) == ITEMS
        assert len(os.listdir(tmp_path / variable / folder / "tfrecord")) == 1


def test_processes_may_build_the_same_entries_at_once(tmp_path, cache):
    for i in range(40):
        write(tmp_path / f"shard{i:02}", ITEMS, COMPRESSIONS[i % 3])
    code = """
        import sys, zlib
        from headrace.sources import TFRecordDataSource
        print(flush=True)
        sys.stdin.read()
        print(zlib.crc32(b"".join(TFRecordDataSource(sys.argv[1]))))
    """
    command = script_command(code, tmp_path / "shard*")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as other:
        for process in (one, other):
            process.stdout.readline()
        for process in (one, other):
            process.stdin.close()
        digests = [int(process.stdout.read()) for process in (one, other)]
    assert digests == [zlib.crc32(b"".join(ITEMS * 40))] * 2
    assert len(os.listdir(cache)) == 40


def test_eviction_deletes_only_our_entries_for_files_that_are_gone(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("HEADRACE_MAX_CACHE_BYTES", "250kB")
    items = [bytes(100_000)]
    first, second, third = (write(tmp_path / name, items, "gzip") for name in "abc")
    read(first)
    (first_entry,) = cache.iterdir()
    read(second)
    for stranger in ("notes.txt", "1.headrace-index"):
        (cache / stranger).write_text("somebody else's")
    (cache / "2.headrace-index").mkdir()
    before = set(cache.iterdir())

    with pytest.raises(headrace.DataError, match="HEADRACE_MAX_CACHE_BYTES") as refusal:
        read(third)
    assert refusal.value.path == str(third)
    assert set(cache.iterdir()) == before

    first.unlink()
    assert read(third) == items
    assert before - set(cache.iterdir()) == {first_entry}


def test_real_files(shared_data):
    paths = sorted(shared_data.rglob("*.tfrecord*"))
    assert paths
    for path in paths:
        assert read(path) == read_with_tensorflow(path, "GZIP" if path.suffix == ".gz" else "")
    twins = ArrayRecordDataSource(shared_data / "c4" / "c4-train.array_record@8")
    assert read(shared_data / "c4" / "c4-train.tfrecord@8") == list(twins)
