"""One table in every format, against Polars; missing values; unused columns."""

import json
import re

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import headrace
from headrace import ops, records, sources
from support import assert_same, block_size, write_array_record
from test_examples import run

FORMATS = ["csv", "jsonl", "parquet", "example", "python"]


def make_rows():
    rng = np.random.default_rng(0)

    def maybe(value):
        return None if rng.random() < 0.3 else value

    return [
        {
            "label": row % 2,
            "count": maybe(int(rng.integers(-3, 1000))),
            "price": maybe(int(rng.integers(1, 99)) + 0.5),
            "site": maybe(f"a{rng.zipf(1.5) % 2**28:07x}"),
        }
        for row in range(150)
    ]


ROWS = make_rows()


def example_of(number, row):
    """A missing feature is absent from some records, and empty in others."""
    features = {key: value for key, value in row.items() if value is not None}
    empty = {"count": np.zeros(0, int), "price": np.zeros(0), "site": np.zeros(0, "S1")}
    return records.encode_example(empty | features if number % 2 else features)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    pl.DataFrame(ROWS).write_csv(folder / "t.csv")
    (folder / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    parquet.write_table(pa.Table.from_pylist(ROWS), folder / "t.parquet", row_group_size=40)
    write_array_record(folder / "t.array_record", [example_of(*each) for each in enumerate(ROWS)])
    types = {"label": "int64", "count": "int64", "price": "float64", "site": str}
    parse = ops.ParseExample({key: ops.Feature(kind, optional=True) for key, kind in types.items()})
    source = headrace.MapDataset.source
    return {
        "csv": source(sources.CsvDataSource(folder / "t.csv")),
        "jsonl": source(sources.JsonlDataSource(folder / "t.jsonl")),
        "parquet": source(sources.ParquetDataSource(folder / "t.parquet")),
        "example": source(sources.ArrayRecordDataSource(folder / "t.array_record")).map(parse),
        "python": source(ROWS),
    }


def filled(rows):
    return (
        rows.map(ops.FillMissing(["count", "price"], 0.0))
        .map(ops.HexToInt("site"))
        .map(ops.FillMissing("site", 0))
    )


def finished(rows, vocabulary):
    return (
        rows.map(ops.Clip(["count", "price"], 0, 900))
        .map(ops.Log1p(["count", "price"]))
        .map(ops.Modulus("site", 31))
        .map(vocabulary)
        .map(ops.Stack(["count", "price"], to="dense", dtype="float32"))
    )


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_what_polars_does(tables, name, slots):
    table = pl.DataFrame(ROWS).with_columns(
        pl.col("count", "price").fill_null(0).clip(0, 900).log1p().cast(pl.Float32),
        pl.col("site").str.to_integer(base=16).fill_null(0) % 31,
    )
    entries = table["site"].unique(maintain_order=True)
    ids = table["site"].replace_strict(entries, range(1, len(entries) + 1), return_dtype=pl.Int32)
    dense = table.select("count", "price").to_numpy()
    expected = {"dense": dense, "label": table["label"].to_numpy(), "site": ids.to_numpy()}
    with block_size(slots):
        assert list(tables[name]) == ROWS
        rows = filled(tables[name])
        vocabulary = ops.Vocabulary("site").fit(rows.map(ops.Modulus("site", 31)))
        for batches in (
            finished(rows, vocabulary).batch(64),
            finished(rows.batch(64), vocabulary),
            finished(rows.to_iter_dataset(), vocabulary).batch(64),
        ):
            parts = list(batches)
            assert_same(
                {key: np.concatenate([p[key] for p in parts]) for key in expected}, expected
            )


@pytest.mark.parametrize("name", ["csv", "parquet", "example"])
def test_a_schema_gives_a_missing_value_its_type(tables, name):
    with block_size(1):
        prices = [row["price"] for row in tables[name].map(ops.FillMissing("price", 0))]
    assert_same(prices, [np.float64(row["price"] or 0) for row in ROWS])


def test_a_mixture_of_formats_is_the_same_at_any_block_size(tables):
    mixture = headrace.MapDataset.mix([tables[name] for name in FORMATS[:4]])
    rows = mixture.map(ops.Clip("count", 0)).map(ops.FillMissing(["count", "price"], 0))
    expected = [rows[i] for i in range(len(rows))]
    for slots in (0, 3, 64):
        with block_size(slots):
            assert_same(list(rows), expected)


def test_a_stream_with_missing_values_resumes_anywhere(tables):
    rows = tables["csv"][:20].map(ops.Log1p("count")).to_iter_dataset()
    with block_size(3):
        iterator, expected = iter(rows), list(rows)
        for done in range(len(expected)):
            resumed = iter(rows)
            resumed.set_state(json.loads(json.dumps(iterator.get_state())))
            assert_same(list(resumed), expected[done:])
            next(iterator)


@pytest.mark.parametrize("slots", [0, 1, 3])
@pytest.mark.parametrize("name", FORMATS)
def test_what_cannot_take_a_missing_value_names_its_record(tables, name, slots):
    whole = [number for number, row in enumerate(ROWS) if row["count"] is not None]
    gap = next(number for number, row in enumerate(ROWS) if number > 40 and row["count"] is None)
    start = max(number for number in range(gap) if number in whole)
    rows = tables[name][start:].map(ops.Clip("count", 0)).map(ops.Select("label", "count"))
    stack = ops.Stack(["label", "count"], to="both")
    for ds in (rows.batch(8), rows.to_iter_dataset().batch(8), rows.map(stack)):
        with block_size(slots), pytest.raises((TypeError, ValueError)) as caught:
            list(ds)
        assert re.search("'count'.*FillMissing or Impute", str(caught.value))
        assert f"for record {gap} of" in "".join(caught.value.__notes__)


@pytest.mark.parametrize("name", FORMATS)
def test_a_batch_of_nothing_but_none_is_none(tables, name):
    batches = tables[name].map(ops.Select("count")).batch(1)
    assert [batch["count"] is None for batch in batches] == [row["count"] is None for row in ROWS]


def test_filling_after_the_batch_is_too_late(tables):
    with pytest.raises(TypeError, match="before `batch`"):
        list(tables["csv"].batch(1).map(ops.FillMissing("count", 0)))


def test_null_lists_of_parquet(tmp_path):
    columns = {
        "tags": pa.array([["a", "b"], None, [], ["c"]]),
        "point": pa.array([[1, 2], [3, 4], [5, 6], [7, 8]], pa.list_(pa.int16(), 2)),
        "nothing": pa.nulls(4),
        "flag": pa.array([None, True, False, None]),
    }
    parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    rows = headrace.MapDataset.source(sources.ParquetDataSource(tmp_path / "t.parquet"))
    assert rows[1]["tags"] is None
    rows = rows.map(ops.FillMissing("tags", "")).map(ops.FillMissing(["nothing", "flag"], True))
    for slots in (1, 3):
        with block_size(slots):
            assert [row["tags"].tolist() for row in rows] == [["a", "b"], [], [], ["c"]]
            assert [(row["nothing"], row["flag"]) for row in rows] == [
                (1, 1),
                (1, 1),
                (1, 0),
                (1, 1),
            ]


@pytest.mark.parametrize("slots", [0, 1, 64])
def test_a_null_list_does_not_take_its_neighbours_along(tmp_path, slots):
    lists = [[1, 2], [3], None, [4, 5, 6]]
    parquet.write_table(pa.table({"ids": lists}), tmp_path / "t.parquet")
    rows = headrace.MapDataset.source(sources.ParquetDataSource(tmp_path / "t.parquet"))
    rows = rows.to_iter_dataset()
    packed = headrace.experimental.FirstFitPackIterDataset(
        rows, length_struct={"ids": 3}, num_packing_bins=1
    )
    buckets = rows.bucket_by_length("ids", [2, 4], [2, 2])
    for ds in (rows.flat_map(ops.Chunk("ids", 2)), packed, buckets):
        with block_size(slots), pytest.raises((TypeError, ValueError), match="None") as caught:
            list(ds)
        assert "for record 2 of" in "".join(caught.value.__notes__)


@pytest.mark.parametrize("slots", [0, 1, 64])
def test_a_bucket_refuses_a_gap_beside_its_sequences_until_it_is_filled(tmp_path, slots):
    table = pa.table({"ids": [[1], [2, 3], [4], [5]], "n": [1, 2, 3, None]})
    parquet.write_table(table, tmp_path / "t.parquet")
    rows = headrace.MapDataset.source(sources.ParquetDataSource(tmp_path / "t.parquet"))
    with block_size(slots):
        buckets = iter(rows.to_iter_dataset().bucket_by_length("ids", [2], [2]))
        assert next(buckets)["n"].tolist() == [1, 2]
        with pytest.raises(ValueError, match="'n' is missing in element 1"):
            next(buckets)
        whole = rows.map(ops.FillMissing("n", 0)).to_iter_dataset()
        buckets = whole.bucket_by_length("ids", [2], [2])
        assert [batch["n"].tolist() for batch in buckets] == [[1, 2], [3, 0]]


@pytest.mark.parametrize("name", FORMATS)
def test_a_written_table_keeps_its_gaps(tables, name, tmp_path):
    path = tmp_path / "t.array_record"
    records.write(tables[name], path)
    types = {"label": "int64", "count": "int64", "price": "float64", "site": str}
    parse = ops.ParseExample({key: ops.Feature(kind, optional=True) for key, kind in types.items()})
    assert list(headrace.MapDataset.source(sources.ArrayRecordDataSource(path)).map(parse)) == ROWS


@pytest.mark.parametrize("name", ["csv", "parquet", "example"])
def test_a_misspelled_key_is_answered_with_all_the_columns(tables, name):
    with pytest.raises(KeyError, match=r"'stie'.*'price'"):
        tables[name].map(ops.Select("label", "stie"))[0]
    with pytest.raises(KeyError, match=r"'stie'.*'price'"):
        ops.Vocabulary(["label", "stie"]).fit(tables[name])
    swapped = tables[name].map(ops.Rename({"label": "count", "count": "label", "site": "host"}))
    narrow = swapped.map(ops.Select("host", "label"))
    assert list(narrow) == [{"host": row["site"], "label": row["count"]} for row in ROWS]
    assert re.search("3 of 4|only the 3|unused price", narrow.explain())


def test_an_optional_array_is_filled_to_its_shape():
    parse = ops.ParseExample({"x": ops.Feature("int16", (2,), optional=True)})
    stored = [records.encode_example(features) for features in ({"x": [1, 2]}, {})]
    rows = headrace.MapDataset.source(stored).map(parse)
    assert rows[1] == {"x": None}
    batch = rows.map(ops.FillMissing("x", 9)).batch(2)[0]
    assert_same(batch, {"x": np.array([[1, 2], [9, 9]], "int16")})


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("csv", "2 of 4 columns"),
        ("jsonl", "only the keys in use"),
        ("parquet", "only the 2 columns in use"),
        ("example", "never parses the unused count, price"),
    ],
)
def test_unused_columns_stay_in_the_source(tables, name, sign):
    rows = filled(tables[name].shuffle(seed=1))
    vocabulary = ops.Vocabulary("site").fit(rows)
    everything = finished(rows, vocabulary)
    narrow = everything.map(ops.Select("site", "label"))
    assert sign in narrow.explain()
    assert sign not in everything.explain()
    assert_same(list(narrow), [{key: row[key] for key in ("site", "label")} for row in everything])
    with pytest.raises(KeyError, match="'count'"):
        everything.map(ops.Select("count"))[0]


