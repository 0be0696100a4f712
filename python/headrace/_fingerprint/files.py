"""Digests of a source's data: a quick one that shows a change, and one of the content."""

import collections
import contextlib
import hashlib
import os
import pathlib
import re
import tempfile
import threading
import time
from collections.abc import Callable, Sized
from typing import Any

from headrace import _native, _storage
from headrace._fingerprint.values import ARRAYS, ElementSpeller, digest_of
from headrace._in_memory_sources import RangeDataSource, SharedMemoryDataSource
from headrace._readers import ParquetIterDataset, TFRecordIterDataset
from headrace._storage.urls import is_path, url_at
from headrace.sources import CsvDataSource, ImageFolderDataSource, ParquetDataSource
from headrace.sources._records import RecordDataSource

_IN_MEMORY = (list, tuple, range, str, bytes, *ARRAYS, RangeDataSource, SharedMemoryDataSource)
_THREADS = 16
_PIECE_BYTES = 8 * 2**20
# Within one tick of a file system's clock, a file can change again and keep its times.
_COARSEST_TICK_SECONDS = 2

File = tuple[str, str]  # Its name as given, and where it is.


def _located(path: Any) -> File:
    name, location = map(os.fsdecode, _storage.name_and_location(path))
    return name, location


def _files_of(source: Any) -> tuple[list[File], Any] | None:
    """The files, and what else decides the elements."""
    if isinstance(source, ImageFolderDataSource):
        root, place = map(os.fsdecode, source._located)
        names = os.fsdecode(source._records.files()).split("\0")[:-1]
        if (versions := source._records.versions()).strip(b"\0"):  # From a bucket's listing.
            return [], [root, source.classes, names, versions]
        images = [(f"{root}/{name}", f"{place}/{name}") for name in names]
        return images, source._records.class_starts()
    if isinstance(source, ParquetDataSource):
        located: list[Any] = source._files._locations
        layout: Any = [(group.file, group.first, group.rows) for group in source._files.groups]
    elif isinstance(source, RecordDataSource):
        located = [shard[:2] for shard in source._shards]
        layout = [shard[2:4] for shard in source._shards]
        if isinstance(source, CsvDataSource):
            layout = [layout, source._reading()]
    elif type(source) is TFRecordIterDataset:
        return [_located(source._path)], None
    elif type(source) is ParquetIterDataset and all(map(is_path, source._paths)):
        return list(map(_located, source._paths)), None
    else:
        return None
    return [(os.fsdecode(name), os.fsdecode(place)) for name, place in located], layout


def _in_memory(source: Any) -> tuple[str, bool]:
    speller = ElementSpeller()
    if isinstance(source, SharedMemoryDataSource):
        source = list(source)
    return speller.spell(getattr(source, "_range", source)), speller.is_exact


def is_known(source: Any) -> bool:
    """Whether its elements follow from what the digests cover."""
    if isinstance(source, RecordDataSource):
        return source._is_built_in()
    if type(source) in ARRAYS and not source.dtype.hasobject:
        return True
    return _in_memory(source)[1] if type(source) in _IN_MEMORY else bool(_files_of(source))


def options_of(source: Any) -> dict[str, Any]:
    options = getattr(source, "_options", {}) if isinstance(source, RecordDataSource) else {}
    return dict(sorted(options.items()))


def _digest(source: Any, of_files: Callable[[list[File]], Any]) -> str:
    if hasattr(source, "_content_digest"):  # A snapshot, whose shards may be cut anywhere.
        return digest_of(source._content_digest)
    if found := _files_of(source):
        return digest_of([of_files(found[0]), found[1]])
    if isinstance(source, _IN_MEMORY):
        return digest_of(_in_memory(source)[0])
    return digest_of(len(source) if isinstance(source, Sized) else None)


def stamp_of(source: Any) -> str:
    """A source of the user's own has only its length."""
    if isinstance(source, ImageFolderDataSource) and not _storage.is_url(source._root):
        start = len(os.fsdecode(source._located[0]))  # There are too many files to open.
        return _digest(source, lambda files: [(file[0][start:], _status(file)) for file in files])
    return _digest(source, lambda files: _for_each(_stamp, files))


def content_of(source: Any) -> str:
    return _digest(source, _contents)


def _for_each(function: Callable[[File], str], files: list[File]) -> list[str]:
    """On several threads, which an interrupted caller does not wait for."""
    results = [""] * len(files)
    failures: list[Exception] = []
    waiting = collections.deque(range(len(files)))

    def work() -> None:
        with contextlib.suppress(IndexError):
            while not failures:
                index = waiting.popleft()
                try:
                    results[index] = function(files[index])
                except Exception as error:
                    failures.append(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in files[:_THREADS]]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()
    if failures:
        raise failures[0]
    return results


def _stamp(file: File) -> str:
    opened = _native.open_stored_file(os.fsencode(file[0]), os.fsencode(file[1]), False)
    if not _storage.is_url(file[0]):
        return str(opened.stamp())
    if _has_tag(file):  # Many servers make it of the size and time, which two objects can share.
        return f"{file[0]} {opened.stamp()}"
    digest = hashlib.sha256()
    for offset in range(0, opened.size(), _PIECE_BYTES):
        digest.update(opened.read_at(offset, _PIECE_BYTES))
    return digest.hexdigest()


def _has_tag(file: File) -> bool:
    from fsspec.asyn import get_loop, sync

    from headrace._storage.connections import store_of

    url = url_at(os.fsencode(file[1]))
    return bool(sync(get_loop(), store_of(url).describe, url).tag)


def _status(file: File) -> str:
    status = os.stat(file[1])
    return f"{status.st_size}-{status.st_mtime_ns}"


def _state(file: File) -> str:
    """Changes with the content, even if the time of change is put back."""
    status = os.stat(file[1])
    return f"{file[1]} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _have_settled(files: list[File]) -> bool:
    latest = time.time() - _COARSEST_TICK_SECONDS
    return all(os.stat(place).st_ctime < latest for _, place in files)


def _contents(files: list[File]) -> str:
    """Reads local files once, and then keeps the answer in the cache folder until one changes."""
    if any(_storage.is_url(name) for name, _ in files):
        return digest_of(_for_each(_hash_file, files))
    states = _for_each(_state, files)
    folder = os.fsdecode(_native.cache_folder("fingerprints-v1"))
    entry = pathlib.Path(folder, digest_of(states))
    with contextlib.suppress(OSError, UnicodeError):
        kept = re.fullmatch(r"(\w+) (\w+)", entry.read_text() if folder else "")
        if kept and kept[2] == digest_of([entry.name, kept[1]]):
            return kept[1]
    is_kept = folder and _have_settled(files)
    digest = digest_of(_for_each(_hash_file, files))
    for file, before, after in zip(files, states, _for_each(_state, files), strict=True):
        if before != after:
            raise OSError(f"{file[0]} changed while its fingerprint was being taken")
    if is_kept:
        with contextlib.suppress(OSError):
            descriptor, name = tempfile.mkstemp(dir=folder)
            with open(descriptor, "w") as output:
                output.write(f"{digest} {digest_of([entry.name, digest])}")
            os.replace(name, entry)
    return digest


def _hash_file(file: File) -> str:
    """An object in a store is known by its URL, size and version tag, if it has one."""
    if _storage.is_url(file[0]):
        return _stamp(file)
    with open(file[1], "rb", buffering=0) as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
