import os
import pickle
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import headrace
from headrace import _fingerprint, experimental, ops, records, sources
from headrace._fingerprint.stages import RULES

MapDataset, ShardOptions = headrace.MapDataset, headrace.sharding.ShardOptions


def numbers(seed=1):
    return MapDataset.range(40).seed(seed)


def in_order():
    return numbers().to_iter_dataset()


def packed(kind=experimental.FirstFitPackIterDataset, length=4, **options):
    return kind(in_order(), length_struct={"a": length}, num_packing_bins=2, **options)


def different_pipelines():
    scale, flip = ops.Scale(None, 2), ops.RandomFlip(None)
    return [
        numbers(),
        MapDataset.range(41),
        MapDataset.source([1, 2]),
        MapDataset.source([1.0, 2.0]),
        MapDataset.source(np.arange(4)),
        MapDataset.source(np.arange(4).reshape(2, 2)),
        MapDataset.source([{"a": b"x" * 999}]),
        MapDataset.source([{"a": b"x" * 998 + b"y"}]),
        numbers().shuffle(),
        numbers(2).shuffle(),
        numbers().shuffle().repeat(2),
        numbers().repeat(2).shuffle(),
        numbers().shuffle().repeat(2, reseed_each_epoch=False),
        numbers()[1:],
        numbers().slice([1, 2]),
        numbers().map(scale),
        numbers().map(ops.Scale(None, 2, offset=1)),
        numbers().random_map(flip),
        numbers(2).random_map(flip),
        numbers().random_map(ops.RandomApply(flip)),
        numbers().random_map(ops.RandomApply(scale)),
        numbers().random_map(flip, seed=1),
        in_order().random_map(flip, seed=1),
        numbers().flat_map(ops.Chunk(None, 2)),
        numbers().batch(3),
        numbers().batch(3, drop_remainder=True),
        *numbers().split([0.5, 0.5], seed=1),
        *numbers().split([0.5, 0.5], seed=1, stratify=[0, 1] * 20),
        numbers().batch_sharded(2, ShardOptions(0, 2)),
        numbers().batch_sharded(2, ShardOptions(1, 2)),
        numbers().distribute(shard_options=ShardOptions(1, 2)),
        numbers().mp_prefetch(headrace.MultiprocessingOptions(2)),
        MapDataset.mix([numbers(), MapDataset.range(9)]),
        MapDataset.mix([MapDataset.range(9), numbers()]),
        MapDataset.mix([numbers(), MapDataset.range(9)], [1, 2]),
        MapDataset.concatenate([numbers(), MapDataset.range(9)]),
        headrace.IterDataset.mix([in_order(), in_order()], changes={5: [1, 2]}),
        headrace.IterDataset.mix([in_order(), in_order()], changes={6: [1, 2]}),
        experimental.InterleaveIterDataset([numbers(), numbers()], cycle_length=2),
        experimental.InterleaveIterDataset([numbers(), numbers()[1:]], cycle_length=2),
        experimental.BlockShuffleMapDataset(numbers(), block_size=4),
        experimental.WindowShuffleIterDataset(in_order(), window_size=4, seed=1),
        experimental.ConcatThenSplitIterDataset(in_order(), length_struct={"a": 4}),
        experimental.RebatchIterDataset(in_order().batch(2), 3),
        in_order().bucket_by_length("a", [4], [2]),
        headrace.lanes(lambda lane, count: in_order(), 2, ShardOptions(0, 1)),
        packed(),
        packed(length=5),
        packed(seed=1),
        packed(experimental.BestFitPackIterDataset),
    ]


def test_different_pipelines_differ_and_equal_ones_agree():
    prints = [ds.fingerprint() for ds in different_pipelines()]
    assert len(set(prints)) == len(prints)
    assert [pickle.loads(pickle.dumps(ds)).fingerprint() for ds in different_pipelines()] == prints


def test_the_first_version_keeps_its_spelling(tmp_path):
    (tmp_path / "lines.txt").write_text("one\ntwo\n")
    lines = MapDataset.source(sources.TextLineDataSource(tmp_path / "lines.txt"))
    ds = lines.shuffle(3).map(ops.CleanText(None, lowercase=False)).batch(2)
    assert _fingerprint.describe(ds).stages == (
        "source(type='TextLineDataSource', skip_blank_lines=True)",
        "shuffle(seed=3)",
        "map(with=CleanText(field=None, lowercase=False))",
        "batch(size=2, drop_remainder=False)",
    )
    assert ds.fingerprint() == "1-ba970b6a6500e2f036e2e9d912139545"
    everything = [each.fingerprint() for each in different_pipelines()]
    assert MapDataset.source(everything).fingerprint() == "1-58242a0c8546ecb86a79ea64b636f2ec"


