"""From the `paths` of a source to its files."""

import dataclasses
import errno
import glob
import operator
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from headrace._errors import file_error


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


_RECORD_RANGE = re.compile(r"(.*)\[([0-9]+):([0-9]+)\]", re.DOTALL)
_SHARD_COUNT = re.compile(r"(.*)@([0-9]+)", re.DOTALL)
_BRACES = re.compile(r"\{(?:([0-9]+)\.\.([0-9]+)|([^{}]*,[^{}]*))\}")


def find_shards(paths: Paths) -> list[Shard]:
    entries = (
        paths if isinstance(paths, Sequence) and not isinstance(paths, str | bytes) else [paths]
    )
    if not entries:
        raise ValueError("`paths` is empty")
    return [shard for entry in entries for shard in _shards_of(entry)]


def name_and_location(path: str) -> tuple[bytes, bytes]:
    """The name as given, and one that holds in any working directory."""
    # abspath() would drop a `..` that follows a symbolic link.
    location = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    return os.fsencode(path), os.fsencode(location)


def _shards_of(entry: Any) -> list[Shard]:
    if not isinstance(entry, str | bytes | os.PathLike):
        if not isinstance(entry, FileInstruction):
            raise ValueError(f"`paths` must hold paths or file instructions, not {entry!r}")
        take = None if entry.take == -1 else operator.index(entry.take)
        return [Shard(os.fsdecode(entry.filename), operator.index(entry.skip), take)]
    path = os.fsdecode(entry)
    if not os.path.lexists(path) and (records := _RECORD_RANGE.fullmatch(path)):
        return [Shard(records[1], int(records[2]), int(records[3]) - int(records[2]))]
    return [Shard(name) for name in _expand(path)]


def _expand(pattern: str) -> Iterator[str]:
    """Stops at the first name that is missing, so a mistyped count costs nothing."""
    folder = _existing_folder(pattern)
    if os.path.lexists(pattern):
        yield pattern
    elif braces := _BRACES.search(pattern, len(folder)):
        for choice in _choices(*braces.groups()):
            yield from _expand(pattern[: braces.start()] + choice + pattern[braces.end() :])
    elif (shards := _SHARD_COUNT.fullmatch(pattern)) and (count := int(shards[2])) > 0:
        for index in range(count):
            yield from _expand(f"{shards[1]}-{index:05d}-of-{count:05d}")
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
