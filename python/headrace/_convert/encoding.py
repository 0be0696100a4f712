"""The two formats that records are written in."""

import dataclasses
import os
import re
from typing import Any, Self

from headrace import _native, _storage, records
from headrace._dataset import IterDataset, MapDataset
from headrace._readers.tfrecord import TFRecordIterDataset
from headrace.sources import ArrayRecordDataSource

_TFRECORD_ENDINGS = {"": "", "gzip": ".gz", "zlib": ".zlib"}

# An extension may stand before a shard's numbers, as in `train.jsonl-00000-of-00008`.
_EXTENSION = re.compile(
    r"\.(?:jsonl?|ndjson|[ct]sv|txt|text|parquet|pq|tar|tfrec|tfr|record)(?=(?:-\d+-of-\d+)?$)",
    re.I,
)
_COMPRESSED = re.compile(r"\.(?:gz|gzip|zlib|zz|zst|zstd)(?=(?:-\d+-of-\d+)?$)", re.I)
_FORMAT_NAME = re.compile("tfrecord|array_?record")
_FORMAT_HINT = re.compile(r"tfrec|\.tfr\b|array_?record")
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".zz": "zlib"}


@dataclasses.dataclass(frozen=True)
class Encoding:
    format: str
    options: str  # In their normal form.

    @classmethod
    def of(cls, format: str, options: str) -> Self:
        if format == "array_record":
            return cls(format, _native.stored_writer_options(options))
        if format != "tfrecord":
            raise ValueError(f"The format must be 'array_record' or 'tfrecord', not {format!r}")
        if options.lower() not in _TFRECORD_ENDINGS:
            raise ValueError(f"The options of TFRecord are '', 'gzip' or 'zlib', not {options!r}")
        return cls(format, options.lower())

    @classmethod
    def by_name(cls, path: str, format: str | None, options: str | None) -> Self:
        """What is not given follows the file's name."""
        name = os.path.basename(path).lower()
        if format is None:
            hints = _FORMAT_HINT.findall(name)
            format = "tfrecord" if hints and "tfr" in hints[-1] else "array_record"
        if options is None and format == "tfrecord" and (ending := _COMPRESSED.search(name)):
            options = _COMPRESSIONS.get(ending[0], ending[0][1:])
        return cls.of(format, options or "")

    @property
    def ending(self) -> str:
        """What marks a file that is compressed as a whole."""
        return _TFRECORD_ENDINGS[self.options] if self.format == "tfrecord" else ""

    def rename(self, name: str) -> str:
        """The name of the file that an input becomes."""
        name = _COMPRESSED.sub("", name)
        if _FORMAT_NAME.search(name):
            name = _FORMAT_NAME.sub(self.format, name)
        else:
            name, found = _EXTENSION.subn(f".{self.format}", name)
            name += "" if found else f".{self.format}"
        return name + self.ending

    def writer(self, path: str) -> _native.Writer:
        is_tfrecord = self.format == "tfrecord"
        make = _native.tfrecord_writer if is_tfrecord else _native.array_record_writer
        return make(*_storage.name_and_location(path), self.options)

    def read(self, path: str) -> MapDataset[Any] | IterDataset[Any]:
        if self.format == "tfrecord":
            return TFRecordIterDataset(path)
        return MapDataset.source(ArrayRecordDataSource(path))

    def has_options(self, path: str) -> bool:
        """Whether the file was written so. A TFRecord file says that by its name."""
        if self.format == "tfrecord":
            return True
        with records.ArrayRecordReader(path) as reader:
            return reader.writer_options_string() == self.options
