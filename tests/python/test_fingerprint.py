import ast
import collections
import enum
import os
import pathlib
import pickle
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import headrace
from headrace import _fingerprint, _storage, experimental, ops, records, sources
from headrace._fingerprint import files
from headrace._fingerprint.stages import RULES

MapDataset, ShardOptions = headrace.MapDataset, headrace.sharding.ShardOptions


def numbers(seed=1):
    return MapDataset.range(40).seed(seed)


def in_order():
    return numbers().to_iter_dataset()


def packed(kind=experimental.FirstFitPackIterDataset, length=4, **options):
    return kind(in_order(), length_struct={"a": length}, num_packing_bins=2, **options)


def first_half(ds):
    ds.set_slice(slice(0, None, 2), sequential_slice=True)
    return ds


def fitted_operators():
    """Each kind, fitted to two datasets."""
    kinds = [getattr(ops, name) for name in ops.__all__ if hasattr(getattr(ops, name), "fit")]
    return [kind(None).fit(ds) for kind in kinds for ds in (numbers(), numbers()[9:])]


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
        *(MapDataset.source([kind([1, 2])]) for kind in (list, tuple, set, frozenset)),
        *(MapDataset.source([kind(a=1)]) for kind in (dict, collections.OrderedDict)),
        *(MapDataset.source([kind("a")]) for kind in (str, np.str_, pathlib.PurePosixPath)),
        *(MapDataset.source([np.datetime64(1, unit)]) for unit in "Ds"),
        MapDataset.source([10**5000]),
        MapDataset.source(numbers()),
        MapDataset.source([numbers()]),
        *(numbers().map(ops.DecodeRaw(None, np.dtype(each))) for each in ("<u2", ">u2")),
        *(numbers().map(each) for each in fitted_operators()),
        *(part for pair in numbers().folds(3, seed=1) for part in pair),
        numbers().balance([0, 1] * 20, seed=1),
        numbers().balance([0, 1] * 20, seed=2),
        numbers().balance([0, 1] * 20, seed=1, size=3),
        numbers().balance([0, 0, 1, 1] * 10, seed=1),
        *map(
            first_half,
            [
                numbers().balance([0, 1] * 20, seed=1),
                numbers().batch_sharded(2, ShardOptions(0, 2)),
                numbers().mp_prefetch(headrace.MultiprocessingOptions(2)),
            ],
        ),
        *(experimental.ZipIterDataset([in_order()], strict=each) for each in (True, False)),
        numbers().random_map(flip, seed=[1, 2]),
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
    assert MapDataset.source(everything).fingerprint() == "1-ceeae1df190dfb0cd3941997e704f8f8"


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


# Bases, those that exist only while a pipeline or a loader runs, and Hugging Face's Python.
WITHOUT_A_RULE = {
    *("BuiltInIterDataset", "BuiltInMapDataset", "_BinPackIterDataset", "_MeasuredMapDataset"),
    *("_PartMapDataset", "_SteppingIterDataset", "_SteppingMapDataset"),
    *("CallableIterDataset", "LaneIterDataset", "LeftoversFirstIterDataset", "SampledMapDataset"),
    *("MarkErrorsMapDataset", "SpreadIterDataset", "_Adopted", "_FirstPositions", "_LaneDataset"),
    *("_MapAllIterDataset", "Positions", "_Reordering", "_Rewinding", "_StoredIterDataset"),
    *("_TapIterDataset", "_WholeIterDataset", "_Wrapped"),
    "HFIterDataset",
}


def test_every_kind_of_dataset_has_a_rule():
    """Reads the source, as importing all of it would need every framework."""
    derived = collections.defaultdict(set)
    for path in pathlib.Path(headrace.__file__).parent.rglob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            for base in getattr(node, "bases", ()):
                derived[ast.unparse(base).partition("[")[0].rpartition(".")[2]].add(node.name)
    kinds = [*derived["MapDataset"], *derived["IterDataset"]]
    for kind in kinds:
        kinds += derived[kind].difference(kinds)
    assert set(kinds) - WITHOUT_A_RULE <= set(RULES) <= set(kinds)


