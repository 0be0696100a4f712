"""What the file sources share: `paths`, indexing, repr and pickling."""

import copy
import os
import pickle
import types

import grain
import numpy as np
import pytest

import headrace
from headrace import records
from headrace.sources import ArrayRecordDataSource, RandomAccessDataSource, TFRecordDataSource
from support import assert_same, run_script, write_array_record

WRITERS = {
    ArrayRecordDataSource: records.ArrayRecordWriter,
    TFRecordDataSource: records.TFRecordWriter,
}
DIGITS = [b"%d" % i for i in range(10)]


@pytest.fixture(params=WRITERS)
def source_type(request):
    return request.param


@pytest.fixture
def write(source_type, tmp_path, monkeypatch):
    """Writes a file in the working directory, by default with its name as the one record."""

    def write_file(name, items=None):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with WRITERS[source_type](name) as writer:
            for item in [os.fsencode(name)] if items is None else items:
                writer.write(item)
        return name

    monkeypatch.chdir(tmp_path)
    return write_file


def instruction(filename, skip, take):
    return types.SimpleNamespace(filename=filename, skip=skip, take=take, examples_in_shard=10)


def assert_holds(source, items):
    assert len(source) == len(items)
    assert list(source) == items
    assert list(headrace.MapDataset.source(source)) == items


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("b1", ["b1"]),
        (b"b1", ["b1"]),
        (("b2", "b1", "b2"), ["b2", "b1", "b2"]),
        ("b*", ["b1", "b10", "b2"]),
        ("b?", ["b1", "b2"]),
        ("b[12]", ["b1", "b2"]),
        ("deep/**/x", ["deep/er/x", "deep/x"]),
        ("deep/**/**/x", ["deep/er/x", "deep/x"]),
        ("deep/*", ["deep/x"]),
        ("s@2", ["s-00000-of-00002", "s-00001-of-00002"]),
        ("b{2..1}", ["b2", "b1"]),
        ("c{09..10}", ["c09", "c10"]),
        ("{b,c}{10..10}", ["b10", "c10"]),
        (["c*", "b{1,2}"], ["c09", "c10", "b1", "b2"]),
    ],
)
def test_forms_of_paths(source_type, write, paths, names):
    for name in {*names, "b2", "b10", "b1", "c10", "deep/er/x", "s-00000-of-00003"}:
        write(name)
    source = source_type(paths)
    assert source.paths == names
    assert_holds(source, [name.encode() for name in names])


@pytest.mark.parametrize("name", ["a*", "a?", "a[1]", "a[0:1]", "a@1", "a{1,2}", "é\n", "\udcff"])
def test_an_existing_name_is_never_a_pattern(source_type, write, name):
    for other in ("a", "a1", "a2", "a-00000-of-00001", name):
        write(other)
    assert_holds(source_type(name), [os.fsencode(name)])


@pytest.mark.parametrize("folder", ["run[1]", "run*", "run{1,2}", "run{1..2}", "run@2"])
@pytest.mark.parametrize("pattern", ["s-*", "s@1", "s-{00000..00000}-of-00001"])
def test_an_existing_folder_is_never_a_pattern(source_type, write, folder, pattern):
    for other in ("run1", "run2", folder):
        name = write(f"{other}/s-00000-of-00001")
    assert_holds(source_type(f"{folder}/{pattern}"), [name.encode()])


@pytest.mark.parametrize(
    ("paths", "missing"),
    [
        ("none", "none"),
        ("none*", "none*"),
        (["a0", "none*"], "none*"),
        ("a{0..2}", "a1"),
        ("a{0..99999999999}", "a1"),
        ("s@2", "s-00001-of-00002"),
        ("s@0", "s@0"),
        ("", ""),
    ],
)
def test_no_match_is_an_error(source_type, write, paths, missing):
    for name in ("a0", "a2", "s-00000-of-00002"):
        write(name)
    with pytest.raises(FileNotFoundError) as error:
        source_type(paths)
    assert isinstance(error.value, RuntimeError)
    assert error.value.filename == pickle.loads(pickle.dumps(error.value)).filename == missing


def test_what_is_no_file(source_type, write):
    for paths in ([], None, 3, [write("a"), None], "a[5:2]", instruction("a", -1, 1)):
        with pytest.raises(ValueError):
            source_type(paths)
    with pytest.raises(IsADirectoryError):
        source_type(".")
    os.mkfifo("pipe")
    with pytest.raises(OSError, match="pipe"):
        source_type("pipe")
    os.symlink("gone", "a-link")
    with pytest.raises(FileNotFoundError, match="a-link"):
        source_type("a*")


def test_a_name_is_not_cut_at_a_nul(source_type, write):
    with pytest.raises((ValueError, OSError)):
        source_type(write("a") + "\0b[0:1]")[0]


def test_parts_of_files(source_type, write):
    write("a", DIGITS)
    parts = ["a[2:5]", "a[4:4]", instruction("a", 8, 2), instruction("a", np.int64(7), -1)]
    assert_holds(source_type(parts), DIGITS[2:5] + DIGITS[8:] + DIGITS[7:])


def test_a_part_is_checked_when_it_is_read(source_type, write):
    source = source_type([write("a", DIGITS) + "[8:12]", "missing[0:1]"])
    assert (len(source), source[1]) == (5, b"9")
    with pytest.raises(headrace.DataError, match="only 10 records") as error:
        source[2]
    assert (error.value.path, error.value.record) == ("a", 10)
    with pytest.raises(FileNotFoundError, match="missing"):
        source[4]


