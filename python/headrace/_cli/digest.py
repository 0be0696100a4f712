"""Describes an element part by part, so that two processes can tell where theirs differ."""

import dataclasses
import hashlib
import pickle
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

# A part's name, and its digest and description.
Parts = Iterator[tuple[str, tuple[str, str]]]


def _part(name: str, exact: str, content: bytes, shown: str) -> tuple[str, tuple[str, str]]:
    return name, (hashlib.sha256(ascii(exact).encode() + content).hexdigest(), shown)


def _children(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", child) for key, child in value.items()]
    if isinstance(value, list | tuple):
        return [(f"[{index}]", child) for index, child in enumerate(value)]
    if isinstance(value, set | frozenset):
        return [(f"{{{child!r}}}", None) for child in sorted(value, key=repr)]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [(str(list(index)), child) for index, child in np.ndenumerate(value)]
    if dataclasses.is_dataclass(value):
        return [
            (f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)
        ]
    return None


def parts_of(value: Any, name: str) -> Parts:
    kind = type(value).__name__
    if (children := _children(value)) is not None:
        keys = [key for key, _ in children]
        yield _part(name, f"{kind} {keys}", b"", f"{kind} of {reprlib.repr(keys)}")
        for key, child in children:
            yield from parts_of(child, name + key)
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        layout = f"{array.dtype}{list(array.shape)}"
        shown = np.array2string(array.reshape(-1), threshold=8, max_line_width=200)
        yield _part(name, layout, array.tobytes(), f"{layout} {shown}")
    elif value is None or isinstance(value, str | bytes | int | float):
        yield _part(name, f"{kind} {value!r}", b"", reprlib.repr(value))
    else:
        yield _part(name, kind, pickle.dumps(value), reprlib.repr(value))
