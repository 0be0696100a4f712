"""Text files as people save them, and the cache of their indexes."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import struct
import tarfile
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import records
from headrace.sources import JsonlDataSource, TextLineDataSource
from support import assert_same, block_size, run_script
from text_support import read_all, refusal, saver


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def in_parts(compress, joint=b""):
    return lambda data: joint.join([b"", compress(data[:3]), compress(b""), compress(data[3:])])


PACKINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zstd": zstd,
    "gzip members": in_parts(gzip.compress),
    "zstd frames": in_parts(zstd, struct.pack("<II", 0x184D2A50, 2) + b"\n\n"),
}
each_packing = pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
each_cached_kind = pytest.mark.parametrize("pack", [bytes, zstd])


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    return saver(tmp_path_factory)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "lines"


@given(
    lines=st.lists(st.text("a é😀\t\u2028\x0c", max_size=5), max_size=8),
    end=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", None]),
    pack=st.sampled_from(list(PACKINGS.values())),
    ends_last_line=st.booleans(),
)
def test_text_reads_alike_however_it_is_saved(save, lines, end, encoding, pack, ends_last_line):
    text = end.join(lines) + (end if lines and (ends_last_line or not lines[-1]) else "")
    path = save(pack(("\ufeff" + text).encode(encoding) if encoding else text.encode()))
    assert list(TextLineDataSource(path, skip_blank_lines=False)) == lines
    filled = [line for line in lines if line.strip(" \t")]
    assert list(TextLineDataSource(path)) == filled


@each_packing
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_lines_may_span_the_pieces_of_a_scan(save, pack, encoding):
    lines = [
        "😀x" * 150_000,
        " " * 600_000,
        " " * 600_000 + "x",
        "a\rb\0",
        *map(str, range(50_000)),
    ]
    path = save(pack("\r\n".join(lines).encode(encoding)))
    assert read_all(TextLineDataSource(path, skip_blank_lines=False)) == lines
    assert read_all(TextLineDataSource(path)) == lines[:1] + lines[2:]


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_a_shuffled_stream_over_shards_resumes_anywhere(save, slots):
    shards = [[{"n": n, "s": str(n)} for n in range(start, start + 5)] for start in (0, 5, 10)]
    texts = ["\n\n".join(map(json.dumps, shard)).encode() for shard in shards]
    paths = [save(texts[0]), save(""), save(gzip.compress(texts[1])), save(zstd(texts[2]))]
    source = pickle.loads(pickle.dumps(JsonlDataSource(paths)))
    dataset = headrace.MapDataset.source(source).shuffle(1).repeat(2)
    flat = [row for shard in shards for row in shard]
    expected = list(headrace.MapDataset.source(flat).shuffle(1).repeat(2))
    with block_size(slots):
        iterator = iter(dataset)
        for done in range(len(expected)):
            resumed = iter(dataset)
            resumed.set_state(json.loads(json.dumps(iterator.get_state())))
            assert_same(list(resumed), expected[done:])
            next(iterator)


def test_options_are_part_of_a_source(save):
    path = save('{"a": 1, "b": 2}\n\n')
    sources = [JsonlDataSource(path), JsonlDataSource(path, ["b"]), TextLineDataSource(path)]
    sources.append(TextLineDataSource(path, skip_blank_lines=False))
    assert len({repr(source) for source in sources}) == 4
    for source in sources:
        copy = pickle.loads(pickle.dumps(source))
        assert (repr(copy), list(copy)) == (repr(source), list(source))


def test_a_line_that_is_not_utf8_fails_alone(save):
    path = save(b"one\n\ncaf\xe9 noir\nthree\n")
    source = TextLineDataSource(path)
    error = refusal(read_all, source)
    assert (error.path, error.record) == (str(path), 1)
    assert "line 3: the text is not UTF-8 from byte 4" in str(error)
    assert list(headrace.MapDataset.source(source).skip_errors()) == ["one", "three"]


def _archived(kind):
    output = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(output, "w") as archive:
            archive.writestr("a.txt", "one\ntwo\n")
    else:
        with tarfile.open(fileobj=output, mode="w:gz") as archive:
            archive.addfile(tarfile.TarInfo("a.txt"))
    return output.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bz2.compress(b"a\n"), "bzip2"),
        (lzma.compress(b"a\n"), "xz"),
        (_archived("zip"), "zip"),
        (_archived("tar"), "tar"),
        (zstd(gzip.compress(b"a\n")), "twice"),
        ("one\ntwo\n".encode("utf-16-le"), "UTF-16"),
        ("一二三\n四五六\n七八九\n十百千\n".encode("utf-16-be"), "UTF-16"),
        ("a\nb".encode("utf-16")[:-1], "line 2: the file is cut short"),
        ("a\n\ud800b".encode("utf-16", "surrogatepass"), "line 2: the text is not valid UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_when_opened(save, content, cause):
    path = save(content)
    error = refusal(TextLineDataSource, path)
    assert cause in str(error)
    assert error.path == str(path)


@pytest.mark.parametrize("writer", [records.ArrayRecordWriter, records.TFRecordWriter])
def test_record_files_are_refused(tmp_path, writer):
    with writer(tmp_path / "file") as output:
        output.write(b"one\ntwo")
    assert writer.__name__.removesuffix("Writer") in str(
        refusal(JsonlDataSource, tmp_path / "file")
    )


@pytest.mark.parametrize("pack", [gzip.compress, zstd])
def test_a_cut_or_extended_stream_is_refused(save, pack):
    whole = pack(b"one\ntwo\nthree\n")
    for content in [whole[:size] for size in range(4, len(whole))] + [whole + b"trailing"]:
        assert "compressed" in str(refusal(TextLineDataSource, save(content)))


@pytest.mark.parametrize("change", [b"one\n", b"uno\ndos\n", b"one\ntwo\nthree\n"])
def test_a_file_that_changes_while_it_is_read_raises(save, change):
    path = save("one\ntwo\n")
    os.utime(path, (1, 1))
    source = TextLineDataSource(path)
    path.write_bytes(change)
    assert refusal(source.__getitem__, 1).path == str(path)
    assert list(TextLineDataSource(path)) == change.decode().split()


@each_cached_kind
def test_an_entry_is_used_again_and_has_the_documented_layout(save, cache, pack):
    text = b"\xef\xbb\xbfa\n\n \nbc"
    path = save(pack(text))
    TextLineDataSource(path)
    (entry,) = cache.iterdir()
    inode, content = entry.stat().st_ino, entry.read_bytes()
    assert len(JsonlDataSource(path)) == 2
    assert entry.stat().st_ino == inode
    copy = text if pack is zstd else b""
    assert content.startswith(copy + struct.pack("<5I", 3, 5, 6, 8, 10))
    checksums = 4 * 4 if copy else 0
    assert content[len(copy) + 20 + checksums : -96] == struct.pack("<2q", 1, 2) + bytes(path)
    assert content.endswith(struct.pack("<Q", 1) + b"hdrindex")


@each_cached_kind
def test_any_damage_to_an_entry_is_mended(save, cache, pack):
    path = save(pack(b"one\n\ntwo"))
    TextLineDataSource(path)
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*flipped[:48], *flipped[48::7], whole[:-1], b""]:
        entry.write_bytes(damaged)
        assert list(TextLineDataSource(path)) == ["one", "two"]


def test_the_copy_may_be_harmed_while_it_is_in_use(save, cache):
    source = TextLineDataSource(save(gzip.compress(b"one\ntwo\n")))
    for harm in (b"ONE\nTWO\n", b""):
        (entry,) = cache.iterdir()
        entry.write_bytes(harm)
        assert list(source) == ["one", "two"]


@each_cached_kind
def test_a_line_over_the_limit_is_refused(save, monkeypatch, pack):
    monkeypatch.setenv("HEADRACE_MAX_RECORD_BYTES", "1000")
    assert len(TextLineDataSource(save(pack(b"x" * 1000 + b"\r\n")))[0]) == 1000
    path = save(pack(b"short\n" + b"x" * 1_000_000))
    error = refusal(lambda: list(TextLineDataSource(path)))
    assert "line 2" in str(error)
    assert "HEADRACE_MAX_RECORD_BYTES" in str(error)


@each_cached_kind
@pytest.mark.parametrize("start", ["", "a\r"])
def test_a_limit_leaves_no_trace_in_the_cache(save, monkeypatch, pack, start):
    lines = [start + "x" * 1_000_000, "short"]
    path = save(pack("\n".join(lines).encode()))
    monkeypatch.setenv("HEADRACE_MAX_RECORD_BYTES", "1000")
    assert "line 1" in str(refusal(lambda: list(TextLineDataSource(path))))
    monkeypatch.delenv("HEADRACE_MAX_RECORD_BYTES")
    assert list(TextLineDataSource(path)) == lines


def test_copies_stay_within_the_caches_limit(save, cache, monkeypatch):
    monkeypatch.setenv("HEADRACE_MAX_CACHE_BYTES", "100kB")
    path = save(zstd(b"line\n" * 100_000))
    assert "HEADRACE_MAX_CACHE_BYTES" in str(refusal(TextLineDataSource, path))
    assert not list(cache.iterdir())


def test_a_small_file_cannot_swell_into_a_huge_index(save, cache, monkeypatch):
    monkeypatch.setenv("HEADRACE_MAX_INDEX_BYTES", "1MB")
    assert list(TextLineDataSource(save(zstd(b"\n" * 100_000 + b"x")))) == ["x"]
    for text in (b"\n" * 130_000, b"x\n\n" * 35_000):
        path = save(zstd(text))
        error = refusal(TextLineDataSource, path)
        assert "HEADRACE_MAX_INDEX_BYTES" in str(error)
        assert error.path == str(path)
    assert len(list(cache.iterdir())) == 1


def test_many_shards_need_few_descriptors(tmp_path):
    for n in range(600):
        (tmp_path / f"part-{n}").write_bytes((zstd if n % 3 == 0 else bytes)(b'{"n": %d}' % n))
    code = """
        import resource, sys, headrace
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        source = headrace.sources.JsonlDataSource(sys.argv[1])
        rows = headrace.MapDataset.source(source).shuffle(0)
        print(sorted(row["n"] for row in rows) == list(range(600)))
    """
    assert run_script(code, tmp_path / "part-*").stdout == "True\n"
