"""ParquetDataSource, against pyarrow; and the block shuffle."""

import datetime
import decimal
import itertools
import json
import os
import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import headrace as hr
import stores
from headrace.experimental import BlockShuffleMapDataset
from headrace.sources import ParquetDataSource, _parquet_files
from support import assert_same, block_size, run_script


def saved(path, columns, group=7, **options):
    parquet.write_table(pa.table(columns), path, row_group_size=group, **options)
    return str(path)


def counting(path, count, first=0, **options):
    ids = range(first, first + count)
    return saved(path, {"id": ids, "text": [f"row {i}" for i in ids]}, **options)


def plain(value):
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return value


def lists_of(inner):
    kind, values = inner
    return st.sampled_from(
        [
            (pa.list_(kind), st.lists(values, max_size=3)),
            (pa.large_list(kind), st.none() | st.lists(values, max_size=2)),
        ]
    )


def structs_of(fields):
    kinds, values = zip(*fields, strict=True)
    kind = pa.struct(zip("ab", kinds, strict=False))
    return kind, st.none() | st.fixed_dictionaries(dict(zip("ab", values, strict=False)))


types = st.recursive(
    st.sampled_from(
        [
            (pa.bool_(), st.booleans()),
            (pa.int8(), st.integers(-128, 127)),
            (pa.uint64(), st.none() | st.integers(0, 2**64 - 1)),
            (pa.float32(), st.none() | st.floats(width=32, allow_nan=False)),
            (pa.float64(), st.floats(allow_nan=False)),
            (pa.string(), st.none() | st.text(max_size=4)),
            (pa.large_string(), st.text(max_size=4)),
            (pa.null(), st.none()),
        ]
    ),
    lambda inner: inner.flatmap(lists_of) | st.lists(inner, min_size=1, max_size=2).map(structs_of),
    max_leaves=4,
)


@given(types, st.data())
def test_values_are_those_of_pyarrow(tmp_path_factory, kind_and_values, data):
    kind, values = kind_and_values
    column = pa.array(data.draw(st.lists(values, min_size=2, max_size=12)), kind)
    path = saved(tmp_path_factory.mktemp("parquet") / "a", {"a.b": column}, group=5)
    expected = parquet.read_table(path).to_pylist()[1:]
    source = ParquetDataSource(f"{path}[1:{len(column)}]")
    alone = list(source)
    assert list(map(plain, alone)) == expected
    order = data.draw(st.permutations(range(len(source))))
    for _ in range(2):  # The groups are decoded, then found.
        with source:
            assert_same(source.__getitems__(order), [alone[i] for i in order])


_NOON = datetime.datetime(1970, 1, 2, 12)
_IMAGE = {"bytes": b"\xff\0", "path": None}
_TURN = {"role": "user", "content": 'say "hi"\n'}


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([5], pa.int16()), np.int16(5)),
        (pa.array(np.float16([1.5])), np.float16(1.5)),
        (pa.array([b"ab"], pa.binary(2)), b"ab"),
        (pa.array([b"ab"], pa.binary_view()), b"ab"),
        (pa.array(["é"], pa.string_view()), "é"),
        (pa.array(["cat"]).dictionary_encode(), "cat"),
        (pa.array([["x"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))), np.array(["x"], "O")),
        (pa.array([_NOON], pa.timestamp("ms", "UTC")), np.int64(36 * 3600_000)),
        (pa.array([_NOON.date()]), np.int32(1)),
        (pa.array([decimal.Decimal("1.10")]), "1.10"),
        (pa.array([[]], pa.list_(pa.int32())), np.int32([])),
        (pa.array([[1, 2]], pa.list_(pa.float32(), 2)), np.float32([1, 2])),
        (pa.array([[1, 2]], pa.list_view(pa.int8())), np.int8([1, 2])),
        (pa.array([[[1], [2]]]), np.int64([[1], [2]])),
        (pa.array([[[1], []]]), [[1], []]),
        (pa.array([[1.0, None, np.nan]]), [1.0, None, np.nan]),
        (pa.array([_IMAGE]), _IMAGE),
        (pa.array([[_IMAGE] * 2]), {"bytes": np.array([b"\xff\0"] * 2, "O"), "path": [None] * 2}),
        (pa.array([[_TURN]]), [_TURN]),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), [{"key": "k", "value": 1}]),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.int8([[1, 2]])), np.int8([1, 2])),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_what_each_type_becomes(tmp_path, column, expected):
    source = ParquetDataSource(saved(tmp_path / "a", {"x": pa.concat_arrays([column] * 3)}))
    assert_same(source[2], {"x": expected})


