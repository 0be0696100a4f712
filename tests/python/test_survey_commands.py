"""`headrace inspect`, `head` and `verify`, and how they recognise their inputs."""

import bz2
import errno
import gzip
import io
import json
import os
import pathlib
import signal
import socket
import subprocess
import sys
import tarfile

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stores
from headrace import MapDataset, _cli, _storage, ops, records, sources
from support import write_array_record

COUNT = 40
WORDS = [f"word-{index:03}" for index in range(COUNT)]
EXAMPLES = [records.encode_example({"word": w, "ids": [1] * (i + 1)}) for i, w in enumerate(WORDS)]
LINES = "".join(f"{word}\n" for word in WORDS)
OBJECTS = "".join(json.dumps({"word": word}) + "\n" for word in WORDS).encode()


def write_tfrecord(path, compression=None):
    with records.TFRecordWriter(path, compression) as writer:
        for example in EXAMPLES:
            writer.write(example)


def write_tar(path, mode):
    with tarfile.open(path, mode) as archive:
        for word in WORDS:
            member = tarfile.TarInfo(f"{word}.word")
            member.size = len(word)
            archive.addfile(member, io.BytesIO(word.encode()))


def write_zstd_tar(path):
    write_tar(path, "w")
    path.write_bytes(pa.compress(path.read_bytes(), "zstd", asbytes=True))


def write_parquet(path):
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"word": WORDS}), path, 10, write_page_checksum=True, **options)


def write_tfds(path):
    path.mkdir()
    splits = [{"name": "train", "shardLengths": [str(COUNT)]}]
    (path / "dataset_info.json").write_text(json.dumps({"name": "set", "splits": splits}))
    tree = {"featuresDict": {"features": {"word": {"text": {}}}}}
    (path / "features.json").write_text(json.dumps(tree))
    write_tfrecord(path / "set-train.tfrecord-00000-of-00001")


def write_images(path):
    for index, word in enumerate(WORDS):
        (path / f"class{index // 20}").mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (9, 9), index).save(path / f"class{index // 20}" / f"{word}.png")


def holding(content):
    return lambda path: path.write_bytes(content)


WRITERS = {
    "array_record none": lambda path: write_array_record(path, EXAMPLES, "uncompressed"),
    "array_record zstd": lambda path: write_array_record(path, EXAMPLES),
    "tfrecord none": write_tfrecord,
    "tfrecord gzip": lambda path: write_tfrecord(path, "gzip"),
    "tfrecord zlib": lambda path: write_tfrecord(path, "zlib"),
    "jsonl none": holding(b"\xef\xbb\xbf\r\n" + OBJECTS),
    "jsonl gzip": holding(gzip.compress(OBJECTS)),
    "jsonl zstd": holding(pa.compress(OBJECTS, "zstd", asbytes=True)),
    "text none": holding(LINES.encode()),
    "text gzip": holding(gzip.compress(LINES.encode("utf-16"))),
    "parquet none": write_parquet,
    "tar none": lambda path: write_tar(path, "w"),
    "tar gzip": lambda path: write_tar(path, "w:gz"),
    "tar zstd": write_zstd_tar,
    "tfds none": write_tfds,
    "image_folder": write_images,
}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert _cli.main(arguments) == status, capsys.readouterr()
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


def written(kind):
    WRITERS[kind](pathlib.Path("data"))
    return pathlib.Path("data")


