"""Conversions that are interrupted, or find files in their way."""

import contextlib
import json
import os
import pathlib
import random
import signal
import subprocess
import sys

import pytest

from convert_support import SHARDS, identities, read, write_shards, write_tfrecord
from headrace import _cli, records, sources
from headrace._convert import copying
from support import run_script, wait_until, write_array_record


@pytest.fixture
def inputs(tmp_path):
    return write_shards(tmp_path / "in", SHARDS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("has_receipts", [True, False])
def test_finished_shards_are_kept(has_receipts, inputs, out, monkeypatch):
    paths = records.convert(inputs, out)
    os.remove(paths[2])
    before = identities(out)
    if has_receipts:
        monkeypatch.delattr(copying, "measuring")
    else:
        monkeypatch.setenv("HEADRACE_CACHE_DIR", str(out.parent / "another-cache"))
    assert records.convert(inputs, out) == paths
    assert before.items() < identities(out).items()
    assert list(map(read, paths)) == SHARDS


def spoil(how, given_path, path):
    if how == "foreign":
        pathlib.Path(path).write_text("precious")
    elif how == "stale":
        write_tfrecord(given_path, [item.upper() + b"!" for item in SHARDS[2]])
    elif how == "reordered":
        write_array_record(path, SHARDS[2][::-1])
    elif how == "options":
        write_array_record(path, SHARDS[2], "group_size:2")
    else:
        with open(path, "r+b") as file:
            file.seek(110)
            file.write(b"?")


@pytest.mark.parametrize("how", ["foreign", "stale", "reordered", "options", "damaged"])
def test_other_files_are_replaced_only_on_request(how, inputs, out):
    paths = records.convert(inputs, out)
    os.remove(paths[0])
    spoil(how, inputs[2], paths[2])
    before = identities(out)
    with pytest.raises(FileExistsError, match="overwrite") as caught:
        records.convert(inputs, out)
    assert (caught.value.filename, identities(out)) == (paths[2], before)
    records.convert(inputs, out, overwrite=True)
    assert list(map(read, paths)) == [list(sources.TFRecordDataSource(path)) for path in inputs]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_command_resumes(number, tmp_path, out, capsys):
    shards = [[b"small"], [b"%d" % number for number in range(300_000)]]
    paths = write_shards(tmp_path / "in", shards)
    command = ["convert", *paths, "--output", str(out), "--json", "--options"]
    first, second = (out / f"x.array_record-0000{at}-of-00002" for at in range(2))
    process = subprocess.Popen([sys.executable, "-m", "headrace", *command, "brotli:11"])
    try:
        wait_until(first.exists)
        process.send_signal(number)
        assert process.wait(60) in (-number, 128 + number)
    finally:
        process.kill()
    assert [path.name for path in out.glob("x*")] == [first.name]
    write_tfrecord(paths[1], shards[1][:5])  # The rest would take a minute.
    assert _cli.main([*command, "brotli:11", "--verify"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out) == {
        "files": [
            {"path": str(first), "records": 1, "kept": True},
            {"path": str(second), "records": 5, "kept": False},
        ],
        "records": 6,
        "verified": True,
    }
    assert "2 of 2 shards, 5 records written" in output.err
    assert _cli.main([*command, "zstd"]) == 1
    output = capsys.readouterr()
    assert "other options" in json.loads(output.out)["error"]
    assert "--overwrite" in output.err


@pytest.mark.parametrize("is_the_same", [True, False])
def test_a_file_that_appears_meanwhile_is_compared(is_the_same, inputs, out, monkeypatch):
    path, theirs = out / "x.array_record-00000-of-00003", SHARDS[0 if is_the_same else 2]
    real_writing = copying.writing

    def writing_second(*arguments):
        with records.ArrayRecordWriter(path) as writer:
            for item in theirs:
                writer.write(item)
        return real_writing(*arguments)

    monkeypatch.setattr(copying, "writing", writing_second)
    with contextlib.nullcontext() if is_the_same else pytest.raises(FileExistsError):
        records.convert(inputs[0], out)
    assert read(path) == theirs


def test_two_names_of_one_output_are_refused(inputs, out):
    paths = records.convert(inputs, out)
    os.remove(paths[2])
    os.symlink(paths[0], paths[2])
    with pytest.raises(ValueError, match="are both names of"):
        records.convert(inputs, out, overwrite=True)


def test_an_input_that_changed_in_place_is_noticed(inputs, out):
    records.convert(inputs, out)
    before = os.stat(inputs[0])
    other = write_tfrecord(out.parent / "other", SHARDS[0][::-1])
    pathlib.Path(inputs[0]).write_bytes(pathlib.Path(other).read_bytes())
    os.utime(inputs[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FileExistsError, match="holds other records"):
        records.convert(inputs, out)


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, out):
    items = [random.Random(seed).randbytes(1000) for seed in range(3000)]
    script = """
        import resource, sys
        from headrace import records, sources
        given, out = sys.argv[1:]
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_200_000, -1))
        for attempt in (
            lambda: records.convert(given, out),
            lambda: records.convert(given, out, format="tfrecord", options="gzip"),
            lambda: records.write(sources.TFRecordDataSource(given), out + "/b@2"),
            lambda: records.write(iter(sources.TFRecordDataSource(given)), out + "/c@2"),
        ):
            try:
                attempt()
            except OSError as error:
                print(error.filename)
    """
    result = run_script(script, write_tfrecord(tmp_path / "a", items), out)
    names = ["a.array_record", "a.tfrecord.gz", "b", "c"]
    assert result.stdout.splitlines() == [str(out / name) for name in names]
    assert os.listdir(out) == []


def test_a_folder_converted_into_itself_is_not_read_twice(inputs):
    folder = os.path.dirname(inputs[0])
    assert list(map(read, records.convert(folder, folder))) == SHARDS
    with pytest.raises(ValueError, match="both input and output"):
        records.convert(folder, folder, shards=2)
