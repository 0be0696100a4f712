"""TFRecord files as streams."""

import io
import os
from typing import Any, BinaryIO, TypeVar

from headrace import _native, _states, _storage
from headrace._built_in import BuiltInIterDataset
from headrace._errors import DataError
from headrace._iterator import DatasetIterator
from headrace._lowering import Demand, Lowering
from headrace._storage.urls import StorageOptions

T = TypeVar("T")


class TFRecordIterDataset(BuiltInIterDataset[T]):
    """The records of one plain, gzip or zlib TFRecord file, as bytes, with checksums verified.

    It needs no index. Restoring a state inflates a compressed file again up to that place.
    """

    def __init__(self, path: _storage.Path, *, storage_options: StorageOptions = None) -> None:
        super().__init__()
        self._path = _storage.as_path(path, storage_options)

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        return _native.tfrecord_stream(*_storage.name_and_location(self._path))


class _TFRecordReader:
    """Reads plain records from `_reader`, which MaxText's subclass opens in an object store."""

    _reader: BinaryIO
    _record: int | None = 0  # Unknown after a seek.

    def __init__(self, path: str | os.PathLike[str]) -> None:
        name = _storage.as_path(path)
        self._reader = (
            io.BufferedReader(_storage.open_binary(name, in_order=True))
            if _storage.is_url(name)
            else open(name, "rb")  # noqa: SIM115
        )

    def __next__(self) -> bytes:
        start = self.tell()
        try:
            header = self._reader.read(12)
            if not header:
                raise StopIteration
            length = self._length_in(header + self._read(12 - len(header)))
            payload, checksum = self._read(length), self._read(4)
        except BaseException:
            # The next call must not take the middle of this record for the start of another.
            self._reader.seek(start)
            raise
        record = self._record
        self._record = None if record is None else record + 1
        if not _matches(payload, checksum):
            raise self._damage("checksum mismatch in the record's data", record, start)
        return payload

    def seek(self, offset: int) -> None:
        self._reader.seek(offset)
        self._record = None if offset else 0

    def tell(self) -> int:
        return self._reader.tell()

    def __del__(self) -> None:
        if hasattr(self, "_reader"):
            self._reader.close()

    def _length_in(self, header: bytes) -> int:
        if not _matches(header[:8], header[8:]):
            cause = "checksum mismatch in the record's length"
            raise self._damage(cause, self._record, self.tell() - len(header))
        return int.from_bytes(header[:8], "little")

    def _read(self, size: int) -> bytes:
        """In pieces, as a read may be short, and a wild length must not be allocated."""
        pieces = []
        while size:
            pieces.append(self._reader.read(min(size, 64 << 20)))
            if not pieces[-1]:
                cause = "the file is cut short in the middle of this record"
                raise self._damage(cause, self._record, self.tell())
            size -= len(pieces[-1])
        return b"".join(pieces)

    def _damage(self, cause: str, record: int | None, offset: int) -> DataError:
        path = getattr(self._reader, "name", None)
        place = f"byte {offset}" if record is None else f"record {record}"
        return DataError(f"{path or 'a TFRecord file'}, {place}: {cause}", path, record)


def _matches(data: bytes, checksum: bytes) -> bool:
    return bool(_native.masked_crc32c(data) == int.from_bytes(checksum, "little"))


class _TFRecordDatasetIterator(DatasetIterator[T]):
    """For MaxText, whose subclass sets `_reader` itself. The dataset's own iterator is native."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._reader = _TFRecordReader(path)

    def __next__(self) -> Any:
        return next(self._reader)

    def get_state(self) -> dict[str, Any]:
        return {"reader_offset": self._reader.tell()}

    def set_state(self, state: dict[str, Any]) -> None:
        _states.expect_keys(state, "TFRecordIterDataset", "reader_offset")
        self._reader.seek(_states.count_in(state, "reader_offset"))
