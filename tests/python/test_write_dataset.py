"""`records.write`."""

import gzip
import os
import pathlib

import numpy as np
import pytest

import headrace as grain
from convert_support import identities, read
from headrace import records, sources
from support import block_size


def _pipeline():
    ds = grain.MapDataset.range(20).shuffle(seed=1).filter(lambda number: number % 3)
    return ds.random_map(lambda number, rng: {"n": number, "r": rng.integers(99, size=2)}, seed=2)


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
@pytest.mark.parametrize("kind", [lambda ds: ds, lambda ds: ds.to_iter_dataset(), iter, list])
def test_write_keeps_the_order_across_shards(kind, slots, tmp_path):
    expected = list(map(records.encode_example, _pipeline()))
    with block_size(slots):
        paths = records.write(kind(_pipeline()), tmp_path / "a.array_record@3")
    assert sorted(os.listdir(tmp_path)) == [f"a.array_record-0000{at}-of-00003" for at in range(3)]
    assert [record for path in paths for record in read(path)] == expected


def test_write_takes_the_format_from_the_name(tmp_path):
    (path,) = records.write(["é", bytearray(b"b")], tmp_path / "a.tfrecord.gz")
    assert gzip.decompress(pathlib.Path(path).read_bytes())[12:14] == "é".encode()
    assert list(sources.TFRecordDataSource(path)) == ["é".encode(), b"b"]
    paths = records.write(sources.TFRecordDataSource(path), tmp_path / "b@3")
    assert list(map(read, paths)) == [[], ["é".encode()], [b"b"]]


def test_write_copes_with_a_function_that_reuses_its_array(tmp_path):
    buffer = np.zeros(1, np.int64)

    def fill(number):
        buffer[0] = number
        return {"n": buffer}

    def numbers():
        yield from map(fill, range(9))

    for at, ds in enumerate([numbers(), grain.MapDataset.range(9).to_iter_dataset().map(fill)]):
        (path,) = records.write(ds, tmp_path / str(at))
        assert read(path) == [records.encode_example({"n": number}) for number in range(9)]


def test_a_failed_write_changes_nothing(tmp_path):
    records.write([b"a", b"b"], tmp_path / "a@2")
    before = identities(tmp_path)
    with pytest.raises(FileExistsError):
        records.write([b"c"], tmp_path / "a@2")
    with pytest.raises(TypeError, match=r"element 3 cannot become a record: .*not int"):
        records.write(
            grain.MapDataset.source([b"c", b"d", b"e", 5]), tmp_path / "a@2", overwrite=True
        )
    with pytest.raises(ZeroDivisionError):
        records.write(
            grain.MapDataset.range(4).map(lambda n: bytes(3 // (3 - n))), tmp_path / "b@2"
        )
    with pytest.raises(ValueError, match="never ends"):
        records.write(grain.MapDataset.source([b"c"]).repeat(), tmp_path / "b")
    assert identities(tmp_path) == before


def test_write_can_replace_the_shards_that_it_reads(tmp_path):
    items = [b"%d" % number for number in range(5)]
    paths = records.write(items, tmp_path / "a@2")
    ds = grain.MapDataset.source(sources.ArrayRecordDataSource(paths))[::-1]
    records.write(ds, tmp_path / "a@2", overwrite=True)
    assert read(paths[0]) + read(paths[1]) == items[::-1]


def test_write_can_replace_the_remote_shards_that_it_reads():
    import fsspec

    items = [b"%d" % number for number in range(5)]
    try:
        paths = records.write(items, "memory://rewrite/a@2")
        ds = grain.MapDataset.source(sources.ArrayRecordDataSource(paths))[::-1]
        records.write(ds, "memory://rewrite/a@2", overwrite=True)
        assert list(sources.ArrayRecordDataSource(paths)) == items[::-1]
    finally:
        fsspec.filesystem("memory").rm("/rewrite", recursive=True)


@pytest.mark.parametrize(("name", "taken"), [("a", "a"), ("a@2", "a-00001-of-00002")])
def test_a_file_that_appears_meanwhile_is_not_replaced(name, taken, tmp_path):
    def items():
        yield b"a"
        (tmp_path / taken).write_text("precious")

    with pytest.raises(FileExistsError):
        records.write(items(), tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {taken: "precious"}


def test_replaced_shards_keep_their_permissions(tmp_path):
    paths = records.write([b"a"], tmp_path / "a@2")
    os.chmod(paths[1], 0o600)
    records.write([b"b"], tmp_path / "a@2", overwrite=True)
    assert os.stat(paths[1]).st_mode & 0o777 == 0o600


def test_write_warns_of_shards_of_another_division(tmp_path):
    records.write([b"a"], tmp_path / "a@2")
    with pytest.warns(RuntimeWarning, match="also holds a-00000-of-00002") as caught:
        records.write([b"a"], tmp_path / "a@3")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.tfr", b"\x01\0"),
        ("A.TFRecords", b"\x01\0"),
        ("a.tfrec.gz", b"\x1f\x8b"),
        ("a.tfrecord.gzip", b"\x1f\x8b"),
        ("a.tfrecord.gz-00000-of-00002", b"\x1f\x8b"),
        ("a.tfrecord.zz", b"\x78\x9c"),
        ("from_tfrecord.array_record", b"\x83\xaf"),
    ],
)
def test_every_usual_name_gives_its_format(name, start, tmp_path):
    records.write([b"a"], tmp_path / name)
    assert (tmp_path / name).read_bytes()[:2] == start


@pytest.mark.parametrize(
    "shorten", [lambda ds: ds[::3], lambda ds: ds.batch(1000), lambda ds: ds.to_iter_dataset()]
)
def test_what_is_made_of_an_endless_dataset_is_endless(tmp_path, shorten):
    with pytest.raises(ValueError, match="never ends"):
        records.write(shorten(grain.MapDataset.source([b"a"]).repeat()), tmp_path / "a")
