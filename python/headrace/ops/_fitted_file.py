"""The file that a fitted operator is saved in. docs/fitting.md describes it."""

import hashlib
import json
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.ops._fitted import Arrays

MAGIC = b"headrace fitted\n"
_VERSION = 1
_START = struct.Struct(f"<{len(MAGIC)}sIQ")  # The magic, the version, the size of the header.
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_ALIGNMENT = 8
_DTYPES = {"bool", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


class Content(NamedTuple):
    operator: str
    arguments: dict[str, Any]
    fields: Sequence[Arrays]


def _layout(fields: Sequence[Arrays]) -> list[dict[str, Any]]:
    return [
        {name: {"dtype": array.dtype.name, "shape": array.shape} for name, array in arrays.items()}
        for arrays in fields
    ]


def _payload(fields: Sequence[Arrays]) -> Iterator[bytes | memoryview]:
    for arrays in fields:
        for array in arrays.values():
            yield array.ravel().view(np.uint8).data
            yield bytes(-array.nbytes % _ALIGNMENT)


def _checksum(parts: Sequence[bytes | memoryview]) -> bytes:
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    return checksum.digest()


def digest(fields: Sequence[Arrays]) -> str:
    return _checksum([json.dumps(_layout(fields)).encode(), *_payload(fields)]).hex()


def encode(content: Content) -> bytes:
    header = json.dumps(content._asdict() | {"fields": _layout(content.fields)}).encode()
    header += b" " * (-(_START.size + len(header)) % _ALIGNMENT)
    parts = [_START.pack(MAGIC, _VERSION, len(header)), header, *_payload(content.fields)]
    return b"".join([*parts, _checksum(parts)])


def decode(stored: bytes) -> Content:
    """Raises a ValueError that gives the cause. The arrays are views of `stored`."""
    if not stored.startswith(MAGIC):
        raise ValueError("it is not a saved operator")
    if len(stored) < _START.size + _CHECKSUM_BYTES:
        raise ValueError("it is cut short")
    _, version, header_bytes = _START.unpack_from(stored)
    if version != _VERSION:
        raise ValueError(f"it has version {version}, and this release reads version {_VERSION}")
    body = memoryview(stored)[:-_CHECKSUM_BYTES]
    if _checksum([body]) != stored[-_CHECKSUM_BYTES:]:
        raise ValueError("it is damaged or cut short: its checksum does not match")
    end = _START.size + header_bytes
    try:
        header = json.loads(bytes(body[_START.size : end]))
    except (ValueError, RecursionError):
        raise ValueError("its header is not JSON") from None
    match header:
        case {"operator": str(operator), "arguments": dict(arguments), "fields": list(layout)}:
            return Content(operator, arguments, _read_arrays(layout, body[end:]))
    raise ValueError("its header lacks the operator, its arguments or its fields")


def _read_arrays(layout: list[Any], payload: memoryview) -> list[Arrays]:
    fields: list[Arrays] = []
    for described in layout:
        if not isinstance(described, dict):
            raise ValueError("its header does not list each field's arrays")
        arrays = {}
        for name, description in described.items():
            array = arrays[name] = _read_array(name, description, payload)
            payload = payload[array.nbytes + -array.nbytes % _ALIGNMENT :]
        fields.append(arrays)
    if len(payload):
        raise ValueError("it has bytes after its last array")
    return fields


def _read_array(name: str, description: Any, payload: memoryview) -> np.ndarray:
    match description:
        case {"dtype": str(dtype), "shape": list(shape)} if (
            dtype in _DTYPES
            and len(shape) <= 32
            and all(type(size) is int and 0 <= size < 2**63 for size in shape)
        ):
            size = math.prod(shape) * np.dtype(dtype).itemsize
            if size > len(payload):
                raise ValueError(f"its array {name!r} reaches beyond its end")
            return np.frombuffer(payload[:size], dtype).reshape(shape)
    raise ValueError(f"its array {name!r} has no valid type and shape")