def replace(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_is_known_by_its_content(kind, run):
    written(kind)
    format, *compression = kind.split()
    (dataset,) = run("inspect", "data", "--json")["datasets"]
    assert (dataset["format"], dataset["compression"]) == (format, compression)
    assert dataset["records"] == COUNT
    assert ("word" in dataset["features"]) == (format not in ("text", "image_folder"))
    assert format in run("inspect", "data")

    first = run("head", "data", "-n", "3", "--json")["records"]
    assert [record["record"] for record in first] == [0, 1, 2]
    assert all(word in str(record) for word, record in zip(WORDS, first, strict=False))
    assert [word for word in WORDS if word in run("head", "data")] == WORDS[:5]

    assert run("verify", "data").startswith(f"No damage in {COUNT} records")


@pytest.mark.parametrize(
    ("kind", "record", "cause"),
    [
        ("array_record none", 23, "checksum"),
        ("tfrecord none", 23, "checksum"),
        ("tfds none", 23, "checksum"),
        ("jsonl none", 23, "UTF-8"),
        ("text none", 23, "UTF-8"),
        ("parquet none", 20, "row group 2"),
    ],
)
def test_verify_names_file_record_and_cause(kind, record, cause, run):
    path = written(kind)
    path = next(path.glob("set-*")) if path.is_dir() else path
    replace(path, b"word-023", b"word\xff023")
    (fault,) = run("verify", "data", "--json", status=1)["damage"]
    assert (fault["path"], fault["record"]) == (str(path), record)
    assert cause in fault["cause"]
    assert f"{path}, record {record}: {fault['cause']}\n" in run("verify", "data", status=1)


@pytest.mark.parametrize("kind", [k for k in WRITERS if k not in ("text none", "image_folder")])
def test_verify_finds_a_file_cut_short(kind, run):
    path = written(kind)
    path = next(path.glob("set-*")) if path.is_dir() else path
    run("verify", "data")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 7])
    assert run("verify", "data", "--json", status=1)["damage"][0]["path"] == str(path)


def test_verify_goes_on_after_damage(run):
    write_tfrecord("a")
    replace(pathlib.Path("a"), b"word-0", b"ward-0")
    pathlib.Path("b").write_bytes(bytes(range(256)))
    write_tfrecord("c")
    report = run("verify", ".", "--json", status=1)
    places = [(fault["path"], fault["record"]) for fault in report["damage"]]
    assert places == [*(("./a", record) for record in range(10)), ("./b", None)]
    assert (report["files"], report["more_damage_in"]) == (3, ["./a"])


def test_verify_decodes_images(run):
    image = written("image_folder") / "class1" / "word-023.png"
    image.write_bytes(image.read_bytes()[:45])
    assert f"{image}, record 23: the PNG is cut short" in run("verify", "data", status=1)


def test_a_tfds_folder_must_match_its_metadata(run):
    folder = written("tfds none")
    assert run("head", "data", "--split", "train[-1:]", "--json")["records"][0]["record"] == 39
    replace(folder / "dataset_info.json", b'"40"', b'"41"')
    assert "holds 40 records, and dataset_info.json says 41" in run("verify", "data", status=1)
    next(folder.glob("set-*")).unlink()
    assert "No such file" in run("verify", "data", status=1)
    assert "Missing: 1 file" in run("inspect", "data")


def test_inspect_warns_of_large_groups(run):
    for size in (1, 20):
        write_array_record(f"group{size}", [bytes(1000)] * COUNT, f"group_size:{size}")
    assert "Warning" not in run("inspect", "group1")
    assert "slow: in 1 file, a random read decodes a group of up to 20" in run("inspect", "group*")


def test_inspect_sums_files_and_samples_features(run):
    write_tfrecord("a")
    write_tfrecord("b", "gzip")
    pathlib.Path("c").touch()
    (dataset,) = run("inspect", "{c,a,b}", "a[5:7]", "--json")["datasets"]
    assert [file["records"] for file in dataset["files"]] == [0, COUNT, COUNT, 2]
    assert dataset["features"] == {
        "ids": {"type": "int64", "shape": [None]},
        "word": {"type": "bytes", "shape": [1]},
    }


def test_head_gives_whole_values_in_json(run):
    example = {"blob": b"\xff" * 900, "numbers": np.array([0.5, np.nan]), "text": "é" * 900}
    write_array_record("data", [records.encode_example(example), b"\0"])
    assert [record["value"] for record in run("head", "data", "--json")["records"]] == [
        {"blob": [{"base64": "////" * 300}], "numbers": [0.5, "nan"], "text": ["é" * 900]},
        "\0",
    ]
    assert len(run("head", "data")) < 500


@pytest.mark.parametrize("command", ["inspect", "head", "verify"])
def test_text_stays_text_on_a_terminal(command, run):
    trick = "é\x1b[2J\x9b\r\u202e"
    last = "{" if command == "verify" else ""
    pathlib.Path(trick).write_text(json.dumps({trick: trick}) + f"\n{last}")
    shown = run(command, trick, status=1 if last else 0)
    assert r"é\x1b[2J\x9b\r\u202e" in shown
    assert shown.replace("\n", "").isprintable()


