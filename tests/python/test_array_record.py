"""ArrayRecord files, against the array-record package."""

import gc
import random
import struct
import threading

import numpy as np
import pytest
from array_record.python import array_record_module as upstream
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import records
from headrace.sources import ArrayRecordDataSource
from support import write_array_record

CODECS = ["uncompressed", "zstd", "brotli:2", "snappy"]
BLOCK = 65536


def write_upstream(path, items, options=""):
    writer = upstream.ArrayRecordWriter(str(path), options)
    for item in items:
        writer.write(item)
    writer.close()
    return str(path)


def assert_we_read(path, items):
    assert records.ArrayRecordReader(path).read_all() == items
    source = ArrayRecordDataSource(path)
    assert len(source) == len(items)
    if items:
        picks = random.Random(0).choices(range(len(items)), k=20)
        assert source.__getitems__(picks) == [items[i] for i in picks]
        assert list(headrace.MapDataset.source(source)) == items


def assert_upstream_reads(path, items):
    reader = upstream.ArrayRecordReader(path)
    assert reader.read_all() == items
    picks = random.Random(0).choices(range(len(items)), k=5) if items else []
    assert reader.read(picks) == [items[i] for i in picks]
    reader.close()


def varint(number):
    groups = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def tagged(number, wire_type, value=b""):
    return varint(number << 3 | wire_type) + value


def message_of(nested):
    numbers = st.integers(1, 4) | st.integers(1, 2**29 - 1)
    field = st.one_of(
        st.builds(lambda n, v: tagged(n, 0, varint(v)), numbers, st.integers(0, 2**64 - 1)),
        st.builds(tagged, numbers, st.just(1), st.binary(min_size=8, max_size=8)),
        st.builds(tagged, numbers, st.just(5), st.binary(min_size=4, max_size=4)),
        st.builds(lambda n, v: tagged(n, 2, varint(len(v)) + v), numbers, nested | st.binary()),
        st.builds(lambda n, v: tagged(n, 3, v) + tagged(n, 4), numbers, nested),
    )
    return st.lists(field, max_size=5).map(b"".join)


