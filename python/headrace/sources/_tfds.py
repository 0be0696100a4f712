"""The source over a folder of TensorFlow Datasets."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

from headrace import _native, _storage
from headrace._storage.urls import StorageOptions
from headrace.sources._records import RecordDataSource
from headrace.sources._tfds_folder import TfdsFolder, read_folder

_READABLE = ("array_record", "tfrecord")


def readable_format(folder: TfdsFolder) -> str:
    stored = [folder.file_format, *folder.info.get("alternativeFileFormats", [])]
    for file_format in stored:
        if file_format in _READABLE:
            return str(file_format)
    raise ValueError(
        f"{folder.directory} is in the format {folder.file_format!r}, not in one of {_READABLE}"
    )


class TfdsDataSource(RecordDataSource[bytes]):
    """The serialized Examples of a TFDS dataset in ArrayRecord or TFRecord files.

    Neither TensorFlow nor TFDS is needed. The order is that of `tfds.data_source`.

    Args:
        directory: The folder with dataset_info.json, or the dataset's folder for its last version.
        split: As in TFDS: `"train"`, `"train[:10%]"`, `"train[-100:]+test"`, `"all"`.
        storage_options: fsspec's, for a URL.
    """

    def __init__(
        self,
        directory: _storage.Path,
        split: str,
        *,
        storage_options: StorageOptions = None,
    ) -> None:
        self._folder = read_folder(_storage.as_path(directory, storage_options))
        self._split = split
        self._file_format = readable_format(self._folder)
        parts = self._folder.instructions(split, self._file_format)
        self._paths = [part.filename for part in parts]
        self._shards = [
            (*_storage.name_and_location(p.filename), p.skip, p.take, p.examples_in_shard)
            for p in parts
        ]
        # Whole files, for which no count is given, are opened and counted now, in parallel.
        self._records = self._open(
            [
                (name, location, skip, None if take == total else take, total)
                for name, location, skip, take, total in self._shards
            ]
        )
        self._versions = self._records.versions()

    @property
    def features(self) -> dict[str, Any]:
        """For `ops.ParseTfds`: nested dicts, whose leaves have `dtype`, `shape` and `names`."""
        return _copied(self._folder.features)

    def __repr__(self) -> str:
        digest = hashlib.sha1(os.fsencode("".join(self._paths)), usedforsecurity=False).hexdigest()
        name, split = self._folder.name, str(self._split)
        return f"TfdsDataSource(name={name!r}, split={split!r}, hash_of_paths={digest})"

    def _open(self, shards: Sequence[tuple[Any, ...]], versions: Sequence[int | None] = ()) -> Any:
        format = _native.RecordFormat[self._file_format.upper()]
        return _native.open_records(format, shards, versions=versions)


def _copied(features: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _copied(feature) if isinstance(feature, dict) else feature
        for key, feature in features.items()
    }