def test_refusals(run):
    written("text none")
    pathlib.Path("packed").write_bytes(bz2.compress(OBJECTS))
    pathlib.Path("page.tfrecord").write_text("<html>Not found</html>")
    assert "nothing" in run("verify", "nothing", "--json", status=2)["error"]
    assert "is for a TFDS folder" in run("head", "data", "--split", "train", status=2)
    assert "packed with bzip2" in run("inspect", "packed", status=1)
    assert "not a TFRecord file" in run("verify", "page.tfrecord", status=1)
    assert "data, record 0" in run("verify", "data", "--format", "jsonl", status=1)


@pytest.mark.parametrize("kind", ["array_record zstd", "jsonl zstd", "parquet none", "tfds none"])
def test_inputs_may_be_urls(kind, run, tmp_path):
    written(kind)
    with stores.web_server(tmp_path) as server:
        url = f"http://127.0.0.1:{server.port}/data"
        assert run("inspect", url, "--json")["datasets"][0]["records"] == COUNT
        assert "word-004" in run("head", url)
        assert run("verify", url, "--json")["records"] == COUNT


def test_a_failure_of_storage_is_no_damage(run, monkeypatch):
    read_at = _storage.StoredFile.read_at

    def failing_in_the_first_group(file, offset, size):
        if offset == len(b"PAR1"):
            raise OSError(errno.EIO, os.strerror(errno.EIO), "data")
        return read_at(file, offset, size)

    written("parquet none")
    monkeypatch.setattr(_storage.StoredFile, "read_at", failing_in_the_first_group)
    assert run("verify", "data", "--json", status=2) == {"error": "Input/output error: data"}


def test_a_range_of_parquet_rows(run):
    replace(written("parquet none"), b"word-025", b"word-999")
    assert run("verify", "data[3:20]", "--json")["records"] == 17
    assert run("verify", "data[22:30]", "--json", status=1)["damage"][0]["record"] == 22


def test_inspect_judges_parquet_by_its_decoded_size(run):
    tokens = pa.FixedSizeListArray.from_arrays(np.zeros(1 << 20, np.int64), 1024)
    pq.write_table(pa.table({"tokens": tokens}), "data")
    assert "slow" not in run("inspect", *["data"] * 30)
    assert "about 8.4 MB" in (shown := run("inspect", *["data"] * 34))
    assert "BlockShuffleMapDataset" in shown


def test_folders_that_are_left_out_are_named(run, caplog):
    pathlib.Path("set/data").mkdir(parents=True)
    pathlib.Path("set/README.md").write_text("Rows\n")
    write_parquet("set/data/rows.parquet")
    assert run("verify", "set", "--json")["files"] == 1
    assert "such as 'set/data'" in caplog.text


@pytest.mark.parametrize("command", ["inspect", "head", "verify"])
def test_ctrl_c_ends_a_wait_for_storage(command):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/data"
        # A shell has its background jobs ignore the signal.
        program = ["env", "--default-signal=INT", sys.executable, "-m", "headrace"]
        process = subprocess.Popen([*program, command, url], stderr=subprocess.PIPE)
        with process, server.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGINT)


def test_a_closed_pipe_is_no_error(run):
    pathlib.Path("data").write_text(LINES * 500)
    command = [sys.executable, "-m", "headrace", "head", "data", "-n", "20000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_snapshot_stands_for_its_elements(run):
    MapDataset.source([{"x": index} for index in range(COUNT)]).snapshot("kept")
    assert [each["records"] for each in run("inspect", "kept", "--json")["datasets"]] == [COUNT]
    assert run("verify", "kept", "--json")["records"] == COUNT
    assert run("head", "kept", "--json")["records"][3]["value"] == {"x": 3}

    run("convert", "kept/", "-o", "out")
    converted = map(ops.ParseExample(), sources.ArrayRecordDataSource("out/kept.array_record"))
    assert [each["x"][0] for each in converted] == list(range(COUNT))
    with pytest.raises(ValueError, match="kept is a snapshot"):
        records.convert("kept", "other")

    next(pathlib.Path("kept").glob("*.array_record")).unlink()
    assert "is missing" in run("verify", "kept", status=1)