class OwnSource:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return index


class ShuffleMapDataset(OwnSource, MapDataset):
    pass


class OwnList(OwnSource, list):
    pass


def holding_itself():
    element = []
    element += [element, element]
    return element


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
        (MapDataset.source(OwnList()), "OwnList"),
        (numbers().slice(OwnList()), "slice"),
        (MapDataset.source(np.ma.array([1, 2], mask=[0, 1])), "MaskedArray"),
        (MapDataset.source([enum.Enum("Size", "SMALL").SMALL]), "list"),
        (MapDataset.source([collections.namedtuple("Pair", "a b")(1, 2)]), "list"),
        (MapDataset.source([holding_itself()]), "list"),
        (experimental.InterleaveIterDataset([numbers(), None], cycle_length=2), "interleave"),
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


def test_what_decides_how_a_file_is_read_counts(tmp_path):
    for name in ("a.csv", "a.tsv"):
        (tmp_path / name).write_text('a\n"x"\nNA\n')
    options = [{}, {"quote": None}, {"missing": ["x"]}, {"header": False}, {"dtypes": bytes}]
    tables = [sources.CsvDataSource(tmp_path / "a.csv", **each) for each in options]
    tables.append(sources.CsvDataSource(tmp_path / "a.tsv"))
    assert len({MapDataset.source(each).fingerprint() for each in tables}) == len(tables)


def test_row_groups_are_not_blocks_of_their_largest_size(tmp_path):
    with pyarrow.parquet.ParquetWriter(tmp_path / "data", pyarrow.schema({"a": "int64"})) as file:
        for rows in ([0, 1], [2, 3, 4, 5], [6, 7, 8, 9]):
            file.write_table(pyarrow.table({"a": rows}))
    ds = MapDataset.source(sources.ParquetDataSource(tmp_path / "data"))
    own, even = (
        experimental.BlockShuffleMapDataset(ds, block_size=size, blocks_per_window=1, seed=1)
        for size in (None, 4)
    )
    assert list(own) != list(even)
    assert own.fingerprint() != even.fingerprint()


@pytest.mark.parametrize("store", ["http"], indirect=True)
def test_objects_of_one_size_and_time_differ(store):
    for name in "ab":
        _storage.write_bytes(store / name, name.encode())

    def fingerprint(name):
        return MapDataset.source(sources.TextLineDataSource(store / name)).fingerprint()

    store.proxy.fault = lambda request: {"ETag": '"size-time"'}
    assert fingerprint("a") == fingerprint("a") != fingerprint("b")

    store.proxy.fault = lambda request: {"ETag": ""}
    before = fingerprint("a")
    assert fingerprint("a") == before
    _storage.write_bytes(store / "a", b"c")
    assert fingerprint("a") != before


@pytest.mark.parametrize("store", ["memory"], indirect=True)
def test_a_replaced_remote_image_counts(store):
    seen = set()
    for content in (b"one", b"other"):
        _storage.write_bytes(store / "cat/a.png", content)
        ds = MapDataset.source(sources.ImageFolderDataSource(store.url))
        seen |= {ds.fingerprint(), _fingerprint.describe(ds).files}
    assert len(seen) == 4


def test_a_hash_is_kept_only_of_a_settled_file_and_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    ds = MapDataset.source(write_records(tmp_path)[0](tmp_path))
    monkeypatch.setattr(files, "_COARSEST_TICK_SECONDS", 3600)
    right = ds.fingerprint()
    assert not list((tmp_path / "cache" / "fingerprints-v1").iterdir())
    monkeypatch.setattr(files, "_COARSEST_TICK_SECONDS", -3600)
    assert ds.fingerprint() == right
    (entry,) = (tmp_path / "cache" / "fingerprints-v1").iterdir()
    entry.write_text("0" + entry.read_text())
    assert ds.fingerprint() == right


def test_a_long_pipeline_needs_no_deep_stack():
    ds = numbers()
    for _ in range(3000):
        ds = ds.with_resources(threads=1).skip_errors()
    assert len(_fingerprint.describe(ds).stages) == 3001