messages = st.recursive(st.just(b""), message_of, max_leaves=8)
long_records = st.builds(
    lambda seed, size, repeats: random.Random(seed).randbytes(size // repeats) * repeats,
    st.integers(0, 9),
    st.integers(0, 3 * BLOCK),
    st.sampled_from([1, 500]),
)
record_lists = st.lists(st.binary(max_size=40) | long_records, max_size=12)
writer_options = st.builds(
    "group_size:{},{},pad_to_block_boundary:{}".format,
    st.sampled_from([1, 1, 2, 5, 70_000]),
    st.sampled_from(
        [*CODECS, "zstd:-5", "zstd:9,window_log:10", "brotli:0,window_log:26", "snappy:2"]
    ),
    st.sampled_from(["false", "true"]),
)


@given(record_lists, writer_options)
def test_we_read_what_upstream_writes(tmp_path, items, options):
    assert_we_read(write_upstream(tmp_path / "file", items, options), items)


@given(record_lists, writer_options)
def test_upstream_reads_what_we_write(tmp_path, items, options):
    assert_upstream_reads(write_array_record(tmp_path / "file", items, options), items)


@given(
    st.lists(messages | st.binary(max_size=30), max_size=12),
    writer_options,
    st.sampled_from(["auto", "1", "1M"]),
)
def test_we_read_transposed_files(tmp_path, items, options, bucket_size):
    options += f",transpose,transpose_bucket_size:{bucket_size}"
    assert_we_read(write_upstream(tmp_path / "file", items, options), items)


@pytest.mark.parametrize("codec", CODECS)
def test_we_read_transposed_files_with_many_states(tmp_path, codec):
    rng = random.Random(1)
    items = [
        b"".join(
            tagged(rng.randrange(1, 600), 0, varint(rng.getrandbits(rng.randrange(1, 65))))
            for _ in range(rng.randrange(30))
        )
        for _ in range(600)
    ]
    deep = b"\x08\x01"
    for _ in range(300):
        deep = tagged(1, 2, varint(len(deep)) + deep)
    items += [deep, b"\x08\x80\x00", rng.randbytes(200_000), b"\x08\x01" * 100_000]
    path = write_upstream(tmp_path / "file", items, f"group_size:400,transpose,{codec}")
    assert_we_read(path, items)


@pytest.mark.parametrize("options", ["zstd", "brotli:1", "zstd,transpose"])
def test_chunks_with_more_records_than_bytes(tmp_path, options):
    items = [b""] * 70_000 + [b"last"]
    options += ",group_size:65480"
    theirs = write_upstream(tmp_path / "theirs", items, options)
    assert records.ArrayRecordReader(theirs).read_all() == items
    ours = write_array_record(tmp_path / "ours", items, options)
    assert upstream.ArrayRecordReader(ours).read_all() == items


@pytest.mark.parametrize("padding", ["false", "true"])
def test_uncompressed_files_are_identical_around_a_block_boundary(tmp_path, padding):
    options = f"group_size:1,uncompressed,pad_to_block_boundary:{padding}"
    for size in range(BLOCK - 64 - 45 - 45, BLOCK - 64 - 45 + 5):
        items = [struct.pack("<I", size).ljust(size, b"x"), b"next"]
        write_array_record(tmp_path / "ours", items, options)
        theirs = write_upstream(tmp_path / "theirs", items, options)
        assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes(), size
        assert records.ArrayRecordReader(theirs).read_all() == items


@pytest.mark.parametrize("group_size", [1, 7])
def test_order_holds_when_the_writer_compresses_in_several_rounds(tmp_path, group_size):
    rng = random.Random(2)
    items = [rng.randbytes(rng.randrange(4000)) for _ in range(5000)]
    path = write_array_record(tmp_path / "file", items, f"group_size:{group_size}")
    assert_upstream_reads(path, items)


@pytest.mark.parametrize(
    "options",
    [
        *["", "default", ",,", "default,group_size:3", "brotli", "snappy:2", "uncompressed"],
        *["zstd:22,window_log:12", "window_log:auto", "brotli,window_log:auto", "zstd:-131072"],
        *["pad_to_block_boundary", "max_parallelism:4", "max_parallelism:auto"],
        *["saturation_delay_ms:5", "transpose:false", "transpose_bucket_size:1.5K"],
    ],
)
def test_stored_options_are_upstreams(tmp_path, options):
    ours = write_array_record(tmp_path / "ours", [b"a"], options)
    theirs = write_upstream(tmp_path / "theirs", [b"a"], options)
    expected = upstream.ArrayRecordReader(theirs).writer_options_string()
    assert upstream.ArrayRecordReader(ours).writer_options_string() == expected
    assert records.ArrayRecordReader(theirs).writer_options_string() == expected


@pytest.mark.parametrize(
    "options",
    [
        *["nonsense", "group_size:0", "group_size:x", "group_size:1,group_size:2", " zstd"],
        *["zstd,brotli", "zstd:23", "brotli:12", "snappy:3", "snappy,window_log:20"],
        *["window_log:9", "transpose:yes", "transpose_bucket_size:16MB", "max_parallelism:0"],
    ],
)
@pytest.mark.parametrize("module", [upstream, records], ids=["upstream", "headrace"])
def test_bad_writer_options_raise_at_once(tmp_path, module, options):
    with pytest.raises(ValueError):
        module.ArrayRecordWriter(str(tmp_path / "file"), options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("module", [upstream, records], ids=["upstream", "headrace"])
class TestBothPackages:
    """Each test passes with array-record, and so shows what programs may rely on."""

    items = tuple(b"record %d" % i for i in range(10))

    @pytest.fixture
    def path(self, tmp_path):
        return write_upstream(tmp_path / "file", self.items, "group_size:3")

    def test_cursor(self, module, path):
        reader = module.ArrayRecordReader(path)
        assert (reader.ok(), reader.is_open(), reader.num_records()) == (True, True, 10)
        assert [reader.read(), reader.read(), reader.record_index()] == [*self.items[:2], 2]
        reader.seek(9)
        assert reader.read_all()[0] == reader.read([0])[0] == reader.read(0, 1)[0]
        assert reader.read() == self.items[9]
        with pytest.raises(IndexError):
            reader.read()
        reader.seek(1000)
        assert reader.record_index() == 10

    @pytest.mark.parametrize("indices", [[], [9, 0, 9], (3, 2), range(2, 9, 3), np.array([5, 1])])
    def test_indices(self, module, path, indices):
        assert module.ArrayRecordReader(path).read(indices) == [self.items[i] for i in indices]

    @pytest.mark.parametrize(("begin", "end"), [(0, 10), (2, 7), (-4, -1), (-10, 3)])
    def test_ranges(self, module, path, begin, end):
        assert module.ArrayRecordReader(path).read(begin, end) == list(self.items[begin:end])

    @pytest.mark.parametrize(
        ("arguments", "error"),
        [
            (([10],), RuntimeError),
            (([-1],), TypeError),
            ((3,), TypeError),
            ((0, 1, 2), TypeError),
            ((3, 3), IndexError),
            ((5, 2), IndexError),
            ((0, 11), IndexError),
            ((-11, 2), IndexError),
        ],
    )
    def test_bad_reads_leave_the_reader_usable(self, module, path, arguments, error):
        reader = module.ArrayRecordReader(path)
        with pytest.raises(error):
            reader.read(*arguments)
        assert reader.read([4]) == [self.items[4]]

    def test_reader_options(self, module, path):
        options = "readahead_buffer_size:0,max_parallelism:0,index_storage_option:in_memory"
        reader = module.ArrayRecordReader(path.encode(), options, file_reader_buffer_size=4096)
        assert reader.read_all() == list(self.items)
        for options in ("default", "index_storage_option:disk", "readahead_buffer_size:-1"):
            with pytest.raises(ValueError):
                module.ArrayRecordReader(path, options)

    def test_closed_reader(self, module, path):
        reader = module.ArrayRecordReader(path)
        reader.close()
        reader.close()
        assert (reader.ok(), reader.is_open(), reader.num_records()) == (False, False, 0)
        for use in (reader.read, reader.read_all, lambda: reader.read([0]), lambda: reader.seek(0)):
            with pytest.raises(RuntimeError):
                use()

    @pytest.mark.parametrize("content", [None, b"not records" * BLOCK], ids=["missing", "other"])
    def test_bad_file_shows_on_use(self, module, tmp_path, content):
        if content:
            (tmp_path / "bad").write_bytes(content)
        reader = module.ArrayRecordReader(str(tmp_path / "bad"))
        assert (reader.ok(), reader.is_open()) == (False, True)
        for use in (reader.read, reader.read_all, lambda: reader.read([0]), reader.close):
            with pytest.raises(RuntimeError):
                use()

    def test_writer(self, module, tmp_path):
        writer = module.ArrayRecordWriter(str(tmp_path / "file"))
        for other in ("text", bytearray(b"a"), memoryview(b"a"), None):
            with pytest.raises(TypeError):
                writer.write(other)
        assert (writer.write(b"a"), writer.ok(), writer.is_open()) == (None, True, True)
        writer.close()
        writer.close()
        assert (writer.ok(), writer.is_open()) == (False, False)
        with pytest.raises(RuntimeError):
            writer.write(b"b")
        assert_upstream_reads(str(tmp_path / "file"), [b"a"])

    def test_bad_folder_shows_on_use(self, module, tmp_path):
        writer = module.ArrayRecordWriter(str(tmp_path / "missing" / "file"))
        assert not writer.ok()
        for use in (lambda: writer.write(b"a"), writer.close):
            with pytest.raises(RuntimeError):
                use()


def test_a_file_that_did_not_open_never_passes_for_an_empty_one(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        records.ArrayRecordReader(tmp_path / "missing").num_records()


def test_a_dropped_writer_warns_and_leaves_nothing(tmp_path):
    writer = records.ArrayRecordWriter(tmp_path / "file")
    writer.write(b"a")
    with pytest.warns(RuntimeWarning, match="never closed"):
        del writer
        gc.collect()
    assert not list(tmp_path.iterdir())


def test_threads_may_share_a_writer(tmp_path):
    def write(name):
        for number in range(60):
            writer.write((b"%d %d " % (name, number)).ljust(70_000))

    with records.ArrayRecordWriter(tmp_path / "file") as writer:
        threads = [threading.Thread(target=write, args=(name,)) for name in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    with records.ArrayRecordReader(tmp_path / "file") as reader:
        written = sorted(tuple(map(int, record.split())) for record in reader.read_all())
    assert written == [(name, number) for name in range(3) for number in range(60)]


def test_real_files(shared_data):
    paths = [str(path) for path in shared_data.rglob("*.array_record*")]
    assert paths
    for path in paths:
        theirs = upstream.ArrayRecordReader(path)
        assert_we_read(path, theirs.read_all())
        ours = records.ArrayRecordReader(path)
        assert ours.writer_options_string() == theirs.writer_options_string()
