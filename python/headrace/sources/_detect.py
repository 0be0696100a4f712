"""Recognising files and folders by their content, and opening them as sources."""

import collections
import concurrent.futures
import contextlib
import copy
import dataclasses
import enum
import errno
import logging
import os
import re
import zlib
from collections.abc import Sequence
from typing import Any

from headrace import _native, _storage, sources
from headrace._errors import DataError, file_error
from headrace._snapshot import manifest
from headrace.sources._csv import column_names_in
from headrace.sources._image_folder import _EXTENSIONS as _IMAGE_ENDINGS
from headrace.sources._paths import Paths, Shard, find_shards
from headrace.sources._tfds import TfdsDataSource
from headrace.sources._tfds_folder import INFO_FILE, ShardPart, read_folder, version_folders


class Format(enum.StrEnum):
    ARRAY_RECORD = "array_record"
    TFRECORD = "tfrecord"
    JSONL = "jsonl"
    CSV = "csv"
    TEXT = "text"
    PARQUET = "parquet"
    TAR = "tar"
    TFDS = "tfds"
    IMAGE_FOLDER = "image_folder"


@dataclasses.dataclass(frozen=True)
class Input:
    """One file, or a TFDS or image folder. `compression` is that of the file as a whole."""

    path: str
    format: Format
    compression: str | None = None
    skip: int = 0
    take: int | None = None
    # For CSV, the file's source, with the types that suit all the files of its table.
    table: Any = dataclasses.field(default=None, compare=False, repr=False)

    def open(self, split: str | None = None) -> Any:
        return open_source([self], split) if self.table is None else copy.copy(self.table)


_FILE_SOURCES = {
    Format.ARRAY_RECORD: "ArrayRecordDataSource",
    Format.TFRECORD: "TFRecordDataSource",
    Format.JSONL: "JsonlDataSource",
    Format.CSV: "CsvDataSource",
    Format.TEXT: "TextLineDataSource",
    Format.PARQUET: "ParquetDataSource",
    Format.TAR: "TarDataSource",
}
_NAME_HINTS = {
    Format.ARRAY_RECORD: r"array_?record",
    Format.TFRECORD: r"tfrec",
    Format.JSONL: r"\.(nd)?jsonl?\b",
    Format.CSV: r"\.[ct]sv\b",
    Format.PARQUET: r"\.parquet\b",
    Format.TAR: r"\.(tar|tgz)\b",
}
_UNREADABLE = {
    rb"BZh[1-9]1AY&SY": "bzip2",
    rb"\xfd7zXZ\0": "xz",
    rb"\x04\x22\x4d\x18": "LZ4",
    rb"PK\x03\x04": "zip",
}
_TEXT_MARKS = {b"\xff\xfe\0\0": "utf-32", b"\0\0\xfe\xff": "utf-32"} | dict.fromkeys(
    (b"\xff\xfe", b"\xfe\xff"), "utf-16"
)
_RIEGELI_START = bytes.fromhex("83af70d10d884a3f")
_ZSTD_START = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_JSON_OBJECT_START = re.compile(r'\s*\{\s*["}]')
_SAMPLE_BYTES = 16 << 10
_READERS = 32


def detect(paths: Paths, format: Format | str | None = None) -> list[Input]:
    """One Input for each file or dataset folder, in order. `format` overrides the recognition."""
    forced = None if format is None else Format(format)
    found = expand(paths, forced)
    with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
        seen = list(pool.map(lambda each: _sniff_shard(each, forced), found))
    known = {each.format for each in seen if isinstance(each, Input)}
    usual = known.pop() if len(known) == 1 and known <= set(_FILE_SOURCES) else None
    return _with_common_types(
        [each if isinstance(each, Input) else _as_input(each[0], usual, each[1]) for each in seen]
    )


def _with_common_types(inputs: list[Input]) -> list[Input]:
    """CSV files with the same columns are one table. Each alone might suggest other types."""
    tables = collections.defaultdict(list)
    for at, each in enumerate(inputs):
        if each.format is Format.CSV:
            tables[column_names_in(each.path)].append(at)
    for members in tables.values():
        table = open_source([inputs[at] for at in members])
        for shard, at in enumerate(members):
            inputs[at] = dataclasses.replace(inputs[at], table=table._of_shard(shard))
    return inputs


