"""Sources over files of records."""

import hashlib
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, SupportsIndex, TypeVar

from headrace import _native
from headrace._errors import RecordIndexError
from headrace._storage.urls import StorageOptions
from headrace.sources._paths import Paths, Shard, find_shards, name_and_location

T_co = TypeVar("T_co", covariant=True)

_OF_OPEN_FILES = ("_records", "_dates")


def _date_of(location: bytes) -> tuple[int, int, int] | None:
    try:
        status = os.stat(location)
    except (OSError, ValueError):  # As for a URL, whose location holds a NUL.
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class RecordDataSource(Generic[T_co]):
    _FORMAT: ClassVar[_native.RecordFormat]
    _REPR_NAME: ClassVar[str]

    def __init__(
        self, paths: Paths, storage_options: StorageOptions = None, **options: Any
    ) -> None:
        self._options = options
        shards = find_shards(paths, storage_options)
        self._paths = [shard.name for shard in shards]
        self._open_shards(shards)

    def _open_shards(self, shards: Sequence[Shard]) -> None:
        located = [name_and_location(shard.name) for shard in shards]
        self._dates = {location: _date_of(location) for _, location in located}
        self._records = self._open(
            [(*names, s.skip, s.take, None) for names, s in zip(located, shards, strict=True)]
        )
        self._versions = self._records.versions()
        self._shards = [
            (*names, shard.skip, *counts)
            for names, shard, counts in zip(located, shards, self._records.counts(), strict=True)
        ]

    @property
    def paths(self) -> list[str]:
        """The files, in order."""
        return self._paths

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, record_key: SupportsIndex) -> T_co:
        return self._read([record_key])[0]

    def __getitems__(self, record_keys: Sequence[SupportsIndex]) -> list[T_co]:
        """The records in the order asked for, read together."""
        return self._read(record_keys)

    def __iter__(self) -> Iterator[T_co]:
        return (self[index] for index in range(len(self)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Lets go of the files, which open again on demand."""
        self._open_on_demand()

    def __repr__(self) -> str:
        # Grain's checkpoints hold this text.
        digest = hashlib.sha1(os.fsencode("".join(self._paths)), usedforsecurity=False)
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"{self._REPR_NAME}(hash_of_paths={digest.hexdigest()}{options})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name not in _OF_OPEN_FILES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open_on_demand()

    def _open_on_demand(self) -> None:
        self._records, self._dates = self._open(self._shards, self._versions), {}

    def _replaced_files(self) -> list[Any]:
        """The dates of those that it may still be reading, though others have their names."""
        dates = getattr(self, "_dates", {})
        return [(place, date) for place, date in dates.items() if date != _date_of(place)]

    def _open(self, shards: Sequence[tuple[Any, ...]], versions: Sequence[int | None] = ()) -> Any:
        return _native.open_records(self._FORMAT, shards, versions=versions, **self._options)

    def _read(self, keys: Sequence[SupportsIndex]) -> list[T_co]:
        indices = list(map(operator.index, keys))
        length = len(self._records)
        for extreme in (min(indices), max(indices)) if indices else ():
            if not 0 <= extreme < length:
                raise RecordIndexError(f"Record key should be in [0, {length}), got {extreme}")
        return self._records.read(indices)

    def _is_built_in(self) -> bool:
        """Whether the engine may read the files itself, as no subclass has a say."""
        methods = ("__len__", "__getitem__", "__getitems__")
        return all(getattr(type(self), m) is getattr(RecordDataSource, m) for m in methods)


class ArrayRecordDataSource(RecordDataSource[bytes]):
    """The records of ArrayRecord files, as bytes.

    Args:
        paths: A path, a glob, `name@N`, a brace range, `path[start:end]` or a file instruction of
            TensorFlow Datasets; or a list of them. A URL may stand for a path.
        reader_options: array_record's. They are checked, but no tuning is needed.
        storage_options: For the fsspec file system of the URLs.
    """

    _FORMAT = _native.RecordFormat.ARRAY_RECORD
    _REPR_NAME = "ArrayRecordDataSource"

    def __init__(
        self,
        paths: Paths,
        reader_options: dict[str, str] | None = None,
        *,
        storage_options: StorageOptions = None,
    ) -> None:
        options = (f"{key}:{value}" for key, value in (reader_options or {}).items())
        _native.check_reader_options(",".join(options))
        super().__init__(paths, storage_options)


class TFRecordDataSource(RecordDataSource[bytes]):
    """The records of plain, gzip or zlib TFRecord files, as bytes, with random access.

    A file is indexed when it is first opened, and the index kept in the cache folder. A compressed
    file cannot seek, so it is inflated into that folder, once.

    Args:
        paths: As for `ArrayRecordDataSource`.
        storage_options: For the fsspec file system of the URLs.
    """

    _FORMAT = _native.RecordFormat.TFRECORD
    _REPR_NAME = "TFRecordDataSource"

    def __init__(self, paths: Paths, *, storage_options: StorageOptions = None) -> None:
        super().__init__(paths, storage_options)
