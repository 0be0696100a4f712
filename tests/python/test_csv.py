"""CsvDataSource against Python's csv module, pyarrow and Polars, and in pipelines."""

import csv
import gzip
import io
import itertools
import json
import pickle
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import _storage, ops
from headrace.experimental import RepeatIterDataset, WindowShuffleIterDataset
from headrace.sources import CsvDataSource
from support import assert_same, block_size
from text_support import read_all, refusal, saver

CRITEO = ["label", *(f"I{i}" for i in range(13)), *(f"C{i}" for i in range(26))]


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    return saver(tmp_path_factory)


def written(rows, **dialect):
    text = io.StringIO(newline="")
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def column(save, cells, **options):
    rows = [["x", "other"], *([cell, "word"] for cell in cells)]
    return [row["x"] for row in read_all(CsvDataSource(save(written(rows)), **options))]


CELLS = st.text('ab ,;\t"\n\r\\é1\U0001f600', max_size=12)


@given(
    st.lists(
        st.tuples(st.integers(-(2**63), 2**63 - 1), CELLS, st.floats() | st.none()), min_size=1
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.booleans(),
)
def test_what_the_csv_module_writes_comes_back(save, rows, delimiter, quoting, is_packed):
    rows = [(1, "x", 0.25), *rows]
    content = written([("i", "s", "f"), *rows], delimiter=delimiter, quoting=quoting).encode()
    source = CsvDataSource(save(gzip.compress(content) if is_packed else content))
    assert_same(read_all(source), [{"i": i, "s": s or None, "f": f} for i, s, f in rows])


@given(st.text('a,"\n ', max_size=40))
def test_any_text_is_cut_as_the_csv_module_cuts_it(save, text):
    text += "\nend"
    names = list(map(str, range(41)))
    options = {"names": names, "delimiter": ",", "dtypes": str, "missing": [], "pad_rows": True}
    try:
        rows = list(csv.reader(io.StringIO(text), strict=True))
    except csv.Error:
        if '" ' not in text:  # Spaces after a closing quote are forgiven.
            refusal(lambda: read_all(CsvDataSource(save(text), **options)))
        return
    actual = [list(row.values()) for row in read_all(CsvDataSource(save(text), **options))]
    expected = [row + [""] * (41 - len(row)) for row in rows]

    def filled(table):
        return [row for row in table if "".join(row).strip()]

    assert filled(actual) == filled(expected)


@pytest.mark.parametrize("is_packed", [False, True])
def test_quotes_that_span_the_pieces_of_the_scan(save, is_packed):
    draw = random.Random(0)
    rows = [[n, "".join(draw.choices('a"\n,', k=draw.randrange(1, 90)))] for n in range(30_000)]
    rows[9000][1] = "no quote in several pieces,\n" * 30_000
    text = written([["n", "text"], *rows], lineterminator="\n")
    content = (text + '30000,5" pipe\n1,2,3\n').encode()
    path = save(gzip.compress(content, 1) if is_packed else content)
    for _ in ("scanned", "cached"):
        source = CsvDataSource(path)
        assert len(source) == 30_002
        assert [list(row.values()) for row in source.__getitems__(range(30_000))] == rows
        assert source[30_000]["text"] == '5" pipe'
        assert f"line {text.count(chr(10)) + 2}: " in str(refusal(source.__getitem__, 30_001))


def test_numbers_are_those_of_pyarrow_and_polars(save):
    arrow_csv, polars = pytest.importorskip("pyarrow.csv"), pytest.importorskip("polars")
    draw = random.Random(1)
    rows = [
        [
            draw.choice([None, draw.randrange(-5, 10 ** draw.randrange(19))]),
            f"{draw.uniform(-1e4, 1e4):.{draw.randrange(20)}f}",
            draw.choice([None, draw.random() * 10.0 ** draw.randrange(-300, 300)]),
            draw.choice(["true", "false", None]),
        ]
        for _ in range(5000)
    ]
    path = save(written([["i", "fixed", "any", "flag"], *rows]))
    ours = read_all(CsvDataSource(path))
    assert_same(ours, arrow_csv.read_csv(path).to_pylist())
    assert_same(ours, polars.read_csv(path).to_dicts())


def test_real_click_logs(shared_data):
    path = shared_data / "criteo" / "day_11_first_3k.tsv"
    expected = [
        [(int(cell) if at < 14 else cell) if cell else None for at, cell in enumerate(row)]
        for row in csv.reader(path.read_text().splitlines(), delimiter="\t")
    ]
    for source in (CsvDataSource(path), CsvDataSource(path, names=CRITEO)):
        assert_same([list(row.values()) for row in read_all(source)], expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["12", "007"],
        ["00000123", "12716184"],
        ["1e5", "12716184"],
        ["1", "9223372036854775808"],
        ["0.5", "9007199254740993"],
        ["0.5", "1e999"],
        ["1,234", "5"],
        ["NA", "DE"],
        ["NA", "NA"],
        ["+49301234", "110"],
        ["true", "1"],
        ["nan", "inf"],
        ["0x1f", "1_000", "١٢", "1.2.3", "-", "."],
    ],
)
def test_inference_alters_no_value(save, cells):
    assert column(save, cells) == cells


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["0", "", "NA", " 7 ", "-9223372036854775808"], {}, [0, None, None, 7, -(2**63)]),
        (["+1", "-1"], {}, [1, -1]),
        (["1e5", ".5", "3", "nan", "-Inf"], {}, [1e5, 0.5, 3.0, np.nan, -np.inf]),
        (["TRUE", "false", "null"], {}, [True, False, None]),
        (["1", "9999", "-999", ""], {"missing": ["9999", "-999", ""]}, [1, None, None, None]),
        (["1", "-999", "", " "], {"missing": ["-999"]}, [1, None, None, None]),
        (["true", ""], {"missing": []}, [True, None]),
        (["DE", "NA", ""], {"missing": "NA"}, ["DE", None, ""]),
        (["1,5", "1,234"], {"decimal": ","}, [1.5, 1.234]),
        (["007", "3.0", ""], {"dtypes": {"x": int}}, [7, 3, None]),
        (["1", "0"], {"dtypes": [bool, str]}, [True, False]),
        (["1", "0.1"], {"dtypes": {"x": np.float32}}, [np.float32(1), np.float32(0.1)]),
        (["18446744073709551615"], {"dtypes": {"x": "uint64"}}, [np.uint64(2**64 - 1)]),
        (["-128", "127"], {"dtypes": {"x": "int8"}}, [np.int8(-128), np.int8(127)]),
        (["é", "1"], {"dtypes": bytes}, ["é".encode(), b"1"]),
    ],
)
def test_values(save, cells, options, values):
    assert_same(column(save, cells, **options), values)


