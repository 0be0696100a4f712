"""From the `paths` of a source to its files."""

import dataclasses
import errno
import glob
import itertools
import operator
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from headrace._errors import file_error
from headrace._storage.urls import StorageOptions, as_path, is_path, is_url, like
from headrace._storage.urls import name_and_location as name_and_location


@runtime_checkable
class FileInstruction(Protocol):
    """Some of a file's records, as TensorFlow Datasets names them."""

    filename: str
    skip: int
    take: int
    examples_in_shard: int


Path = str | bytes | os.PathLike[Any] | FileInstruction
Paths = Path | Sequence[Path]
PathLikeOrFileInstruction, ArrayRecordDataSourcePaths = Path, Paths  # array_record's names.


@dataclasses.dataclass(frozen=True)
class Shard:
    name: str
    skip: int = 0
    take: int | None = None  # None for all the rest.


_MOST_URLS = 1_000_000
_RECORD_RANGE = re.compile(r"(.*)\[([0-9]+):([0-9]+)\]", re.DOTALL)
_SHARD_COUNT = re.compile(r"(.*)@([0-9]+)", re.DOTALL)
_BRACES = re.compile(r"\{(?:([0-9]+)\.\.([0-9]+)|([^{}]*,[^{}]*))\}")


def find_shards(paths: Paths, storage_options: StorageOptions = None) -> list[Shard]:
    entries = (
        paths if isinstance(paths, Sequence) and not isinstance(paths, str | bytes) else [paths]
    )
    if not entries:
        raise ValueError("`paths` is empty")
    return [shard for entry in entries for shard in _shards_of(entry, storage_options)]


def _shards_of(entry: Any, storage_options: StorageOptions) -> list[Shard]:
    if not is_path(entry):
        if not isinstance(entry, FileInstruction):
            raise ValueError(f"`paths` must hold paths or file instructions, not {entry!r}")
        take = None if entry.take == -1 else operator.index(entry.take)
        return [Shard(as_path(entry.filename, storage_options), operator.index(entry.skip), take)]
    path = as_path(entry, storage_options)
    if (records := _RECORD_RANGE.fullmatch(path)) and not _is_name(path):
        return [Shard(like(path, records[1]), int(records[2]), int(records[3]) - int(records[2]))]
    return [Shard(name) for name in (_expand_url(path) if is_url(path) else _expand(path))]


def _is_name(path: str) -> bool:
    if not is_url(path):
        return os.path.lexists(path)
    from headrace._storage import folders

    return folders.is_file(path)


def _spelled_out(pattern: str, start: int) -> Iterator[str] | None:
    """What the first braces after `start`, or else a count of shards, stand for."""
    if braces := _BRACES.search(pattern, start):
        before, after = pattern[: braces.start()], pattern[braces.end() :]
        return (before + choice + after for choice in _choices(*braces.groups()))
    if (shards := _SHARD_COUNT.fullmatch(pattern)) and (count := int(shards[2])) > 0:
        return (f"{shards[1]}-{index:05d}-of-{count:05d}" for index in range(count))
    return None


def _expand_url(pattern: str) -> list[str]:
    """Asks the store about patterns only. A missing name shows when all are opened at once."""
    from headrace._storage import folders

    def expand(text: str) -> Iterator[str]:
        url = like(pattern, text)
        if names := _spelled_out(url, 0):
            for name in names:
                yield from expand(name)
        elif not folders.is_glob(url):
            yield url
        elif matches := folders.glob(url):
            yield from matches
        else:
            raise file_error(errno.ENOENT, text, "No file matches")

    if (_spelled_out(pattern, 0) or folders.is_glob(pattern)) and _is_name(pattern):
        return [pattern]
    urls = list(itertools.islice(expand(pattern), _MOST_URLS + 1))
    if len(urls) > _MOST_URLS:
        raise ValueError(f"{pattern} names more than {_MOST_URLS:,} files")
    return urls


def _expand(pattern: str) -> Iterator[str]:
    """Stops at the first name that is missing, so a mistyped count costs nothing."""
    folder = _existing_folder(pattern)
    if os.path.lexists(pattern):
        yield pattern
    elif names := _spelled_out(pattern, len(folder)):
        for name in names:
            yield from _expand(name)
    elif matches := _glob(folder, pattern[len(folder) :]):
        yield from matches
    else:
        cause = "No file matches" if glob.has_magic(pattern) else None
        raise file_error(errno.ENOENT, pattern, cause)


def _existing_folder(pattern: str) -> str:
    """The start of a pattern that is a name, whatever characters it has."""
    folder = os.path.dirname(pattern)
    while folder not in ("", "/", "//") and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder


def _glob(folder: str, rest: str) -> list[str]:
    matches = glob.glob(glob.escape(folder) + rest, recursive=True)
    return sorted({match for match in matches if not os.path.isdir(match)})


def _choices(first: str | None, last: str | None, listed: str | None) -> Iterator[str]:
    if first is None or last is None:
        return iter(str(listed).split(","))
    is_padded = any(len(bound) > 1 and bound.startswith("0") for bound in (first, last))
    width = max(len(first), len(last)) if is_padded else 0
    step = 1 if int(first) <= int(last) else -1
    return (str(number).zfill(width) for number in range(int(first), int(last) + step, step))