def expand(paths: Paths, format: Format | None = None) -> list[Input | Shard]:
    """The dataset folders, and the files, which have yet to be recognised."""
    is_list = isinstance(paths, Sequence) and not isinstance(paths, str | bytes)
    entries: list[Any] = list(paths) if is_list else [paths]  # type: ignore[arg-type]
    if not entries:
        raise ValueError("`paths` is empty")
    found: list[Input | Shard] = []
    for entry in entries:
        path = _storage.as_path(entry) if isinstance(entry, str | bytes | os.PathLike) else None
        if path is not None and (format is Format.TFDS or _is_folder(path)):
            found += _folder_content(path, format)
        else:
            found += find_shards(entry)
    return found


def recognise(found: Input | Shard, format: Format | None = None) -> Input:
    seen = _sniff_shard(found, format)
    return seen if isinstance(seen, Input) else _as_input(seen[0], None, seen[1])


def open_source(inputs: Sequence[Input], split: str | None = None) -> Any:
    """One source over inputs of one format. `split` is for a TFDS folder, and "all" by default."""
    first = inputs[0]
    for other in inputs[1:]:
        if other.format is not first.format or first.format not in _FILE_SOURCES:
            raise ValueError(
                f"{first.path} ({first.format}) and {other.path} ({other.format}) "
                "cannot be read as one source"
            )
    if first.format is Format.TFDS:
        return TfdsDataSource(first.path, split or "all")
    if split is not None:
        raise ValueError(f"Only a TFDS folder has splits, and {first.path} is {first.format}")
    if first.format is Format.IMAGE_FOLDER:
        return sources.ImageFolderDataSource(first.path)
    # As instructions, names are never taken for patterns.
    parts = [ShardPart(i.path, i.skip, -1 if i.take is None else i.take, -1) for i in inputs]
    return getattr(sources, _FILE_SOURCES[first.format])(parts)


def is_snapshot(path: str) -> bool:
    return _is_folder(path) and _storage.exists(_storage.join(path, manifest.NAME))


def _is_folder(path: str) -> bool:
    try:
        return _storage.is_folder(path)
    except PermissionError:  # A store may let its objects be read, but not listed.
        return False


def _folder_content(folder: str, format: Format | None) -> Sequence[Input | Shard]:
    if format is Format.TFDS or (format is None and version_folders(folder)):
        return [Input(read_folder(folder).directory, Format.TFDS)]
    names = _storage.list_folder(folder)
    if manifest.NAME in names:
        raise ValueError(
            f"{_storage.urls.without_secrets(folder)} is a snapshot. Open it with `load_snapshot`, "
            "or make it a command's only input."
        )
    paths = [
        _storage.join(folder, name)
        for name in names
        if not name.startswith((".", "_"))  # Such as Spark's _SUCCESS.
    ]
    with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
        is_folder = dict(zip(paths, pool.map(_storage.is_folder, paths), strict=True))
    subfolders = [path for path in paths if is_folder[path]]
    if format is Format.IMAGE_FOLDER or (format is None and any(map(_has_images, subfolders))):
        return [Input(folder, Format.IMAGE_FOLDER)]
    if len(subfolders) == len(paths):
        raise file_error(errno.ENOENT, folder, f"No files, images by class or {INFO_FILE} in")
    if subfolders:
        logging.getLogger("headrace").warning(
            "Only the files of %r itself are read. To read those of a folder in it, such as %r, "
            "name that folder or give a pattern.",
            folder,
            subfolders[0],
        )
    return [Shard(path) for path in paths if not is_folder[path]]


def _has_images(folder: str, depth: int = 3) -> bool:
    """Judges by a folder's own files, and by its first entries' if they are folders."""
    names = [name for name in _storage.list_folder(folder) if not name.startswith(".")]
    if any(name.lower().endswith(_IMAGE_ENDINGS) for name in names):
        return True
    inner = (_storage.join(folder, name) for name in names[: 3 if depth else 0])
    return any(_storage.is_folder(path) and _has_images(path, depth - 1) for path in inner)


