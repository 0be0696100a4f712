"""`records.convert` and `headrace convert`, checked with array-record and TensorFlow."""

import gzip
import io
import json
import os
import pathlib
import random
import tarfile
import tempfile
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convert_support import SHARDS, read, write_shards, write_tfrecord
from headrace import DataError, MapDataset, records, sources
from support import block_size, run_script, write_array_record


def names_of(paths):
    return [os.path.basename(path) for path in paths]


def features_of(record):
    import tensorflow as tf

    features = tf.train.Example.FromString(record).features.feature
    kinds = {name: feature.WhichOneof("kind") for name, feature in features.items()}
    return {
        name: list(getattr(features[name], kind).value) if kind else []
        for name, kind in kinds.items()
    }


@pytest.fixture
def inputs(tmp_path):
    return write_shards(tmp_path / "in", SHARDS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_shards_and_their_order_are_kept(inputs, out):
    paths = records.convert(out.parent / "in" / "x.tfrecord@3", out, verify=True)
    assert paths == [f"{out}/x.array_record-0000{at}-of-00003" for at in range(3)]
    assert sorted(os.listdir(out)) == names_of(paths)
    assert list(map(read, paths)) == SHARDS


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.binary(max_size=5), max_size=6), min_size=1, max_size=4),
    st.integers(1, 7),
    st.sampled_from([0, 1, 3, 64]),
)
def test_resharding_is_even_and_in_order(shards, count, slots):
    with tempfile.TemporaryDirectory() as folder, block_size(slots):
        given_paths = write_shards(pathlib.Path(folder), shards)
        paths = records.convert(given_paths, folder, shards=count, input_format="tfrecord")
        found = list(map(read, paths))
    assert names_of(paths) == [f"x.array_record-0000{at}-of-0000{count}" for at in range(count)]
    assert [item for part in found for item in part] == [item for part in shards for item in part]
    assert max(map(len, found)) - min(map(len, found)) <= 1


@pytest.mark.parametrize("options", ["", "gzip", "zlib"])
def test_many_batches_go_there_and_back_to_tensorflow(options, tmp_path):
    import tensorflow as tf

    rng = random.Random(0)
    items = [rng.randbytes(size // 4) * 4 for size in [*range(0, 2000, 2), 700_000, 0, 9]]
    given_path = str(tmp_path / "a.tfrecord.gz")
    with tf.io.TFRecordWriter(given_path, "GZIP") as writer:
        for item in items:
            writer.write(item)
    (there,) = records.convert(given_path, tmp_path / "there", options="group_size:7")
    (back,) = records.convert(there, tmp_path / "back", format="tfrecord", options=options)
    assert names_of([there]) == ["a.array_record"]
    assert read(there) == items
    assert list(tf.data.TFRecordDataset(back, options.upper()).as_numpy_iterator()) == items
    inflate = {"": bytes, "gzip": gzip.decompress, "zlib": zlib.decompress}[options]
    plain = gzip.decompress(pathlib.Path(given_path).read_bytes())
    assert inflate(pathlib.Path(back).read_bytes()) == plain


def test_the_number_of_threads_changes_no_byte(tmp_path):
    given_path = write_tfrecord(tmp_path / "a.tfrecord", (b"%d" % at * 50 for at in range(9000)))
    script = """
        import sys
        from headrace import records
        records.convert(sys.argv[1], sys.argv[2])
        records.convert(sys.argv[1], sys.argv[2], format="tfrecord", options="gzip")
    """
    for threads in "15":
        run_script(script, given_path, tmp_path / threads, HEADRACE_THREADS=threads)
    for name in ("a.array_record", "a.tfrecord.gz"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "5" / name).read_bytes()


def test_memory_does_not_grow_with_the_input(tmp_path):
    script = """
        import resource, sys
        from headrace import records
        def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        record = bytes(100_000)
        records.write((record for _ in range(3000)), sys.argv[1], options="zstd:1")
        before = peak()
        records.convert(sys.argv[1], sys.argv[2], options="zstd:1")
        print(peak() - before)
    """
    result = run_script(script, tmp_path / "a", tmp_path / "out", HEADRACE_THREADS="2")
    assert int(result.stdout) < 150


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.tfrecord-00001-of-00002.gz", "a.array_record-00001-of-00002"),
        ("train-00001-of-00002", "train-00001-of-00002.array_record"),
        ("a.b.jsonl.zst", "a.b.array_record"),
        ("a.txt-00001-of-00002", "a.array_record-00001-of-00002"),
        ("a b[1]*.tfrec", "a b[1]*.array_record"),
    ],
)
def test_names(name, expected, tmp_path, out):
    (path,) = records.convert(write_tfrecord(tmp_path / name, [b"a"]), out, verify=True)
    assert (path, read(path)) == (str(out / expected), [b"a"])


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_json_lines_become_examples(slots, tmp_path, out):
    lines = [
        {"text": "é", "ids": [1, -2], "score": 0.5, "ok": True},
        {"text": "", "ids": [], "score": None, "meta": {"tags": ["a", "b"], "at": {"x": 1}}},
        {"turns": [{"role": "user", "n": 1}, {"role": "bot", "n": 2}]},
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines * 2)))
    with block_size(slots):
        (path,) = records.convert(tmp_path / "a.jsonl", out, verify=True)
    assert list(map(features_of, read(path))) == 2 * [
        {"text": ["é".encode()], "ids": [1, -2], "score": [0.5], "ok": [1]},
        {"text": [b""], "ids": [], "meta/tags": [b"a", b"b"], "meta/at/x": [1]},
        {"turns/role": [b"user", b"bot"], "turns/n": [1, 2]},
    ]
    (path,) = records.convert(tmp_path / "a.jsonl", out / "lines", input_format="text")
    assert list(map(json.loads, read(path))) == lines * 2