def test_a_range_of_rows_within_nested_structs(tmp_path):
    rows = [{"a": {"n": i, "images": [{"bytes": b"%d" % i}]}} for i in range(4)]
    source = ParquetDataSource(saved(tmp_path / "a", {"x": rows}) + "[2:4]")
    assert plain(source[1]) == {"x": {"a": {"n": 3, "images": {"bytes": [b"3"]}}}}


def test_bytes_beside_nulls_fail_their_row_alone(tmp_path):
    source = ParquetDataSource(saved(tmp_path / "a", {"x": [[b"a"], [b"b", None]]}))
    with pytest.raises(hr.DataError, match="'x' has bytes") as raised:
        source.__getitems__([0, 1])
    assert raised.value.record == 1
    assert source[0]["x"].tolist() == [b"a"]


def test_a_null_struct_is_never_made_up_from_its_required_fields(tmp_path):
    inner = pa.struct([pa.field("bytes", pa.binary(), nullable=False)])
    kind = pa.list_(pa.struct([pa.field("image", inner, nullable=False)]))
    item = {"image": {"bytes": b"1"}}
    path = saved(tmp_path / "a", {"x": pa.array([[], [item, None], [item]], kind)})
    source = ParquetDataSource(path + "[1:3]")
    with pytest.raises(hr.DataError, match="also has nulls"):
        source[0]
    assert plain(source[1]) == {"x": {"image": {"bytes": [b"1"]}}}


def test_fields_of_one_name_are_refused(tmp_path):
    twins = pa.StructArray.from_arrays([[1], [2]], ["k", "k"])
    with pytest.raises(hr.DataError, match="'x' has two fields named 'k'"):
        ParquetDataSource(saved(tmp_path / "a", {"x": twins}))[0]


def test_files_must_agree_on_the_unit_of_time(tmp_path):
    paths = [
        saved(tmp_path / unit, {"id": [1], "at": pa.array([[_NOON]], pa.list_(pa.timestamp(unit)))})
        for unit in ("ms", "us")
    ]
    with pytest.raises(hr.DataError, match=r"us: its column 'at' counts time in \['us'\].*'ms'"):
        ParquetDataSource(paths)
    assert len(ParquetDataSource(paths, ["id"])) == 2
    assert len(ParquetDataSource([paths[0], saved(tmp_path / "a", {"id": [1], "at": [None]})])) == 2


def test_rows_reach_operators_without_python(tmp_path):
    tokens = pa.array([list(range(i % 5)) for i in range(40)], pa.list_(pa.int32()))
    rows = hr.MapDataset.source(ParquetDataSource(saved(tmp_path / "a", {"t": tokens})))
    batches = rows.map(hr.ops.PadOrTrim("t", 4)).batch(5)
    assert hr._lowering.Lowering(batches).plan(batches).is_native
    assert_same(batches[7], {"t": np.tril(np.tile(np.int32([0, 1, 2, 3]), (5, 1)), -1)})


def test_columns(tmp_path):
    one = saved(tmp_path / "1", {"a": pa.array([1], pa.int8()), "b": [None]})
    two = saved(tmp_path / "2", {"b": ["x"], "a": [2]})
    more = saved(tmp_path / "3", {"a": [3], "b": ["y"], "c": [0]})
    empty = saved(tmp_path / "0", {"other": pa.array([], pa.int8())})
    rows = ParquetDataSource([empty, one, two]).__getitems__([1, 0])
    assert_same(rows, [{"a": np.int64(2), "b": "x"}, {"a": np.int8(1), "b": None}])
    assert list(ParquetDataSource([two, more], ["b"])) == [{"b": "x"}, {"b": "y"}]
    assert len(ParquetDataSource(empty)) == 0
    with pytest.raises(hr.DataError, match=r"lacks its columns \['c'\]"):
        ParquetDataSource([one, more])
    with pytest.raises(hr.DataError, match="no column 'c'"):
        ParquetDataSource([more, one], ["c"])
    with pytest.raises(ValueError, match="not rows 0 to 2"):
        ParquetDataSource(f"{one}[0:2]")


def test_fields_of_structs_as_columns(tmp_path):
    images = [{"path": "p", "bytes": b"1", "size": {"w": 2}}, None]
    path = saved(tmp_path / "a", {"image": images, "image.path": ["own", "name"]})
    source = ParquetDataSource(path, ["image.size.w", "image.bytes", "image.path"])
    assert list(source) == [
        {"image.size.w": 2, "image.bytes": b"1", "image.path": "own"},
        {"image.size.w": None, "image.bytes": None, "image.path": "name"},
    ]
    assert ParquetDataSource(path, ["image.bytes", "image"])[0]["image"] == images[0]


