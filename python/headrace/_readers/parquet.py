"""Parquet files as streams of rows."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from headrace import _native, _states, _storage
from headrace._built_in import BuiltInIterDataset
from headrace._errors import DataError
from headrace._lowering import Demand, Lowering
from headrace._storage.urls import is_path
from headrace._streams import InterleaveIterDataset

T = TypeVar("T")

Path = str | bytes | os.PathLike[str]
_CYCLE_LENGTH = 16


class ParquetIterDataset(BuiltInIterDataset[T]):
    """The rows of Parquet files, as dicts of NumPy values. It needs pyarrow.

    Args:
        path: A file, or several, which are interleaved 16 at a time.
        **read_kwargs: For `pyarrow.parquet.ParquetFile`, such as `filesystem`; and
            `storage_options`, for the fsspec file system of the URLs.
    """

    _only_reads = True

    def __init__(self, path: Path | Sequence[Path], **read_kwargs: Any) -> None:
        super().__init__()
        options = read_kwargs.pop("storage_options", None)
        paths: Any = [path] if is_path(path) else path
        self._paths = [_storage.as_path(p, options) if is_path(p) else p for p in paths]
        self._read_kwargs = read_kwargs

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        self._paths = self._paths[sl]

    def _runs_user_code(self) -> bool:
        return True  # Not the user's, but making rows holds the GIL all the same.

    def _interleaved(self) -> InterleaveIterDataset[T]:
        """What this dataset is, unless it has just one file."""
        files: list[Any] = [ParquetIterDataset(path, **self._read_kwargs) for path in self._paths]
        return InterleaveIterDataset(files, cycle_length=_CYCLE_LENGTH)

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        if len(self._paths) != 1:
            return lowering.stream(self._interleaved(), demand)
        rows = _Rows(self._paths[0], self._read_kwargs)
        return lowering.adopt(rows, "ParquetIterDataset", demand, defers_states=True)


def _state(group: int, taken: int) -> dict[str, int]:
    return {"row_group": group, "index_within_row_group": taken}


class _Rows:
    """One file, a row group at a time. A group that cannot be read raises whenever it is due."""

    def __init__(self, path: str, read_kwargs: dict[str, Any]) -> None:
        try:
            from pyarrow import parquet
        except ImportError as error:
            raise ImportError("Reading Parquet needs `pip install pyarrow`.") from error
        self._path = path
        self._is_ours = read_kwargs.get("filesystem") is None
        is_remote = self._is_ours and isinstance(path, str) and _storage.is_url(path)
        with self._naming_damage(None):
            options = {"page_checksum_verification": True, **read_kwargs}
            self._file = parquet.ParquetFile(
                _storage.open_binary(path) if is_remote else path, **options
            )
        metadata = self._file.metadata
        self._sizes = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        self._group = self._taken = 0
        self._rows: Iterator[dict[str, Any]] = iter(())

    def __next__(self) -> dict[str, Any]:
        row = next(self._rows, None)
        if row is None:
            row = self._read_on()
        self._taken += 1
        return row

    def get_state(self) -> Callable[[], dict[str, int]]:
        return functools.partial(_state, self._group, self._taken)

    def set_state(self, state: dict[str, Any]) -> None:
        keys = _state(0, 0)
        _states.expect_keys(state, "ParquetIterDataset", *keys)
        group, taken = (_states.count_in(state, key) for key in keys)
        if (group or taken) and (group >= len(self._sizes) or taken > self._sizes[group]):
            raise ValueError(f"the state {state} lies outside the row groups of {self._path}")
        self._group, self._taken, self._rows = group, taken, iter(())

    def start_prefetch(self) -> None:
        """Reading ahead is left to the stages downstream."""

    def close(self) -> None:
        # A thread may still be reading, so the file closes with the last reference to it.
        self._rows = iter(())

    def _read_on(self) -> dict[str, Any]:
        while self._sizes and self._taken == self._sizes[self._group]:
            if self._group + 1 == len(self._sizes):
                break
            self._group, self._taken = self._group + 1, 0
        self._rows = iter(())
        if not self._sizes or self._taken == self._sizes[self._group]:
            raise StopIteration
        with self._naming_damage(self._group):
            table = self._file.read_row_group(self._group)
            columns = [column.to_numpy()[self._taken :] for column in table.columns]
        if len(table) != self._sizes[self._group]:
            cause = f"it holds {len(table)} rows rather than {self._sizes[self._group]}"
            raise self._damage(self._group, cause)
        count = len(table) - self._taken
        values = zip(*columns, strict=True) if columns else itertools.repeat((), count)
        self._rows = map(dict, map(zip, itertools.repeat(table.column_names), values))
        return next(self._rows)

    @contextlib.contextmanager
    def _naming_damage(self, group: int | None) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except pyarrow.ArrowInvalid as error:
            raise self._damage(group, error) from error
        except OSError as error:
            # pyarrow reports damage and the failure of a `filesystem` alike, without an errno.
            if type(error) is OSError and error.errno is None and self._is_ours:
                raise self._damage(group, error) from error
            raise

    def _damage(self, group: int | None, cause: object) -> DataError:
        if group is None:
            return DataError(f"{self._path}: {cause}", self._path)
        first = sum(self._sizes[:group])
        return DataError(f"{self._path}, row group {group}: {cause}", self._path, first)