@pytest.mark.parametrize(
    ("cell", "dtype"),
    [
        ("128", "int8"),
        ("-1", "uint8"),
        ("1.5", int),
        ("1e40", "float32"),
        ("2", bool),
        ("x", float),
    ],
)
def test_a_value_outside_the_given_type_is_refused(save, cell, dtype):
    error = refusal(lambda: column(save, ["1", cell], dtypes={"x": dtype}))
    assert f"line 3: column 1 ('x'): '{cell}' does not fit" in str(error)
    assert error.record == 1


def test_a_misfit_outside_the_sample_names_its_place_and_the_fix(save):
    lines = [f"1,0.5,{'x' * 1000}\n"] * 20_000
    misfits = {400: ("007,0.5", "'a': str"), 401: ("2.5,0.5", "'a': float")}
    misfits[402] = ("1,9007199254740993", "'b': str")
    for at, (cells, _) in misfits.items():
        lines[at] = cells + ",x\n"
    path = save("a,b,c\n" + "".join(lines))
    source = CsvDataSource(path)
    assert source.dtypes == {"a": "int64", "b": "float64", "c": "str"}
    for at, (_, fix) in misfits.items():
        error = refusal(source.__getitem__, at)
        assert (error.path, error.record) == (str(path), at)
        assert f"line {at + 2}: column " in str(error)
        assert f"dtypes={{{fix}}}" in str(error)
    assert CsvDataSource(save("a,b,c\n" + "".join(lines) + "2.5,1,x")).dtypes["a"] == "float64"