@pytest.fixture
def decoded(monkeypatch):
    """The groups that pyarrow is asked for."""
    calls, read = [], _parquet_files.ParquetFiles._read

    def counted(self, group, names):
        calls.append(group)
        return read(self, group, names)

    monkeypatch.setattr(_parquet_files.ParquetFiles, "_read", counted)
    return calls


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_a_shuffle_decodes_each_group_once(tmp_path, decoded, slots):
    paths = [counting(tmp_path / str(first), 70, first) for first in (0, 70)]
    with block_size(slots):
        rows = list(hr.MapDataset.source(ParquetDataSource(paths)).shuffle(3).repeat(2))
    assert [row["id"] for row in rows] == list(hr.MapDataset.range(140).shuffle(3).repeat(2))
    assert len(decoded) == 20


def test_damage_takes_one_group_and_spares_other_columns(tmp_path, decoded):
    path = counting(tmp_path / "a", 21, write_page_checksum=True, compression="none")
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes().replace(b"row 11", b"row 99"))
    source = ParquetDataSource(path)
    with pytest.raises(hr.DataError, match=r"row group 1.*(?i:checksum)") as raised:
        source[9]
    assert (raised.value.path, raised.value.record) == (path, 9)
    rows = hr.MapDataset.source(source).skip_errors(max_fraction=0.9).to_iter_dataset()
    assert [row["id"] for row in rows] == [*range(7), *range(14, 21)]
    assert len(decoded) == 3
    assert [row["id"] for row in ParquetDataSource(path, "id")] == list(range(21))


def test_a_cut_or_changed_file_gives_rows_or_a_data_error(tmp_path):
    counting(tmp_path / "a", 4, group=2, store_schema=False)
    whole = (tmp_path / "a").read_bytes()
    for size in range(0, len(whole), 37):
        (tmp_path / "a").write_bytes(whole[:size])
        with pytest.raises(hr.DataError):
            ParquetDataSource(tmp_path / "a")
    refused = 0
    for at in range(0, len(whole), 2):
        (tmp_path / "a").write_bytes(whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :])
        try:
            assert len(list(ParquetDataSource(tmp_path / "a"))) == 4
        except hr.DataError as error:
            refused += error.path == str(tmp_path / "a")
    assert refused > len(whole) / 8


def test_a_file_that_changes_while_it_is_read(tmp_path):
    source = ParquetDataSource(counting(tmp_path / "a", 21))
    copy = pickle.loads(pickle.dumps(source))
    assert source[0]["id"] == 0
    counting(tmp_path / "a", 50, 100)
    assert source[1]["id"] == 1
    with pytest.raises(hr.DataError, match="changed"):
        source[8]
    with pytest.raises(hr.DataError, match="other row groups"):
        copy[0]


def test_files_on_a_web_server(tmp_path):
    for number in range(3):
        counting(tmp_path / str(number), 20, 20 * number)
    with stores.web_server(tmp_path) as server:
        source = ParquetDataSource(f"http://127.0.0.1:{server.port}/{{0..2}}")
        rows = hr.MapDataset.source(pickle.loads(pickle.dumps(source))).shuffle(0)
        assert [row["id"] for row in rows] == list(hr.MapDataset.range(60).shuffle(0))
        os.remove(tmp_path / "2")
        with pytest.raises(OSError, match=f"{server.port}/2"):
            source[50]


