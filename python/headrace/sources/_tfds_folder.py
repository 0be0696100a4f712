"""The metadata of a folder that TensorFlow Datasets has written."""

import contextlib
import dataclasses
import errno
import functools
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from headrace import _storage
from headrace._errors import DataError, file_error
from headrace.sources._tfds_features import parse_features
from headrace.sources._tfds_splits import record_ranges

INFO_FILE = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_FILE_FORMATS = ("tfrecord", "array_record", "riegeli", "parquet")
_VERSION = re.compile(r"([0-9]+)\.([0-9]+)\.([0-9]+)")
_MOST_CONFIGS = 200  # A folder with more entries is not searched for datasets.


@dataclasses.dataclass(frozen=True)
class ShardPart:
    """A FileInstruction."""

    filename: str
    skip: int
    take: int
    examples_in_shard: int


class TfdsFolder:
    """A version folder. `splits` holds the lengths of each split's shards."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        with self._parsed(INFO_FILE) as info:
            self.info: dict[str, Any] = info
            self.name: str = info["name"]
            self.version: str = info.get("version", "")
            self.file_format: str = info.get("fileFormat") or "tfrecord"
            self.splits: dict[str, tuple[int, ...]] = {}
            self._templates: dict[str, str] = {}
            for split in info.get("splits", []):
                name, lengths = split["name"], tuple(map(int, split.get("shardLengths", [])))
                if min(lengths, default=0) < 0:
                    raise ValueError(f"a shard of {name!r} has a negative length")
                if "shardLengths" not in split and int(split.get("numShards", 0)):
                    raise ValueError(f"the split {name!r} is too old to have `shardLengths`")
                self.splits[name] = lengths
                self._templates[name] = split.get("filepathTemplate") or _TEMPLATE
                self._file_name(name, self.file_format, 0)

    def path(self, name: str) -> str:
        return _storage.join(self.directory, name)

    def file_names(self, split: str, file_format: str | None = None) -> list[str]:
        """The shards of a whole split, relative to the folder."""
        suffix = file_format or self.file_format
        return [self._file_name(split, suffix, index) for index in range(len(self.splits[split]))]

    def metadata_files(self) -> list[str]:
        """The names of the files that are no shard, in any format."""
        shards = {
            name
            for split in self.splits
            for file_format in _FILE_FORMATS
            for name in self.file_names(split, file_format)
        }
        others = (name for name in _storage.list_folder(self.directory) if name not in shards)
        return [name for name in others if not _storage.is_folder(self.path(name))]

    def instructions(self, split: str, file_format: str | None = None) -> list[ShardPart]:
        """The records that a split string takes, in its order."""
        parts = []
        for name, wanted in record_ranges(split, self.splits):
            first = 0
            files = self.file_names(name, file_format)
            for file, length in zip(files, self.splits[name], strict=True):
                begin, end = max(wanted.start, first), min(wanted.stop, first + length)
                if begin < end:
                    parts.append(ShardPart(self.path(file), begin - first, end - begin, length))
                first += length
        return parts

    @functools.cached_property
    def features(self) -> dict[str, Any]:
        with self._parsed("features.json") as root:
            return parse_features(root, self._class_names)

    def _class_names(self, key: str) -> tuple[str, ...]:
        try:
            text = _storage.read_bytes(self.path(f"{key.replace('/', '-')}.labels.txt"))
        except FileNotFoundError:
            return ()
        lines = text.decode("utf-8-sig", "replace").split("\n")
        return tuple(line.strip() for line in lines if line.strip())

    def _file_name(self, split: str, file_format: str, index: int) -> str:
        count = str(len(self.splits[split])).zfill(5)
        number = str(index).zfill(len(count))
        values = {
            "DATASET": self.name,
            "SPLIT": split,
            "FILEFORMAT": file_format,
            "SHARD_INDEX": number,
            "NUM_SHARDS": count,
            "SHARD_X_OF_Y": f"{number}-of-{count}",
        }
        name = re.sub(r"\{(\w+)\}", lambda field: values[field[1]], self._templates[split])
        if name.startswith("/") or ".." in name.split("/"):
            raise ValueError(f"the shard {name!r} lies outside the folder")
        return name

    @contextlib.contextmanager
    def _parsed(self, name: str) -> Iterator[Any]:
        """A JSON file, which is blamed for what goes wrong in taking it apart."""
        path = self.path(name)
        text = _storage.read_bytes(path)
        try:
            yield json.loads(text)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            cause = f"no entry {error}" if isinstance(error, KeyError) else error
            raise DataError(f"{path}: not as TFDS writes it: {cause}", path) from None


def version_folders(directory: str) -> list[str]:
    """The folder if it is a version's; else the latest version in it, or in each subfolder."""
    if _storage.exists(_storage.join(directory, INFO_FILE)):
        return [directory]
    names = _storage.list_folder(directory)
    if found := _latest_version(directory, names):
        return found
    for name in names if len(names) <= _MOST_CONFIGS else ():
        if _storage.is_folder(config := _storage.join(directory, name)):
            with contextlib.suppress(PermissionError):
                found += _latest_version(config, _storage.list_folder(config))
    return found


def _latest_version(directory: str, names: list[str]) -> list[str]:
    versions = filter(_VERSION.fullmatch, names)
    for name in sorted(versions, key=lambda name: list(map(int, name.split("."))), reverse=True):
        if _storage.exists(_storage.join(directory, name, INFO_FILE)):
            return [_storage.join(directory, name)]
    return []


def read_folder(directory: _storage.Path) -> TfdsFolder:
    """Takes a version's folder, or one above it that holds a single dataset."""
    given = _storage.as_path(directory)
    if os.path.basename(given) == INFO_FILE:
        given = _storage.parent(given) or "."
    found = version_folders(given)
    if not found:
        raise file_error(errno.ENOENT, given, f"No TFDS dataset, as there is no {INFO_FILE} in")
    if len(found) > 1:
        raise ValueError(f"{given} holds several TFDS datasets; name one of {', '.join(found)}")
    return TfdsFolder(found[0])