@pytest.mark.parametrize(
    "line",
    [
        '{"a": [[1], [2, 3]]}',
        '{"a": [1, null]}',
        '{"a": [1, "x"]}',
        '{"a": ["x", 1]}',
        '{"a": 100000000000000000000}',
        '{"a": [{"x": 1}, {"y": 1}]}',
        '{"a/b": 1, "a": {"b": 2}}',
    ],
)
def test_what_no_example_can_hold_is_refused(line, tmp_path, out):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n{"a": 2}\n' + line)
    with pytest.raises(TypeError, match=r"a\.jsonl, element 2 cannot become a record: .*'a"):
        records.convert(tmp_path / "a.jsonl", out)
    assert os.listdir(out) == []


def test_parquet_tar_and_image_folders_become_examples(tmp_path, out):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = {"n": [1, 2], "s": ["a", None], "v": [[0.5], []], "image": [{"bytes": b"\0"}] * 2}
    table["at"] = pa.array([5, 6], pa.timestamp("ms"))
    pq.write_table(pa.table(table), tmp_path / "p.parquet")
    with tarfile.open(tmp_path / "t.tar", "w") as tar:
        for name in ("k.jpg", "k.cls"):
            member = tarfile.TarInfo(name)
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
    for name in ("cat", "dog"):
        (tmp_path / "pets" / name).mkdir(parents=True)
        (tmp_path / "pets" / name / "1.jpg").write_text(name)
    paths = records.convert([tmp_path / name for name in ("p.parquet", "t.tar", "pets")], out)
    for source, path in [
        (sources.ParquetDataSource(tmp_path / "p.parquet"), paths[0]),
        (sources.TarDataSource(tmp_path / "t.tar"), paths[1]),
    ]:
        assert records.convert(source, out) == [path]
    assert names_of(paths) == ["p.array_record", "t.array_record", "pets.array_record"]
    assert [features_of(record) for path in paths for record in read(path)] == [
        {"n": [1], "s": [b"a"], "v": [0.5], "image/bytes": [b"\0"], "at": [5]},
        {"n": [2], "v": [], "image/bytes": [b"\0"], "at": [6]},
        {"__key__": [b"k"], "jpg": [b"k.jpg"], "cls": [b"k.cls"]},
        {"image": [b"cat"], "label": [0]},
        {"image": [b"dog"], "label": [1]},
    ]


def test_a_source_keeps_its_files_and_options(inputs, tmp_path, out):
    source = sources.TFRecordDataSource([inputs[0] + "[1:3]", *inputs[1:]])
    assert list(map(read, records.convert(source, out))) == [SHARDS[0][1:3], *SHARDS[1:]]
    (tmp_path / "a.jsonl").write_text('{"a": 1, "b": [[1], []]}')
    (path,) = records.convert(sources.JsonlDataSource(tmp_path / "a.jsonl", ["a"]), out)
    assert list(map(features_of, read(path))) == [{"a": [1]}]


def test_verifying_finds_a_file_that_differs_from_what_was_written(inputs, out, monkeypatch):
    from headrace._convert.encoding import Encoding

    other = write_array_record(out.parent / "other", SHARDS[0][::-1])
    real_read = Encoding.read
    monkeypatch.setattr(Encoding, "read", lambda self, path: real_read(self, other))
    with pytest.raises(DataError, match="does not hold the records that were written"):
        records.convert(inputs[0], out, verify=True)


def test_a_damaged_input_is_named_and_leaves_no_shard(inputs, out):
    with open(inputs[2], "r+b") as file:
        file.seek(-5, os.SEEK_END)
        file.write(b"?")
    with pytest.raises(DataError) as caught:
        records.convert(inputs, out)
    assert (caught.value.path, caught.value.record) == (inputs[2], 2)
    assert "x.array_record-00002-of-00003" not in os.listdir(out)


def test_bad_requests_are_refused(inputs, tmp_path, out):
    twin = write_shards(tmp_path / "twin", SHARDS)
    for arguments, message in [
        ({"inputs": inputs + twin}, "would both become"),
        ({"output_dir": tmp_path / "in", "format": "tfrecord", "overwrite": True}, "is an input"),
        ({"shards": 0}, "number of shards"),
        ({"format": "csv"}, "format must be"),
        ({"options": "gzip"}, "unknown option"),
        ({"format": "tfrecord", "options": "zstd"}, "options of TFRecord"),
    ]:
        with pytest.raises(ValueError, match=message):
            records.convert(**{"inputs": inputs, "output_dir": out} | arguments)
    assert not out.exists()


def test_shards_of_another_division_get_a_warning(inputs, out):
    records.convert(inputs, out)
    with pytest.warns(RuntimeWarning, match="also holds x.array_record-00000-of-00003"):
        records.convert(inputs, out, shards=2)


def test_urls_are_read_and_written(inputs):
    import fsspec

    try:
        there = records.convert(inputs, "memory://convert/there", verify=True)
        assert records.convert(inputs, "memory://convert/there") == there
        back = records.convert("memory://convert/there/*", "memory://convert/b", format="tfrecord")
        assert list(map(fsspec.filesystem("memory").cat, back)) == [
            pathlib.Path(path).read_bytes() for path in inputs
        ]
        paths = records.write(iter(SHARDS[0]), "memory://convert/w@2")
        assert list(sources.ArrayRecordDataSource(paths)) == SHARDS[0]
    finally:
        fsspec.filesystem("memory").rm("/convert", recursive=True)


def test_a_stream_is_sent_to_write(out):
    with pytest.raises(TypeError, match=r"records\.write"):
        records.convert(MapDataset.range(1).to_iter_dataset(), out)