def test_shards_are_matched_by_name_and_typed_together_in_any_order(save):
    rows = {
        save("id,x\n12,1\n"): [{"id": "12", "x": 1.0}],
        save("x;id\r\n2,5;0a\r\n"): [{"id": "0a", "x": 2.5}],
        save("id,x\n"): [],
        save(""): [],
    }
    for paths in itertools.permutations(rows):
        assert_same(read_all(CsvDataSource(paths)), [row for path in paths for row in rows[path]])


def test_shards_with_other_columns_are_refused_unless_those_are_left_out(save):
    paths = [save("a,b\n1,2\n"), save("a,c\n3,4\n")]
    assert "lacks" in str(refusal(CsvDataSource, paths))
    assert read_all(CsvDataSource(paths, columns=["a"])) == [{"a": 1}, {"a": 3}]


def test_a_part_of_a_file_has_the_types_of_the_whole(save):
    path = save("a\n1\n2\n0.5\n")
    assert_same(read_all(CsvDataSource(f"{path}[1:2]")), [{"a": 2.0}])


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_streams_and_their_states(save, slots):
    rows = [
        {"n": n, "x": n / 2 if n % 3 else None, "s": f"a\n{n}" if n % 4 else None}
        for n in range(20)
    ]
    source = CsvDataSource(save(written([list(rows[0]), *(row.values() for row in rows)])))
    copy = pickle.loads(pickle.dumps(source))
    assert repr(copy) == repr(source)
    expected = list(headrace.MapDataset.source(rows).shuffle(seed=1))
    ds = headrace.MapDataset.source(copy).shuffle(seed=1).to_iter_dataset()
    with block_size(slots):
        iterator = iter(ds)
        for at, row in enumerate(expected):
            resumed = iter(ds)
            resumed.set_state(json.loads(json.dumps(iterator.get_state())))
            assert_same(list(resumed), expected[at:])
            assert_same(next(iterator), row)


def test_only_the_columns_in_use_are_converted(save):
    source = CsvDataSource(save("a,b,c\n1,x,2\n3,y,4\n"), dtypes=int)
    ds = headrace.MapDataset.source(source)
    refusal(ds.__getitem__, 0)
    narrow = ds.shuffle(seed=0)[:2].map(ops.Cast("c", "float32")).repeat(1).map(ops.Select("a"))
    assert sorted(row["a"] for row in narrow) == [1, 3]
    assert "2 of 3 columns" in str(narrow.explain())
    refusal(ds.map(lambda row: row).map(ops.Select("a")).__getitem__, 0)


@pytest.mark.parametrize(
    ("between", "columns"),
    [
        (lambda ds: ds.batch(2), 1),
        (lambda ds: ds.to_iter_dataset().batch(2), 1),
        (lambda ds: ds.to_iter_dataset().batch(2).map(ops.Cast("c", "float32")), 2),
        (lambda ds: ds.to_iter_dataset().batch(2).map(ops.Rename({"c": "d"})).batch(1), 2),
        (lambda ds: WindowShuffleIterDataset(ds.to_iter_dataset(), window_size=2, seed=0), 1),
        (lambda ds: ds.to_iter_dataset().filter(lambda row: row["b"] > 2).batch(2), 3),
        (lambda ds: ds.to_iter_dataset().batch(2).map(lambda rows: {"a": rows["b"]}), 3),
        (lambda ds: ds.to_iter_dataset().batch(2, batch_fn=lambda rows: {"a": rows[0]["b"]}), 3),
        (lambda ds: ds.to_iter_dataset().skip_errors(), 3),
    ],
)
def test_batches_and_streams_need_only_the_columns_in_use(save, between, columns):
    source = CsvDataSource(save("a,b,c\n1,2,3\n4,5,6\n7,8,9\n"))
    ds, twin = (
        between(headrace.MapDataset.source(rows)).map(ops.Select("a"))
        for rows in (source, list(source))
    )
    assert_same(list(ds), list(twin))
    assert f"{columns} of 3 columns" in ds.explain()


