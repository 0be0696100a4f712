"""Tables and text as people and spreadsheets save them, and the commands that look at them."""

import gzip
import json

import pytest

from headrace import _cli, ops, records
from headrace.sources import (
    ArrayRecordDataSource,
    CsvDataSource,
    JsonlDataSource,
    TextLineDataSource,
)
from support import assert_same
from text_support import read_all, refusal, saver

CLEAN = "town,size,rain\nKöln,12,0.5\nUlm,,1.25\n"
ROWS = [{"town": "Köln", "size": 12, "rain": 0.5}, {"town": "Ulm", "size": None, "rain": 1.25}]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    return saver(tmp_path_factory)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r") + "\n",
        CLEAN.rstrip().replace("\n", "\r") + "\n",
        CLEAN.rstrip(),
        CLEAN + "\x1a",
        "\n \n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", ").replace("0.5", '"0.5"'),
        CLEAN.replace(",", ", ").replace(", 0.5", ',"0.5"'),
        GERMAN,
        gzip.compress(GERMAN.encode("utf-16"), mtime=0),
        "\ufeffsep=;\r\n" + GERMAN,
        "Rain in 2024\n" + CLEAN,
        "Rain in 2024,,\n,,\n" + CLEAN,
        '"Rain,\nby town"\nSource: the office\n\n' + CLEAN,
        "# towns, sizes, rain, and so on\n" + CLEAN,
        CLEAN + ",,\n" * 5000,
        CLEAN.replace("\n", ",,\n"),
        "".join("," + line for line in CLEAN.splitlines(keepends=True)),
        CLEAN.replace("5\n", "5,\n"),
        CLEAN.replace("rain", "rain,"),
        CLEAN.replace("town,size", " town ,size\u00a0"),
    ],
    ids=lambda content: ascii(content[:40]),
)
def test_the_clean_files_result(save, content):
    assert_same(read_all(CsvDataSource(save(content))), ROWS)


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("a,a,a_2,\n1,2,3,4\n", {}, [{"a": 1, "a_3": 2, "a_2": 3, "column_4": 4}]),
        (",value\n0,x\n", {}, [{"column_1": 0, "value": "x"}]),
        ("x,2.5\n", {}, [{"column_1": "x", "column_2": 2.5}]),
        ("1,5;2\n", {}, [{"column_1": 1.5, "column_2": 2}]),
        (
            "x,,\ny,1,2\n",
            {"names": list("abc")},
            [{"a": "x", "b": None, "c": None}, {"a": "y", "b": 1, "c": 2}],
        ),
        ("id,2019,2020\n7,1,2\n", {}, [{"id": 7, "2019": 1, "2020": 2}]),
        ("a,b\n1,2\n", {"names": ["x", "y"], "header": True}, [{"x": 1, "y": 2}]),
        ("a,b\nc,d\ne,f\n", {"skip_lines": 1}, [{"c": "e", "d": "f"}]),
        ("a,b\n,\n1,2\n", {}, [{"a": None, "b": None}, {"a": 1, "b": 2}]),
        ('a\nx;y\n""\nz\n', {}, [{"a": "x;y"}, {"a": None}, {"a": "z"}]),
        ('a,b\r1,"x\ny"\r', {}, [{"a": 1, "b": "x\ny"}]),
        ("a,b\n1\n2,3\n", {"pad_rows": True}, [{"a": 1, "b": None}, {"a": 2, "b": 3}]),
        ('a\tb\n"x\t"y" z\n', {"quote": None}, [{"a": '"x', "b": '"y" z'}]),
        ("a,b\n'x,y',1\n", {"quote": "'"}, [{"a": "x,y", "b": 1}]),
        ("a;b\n1.234;0,5\n", {}, [{"a": "1.234", "b": 0.5}]),
        ("a;b\n1,234;x\n", {"decimal": ","}, [{"a": 1.234, "b": "x"}]),
        ("a,,\n1,2,3\n", {"header": True}, [{"a": 1, "column_2": 2, "column_3": 3}]),
        ('a,b\n"x"," y"\n', {}, [{"a": "x", "b": " y"}]),
        ("a\n\u22121.5\n", {}, [{"a": -1.5}]),
        ("a\tb\n1.234\t0,5\n", {"dtypes": {"b": str}}, [{"a": 1.234, "b": "0,5"}]),
        ("x,2019\ny,2020\n", {"columns": ["column_2"]}, [{"column_2": 2019}, {"column_2": 2020}]),
        ("", {}, []),
        ("a,b", {}, []),
    ],
)
def test_layouts(save, content, options, rows):
    assert_same(read_all(CsvDataSource(save(content), **options)), rows)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", 4, "2 cells, where the table has 3.*pad_rows"),
        ("a,b,c\n1,x,y\n2,Doe, Jo,\n3,x,y\n", 3, "4 cells.*in quotes"),
        ('a,b\n"x\ny",1\n"cut\nshort', 4, "never closed.*quote=None"),
        ('a\tb\n"Hi" he said\t1\n', 2, "after its closing quote.*quote=None"),
        ("a;b\nx;1.234\n", 2, "'1.234' may have decimals or thousands.*decimal="),
        ("Ulm,NA\nJena,2\n", 1, "no name in column 2.*header=False"),
        ("id,7\n1,2\n", 1, "header=True or header=False"),
        ("town,2019,2020\nUlm,1,2\n", 1, "header=True or header=False"),
        ("town,2020,2019\nUlm,1,2\n", 1, "header=True or header=False"),
        ("town,2019\nUlm,5\n", 1, "header=True or header=False"),
        ("gene,1,2,3\nabc,0.5,0.2,0.1\n", 1, "header=True or header=False"),
        ("nan\n1\n2\n", 1, "header=True or header=False"),
        ("a\tb\n1.200\t0,5\n", 2, "'1.200' may have decimals or thousands"),
        ("a;b;day\n1.200;0,5;24.12\n", 2, "'1.200' may have decimals or thousands"),
        ("a,b\nx,y\n\ufeffa,b\nz,w\n", 3, "looks like a header"),
        ("a,b\n1,2\na,b\n3,4\n", 3, "looks like a header"),
        ("a,b,\n" + "1,2,\n" * 200 + "1,2,3\n", 202, "column 3 has no name"),
        (CLEAN.encode("cp1252"), 2, r"column 1 \('town'\).*not UTF-8.*cp1252"),
        ("größe,b\n1,2\n".encode("cp1252"), 1, "not UTF-8.*cp1252"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_what_is_ambiguous_names_its_line_and_the_fix(save, content, line, cause):
    path = save(content)
    with pytest.raises(ValueError, match=f"line {line}: .*{cause}") as caught:
        read_all(CsvDataSource(path))
    assert caught.value.path == str(path)


@pytest.mark.parametrize(
    "encoding", ["cp1252", "iso-8859-15", "utf-16-le", "mac_roman", "utf-8-sig"]
)
def test_encodings_of_all_three_readers(save, encoding):
    assert read_all(CsvDataSource(save(CLEAN.encode(encoding)), encoding=encoding)) == ROWS
    text = "é" * 300_000
    path = save(f'{{"a": "{text}"}}\r\n'.encode(encoding))
    assert read_all(JsonlDataSource(path, encoding=encoding)) == [{"a": text}]
    assert read_all(TextLineDataSource(path, encoding=encoding)) == [f'{{"a": "{text}"}}']


def test_each_encoding_and_syntax_has_its_own_index(save):
    path = save(b'a;"\xa4\n",b\n')
    assert TextLineDataSource(path, encoding="cp1252")[0] == 'a;"¤'
    assert TextLineDataSource(path, encoding="iso-8859-15")[0] == 'a;"€'
    assert "`encoding`" in str(refusal(TextLineDataSource(path).__getitem__, 0))
    options = {"header": False, "delimiter": ";", "encoding": "cp1252"}
    assert len(CsvDataSource(path, **options)) == 1
    assert len(CsvDataSource(path, **options, quote=None)) == 2


@pytest.mark.parametrize(
    ("rows", "line", "cell"),
    [
        ("1,x\n2,y\nTotal,z", 4, "Total"),
        ("kg,x\n1,y\n2,z", 2, "kg"),
        ("0.5,x\n#DIV/0!,y\n2,z", 3, "#DIV/0!"),
        ('7,x\n"1,234.5",y', 3, "1,234.5"),
        ("$7,x\n$8,y", 2, "$7"),
    ],
)
def test_numbers_that_stay_text_are_reported(save, caplog, rows, line, cell):
    path = save("a,b\n" + rows)
    assert CsvDataSource(path).dtypes["a"] == "str"
    (message,) = caplog.messages
    assert f"line {line}: column 'a' looks like numbers" in message
    assert repr(cell) in message
    CsvDataSource(path, dtypes={"a": str})
    CsvDataSource(save("zip,hash\n89073,12716184\n10115,35729011\n07743,00c5ffb7\n"))
    assert len(caplog.messages) == 1


@pytest.mark.parametrize(("cell", "advice"), [("1.200", "thousands"), ("1,5", "decimal comma")])
def test_a_decimal_mark_that_comes_late_is_reported(save, caplog, cell, advice):
    path = save("a;b\n" + "1;x\n" * 200 + f"{cell};y\n")
    assert CsvDataSource(path, decimal=cell[1])[200]["a"] == float(cell.replace(",", "."))
    assert not caplog.messages
    CsvDataSource(path)
    assert advice in caplog.text


def test_a_title_that_may_be_the_header_is_reported(save, caplog):
    path = save("genres\na|b|c\nd|e|f\n")
    assert read_all(CsvDataSource(path, delimiter=",")) == [
        {"genres": "a|b|c"},
        {"genres": "d|e|f"},
    ]
    assert read_all(CsvDataSource(path, skip_lines=1)) == [{"a": "d", "b": "e", "c": "f"}]
    assert not caplog.messages
    assert len(CsvDataSource(path)) == 1
    assert "line 2 is taken for the header" in caplog.text


def command(capsys, *arguments):
    status = _cli.main([*map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_the_commands_read_tables(tmp_path, capsys):
    first, second = tmp_path / "a.csv", tmp_path / "b.tsv.gz"
    first.write_text("id,x\n12,1\n13,\n")
    second.write_bytes(gzip.compress(b"id\tx\n0a\t2.5\n"))

    (dataset,) = command(capsys, "inspect", first, second)[1]["datasets"]
    assert (dataset["format"], dataset["records"]) == ("csv", 3)
    assert [feature["type"] for feature in dataset["features"].values()] == ["str", "float64"]
    assert command(capsys, "head", first)[1]["records"][1]["value"] == {"id": 13, "x": None}

    assert command(capsys, "convert", first, second, "-o", tmp_path / "out", "--quiet")[0] == 0
    stored = read_all(ArrayRecordDataSource(tmp_path / "out" / "*"))
    expected = [{"id": "12", "x": 1.0}, {"id": "13"}, {"id": "0a", "x": 2.5}]
    parse = ops.ParseExample()
    assert_same(list(map(parse, stored)), [parse(records.encode_example(row)) for row in expected])

    first.write_text("id,x\n12,1\n13\n14,2\n")
    status, report = command(capsys, "verify", first, second)
    assert (status, [fault["record"] for fault in report["damage"]]) == (1, [1])
    assert report["damage"][0]["cause"].startswith("line 3: the row has 1 cell")


def test_text_that_looks_like_a_table_keeps_its_lines(tmp_path, capsys):
    lines = ["Well, he said,so", "No, it is,1", "Yes, at,2"]
    path = tmp_path / "corpus.txt"
    path.write_text("\n".join(lines))
    records.convert(path, tmp_path / "out")
    assert read_all(ArrayRecordDataSource(tmp_path / "out" / "*")) == list(map(str.encode, lines))
    assert command(capsys, "inspect", path, "--format", "csv")[1]["datasets"][0]["records"] == 2


def test_a_resumed_conversion_does_not_mix_types(tmp_path):
    first, second, out = tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "out"
    first.write_text("x\n1\n")
    second.write_text("x\n2.5\n")
    records.convert(first, out)
    with pytest.raises(FileExistsError, match="holds other records"):
        records.convert([first, second], out)
    records.convert([first, second], out, overwrite=True)
    assert read_all(ArrayRecordDataSource(out / "*")) == [
        records.encode_example({"x": x}) for x in (1.0, 2.5)
    ]
