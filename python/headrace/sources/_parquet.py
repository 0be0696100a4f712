"""The source over Parquet files."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

from headrace import _native
from headrace._storage.urls import StorageOptions
from headrace.sources._paths import Paths, find_shards
from headrace.sources._records import RecordDataSource
from headrace.sources._text import _column_names


class ParquetDataSource(RecordDataSource[dict[str, Any]]):
    """The rows of Parquet files, as dicts, with random access. It needs pyarrow.

    A row group is decoded as a whole and kept, within half of the memory budget. Shuffle more
    data than that with `experimental.BlockShuffleMapDataset`.

    Args:
        paths: As for `ArrayRecordDataSource`.
        columns: The columns to read, which each file must have. None gives all of them.
            `"image.bytes"` names a field of a struct.
        storage_options: For the fsspec file system of the URLs.
    """

    _REPR_NAME = "ParquetDataSource"
    _records: Any

    def __init__(
        self,
        paths: Paths,
        columns: Sequence[str] | None = None,
        *,
        storage_options: StorageOptions = None,
    ) -> None:
        from headrace.sources._parquet_files import ParquetFiles

        self._options = {} if columns is None else {"columns": _column_names(columns)}
        shards = find_shards(paths, storage_options)
        self._paths = [shard.name for shard in shards]
        self._files = ParquetFiles(shards, self._options.get("columns"))
        self._open_on_demand()

    def __exit__(self, *exception: object) -> None:
        """Lets go of the files and the decoded groups."""
        self._files.close()
        self._open_on_demand()

    def _open_on_demand(self) -> None:
        names = [os.fsencode(path) for path in self._paths]
        groups = [(names[g.file], g.first, g.rows, g.stated_bytes) for g in self._files.groups]
        self._records = _native.open_row_groups(groups, self._files.columns, self._files.decode)

    def _block_borders(self) -> list[int]:
        return [0, *itertools.accumulate(group.rows for group in self._files.groups)]