def test_fitting_a_stream_reads_only_its_fields(save):
    source = CsvDataSource(save("a,b\n1,x\n3,y\n"), dtypes=int)
    ds = RepeatIterDataset(headrace.MapDataset.source(source).to_iter_dataset(), 2)
    assert ops.MinMax("a").fit(ds)({"a": 2})["a"] == 0.5


def test_the_rows_that_are_skipped_do_not_depend_on_later_stages(save):
    source = CsvDataSource(save("a,b\n1,x\ny,2\n3,4\n"), dtypes=int)
    ds = headrace.MapDataset.source(source).skip_errors(max_fraction=1)
    assert list(ds.map(ops.Select("a"))) == [{"a": 3}]
    assert list(ds.map(ops.Select("b"))) == [{"b": 4}]


def test_the_fingerprint_covers_how_the_files_are_read(tmp_path):
    def fingerprint(*paths, **options):
        return headrace.MapDataset.source(CsvDataSource(paths, **options)).fingerprint()

    first, second, renamed = (tmp_path / name for name in ("b.csv", "c.csv", "a.csv"))
    first.write_text('x,y\n"1",2\n')
    second.write_text("y,x\n3,4\n")
    renamed.write_text("y,x\n3,4\n")
    assert fingerprint(first) == "1-76f0fc111ff2c384372a7148aaf1d4be"
    assert fingerprint(second) == fingerprint(renamed)
    assert fingerprint(first, dtypes={"x": int, "y": float}) == fingerprint(
        first, dtypes={"y": "float64", "x": np.int64}
    )
    # The first file by name orders the columns.
    assert fingerprint(first, second) != fingerprint(first, renamed)
    choices = [{}, {"quote": None}, {"header": False}, {"missing": ["2"]}, {"columns": ["y", "x"]}]
    assert len({fingerprint(first, **options) for options in choices}) == len(choices)


def test_bad_rows_can_be_skipped(save):
    source = CsvDataSource(save('a,b\n1,2\n3\n"4"x,5\na,b\n6,7\n'))
    ds = headrace.MapDataset.source(source).skip_errors(max_fraction=1)
    assert list(ds) == [{"a": 1, "b": 2}, {"a": 6, "b": 7}]


def test_urls(store):
    files = {"rows.csv": b'a,b\n1,"x\ny"\n', "rows.csv.gz": gzip.compress(b"b\ta\nz\t2\n")}
    for name, content in files.items():
        _storage.write_bytes(store / name, content)
    source = CsvDataSource([f"{store.url}/{name}" for name in files], storage_options=store.options)
    assert list(headrace.MapDataset.source(source)) == [{"a": 1, "b": "x\ny"}, {"a": 2, "b": "z"}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["prize"]}, "did you mean 'price'"),
        ({"dtypes": {"prize": int}}, "did you mean 'price'"),
        ({"dtypes": [int]}, "1 types for 2 columns"),
        ({"dtypes": "float16"}, "cannot be read as"),
        ({"names": ["a"]}, "2 cells, but `names` has 1"),
        ({"names": ["a", "a"]}, "distinct"),
        ({"names": ["item", "price"]}, "header=True"),
        ({"delimiter": "\\t"}, "one ASCII character"),
        ({"quote": ","}, "`quote`"),
        ({"decimal": ";"}, "`decimal`"),
        ({"header": 0}, "`skip_lines`"),
        ({"missing": [-999]}, "'-999'"),
        ({"encoding": "klingon"}, "no encoding"),
    ],
)
def test_bad_arguments(save, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CsvDataSource(save("item,price\npen,1\n"), **options)