def test_a_damaged_column_of_parquet_is_not_read_unless_it_is_used(tmp_path):
    path = tmp_path / "t.parquet"
    parquet.write_table(pa.table({"a": range(9), "b": range(9)}), path, use_dictionary=False)
    with path.open("r+b") as file:
        file.seek(parquet.read_metadata(path).row_group(0).column(1).data_page_offset)
        file.write(b"\xff" * 16)
    rows = headrace.MapDataset.source(sources.ParquetDataSource(path))
    assert rows.batch(9).map(ops.Select("a"))[0]["a"].tolist() == list(range(9))
    assert ops.Vocabulary("a").fit(rows).size == 10
    with pytest.raises(headrace.DataError):
        rows[0]


def test_missing_values_cross_to_and_from_workers(tables):
    rows = tables["csv"].map(dict).distribute(processes=2)
    assert_same(list(filled(rows)), list(filled(tables["python"])))


def test_the_click_example_learns():
    loss, guess = map(float, re.findall(r"\d\.\d{4}", run("clicks.py")))
    assert loss < 0.8 * guess


def test_criteos_own_rows(shared_data):
    path = shared_data / "criteo" / "day_11_first_3k.tsv"
    table = pl.read_csv(path, separator="\t", has_header=False, infer_schema_length=None)
    names = table.columns[14:]
    rows = headrace.MapDataset.source(sources.CsvDataSource(path, names=table.columns))
    vocabulary = ops.Vocabulary(names).fit(rows.map(ops.HexToInt(names)))
    for name in names:
        entries = table[name].drop_nulls().unique(maintain_order=True).str.to_integer(base=16)
        assert_same(vocabulary.entries[name], entries.to_numpy())
