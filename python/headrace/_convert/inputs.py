"""The shards that a conversion reads."""

import dataclasses
import itertools
import os
from collections.abc import Mapping
from typing import Any, Self

from headrace import _storage
from headrace._convert.copying import Copier
from headrace._dataset import IterDataset, MapDataset
from headrace._endless import never_ends
from headrace._errors import DataError
from headrace._readers.tfrecord import TFRecordIterDataset
from headrace.sources import (
    ImageFolderDataSource,
    ParquetDataSource,
    RandomAccessDataSource,
    _detect,
)
from headrace.sources._detect import Format
from headrace.sources._paths import FileInstruction
from headrace.sources._records import RecordDataSource

_READ_AHEAD = "64MiB"


@dataclasses.dataclass(frozen=True)
class Input:
    """A file, or the caller's own source; all of it, or the elements of `span`."""

    name: str
    origin: _detect.Input | RandomAccessDataSource[Any]
    span: range | None = None
    expected: int | None = None  # The number of all its elements, if something else states it.

    def counted(self) -> Self:
        if self.span is not None:
            return self
        count = len(self._source())
        self._check_count(count)
        return dataclasses.replace(self, span=range(count), expected=count)

    def identity(self) -> list[Any] | None:
        """Changes with the content. None if that cannot be known without reading it."""
        file = self.origin
        if not isinstance(file, _detect.Input) or file.format is Format.IMAGE_FOLDER:
            return None
        place = [absolute(file.path), _storage.stamp(file.path), file.format, file.skip, file.take]
        # A table's types depend on its other files too.
        reading = [] if file.table is None else file.table._reading()
        return [*place, str(self.span), self.expected, *reading]

    def copy_to(self, copier: Copier) -> None:
        file = self.origin
        is_whole = self.span is None or len(self.span) == self.expected
        elements: Any
        if (
            is_whole
            and isinstance(file, _detect.Input)
            and (file.format, file.skip, file.take) == (Format.TFRECORD, 0, None)
        ):
            elements = TFRecordIterDataset(file.path)  # This needs no index, and inflates no copy.
        else:
            elements = MapDataset.source(self._source())
            if self.span is not None:
                self._check_count(len(elements))
                elements = elements[self.span.start : self.span.stop]
        first = self.span.start if self.span else 0
        count = copier.copy(elements.with_resources(memory=_READ_AHEAD), self.name, first)
        if is_whole:
            self._check_count(count)

    def _source(self) -> Any:
        return self.origin.open() if isinstance(self.origin, _detect.Input) else self.origin

    def _check_count(self, count: int) -> None:
        if self.expected not in (None, count):
            message = f"{self.name} holds {count} records, but should hold {self.expected}"
            raise DataError(message, self.name)


def absolute(path: str) -> str:
    return path if _storage.is_url(path) else os.path.join(os.getcwd(), path)


def paths_of(given: Any, storage_options: Mapping[str, Any] | None) -> list[Any]:
    """TFDS's file instructions stay as they are."""
    return [
        each if isinstance(each, FileInstruction) else _storage.as_path(each, storage_options)
        for each in (given if isinstance(given, list | tuple) else [given])
    ]


def is_source(given: Any) -> bool:
    return isinstance(given, RandomAccessDataSource) and not isinstance(
        given, str | bytes | list | tuple
    )


def refuse_endless(elements: Any) -> None:
    if isinstance(elements, MapDataset | IterDataset) and never_ends(elements):
        raise ValueError("The dataset never ends. Write a slice of it, or leave out `repeat()`.")


def of_source(source: Any) -> list[Input]:
    """One for each of its files, if it has files."""
    refuse_endless(source)
    lengths = _lengths_of_files(source)
    if lengths is None or sum(lengths) != len(source):
        return [Input("data", source, range(len(source)))]
    spans = itertools.starmap(range, itertools.pairwise(itertools.accumulate(lengths, initial=0)))
    return [Input(path, source, span) for path, span in zip(source.paths, spans, strict=True)]


def _lengths_of_files(source: Any) -> list[int] | None:
    if isinstance(source, ParquetDataSource):
        lengths = [0] * len(source.paths)
        for group in source._files.groups:
            lengths[group.file] += group.rows
        return lengths
    if isinstance(source, RecordDataSource) and not isinstance(source, ImageFolderDataSource):
        return [take or 0 for take, _ in source._records.counts()]
    return None


def of_files(files: list[_detect.Input]) -> list[Input]:
    for file in files:
        if file.format is Format.TFDS:
            raise ValueError(
                f"{file.path} is a TFDS folder. Give it alone to `convert`, or name its shards."
            )
    return [Input(file.path, file) for file in files]
