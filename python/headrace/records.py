"""Reading, writing and converting files of records."""

import operator
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, overload

from headrace import _native
from headrace._storage.urls import Path, StorageOptions, as_path, name_and_location

__all__ = [
    "ArrayRecordReader",
    "ArrayRecordWriter",
    "TFRecordWriter",
    "convert",
    "encode_example",
    "write",
]


def encode_example(features: Mapping[str, Any]) -> bytes:
    """A serialized `tf.train.Example`.

    A value is a string, a number, or a list or array of either, which is flattened. The format
    stores integers and booleans as int64, floats as float32, and `str` as UTF-8.
    """
    return _native.encode_example(dict(features))


def convert(
    inputs: Any,
    output_dir: Path,
    *,
    format: str = "array_record",
    options: str = "",
    shards: int | None = None,
    input_format: str | None = None,
    overwrite: bool = False,
    verify: bool = False,
    progress: bool = False,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Writes a file for each shard of the inputs, in order, and returns their paths.

    Each file appears whole or not at all, and a second call keeps those that are finished.

    Args:
        inputs: The `paths` of a source, a folder, or a source. Dicts become `tf.train.Example`s.
        output_dir: A path or URL. `tfrecord` in an input's name becomes `array_record` there.
        format: `"array_record"` or `"tfrecord"`.
        options: `ArrayRecordWriter`'s; for TFRecord, `"gzip"` or `"zlib"`.
        shards: Divides the records evenly, in order, among this many files.
        input_format: Such as `"text"` or `"jsonl"`. By default the content tells.
        overwrite: Whether to replace files that hold something else, rather than refuse.
        verify: Whether to read each file back, and compare it with what it should hold.
        progress: Whether to show progress on stderr.
        storage_options: For fsspec, for all URLs.
    """
    from headrace._convert import encoding, folders, jobs

    outcomes = folders.convert(
        inputs,
        output_dir,
        encoding.Encoding.of(format, options),
        jobs.Policy(overwrite, verify, progress),
        shards,
        input_format,
        storage_options,
    )
    return [outcome.path for outcome in outcomes]


def write(
    ds: Iterable[Any],
    path: Path,
    *,
    format: str | None = None,
    options: str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Writes the elements in order, and returns the paths.

    Args:
        ds: A dataset that ends, a source or any iterable, of bytes, str or dicts.
        path: One file, or `name@N` for `name-00000-of-0000N` and so on.
        format: As for `convert`. By default TFRecord if the name says so, else ArrayRecord.
        options: As for `convert`. By default a TFRecord file that ends in `.gz` is compressed.
        overwrite: Whether to replace files, rather than refuse.
        storage_options: For fsspec, if `path` is a URL.
    """
    from headrace._convert import datasets

    return datasets.write(ds, as_path(path, storage_options), format, options, overwrite)


class _RecordFile:
    """As in array_record, a fault in opening shows in `ok()`, and is raised on use."""

    _handle: Any = None

    def __init__(self, path: str, open_file: Callable[[bytes, bytes], Any]) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._is_open = True
        self._error: BaseException | None = None
        try:
            self._handle = open_file(*name_and_location(path))
        except RuntimeError as error:
            self._error = error

    def ok(self) -> bool:
        """Whether the file is open, and nothing has gone wrong."""
        return self._is_open and self._error is None

    def is_open(self) -> bool:
        """Whether `close` has yet to be called."""
        return self._is_open

    def close(self) -> None:
        """Closes the file, and raises any fault that it has had."""
        with self._lock:
            was_open, self._is_open = self._is_open, False
            handle, self._handle = self._handle, None
            if was_open and self._error is not None:
                raise self._error
            if was_open:
                self._finish(handle)

    def __enter__(self) -> Self:
        self._usable()
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        if exception_type is None:
            self.close()
        else:
            with self._lock:
                self._is_open, self._handle = False, None

    def _usable(self) -> Any:
        if not self._is_open:
            raise RuntimeError(f"{self._path} is closed")
        if self._error is not None:
            raise self._error
        return self._handle

    def _finish(self, handle: Any) -> None:
        pass


class _Writer(_RecordFile):
    def __init__(self, path: str, open_file: Callable[[bytes, bytes], _native.Writer]) -> None:
        self._process = os.getpid()
        super().__init__(path, open_file)

    def write(self, record: bytes) -> None:
        """Appends a record."""
        if not isinstance(record, bytes):
            raise TypeError(f"A record must be bytes, not {type(record).__name__}")
        with self._lock:
            writer = self._usable()
            try:
                writer.write(record)
            except BaseException as error:
                self._error, self._handle = error, None
                writer.abandon()
                raise

    def _finish(self, handle: _native.Writer) -> None:
        try:
            handle.close()
        finally:
            handle.abandon()

    def __del__(self) -> None:
        if self._handle is not None and self._process == os.getpid():
            message = f"{self._path} was not written, because its writer was never closed"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


class ArrayRecordWriter(_Writer):
    """Writes an ArrayRecord file, which appears only once `close` has succeeded.

    Args:
        path: Any file already there stays until then. A `with` block that raises writes nothing.
        options: array_record's, such as `"group_size:1,zstd:3"`, which is also the default.
        storage_options: For fsspec, if `path` is a URL.
    """

    def __init__(
        self, path: Path, options: str = "", *, storage_options: StorageOptions = None
    ) -> None:
        super().__init__(
            as_path(path, storage_options),
            lambda name, location: _native.array_record_writer(name, location, options),
        )


class TFRecordWriter(_Writer):
    """Writes a TFRecord file, which appears only once `close` has succeeded.

    Args:
        path: Any file already there stays until then. A `with` block that raises writes nothing.
        compression: None, `"gzip"` or `"zlib"`, in either case.
        storage_options: For fsspec, if `path` is a URL.
    """

    def __init__(
        self, path: Path, compression: str | None = None, *, storage_options: StorageOptions = None
    ) -> None:
        container = str(compression or "").lower()
        if container not in ("", "gzip", "zlib"):
            raise ValueError(f"compression must be None, 'gzip' or 'zlib', not {compression!r}")
        super().__init__(
            as_path(path, storage_options),
            lambda name, location: _native.tfrecord_writer(name, location, container),
        )
        self._usable()


class ArrayRecordReader(_RecordFile):
    """Reads one ArrayRecord file.

    Args:
        path: The file.
        options: array_record's. They are checked, but no tuning is needed.
        file_reader_buffer_size: Accepted for array_record's sake.
        storage_options: For fsspec, if `path` is a URL.
    """

    def __init__(
        self,
        path: Path,
        options: str = "",
        *,
        file_reader_buffer_size: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        def open_file(name: bytes, location: bytes) -> _native.Records:
            shard = (name, location, 0, None, None)
            return _native.open_records(_native.RecordFormat.ARRAY_RECORD, [shard])

        _native.check_reader_options(options)
        self._cursor = 0
        super().__init__(as_path(path, storage_options), open_file)

    def num_records(self) -> int:
        """The number of records; zero once the reader is closed."""
        return len(self._usable()) if self._is_open else 0

    def writer_options_string(self) -> str | None:
        """The options that the file was written with, if it stores them."""
        options: str | None = self._usable().writer_options()
        return options

    def record_index(self) -> int:
        """The record that `read()` gives next."""
        return self._cursor

    def seek(self, index: int) -> None:
        """Sets the record that `read()` gives next, at most to the end."""
        if operator.index(index) < 0:
            raise IndexError(f"Cannot seek to record {index}")
        self._cursor = min(operator.index(index), len(self._usable()))

    @overload
    def read(self) -> bytes: ...

    @overload
    def read(self, indices: Iterable[int], /) -> list[bytes]: ...

    @overload
    def read(self, begin: int, end: int, /) -> list[bytes]: ...

    def read(self, *which: Any) -> bytes | list[bytes]:
        """The next record; those at some indices; or those from `begin` to `end`."""
        records: _native.Records = self._usable()
        count = len(records)
        if not which:
            with self._lock:
                if self._cursor >= count:
                    raise IndexError(f"{self._path} has no more than {count} records")
                (record,) = records.read([self._cursor])
                self._cursor += 1
            return record
        if len(which) == 1:
            indices = list(map(operator.index, which[0]))
            if indices and not 0 <= min(indices) <= max(indices) < count:
                raise _OutOfRangeError(f"The indices of {self._path} lie in [0, {count})")
            return records.read(indices)
        if len(which) > 2:
            raise TypeError(f"read() takes at most 2 arguments, not {len(which)}")
        begin, end = (bound + count if bound < 0 else bound for bound in map(operator.index, which))
        if not 0 <= begin < end <= count:
            raise IndexError(f"{self._path} has {count} records, so none from {begin} to {end}")
        return records.read(range(begin, end))

    def read_all(self) -> list[bytes]:
        """Every record."""
        records: _native.Records = self._usable()
        return records.read(range(len(records)))


class _OutOfRangeError(IndexError, RuntimeError, TypeError):
    """array_record raises the second for too large an index, and the third for a negative one."""