def test_the_limit_on_a_group(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_MAX_CHUNK_BYTES", "1000")
    path = saved(tmp_path / "a", {"id": [1], "blob": [os.urandom(2000)]})
    with pytest.raises(hr.DataError, match="HEADRACE_MAX_CHUNK_BYTES"):
        ParquetDataSource(path)[0]
    assert ParquetDataSource(path, ["id"])[0] == {"id": 1}


def test_many_files_few_descriptors_a_fork_and_an_exit_in_mid_stream(tmp_path):
    for number in range(400):
        counting(tmp_path / f"{number}.parquet", 2, 2 * number)
    code = """
        import os, resource, sys, warnings
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        warnings.simplefilter("ignore", DeprecationWarning)
        import headrace as hr
        rows = hr.MapDataset.source(hr.sources.ParquetDataSource(sys.argv[1])).shuffle(0)
        running = iter(rows.repeat())
        next(running)
        if (child := os.fork()) == 0:
            os._exit(sorted(row["id"] for row in rows) != list(range(800)))
        next(running)
        assert os.waitpid(child, 0)[1] == 0
    """
    assert run_script(code, tmp_path / "*.parquet").stderr == ""


def test_only_a_slow_shuffle_is_warned_of(tmp_path):
    path = saved(tmp_path / "a", {"blob": [b"%1000d" % i for i in range(8000)]}, group=200)
    code = """
        import itertools, sys
        import headrace as hr
        rows = hr.MapDataset.source(hr.sources.ParquetDataSource(sys.argv[1]))
        for quick in (rows, hr.experimental.BlockShuffleMapDataset(rows, seed=0)):
            assert sorted(int(row["blob"]) for row in quick) == list(range(8000))
        print("now", file=sys.stderr)
        rows = hr.MapDataset.source(hr.sources.ParquetDataSource(sys.argv[1]))
        slow = [int(row["blob"]) for row in rows.shuffle(0)[:200]]
        assert slow == list(hr.MapDataset.range(8000).shuffle(0)[:200])
    """
    before, after = run_script(code, path, HEADRACE_MEMORY="5MB").stderr.split("now\n")
    assert before == ""
    assert after.count("BlockShuffleMapDataset") == 1
    assert "40 row groups" in after


@given(st.integers(0, 200), st.integers(1, 30), st.integers(1, 5), st.integers(0, 2**32 - 1))
def test_a_block_shuffle_is_a_permutation_in_windows(length, size, window, seed):
    shuffled = BlockShuffleMapDataset(
        hr.MapDataset.range(length), block_size=size, blocks_per_window=window, seed=seed
    )
    both = list(shuffled.repeat(2))
    for epoch in (both[:length], both[length:]):
        assert sorted(epoch) == list(range(length))
        last = {element // size: place for place, element in enumerate(epoch)}
        open_blocks = set()
        for place, element in enumerate(epoch):
            open_blocks.add(element // size)
            assert len(open_blocks) <= window
            if last[element // size] == place:
                open_blocks.remove(element // size)
    assert [shuffled[i] for i in range(length, 2 * length, 7)] == both[length::7]
    assert length < 30 or size * window < 8 or both[:length] != both[length:]


def test_the_blocks_of_a_window_are_mixed_evenly():
    shuffled = BlockShuffleMapDataset(hr.MapDataset.range(800_000), block_size=100_000, seed=3)
    blocks = shuffled.batch(20_000)[0] // 100_000
    assert np.mean(blocks[1:] == blocks[:-1]) == pytest.approx(1 / 8, abs=0.01)


def test_the_block_shuffles_order_is_kept():
    shuffled = BlockShuffleMapDataset(
        hr.MapDataset.range(10), block_size=3, blocks_per_window=2, seed=7
    )
    assert list(shuffled.repeat(2)) == [9, 6, 7, 8, 4, 2, 3, 1, 0, 5, 9, 4, 5, 3, 0, 6, 2, 7, 8, 1]
    beyond_a_table = BlockShuffleMapDataset(
        hr.MapDataset.range(4100), block_size=1025, blocks_per_window=1, seed=7
    )
    assert list(beyond_a_table[::1000]) == [2584, 2794, 3112, 334, 1934]
    assert sorted(beyond_a_table) == list(range(4100))


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_row_groups_as_blocks_resume_anywhere(tmp_path, slots):
    rows = hr.MapDataset.source(ParquetDataSource(counting(tmp_path / "a", 30)))
    ids = rows.seed(1)[3:28:2].map(lambda row: int(row["id"]))
    shuffled = BlockShuffleMapDataset(ids, blocks_per_window=1).repeat(2)
    expected = [shuffled[i] for i in range(26)]
    assert sorted(expected[:13]) == list(range(3, 28, 2))
    assert len(list(itertools.groupby(i // 7 for i in expected[:13]))) == 4
    with block_size(slots):
        first, second = iter(shuffled.to_iter_dataset()), iter(shuffled.to_iter_dataset())
    for place in range(26):
        second.set_state(json.loads(json.dumps(first.get_state())))
        assert list(second) == expected[place:]
        next(first)


def test_what_a_block_shuffle_refuses():
    numbers = hr.MapDataset.range(10)
    with pytest.raises(ValueError, match="`block_size` is needed"):
        BlockShuffleMapDataset(numbers, seed=0)
    with pytest.raises(ValueError, match="`repeat` after"):
        BlockShuffleMapDataset(numbers.repeat(), block_size=4, seed=0)
    with pytest.raises(ValueError, match="blocks_per_window must be positive"):
        BlockShuffleMapDataset(numbers, block_size=4, blocks_per_window=0, seed=0)
