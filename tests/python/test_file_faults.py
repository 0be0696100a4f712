"""Damaged, changing, huge and countless files; limits; writers that fail."""

import contextlib
import dataclasses
import gzip
import os
import pickle
import random
import resource
import shutil
import signal
import struct
import zlib

import pytest

import headrace
from headrace import DataError, records
from headrace.sources import ArrayRecordDataSource, TFRecordDataSource
from support import block_size, run_script

BLOCK = 65536


@dataclasses.dataclass(frozen=True)
class Kind:
    source: type
    writer: type
    options: str

    def write(self, path, items):
        with self.writer(path, self.options) as writer:
            for item in items:
                writer.write(item)
        return path

    def dataset(self, paths):
        return headrace.MapDataset.source(self.source(paths))


def array_record(options):
    return Kind(ArrayRecordDataSource, records.ArrayRecordWriter, options)


def tfrecord(compression):
    return Kind(TFRecordDataSource, records.TFRecordWriter, compression)


def each(*kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda k: f"{k.source.__name__}:{k.options}")


ARRAY_RECORDS = list(map(array_record, ["uncompressed", "zstd", "brotli,group_size:3"]))
TFRECORDS = list(map(tfrecord, ["", "gzip", "zlib"]))
each_kind = each(*ARRAY_RECORDS, *TFRECORDS)
each_format = each(ARRAY_RECORDS[0], TFRECORDS[0])


def noise(seed, count, size):
    rng = random.Random(seed)
    return [rng.randbytes(size) for _ in range(count)]


