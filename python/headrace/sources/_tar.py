"""The source over tar archives."""

from typing import Any

from headrace import _native
from headrace._storage.urls import StorageOptions
from headrace.sources._paths import Paths
from headrace.sources._records import RecordDataSource


class TarDataSource(RecordDataSource[dict[str, Any]]):
    """The samples of WebDataset shards: dicts of `__key__` and of each extension's bytes.

    An archive is indexed when it is first opened, and the index kept in the cache folder. One in
    gzip or zstd cannot seek, so it is decompressed into that folder, once.

    Args:
        paths: As for `ArrayRecordDataSource`.
        storage_options: For the fsspec file system of the URLs.
    """

    _FORMAT = _native.RecordFormat.TAR
    _REPR_NAME = "TarDataSource"

    def __init__(self, paths: Paths, *, storage_options: StorageOptions = None) -> None:
        super().__init__(paths, storage_options)
