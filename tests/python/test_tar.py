"""TarDataSource, against the webdataset package and Python's tarfile."""

import gzip
import io
import os
import pathlib
import pickle
import subprocess
import tarfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
import stores
from headrace.sources import TarDataSource
from support import block_size, run_script

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
COMPRESSORS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def archive(members, format=tarfile.PAX_FORMAT, **options):
    """A member's content is bytes, or else the type of something that is no file."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=format, **options) as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
            else:
                info.type, info.linkname = content.encode(), "elsewhere"
                tar.addfile(info)
    return output.getvalue()


def saved(path, content):
    path.write_bytes(content)
    return str(path)


def numbered(count, first=0, size=10):
    keys = range(first, first + count)
    return [(f"{i}.{ext}", f"{ext}{i}".encode() * size) for i in keys for ext in ("jpg", "cls")]


def as_webdataset(content):
    from webdataset import tariterators

    files = tariterators.tar_file_expander([{"url": "", "stream": io.BytesIO(content)}])
    samples = tariterators.group_by_keys(files)
    return [{key: value for key, value in each.items() if key != "__url__"} for each in samples]


names = st.builds(
    lambda *parts: "".join(parts),
    st.sampled_from(["", "", "./", "d/", "d.e/", "__m__/", "ü/", "long" * 30 + "/"]),
    st.sampled_from(["a", "a", "b", "", "__k", "名"]),
    st.sampled_from([".jpg", ".TXT", ".seg.png", ".", "", ".x__"]),
).filter(lambda name: name and not name.endswith("/"))
contents = st.sampled_from([b"", b"x", bytes(512), b"y" * 513, b"z" * 140_000, "5", "2", "1"])


@given(
    st.dictionaries(names, contents, max_size=12),
    st.sampled_from(FORMATS),
    st.sampled_from(list(COMPRESSORS)),
)
def test_samples_are_those_of_webdataset(tmp_path_factory, members, format, compression):
    content = archive(members.items(), format)
    path = saved(tmp_path_factory.mktemp("tar") / "a", COMPRESSORS[compression](content))
    expected = as_webdataset(content)
    for source in (TarDataSource(path), TarDataSource(path)):  # The second finds the index.
        assert [list(each.items()) for each in source] == [list(e.items()) for e in expected]
        assert source.__getitems__(range(len(source))[::-1]) == expected[::-1]


@pytest.mark.parametrize("format", ["gnu", "oldgnu", "posix", "ustar", "v7"])
def test_archives_of_the_tar_program(tmp_path, format):
    (tmp_path / "d").mkdir()
    key = "k" * (200 if format in ("gnu", "oldgnu", "posix") else 20)
    for name, content in [*numbered(3), (f"{key}.txt", b"long")]:
        saved(tmp_path / "d" / name, content)
    command = ["tar", f"--format={format}", "--sort=name", "-cf", "a.tar", "d"]
    subprocess.run(command, cwd=tmp_path, check=True)
    samples = list(TarDataSource(tmp_path / "a.tar"))
    assert samples == as_webdataset((tmp_path / "a.tar").read_bytes())
    assert samples[-1] == {"__key__": f"d/{key}", "txt": b"long"}


def test_litter_does_not_split_a_sample(tmp_path):
    members = [("d/._a.jpg", b"?"), ("d/a.jpg", b"1"), ("d/._a.cls", b"?"), ("d/.DS_Store", b"?")]
    content = archive([*members, ("d/a.cls", b"2")], pax_headers={"comment": "of git"})
    source = TarDataSource(saved(tmp_path / "a", content))
    assert list(source) == [{"__key__": "d/a", "jpg": b"1", "cls": b"2"}]


@pytest.mark.parametrize("format", FORMATS)
def test_names_that_are_not_utf8_are_escaped(tmp_path, format):
    content = archive([(os.fsdecode(b"caf\xe9-\xc3\xa9.t\xff"), b"1")], format)
    source = TarDataSource(saved(tmp_path / "a", content))
    assert list(source) == [{"__key__": "caf\\xe9-é", "t\\xff": b"1"}]


def test_a_name_that_looks_like_gzip(tmp_path):
    content = archive([(os.fsdecode(b"\x1f\x8b.a"), b"1")], tarfile.GNU_FORMAT)
    assert TarDataSource(saved(tmp_path / "a", content))[0]["a"] == b"1"


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_shuffled_shards_and_a_repeated_file(tmp_path, slots):
    saved(tmp_path / "s-0.tar", archive([*numbered(20), ("19.JPG", b"again")]))
    saved(tmp_path / "s-1.tar", archive([]))
    saved(tmp_path / "s-2.tar", gzip.compress(archive([*numbered(20, 20), ("x.txt", b"t")])))
    source = pickle.loads(pickle.dumps(TarDataSource(tmp_path / "s-{0..2}.tar")))
    with pytest.raises(hr.DataError, match="two files with the extension 'jpg'") as raised:
        source.__getitems__([3, 19, 30])
    assert (raised.value.path, raised.value.record) == (str(tmp_path / "s-0.tar"), 19)
    order = [i for i in hr.MapDataset.range(41).shuffle(1) if i != 19]
    with block_size(slots):
        samples = list(
            hr.MapDataset.source(source).shuffle(1).skip_errors(max_fraction=0.5).to_iter_dataset()
        )
    assert samples == [source[i] for i in order]


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_a_cut_loses_no_sample_silently(tmp_path, compression):
    whole = COMPRESSORS[compression](archive(numbered(2)))
    for size in range(0, 4096 + 512, 128) if compression == "plain" else range(len(whole)):
        path = saved(tmp_path / str(size), whole[:size])
        with pytest.raises(hr.DataError) as raised:
            TarDataSource(path)
        assert raised.value.path == path


def test_any_change_to_a_header_is_noticed(tmp_path):
    whole = archive(numbered(2))
    for at in [*range(1024, 1536, 7), len(whole) - 1]:
        damaged = whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :]
        with pytest.raises(hr.DataError, match=r"at byte \d+ of the archive"):
            TarDataSource(saved(tmp_path / str(at), damaged))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"text\n" * 200, "not a tar archive"),
        (gzip.compress(b"text\n" * 200), "not a tar archive"),
        (archive(numbered(1)) * 2, "follows the end marker"),
        (archive([("a.b", "S")], tarfile.GNU_FORMAT), "sparse"),
        (archive([("n" * 200 + ".b", b"")]).replace(b"212 path", b"999 path"), "pax header"),
    ],
    ids=range(5),
)
def test_what_is_refused(tmp_path, content, cause):
    with pytest.raises(hr.DataError, match=cause):
        TarDataSource(saved(tmp_path / "a", content))


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_samples_beyond_a_member_of_nine_gigabytes(tmp_path, format):
    large = tarfile.TarInfo("large.bin")
    large.size = 9 << 30
    with open(tmp_path / "a", "wb") as file:
        file.write(large.tobuf(format))
        file.seek(large.size, os.SEEK_CUR)
        file.write(archive([("b.txt", b"after")]))
    source = TarDataSource(tmp_path / "a")
    assert source[1] == {"__key__": "b", "txt": b"after"}
    with pytest.raises(hr.DataError, match="HEADRACE_MAX_RECORD_BYTES") as raised:
        source[0]
    assert raised.value.record == 0


def test_a_file_that_changes_while_it_is_read(tmp_path):
    path = saved(tmp_path / "a", archive(numbered(5)))
    source = TarDataSource(path)
    saved(tmp_path / "a", archive(numbered(50, 100)))
    with pytest.raises(hr.DataError, match="changed") as raised:
        source[3]
    assert (raised.value.path, raised.value.record) == (path, 3)
    assert TarDataSource(path)[3]["__key__"] == "103"


def test_a_damaged_copy_is_made_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    path = saved(tmp_path / "a", gzip.compress(archive(numbered(3))))
    expected = list(TarDataSource(path))
    (entry,) = pathlib.Path(tmp_path, "cache", "tar").glob("*.headrace-index")
    entry.write_bytes(entry.read_bytes().replace(b"jpg1jpg1", b"jpg7jpg7"))
    assert list(TarDataSource(path)) == expected


def test_many_shards_with_few_descriptors(tmp_path):
    for number in range(600):
        saved(tmp_path / f"{number}.tar", archive(numbered(1, number))[:3072])
    code = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        import headrace as hr
        samples = hr.MapDataset.source(hr.sources.TarDataSource(sys.argv[1])).shuffle(0)
        assert sorted(int(each["__key__"]) for each in samples) == list(range(600))
    """
    run_script(code, tmp_path / "*.tar")


def test_shards_on_a_web_server(tmp_path):
    saved(tmp_path / "0.tar", archive(numbered(20, size=9000)))
    saved(tmp_path / "1.tar", gzip.compress(archive(numbered(20, 20))))
    expected = list(hr.MapDataset.source(TarDataSource(tmp_path / "{0,1}.tar")).shuffle(0))
    with stores.web_server(tmp_path) as server:
        source = TarDataSource(f"http://127.0.0.1:{server.port}/{{0,1}}.tar")
        assert list(hr.MapDataset.source(source).shuffle(0)) == expected
