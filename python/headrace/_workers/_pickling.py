"""Pickles of pipelines on their way to a worker, and of what comes back."""

from __future__ import annotations

import hashlib
import io
import marshal
import os
import pickle
import sys
import types
import weakref
from typing import Any

import cloudpickle
import numpy as np

from headrace._errors import unskippable
from headrace._lowering import ancestry
from headrace.multiprocessing import SharedMemoryArray, SharedMemoryArrayMetadata

# A class that cannot be imported travels by value. It comes back as a number, for cloudpickle would
# overwrite the methods of the original with the worker's copies.
_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_numbers: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
_numbers_of_copies: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
# A later class may take the number of one of these, while results with that number still arrive.
_classes_of_shared_streams: dict[int, type] = {}


def _class_numbered(number: int) -> type:
    return _classes[number]


def _absl_flags() -> Any:
    from absl import flags

    return flags.FLAGS


def is_absl_flags(value: Any) -> bool:
    return value is getattr(sys.modules.get("absl.flags"), "FLAGS", object())


class _Exporter(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, key: str | None) -> None:
        super().__init__(file, 5)
        self._key = key
        self.classes: dict[int, type] = {}

    def reducer_override(self, value: Any) -> Any:
        if is_absl_flags(value):
            return _absl_flags, ()
        if type(value) is types.CodeType:  # cloudpickle may drop the file's name from tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type):
            number = self._number_of(value)
            self.classes[number] = _classes[number] = value
        return reduced

    def _number_of(self, kind: type) -> int:
        if self._key is None:
            return _numbers.setdefault(kind, int.from_bytes(os.urandom(8)))
        name = f"{self._key} {kind.__qualname__}".encode()
        number = int.from_bytes(hashlib.blake2b(name, digest_size=8).digest())
        while self.classes.get(number, kind) is not kind:
            number += 1
        _classes_of_shared_streams[number] = kind
        return number


def _export(value: Any, key: str | None = None) -> bytes:
    file = io.BytesIO()
    exporter = _Exporter(file, key)
    exporter.dump(value)
    exporter.dump(dict(exporter.classes))
    return file.getvalue()


def export(value: Any, key: str | None = None) -> bytes:
    """A dataset or function for a worker. An error says which stage is at fault.

    All processes that give the same `key` can read what the worker sends back.
    """
    try:
        return _export(value, key)
    except Exception as error:
        culprit = next((n for n in reversed(list(ancestry(value))) if not _is_picklable(n)), value)
        name = getattr(getattr(culprit, "_step", None), "name", culprit)
        unskippable(error, f"{name} cannot be pickled, so it cannot run in a worker process.")
        raise


def _is_picklable(value: Any) -> bool:
    try:
        _export(value)
    except Exception:
        return False
    return True


def adopt(exported: Any) -> Any:
    """In a worker, what `export` was given."""
    unpickler = pickle.Unpickler(io.BytesIO(exported))
    value = unpickler.load()
    for number, copy in unpickler.load().items():
        _numbers_of_copies[copy] = number
        _classes[number] = copy  # For a state that one worker has made and the next is given.
    return value


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles what a worker sends back. With `buffers`, arrays' bytes are appended to it."""

    def __init__(self, buffers: list[Any] | None = None) -> None:
        self._file = io.BytesIO()
        self._has_buffers = buffers is not None
        callback = None if buffers is None else lambda buffer: buffers.append(buffer.raw())
        super().__init__(self._file, 5, callback)

    def pack(self, value: Any) -> bytes:
        try:
            pickle.Pickler.dump(self, value)
            return self._file.getvalue()
        finally:
            self.clear_memo()
            self._file.seek(0)
            self._file.truncate()

    def reducer_override(self, value: Any) -> Any:
        if value is np.ndarray:
            return NotImplemented
        if self._has_buffers:
            if type(value) is np.ndarray:
                return _reduce_array(value)
            if isinstance(value, SharedMemoryArrayMetadata):
                value = SharedMemoryArray.from_metadata(value)
                value.unlink_on_del()
            if isinstance(value, SharedMemoryArray):
                value._unlink_if_made_here()
                return np.asarray, (np.array(value),)
        if isinstance(value, type) and (number := _numbers_of_copies.get(value)) is not None:
            return _class_numbered, (number,)
        return super().reducer_override(value)


def _reduce_array(array: np.ndarray) -> Any:
    """Quicker than NumPy's own way, and the result is writable even if `array` is not."""
    dtype = array.dtype
    if dtype.hasobject or array.nbytes == 0:
        return array.__reduce__()
    flags = array.flags
    if not (flags.c_contiguous and flags.writeable):
        array = array.copy()
    data = pickle.PickleBuffer(np.ndarray(array.nbytes, np.uint8, array).data)
    return np.ndarray, (array.shape, dtype.char if dtype.isbuiltin == 1 else dtype, data)
