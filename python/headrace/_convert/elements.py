"""From an element to a record. The engine does the same for strings and flat dicts of arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headrace import _native


class UnfitError(TypeError):
    """An element that no record can hold."""


def to_record(element: Any) -> bytes:
    if isinstance(element, bytes | bytearray | memoryview):
        return bytes(element)
    try:
        if isinstance(element, str):
            return element.encode()
        if not isinstance(element, Mapping):
            raise TypeError(f"it must be bytes, a str or a dict, not {type(element).__name__}")
        features: dict[str, Any] = {}
        for name, value in _features_of(element, ""):
            if name in features:
                raise TypeError(f"two of its features are named {name!r}")
            features[name] = value
        return _native.encode_example(features)
    except (TypeError, UnicodeEncodeError, RecursionError) as error:
        raise UnfitError(str(error)) from None


def _features_of(element: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Nested names are joined by `/`, and a list of dicts is a dict of lists, as in TFDS."""
    for key, value in element.items():
        if not isinstance(key, str):
            raise TypeError(f"the names of features must be strings, not {key!r}")
        name = prefix + key
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
            value = value.astype(np.int64)
        elif _is_list_of_dicts(value):
            if any(item.keys() != value[0].keys() for item in value):
                raise TypeError(f"the dicts in feature {name!r} must have the same keys")
            value = {inner: [item[inner] for item in value] for inner in value[0]}
        if isinstance(value, Mapping):
            yield from _features_of(value, name + "/")
        elif value is not None:
            yield name, value


def _is_list_of_dicts(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return is_list and len(value) > 0 and all(isinstance(item, Mapping) for item in value)