def flip(path, offset, mask=0x40):
    with open(path, "r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ mask]), offset)


def failures_of(kind, path, items):
    """The errors of reading each record. Whatever is read must be right."""
    try:
        source = kind.source(path)
    except DataError as error:
        assert error.path == str(path) and error.path in str(error)
        return [error]
    assert len(source) == len(items)
    failures = []
    for number, item in enumerate(items):
        try:
            assert source[number] == item
        except DataError as error:
            assert (error.path, error.record) == (str(path), number)
            failures.append(error)
    return failures


@each(*ARRAY_RECORDS, array_record("snappy"), *TFRECORDS)
def test_any_changed_byte_is_noticed_or_harmless(tmp_path, kind):
    items = [b"first", b"", b"third" * 4, b"4"]
    path = kind.write(tmp_path / "file", items)
    content = path.read_bytes()
    # The zeros that pad an ArrayRecord file are sampled.
    offsets = [i for i in range(len(content)) if i % BLOCK < 600 or i % 5000 == 0]
    harmless = []
    for offset in offsets:
        flip(path, offset, 1 << offset % 8)
        if not failures_of(kind, path, items):
            harmless.append(offset)
        flip(path, offset, 1 << offset % 8)
    assert not failures_of(kind, path, items)
    # No checksum covers gzip's time and system, or the bits after the last of a stream.
    assert len(harmless) <= {"zlib": 2, "gzip": 8}.get(kind.options, 0)


@each(*ARRAY_RECORDS)
def test_a_changed_block_header_within_a_record(tmp_path, kind):
    items = noise(0, 1, BLOCK + 100)
    path = kind.write(tmp_path / "file", items)
    for offset in range(BLOCK - 1, BLOCK + 25):
        flip(path, offset)
        assert failures_of(kind, path, items)
        flip(path, offset)


@each_kind
def test_a_file_cut_anywhere(tmp_path, kind):
    items = noise(0, 3, 20 if kind.source is TFRecordDataSource else 50_000)
    path = kind.write(tmp_path / "file", items)
    for size in reversed(range(1, path.stat().st_size)):
        if size > 200 and size % BLOCK not in (0, 1, 24, 64, 5000, BLOCK - 1):
            continue
        os.truncate(path, size)
        if kind.options == "" and size % 36 == 0:
            # The format has no end mark, so this is a whole file.
            assert list(kind.source(path)) == items[: size // 36]
            continue
        with pytest.raises(DataError, match="cut") as error:
            kind.source(path)
        assert error.value.path == str(path)
        assert kind.options != "" or error.value.record == size // 36


@each_format
def test_other_formats(tmp_path, kind):
    other, name = (
        (TFRECORDS[0], "a TFRecord")
        if kind.source is ArrayRecordDataSource
        else (ARRAY_RECORDS[0], "an ArrayRecord")
    )
    path = other.write(tmp_path / "file", [b"a"])
    with pytest.raises(DataError, match=f"looks like {name}"):
        kind.source(path)
    text = b"name,label\n" * 20_000
    for content in (text, gzip.compress(text), zlib.compress(b"a"), bytes(2 * BLOCK), b"\xff" * 99):
        path.write_bytes(content)
        with pytest.raises(DataError) as error:
            kind.source(path)
        assert error.value.path == str(path)


@each_format
@pytest.mark.parametrize("slots", [0, 1, 7])
def test_a_damaged_record_raises_in_its_turn_and_spares_the_others(tmp_path, kind, slots):
    items = noise(0, 40, 100)
    paths = [kind.write(tmp_path / "a", items[:20]), kind.write(tmp_path / "b", items[20:])]
    flip(paths[1], paths[1].read_bytes().index(items[25]) + 50)
    dataset = kind.dataset(paths)
    with block_size(slots):
        iterator = iter(dataset)
    assert [next(iterator) for _ in range(25)] == items[:25]
    for read in (iterator.__next__, lambda: dataset[25], lambda: list(dataset.shuffle(1).batch(8))):
        with pytest.raises(DataError, match=r"checksum|hash") as caught:
            read()
        for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
            assert (error.path, error.record) == (str(paths[1]), 5)
            assert error.path in str(error) and "record 5" in str(error)
    assert list(dataset[26:]) == items[26:]
    with pytest.raises(DataError) as caught:
        kind.source(paths).__getitems__([39, 0, 25, 24])
    assert caught.value.record == 5


def overwrite(path, other):
    with open(path, "r+b") as file:
        file.write(other.read_bytes())


def remake(path, other):
    path.unlink()
    shutil.copyfile(other, path)  # Most likely with the same inode number.


def keeping_times(change):
    def changed(path, other):
        before = path.stat()
        change(path, other)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    return changed


CHANGES = {
    "emptied": lambda path, other: os.truncate(path, 0),
    "halved": lambda path, other: os.truncate(path, path.stat().st_size // 2),
    "overwritten": overwrite,
    "overwritten with its old time": keeping_times(overwrite),
    "replaced": lambda path, other: other.replace(path),
    "replaced with its old time": keeping_times(lambda path, other: other.replace(path)),
    "remade with its old time": keeping_times(remake),
    "removed": lambda path, other: path.unlink(),
}


@each_kind
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_while_it_is_read(tmp_path, kind, change):
    items = noise(0, 300, 1000)
    path, other = kind.write(tmp_path / "a", items), kind.write(tmp_path / "b", noise(1, 300, 1000))
    iterator = iter(kind.dataset(path).with_resources(memory="20kB"))
    seen = [next(iterator)]
    CHANGES[change](path, other)
    try:
        seen.extend(iterator)
    except DataError as error:
        assert (error.path, error.record) == (str(path), len(seen))
        assert seen == items[: len(seen)]
    else:
        assert seen == items


def give_up_descriptors(kind, folder):
    """Makes the sources close the files that they hold open, by opening more than may be kept."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    filler = kind.write(folder / "filler", [b""])
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        kind.source([filler] * 200)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@each_format
@pytest.mark.parametrize(
    "change", ["overwritten", "replaced", "replaced with its old time", "remade with its old time"]
)
def test_a_small_change_to_a_file_that_has_to_be_opened_again(tmp_path, kind, change):
    items = noise(0, 300, 1000)
    path = kind.write(tmp_path / "a", items)
    source = kind.source(path)
    other = kind.write(tmp_path / "b", [*items[:-1], bytes(1000)])
    give_up_descriptors(kind, tmp_path)
    CHANGES[change](path, other)
    for _ in range(2):
        with pytest.raises(DataError, match="changed or replaced") as error:
            source[299]
        assert (error.value.path, error.value.record) == (str(path), 299)


@each_kind
def test_chmod_link_and_rename_do_not_end_a_run(tmp_path, kind):
    items = noise(0, 30, 1000)
    path = kind.write(tmp_path / "a", items)
    source = kind.source(path)
    path.chmod(0o400)
    os.link(path, tmp_path / "link")
    give_up_descriptors(kind, tmp_path)
    assert list(source) == items
    path.rename(tmp_path / "moved")
    assert list(source) == items


def test_a_sparse_tfrecord_over_4_gib(tmp_path):
    kind, size, count = TFRECORDS[0], 16 << 20, 260
    frame = kind.write(tmp_path / "zeros", [bytes(size)]).read_bytes()
    last = kind.write(tmp_path / "last", [b"last"]).read_bytes()
    with open(tmp_path / "huge", "wb") as file:
        for _ in range(count):
            file.write(frame[:12])
            file.seek(size, os.SEEK_CUR)
            file.write(frame[-4:])
        file.write(last)
    for _ in ("scanned", "from the cache"):
        source = kind.source(tmp_path / "huge")
        assert (len(source), source[count]) == (count + 1, b"last")
        assert source.__getitems__([255, 256]) == [bytes(size)] * 2


@pytest.mark.skipif("HEADRACE_TEST_HUGE" not in os.environ, reason="writes 4 GiB")
def test_an_array_record_over_4_gib(tmp_path):
    from array_record.python.array_record_module import ArrayRecordReader

    def record(number):
        return struct.pack("<Q", number) * (1 << 17)

    path = ARRAY_RECORDS[0].write(tmp_path / "huge", map(record, range(4200)))
    try:
        picks = [4199, 0, *range(4090, 4100)]
        assert ArrayRecordDataSource(path).__getitems__(picks) == list(map(record, picks))
        assert ArrayRecordReader(str(path)).read(picks) == list(map(record, picks))
    finally:
        path.unlink()


@each_format
def test_5000_shards_with_256_descriptors(tmp_path, kind):
    # Links to seven files spare the disk, and still put each shard's own records at stake.
    for i in range(5000):
        if i < 7:
            kind.write(tmp_path / f"{i:04}", [b"%d" % (2 * i), b"%d" % (2 * i + 1)])
        else:
            os.link(tmp_path / f"{i % 7:04}", tmp_path / f"{i:04}")
    code = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        import headrace
        source = getattr(headrace.sources, sys.argv[1])(sys.argv[2])
        expected = [i % 14 for i in headrace.MapDataset.range(10_000).shuffle(1)]
        print(list(headrace.MapDataset.source(source).shuffle(1).map(int)) == expected)
        own_files = [open(sys.executable, "rb") for _ in range(100)]
    """
    cache = tmp_path / "cache"
    result = run_script(code, kind.source.__name__, tmp_path / "*", HEADRACE_CACHE_DIR=str(cache))
    assert result.stdout.strip() == "True"


@each_kind
def test_the_limit_on_records(tmp_path, kind, monkeypatch):
    items = [b"small", bytes(1001)]
    path = kind.write(tmp_path / "file", items)
    monkeypatch.setenv("HEADRACE_MAX_RECORD_BYTES", "1kB")
    with pytest.raises(DataError, match="HEADRACE_MAX_RECORD_BYTES") as error:
        kind.source(path).__getitems__([0, 0, 1])
    assert (error.value.path, error.value.record) == (str(path), 1)
    monkeypatch.setenv("HEADRACE_MAX_RECORD_BYTES", "1001")
    assert list(kind.source(path)) == items
    monkeypatch.setenv("HEADRACE_MAX_RECORD_BYTES", "plenty")
    with pytest.raises(ValueError, match="HEADRACE_MAX_RECORD_BYTES"):
        kind.source(path)


def test_the_limit_on_chunks_holds_before_memory_is_taken(tmp_path):
    path = array_record("zstd:1,group_size:100").write(tmp_path / "file", [bytes(1 << 20)] * 100)
    code = """
        import headrace, re, sys
        def peak_kib():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = peak_kib()
        try:
            headrace.sources.ArrayRecordDataSource(sys.argv[1])[0]
        except headrace.DataError as error:
            print(peak_kib() - before < 20_000, error)
    """
    output = run_script(code, path, HEADRACE_MAX_CHUNK_BYTES="50MiB").stdout
    assert output.startswith("True") and "HEADRACE_MAX_CHUNK_BYTES" in output


WRITE = """
    import os, random, resource, sys
    from headrace import records
    name, options, path, fate = sys.argv[1:]
    if fate != "killed":
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(fate), int(fate)))
    writer = getattr(records, name)(path, options)
    def write():
        for _ in range(60):
            writer.write(random.Random(0).randbytes(100_000))
        if fate == "killed":
            os.kill(os.getpid(), 9)
    for step in (write, writer.close):
        try:
            step()
        except OSError as error:
            print(error)
"""


@each(*ARRAY_RECORDS[:1], *TFRECORDS[:2])
@pytest.mark.parametrize("fate", ["killed", "1000", "5900000"])
def test_a_writer_that_is_killed_or_runs_out_of_disk(tmp_path, kind, fate):
    path = kind.write(tmp_path / "file", [b"before"])
    status = -signal.SIGKILL if fate == "killed" else 0
    result = run_script(WRITE, kind.writer.__name__, kind.options, path, fate, status=status)
    assert fate == "killed" or f"File too large: '{path}'" in result.stdout
    assert list(kind.source(tmp_path / "*")) == [b"before"]


@each_format
def test_a_with_block_that_raises_writes_nothing(tmp_path, kind):
    path = kind.write(tmp_path / "old", [b"before"])
    for name in ("old", "new"):
        with contextlib.suppress(KeyError), kind.writer(tmp_path / name) as writer:
            writer.write(b"after")
            raise KeyError
    assert (os.listdir(tmp_path), list(kind.source(path))) == (["old"], [b"before"])


@each_format
def test_writing_keeps_links_and_permissions(tmp_path, kind):
    path = kind.write(tmp_path / "file", [b"before"])
    path.chmod(0o640)
    (tmp_path / "link").symlink_to(path)
    kind.write(tmp_path / "link", [b"after"])
    assert (list(kind.source(path)), path.stat().st_mode & 0o777) == ([b"after"], 0o640)