def test_where_the_elements_are_made_does_not_count():
    ds = numbers().shuffle()
    for same in (
        ds.with_resources(threads=1),
        ds.to_iter_dataset(headrace.ReadOptions(0, 0)),
        ds.distribute(processes=2),
        experimental.ThreadPrefetchIterDataset(ds.to_iter_dataset(), prefetch_buffer_size=2),
    ):
        assert same.fingerprint() == ds.fingerprint()
        assert _fingerprint.describe(same) == _fingerprint.describe(ds)


def test_every_public_kind_of_dataset_has_a_rule():
    kinds = [getattr(experimental, name) for name in experimental.__all__ if "Dataset" in name]
    datasets = [k for k in kinds if isinstance(k, type) and hasattr(k, "fingerprint")]
    assert {kind.__name__ for kind in datasets} - set(RULES) == {"HFIterDataset"}


class OwnSource:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return index


class ShuffleMapDataset(OwnSource, MapDataset):
    pass


@pytest.mark.parametrize(
    ("ds", "named"),
    [
        (numbers().map(abs).batch(2), "abs"),
        (in_order().filter(bool), "bool"),
        (in_order().flat_map(range), "range"),
        (numbers().batch(2, batch_fn=sum), "sum"),
        (MapDataset.source(OwnSource()), "OwnSource"),
        (MapDataset.source([object()]), "list"),
        (ShuffleMapDataset(), "ShuffleMapDataset"),
    ],
)
def test_python_code_has_no_fingerprint(ds, named):
    with pytest.raises(ValueError, match=f"Python code .*{named}"):
        ds.fingerprint()
    assert named in _fingerprint.describe(ds).python_stages[0]


def test_a_relaxed_stream_has_no_fingerprint():
    with pytest.raises(ValueError, match="depends on timing"):
        numbers().distribute(relaxed=True).fingerprint()


def write_records(folder):
    noise = np.random.default_rng(0)
    records.write([noise.bytes(20_000) for _ in range(50)], folder / "data")
    return lambda folder: sources.ArrayRecordDataSource(folder / "data"), "data"


def write_parquet(folder):
    table = pyarrow.table({"a": np.random.default_rng(0).random(100_000)})
    pyarrow.parquet.write_table(table, folder / "data")
    return lambda folder: sources.ParquetDataSource(folder / "data"), "data"


def write_images(folder):
    (folder / "cat").mkdir()
    (folder / "cat" / "a.png").write_bytes(bytes(1000))
    return sources.ImageFolderDataSource, "cat/a.png"


@pytest.mark.parametrize("write", [write_records, write_parquet, write_images])
def test_files_count_by_their_content(tmp_path, write):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    open_source, name = write(first)
    shutil.copytree(first, second, copy_function=shutil.copy)
    original, copy = (MapDataset.source(open_source(folder)) for folder in (first, second))
    assert copy.fingerprint() == original.fingerprint()

    before, status = _fingerprint.describe(copy), os.stat(second / name)
    content = bytearray((second / name).read_bytes())
    content[len(content) // 3] ^= 1
    (second / name).write_bytes(content)
    os.utime(second / name, ns=(status.st_atime_ns, status.st_mtime_ns + 1))
    after = _fingerprint.describe(copy)
    assert (after.plan == before.plan, after.files == before.files) == (True, False)
    os.utime(second / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert copy.fingerprint() != original.fingerprint()


def test_a_damaged_memory_of_the_hash_is_taken_again(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    ds = MapDataset.source(write_records(tmp_path)[0](tmp_path))
    right = ds.fingerprint()
    (entry,) = (tmp_path / "cache" / "fingerprints-v1").iterdir()
    entry.write_text("0" + entry.read_text())
    assert ds.fingerprint() == right


def test_a_long_pipeline_needs_no_deep_stack():
    ds = numbers()
    for _ in range(3000):
        ds = ds.with_resources(threads=1).skip_errors()
    assert len(_fingerprint.describe(ds).stages) == 3001
