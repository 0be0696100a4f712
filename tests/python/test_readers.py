"""The TFRecord, Parquet and Hugging Face streams."""

import gzip
import io
import itertools
import logging
import os
import pathlib
import pickle
import zlib

import grain
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import headrace
from headrace import experimental, records
from headrace._readers import tfrecord
from pipelines import through_json, trace
from support import assert_same

COMPRESSORS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "members": lambda data: gzip.compress(data[:17]) + gzip.compress(data[17:]),
}
RECORDS = [b"first", b"", b"third\0", b"x" * 40]
OFFSETS = [0, *itertools.accumulate(len(record) + 16 for record in RECORDS)]


def write_tfrecord(path, items):
    with records.TFRecordWriter(path) as writer:
        for item in items:
            writer.write(item)
    return str(path)


def assert_resumes(dataset, steps):
    """From each state, on one iterator that moves both ways."""
    iterator = iter(dataset)
    for taken in [*range(len(steps), 0, -1), len(steps) // 2 + 1][: len(steps) * 2]:
        iterator.set_state(steps[taken - 1][1])
        assert through_json(iterator.get_state()) == steps[taken - 1][1]
        assert_same(trace(iterator, 2)[0], steps[taken : taken + 2])


class Blob(io.BytesIO):
    """Like an object store's reader, it has no name and may give less than it is asked for."""

    def read(self, size):
        return super().read(min(size, 7))


class BlobReader(tfrecord._TFRecordReader):
    def __init__(self, path):
        self._reader = Blob(pathlib.Path(path).read_bytes())


class BlobIterator(tfrecord._TFRecordDatasetIterator):
    def __init__(self, path):
        headrace.DatasetIterator.__init__(self)
        self._reader = BlobReader(path)


class BlobDataset(experimental.TFRecordIterDataset):
    def __iter__(self):
        return BlobIterator(self._path)


@given(
    st.lists(st.integers(0, 30) | st.sampled_from([90_000, 262_128, 300_000]), max_size=8),
    st.sampled_from(list(COMPRESSORS)),
)
def test_tfrecord_elements_and_states(tmp_path_factory, sizes, compression):
    items = [bytes([i]) * size for i, size in enumerate(sizes)]
    path = tmp_path_factory.mktemp("tfrecord") / "file"
    expected = trace(iter(grain.experimental.TFRecordIterDataset(write_tfrecord(path, items))))
    path.write_bytes(COMPRESSORS[compression](path.read_bytes()))
    dataset = pickle.loads(pickle.dumps(experimental.TFRecordIterDataset(path)))
    assert trace(iter(dataset)) == expected
    assert_resumes(dataset, expected[0])


@pytest.mark.parametrize("compression", ["plain", "gzip"])
def test_tfrecord_of_many_blocks_feeds_native_stages(tmp_path, compression):
    path = tmp_path / "file"
    write_tfrecord(path, (np.full(25, i, np.int32).tobytes() for i in range(9000)))
    path.write_bytes(COMPRESSORS[compression](path.read_bytes()))
    dataset = experimental.TFRecordIterDataset(path).map(headrace.ops.DecodeRaw(None, "int32"))
    assert np.concatenate(list(dataset.batch(1000)))[:, 24].tolist() == list(range(9000))


@pytest.mark.parametrize("kind", [experimental.TFRecordIterDataset, BlobDataset])
def test_every_changed_byte_and_every_cut_is_an_error(tmp_path, kind):
    path = tmp_path / "file"
    data = pathlib.Path(write_tfrecord(path, RECORDS)).read_bytes()
    for at in range(len(data)):
        record = np.searchsorted(OFFSETS, at, "right") - 1
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        for content in [flipped] + [data[:at]] * (at not in OFFSETS):
            path.write_bytes(content)
            iterator = iter(kind(path))
            assert list(itertools.islice(iterator, record)) == RECORDS[:record]
            with pytest.raises(headrace.DataError, match=r"checksum|cut|not a TFRecord") as caught:
                next(iterator)
            assert caught.value.record == record
            assert kind is BlobDataset or caught.value.path == str(path)
            if content is flipped and at >= OFFSETS[record] + 12:
                assert list(iterator) == RECORDS[record + 1 :]
            else:
                with pytest.raises(headrace.DataError):
                    next(iterator)


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_cut_compressed_file_never_ends_early(tmp_path, compression):
    path = tmp_path / "file"
    data = COMPRESSORS[compression](pathlib.Path(write_tfrecord(path, RECORDS)).read_bytes())
    for size in range(1, len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(headrace.DataError, match=str(path)):
            list(experimental.TFRecordIterDataset(path).skip_errors(max_fraction=1))


def test_a_damaged_record_is_named_after_a_restore_and_can_be_skipped(tmp_path, caplog):
    path = tmp_path / "file"
    data = bytearray(pathlib.Path(write_tfrecord(path, RECORDS)).read_bytes())
    data[OFFSETS[2] + 13] ^= 1
    path.write_bytes(data)
    iterator = iter(experimental.TFRecordIterDataset(path))
    iterator.set_state({"reader_offset": OFFSETS[2]})
    with pytest.raises(headrace.DataError) as caught:
        next(iterator)
    assert caught.value.record == 2
    with caplog.at_level(logging.WARNING, "headrace"):
        kept = list(experimental.TFRecordIterDataset(path).skip_errors())
    assert kept == [*RECORDS[:2], RECORDS[3]]
    assert "record 2" in caplog.text


def test_a_functions_error_names_file_and_record(tmp_path):
    path = write_tfrecord(tmp_path / "file", RECORDS)
    with pytest.raises(IndexError) as caught:
        list(experimental.TFRecordIterDataset(path).map(lambda record: record[0]))
    assert path in caught.value.__notes__[0] and "record 1" in caught.value.__notes__[0]


def test_a_tfrecord_file_that_is_cut_while_it_is_read(tmp_path):
    path = write_tfrecord(tmp_path / "file", RECORDS)
    iterator = iter(experimental.TFRecordIterDataset(path))
    os.truncate(path, OFFSETS[2])
    with pytest.raises(headrace.DataError):
        list(iterator)


@pytest.mark.parametrize("compression", ["plain", "gzip"])
@pytest.mark.parametrize(
    "state", [{}, None, {"reader_offset": "0"}, *({"reader_offset": at} for at in (-1, 3, 10**6))]
)
def test_a_foreign_tfrecord_state_is_refused(tmp_path, state, compression):
    path = tmp_path / "file"
    data = pathlib.Path(write_tfrecord(path, RECORDS)).read_bytes()
    path.write_bytes(COMPRESSORS[compression](data))
    iterator = iter(experimental.TFRecordIterDataset(path))
    next(iterator)
    with pytest.raises(ValueError, match="state"):
        iterator.set_state(state)
    assert list(iterator) == RECORDS[1:]


def test_subclasses_as_maxtext_makes_them(tmp_path):
    paths = [write_tfrecord(tmp_path / f"{i}", RECORDS[i:]) for i in range(3)]

    def job(lib, reader):
        files = lib.MapDataset.source(paths).map(reader)
        ds = lib.experimental.InterleaveIterDataset(files, cycle_length=2)
        return lib.experimental.WindowShuffleIterDataset(ds, window_size=4, seed=0)

    expected = trace(iter(job(grain, grain.experimental.TFRecordIterDataset)))
    for reader in (BlobDataset, experimental.TFRecordIterDataset):
        assert trace(iter(job(headrace, reader))) == expected
        assert_resumes(job(headrace, reader), expected[0])
    assert list(tfrecord._TFRecordDatasetIterator(paths[0])) == RECORDS


def test_missing_files_and_workers(tmp_path):
    for reader in (experimental.TFRecordIterDataset, experimental.ParquetIterDataset):
        with pytest.raises(FileNotFoundError):
            iter(reader(tmp_path / "missing"))
    with pytest.raises(ValueError, match="set_slice"):
        iter(experimental.multithread_prefetch(experimental.TFRecordIterDataset("x"), 2, 1))


def write_parquet(path, groups, first=0, **options):
    def table(numbers):
        columns = {
            "n": pa.array(numbers, pa.int32()),
            "text": pa.array([None if n % 3 == 0 else f"é{n}" for n in numbers], pa.string()),
            "list": pa.array([[n] * (n % 3) for n in numbers], pa.list_(pa.int64())),
            "gaps": pa.array([None if n % 2 else n for n in numbers], pa.int64()),
        }
        return pa.table(columns)

    with parquet.ParquetWriter(path, table([]).schema, **options) as writer:
        for size in groups:
            writer.write_table(table(range(first, first + size)))
            first += size
    return str(path)


@pytest.mark.parametrize(
    "files", [[[3, 0, 1, 2]], [[0]], [[2, 2], [1], [0, 3]], [[i % 3] for i in range(19)], []]
)
@pytest.mark.parametrize("lanes", [0, 2])
def test_parquet_elements_and_states(tmp_path, files, lanes):
    paths = [write_parquet(tmp_path / f"{i}", groups, 100 * i) for i, groups in enumerate(files)]

    def job(lib):
        ds = lib.experimental.ParquetIterDataset(paths, buffer_size=64)
        return lib.experimental.multithread_prefetch(ds, lanes, 1)

    if len(files) < max(lanes, 1):  # Grain fails on an interleave of nothing.
        assert len(list(job(headrace))) == sum(map(sum, files))
        return
    expected = trace(iter(job(grain)))
    assert_same(trace(iter(job(headrace))), expected)
    assert_resumes(job(headrace), expected[0])


def test_parquet_without_row_groups_and_through_a_filesystem(tmp_path):
    from pyarrow import fs

    assert list(experimental.ParquetIterDataset(write_parquet(tmp_path / "none", []))) == []
    write_parquet(tmp_path / "two", [2])
    folder = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    assert [row["n"] for row in experimental.ParquetIterDataset("two", filesystem=folder)] == [0, 1]


def test_damaged_parquet(tmp_path):
    path = tmp_path / "file"
    write_parquet(path, [2, 2, 2], write_page_checksum=True, use_dictionary=False)
    data = bytearray(path.read_bytes())
    chunk = parquet.read_metadata(path).row_group(1).column(0)
    data[chunk.data_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(data)
    iterator = iter(experimental.ParquetIterDataset(path))
    assert [next(iterator)["n"] for _ in range(2)] == [0, 1]
    for _ in range(2):
        with pytest.raises(headrace.DataError, match="row group 1"):
            next(iterator)
    path.write_bytes(data[:-9])
    with pytest.raises(headrace.DataError, match=str(path)):
        iter(experimental.ParquetIterDataset(path))


@pytest.mark.parametrize("place", [(2, 0), (0, 3), (-1, 0), (0, 0.5)])
def test_a_foreign_parquet_state_is_refused(tmp_path, place):
    iterator = iter(experimental.ParquetIterDataset(write_parquet(tmp_path / "file", [2, 2])))
    with pytest.raises(ValueError, match="state"):
        iterator.set_state({"row_group": place[0], "index_within_row_group": place[1]})
    assert len(list(iterator)) == 4


@pytest.fixture(scope="module")
def hub_dataset():
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"n": list(range(8))})
    return lambda: rows.to_iterable_dataset(num_shards=4)


def test_hugging_face_elements_and_states(hub_dataset):
    expected = trace(iter(grain.experimental.HFIterDataset(hub_dataset())))
    dataset = experimental.HFIterDataset(hub_dataset())
    assert isinstance(hub_dataset(), experimental.HFIterableDatasetProtocol)
    assert trace(iter(dataset)) == expected
    iterator = iter(dataset)
    for taken, (_, state) in reversed(list(enumerate(expected[0], 1))):
        iterator.set_state(state)
        assert iterator.get_state() == state
        assert [row["n"] for row in iterator] == list(range(taken, 8))
    assert [row["n"] for row in experimental.RepeatIterDataset(dataset, 2)] == [*range(8)] * 2


def test_hugging_face_iterators_are_independent(hub_dataset):
    dataset = experimental.HFIterDataset(hub_dataset())
    one, other = iter(dataset), iter(dataset)
    assert [next(it)["n"] for it in (one, one, one, other)] == [0, 1, 2, 0]
    other.set_state(one.get_state())
    assert (next(other)["n"], next(iter(dataset))["n"]) == (3, 0)


@pytest.mark.parametrize("lanes", [2, 3, 6])
def test_workers_read_each_hugging_face_row_once(hub_dataset, lanes):
    dataset = experimental.multithread_prefetch(experimental.HFIterDataset(hub_dataset()), lanes, 1)
    steps, _ = trace(iter(dataset))
    assert sorted(row["n"] for row, _ in steps) == list(range(8))
    iterator = iter(dataset)
    iterator.set_state(steps[2][1])
    assert list(iterator) == [row for row, _ in steps[3:]]


def test_any_iterable():
    expected = trace(iter(grain.experimental.HFIterDataset("abcde")))
    dataset = experimental.HFIterDataset("abcde")
    assert trace(iter(dataset)) == expected
    assert_resumes(dataset, expected[0])
    shared_out = experimental.multithread_prefetch(dataset, 3, 1)
    steps, _ = trace(iter(shared_out))
    assert "".join(item for item, _ in steps) == "abcde"
    assert_resumes(shared_out, steps)
    with pytest.raises(TypeError):
        experimental.HFIterDataset(5)
    with pytest.raises(ValueError, match="there are 5"):
        iter(dataset).set_state({"count_elements_read": 6})


def test_a_generator_moves_forwards_only():
    iterator = iter(experimental.HFIterDataset(n for n in range(9)))
    next(iterator)
    iterator.set_state({"count_elements_read": 4})
    assert next(iterator) == 4
    with pytest.raises(ValueError, match="only once"):
        iterator.set_state({"count_elements_read": 4})