def _as_input(shard: Shard, format: Format | None, compression: str | None) -> Input:
    format = format or _format_by_name(shard.name) or Format.TEXT
    return Input(shard.name, format, compression, shard.skip, shard.take)


def _format_by_name(path: str) -> Format | None:
    name = os.path.basename(path).lower()
    return next((each for each, hint in _NAME_HINTS.items() if re.search(hint, name)), None)


def _sniff_shard(shard: Input | Shard, forced: Format | None) -> Input | tuple[Shard, str | None]:
    """For a file with no content to go by, only its compression."""
    if isinstance(shard, Input):
        return shard
    if forced is not None and forced not in _FILE_SOURCES:
        raise file_error(errno.ENOTDIR, shard.name)
    compression, start = _start_of(shard.name)
    if forced is None and not start:
        return shard, compression
    format = forced or _binary_format(start) or _other_format(shard.name, start)
    return _as_input(shard, format, compression)


def _start_of(path: str) -> tuple[str | None, bytes]:
    """A file's compression, and its first bytes without that."""
    with _storage.open_binary(path) as file:
        start: bytes = file.read(_SAMPLE_BYTES)
    if _binary_format(start):  # A TFRecord's first length can look like a magic number.
        return None, start
    if _ZSTD_START.match(start):
        return "zstd", _native.start_of_content(*_storage.name_and_location(path), _SAMPLE_BYTES)
    is_gzip = start.startswith(b"\x1f\x8b")
    inflater, content = zlib.decompressobj(zlib.MAX_WBITS | 32), b""
    with contextlib.suppress(zlib.error):
        for at in range(0, len(start), 256):  # What comes before damage still tells the format.
            content += inflater.decompress(start[at : at + 256], _SAMPLE_BYTES)
            if len(content) >= _SAMPLE_BYTES or inflater.eof:
                break
    if is_gzip:
        return "gzip", content
    # Text can begin like a zlib stream, which only TFRecord files are kept in.
    is_zlib = _binary_format(content) or (inflater.eof and not content)
    return ("zlib", content) if is_zlib else (None, start)


def _binary_format(start: bytes) -> Format | None:
    if start.startswith(_RIEGELI_START):
        return Format.ARRAY_RECORD
    if len(start) >= 12 and _masked_crc32c(start[:8]) == int.from_bytes(start[8:12], "little"):
        return Format.TFRECORD
    if start.startswith(b"PAR1\x15"):
        return Format.PARQUET
    return Format.TAR if start.startswith((b"ustar\0", b"ustar  \0"), 257) else None


def _masked_crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _other_format(path: str, start: bytes) -> Format:
    for pattern, name in _UNREADABLE.items():
        if re.match(pattern, start):
            raise DataError(f"{path}: the file is packed with {name}; unpack it first", path)
    encoding = next((name for mark, name in _TEXT_MARKS.items() if start.startswith(mark)), None)
    text = start.decode(encoding or "utf-8-sig", "replace")
    hinted = _format_by_name(path)
    if "\0" in text or text.count("\ufffd") > len(text) // 8 + 1:
        if hinted is not None:  # Its own reader can best say what is wrong with it.
            return hinted
        raise DataError(
            f"{path}: not a file of ArrayRecord, TFRecord, JSON Lines, CSV, text, Parquet or tar, "
            "or one that is damaged at its start",
            path,
        )
    if hinted is not None and re.search(rf"\.{hinted}s?(-\d+-of-\d+)?$", path):
        return hinted  # Such as an error page that was saved in a shard's place.
    lines = [line for line in text.split("\n") if line.strip()]
    objects = sum(1 for line in lines if _JSON_OBJECT_START.match(line))
    if objects and objects * 2 >= len(lines):
        return Format.JSONL
    # Lines of text can look like a table, and would lose their first as its header.
    return Format.CSV if hinted is Format.CSV else Format.TEXT