def test_indexing(source_type, write):
    source = source_type([write("a", DIGITS[:4]), write("b", DIGITS[4:])])
    assert isinstance(source, RandomAccessDataSource)
    assert source[np.uint8(4)] == b"4"
    for keys in ([], [9, 0, 9, 4, 3], np.array([7, 7, 1]), range(10), [2, 8, 5] * 3000):
        assert source.__getitems__(keys) == [DIGITS[key] for key in keys]
    for key in (-1, 10, 2**70):
        for read in (source.__getitem__, lambda key: source.__getitems__([0, key])):
            with pytest.raises(IndexError, match=str(key)) as error:
                read(key)
            assert isinstance(error.value, ValueError)
    for key in (1.0, slice(2), [1]):
        with pytest.raises(TypeError):
            source[key]


def test_empty_shards_and_records(source_type, write):
    shards = [[], [b"", b""], [], [], [b"a", b"", b"\0"], []]
    source = source_type([write(f"{i}", items) for i, items in enumerate(shards)])
    assert_holds(source, [b"", b"", b"a", b"", b"\0"])
    batches = headrace.MapDataset.source(source).batch(3)
    assert [batch.tolist() for batch in batches] == [[b"", b"", b"a"], [b"", b"\0"]]
    assert_holds(source_type(["0", "2"]), [])


def test_files_are_found_from_any_working_directory(source_type, write):
    source = source_type([write("a", DIGITS), write("b") + "[0:1]"])
    pickled = pickle.dumps(source)
    os.chdir(os.path.dirname(write("elsewhere/b", [b"wrong"])))
    assert_holds(source, [*DIGITS, b"b"])
    assert_holds(pickle.loads(pickled), [*DIGITS, b"b"])


def test_absolute_paths_need_no_working_directory(source_type, write, tmp_path):
    os.mkdir("gone")
    os.chdir("gone")
    os.rmdir(tmp_path / "gone")
    assert_holds(source_type(write(str(tmp_path / "a"), DIGITS)), DIGITS)
    if source_type is ArrayRecordDataSource:
        assert records.ArrayRecordReader(tmp_path / "a").read_all() == DIGITS


def test_copies(source_type, write):
    write("a1", DIGITS)
    source = source_type(["a*", "a1[3:4]"])
    write("a0")
    for clone in (pickle.loads(pickle.dumps(source)), copy.copy(source), copy.deepcopy(source)):
        assert repr(clone) == repr(source)
        assert_holds(clone, [*DIGITS, b"3"])
    code = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1]))[10])"
    assert run_script(code, pickle.dumps(source).hex()).stdout.strip() == "b'3'"


def test_a_copy_refuses_a_file_that_has_another_length(source_type, write):
    pickled = pickle.dumps(source_type(write("a", DIGITS)))
    write("a", DIGITS[:5])
    with pytest.raises(headrace.DataError, match="5 records"):
        pickle.loads(pickled)[0]


def test_leaving_a_with_block_closes_the_files_until_they_are_needed(source_type, write):
    def is_open():
        return any(os.path.realpath(link.path) == path for link in os.scandir("/proc/self/fd"))

    path = os.path.realpath(write("a", DIGITS))
    with source_type(path) as source:
        assert source[1] == b"1"
        assert is_open()
    assert not is_open()
    assert_holds(source, DIGITS)


def test_a_subclass_has_its_say(source_type, write):
    class Numbers(source_type):
        def __getitem__(self, key):
            return int(super().__getitem__(key))

    class Reversed(source_type):
        def __getitem__(self, key):
            return super().__getitem__(key)[::-1]

        def __getitems__(self, keys):
            return [record[::-1] for record in super().__getitems__(keys)]

    class Shorter(source_type):
        def __len__(self):
            return 2

    class Named(source_type):
        def __init__(self, name):
            super().__init__(name)
            self.name = name

    write("a", [b"12", b"34", b"56"])
    assert_holds(Numbers("a"), [12, 34, 56])
    assert_holds(Shorter("a"), [b"12", b"34"])
    assert_holds(Reversed("a"), [b"21", b"43", b"65"])
    clone = copy.copy(Named("a"))
    assert_holds(clone, [b"12", b"34", b"56"])
    assert clone.name == "a"


def test_repr_and_records_are_grains(tmp_path):
    one, other = (write_array_record(tmp_path / name, DIGITS) for name in ("one", "öther"))
    for paths in (
        one,
        tmp_path / "one",
        [other, one, os.path.relpath(one), f"{tmp_path}/./one"],
        [f"{one}[2:7]", instruction(other, 1, 3)],
    ):
        ours, theirs = ArrayRecordDataSource(paths), grain.sources.ArrayRecordDataSource(paths)
        assert (repr(ours), ours.paths) == (repr(theirs), theirs.paths)
        assert_holds(ours, list(theirs))


def test_reader_options_are_checked(tmp_path):
    path = write_array_record(tmp_path / "file", DIGITS)
    assert_holds(ArrayRecordDataSource(path, {"index_storage_option": "offloaded"}), DIGITS)
    with pytest.raises(ValueError, match="nonsense"):
        ArrayRecordDataSource(path, reader_options={"nonsense": "1"})


def test_grain_takes_our_sources(source_type, write):
    source = source_type(write("a", DIGITS))
    ours, theirs = (
        list(library.MapDataset.source(source).shuffle(5).map(int).batch(4))
        for library in (headrace, grain)
    )
    assert_same(ours, theirs)
