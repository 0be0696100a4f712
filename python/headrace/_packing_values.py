"""What the packers leave to Python: lists, nested features, and types that the engine lacks."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace import _native, _tree

# A value, the first and the number of its tokens that are meant, and where they lie in the row.
Piece = tuple[Any, int, int, int]


def _is_number(value: Any) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in "biuf" and value.itemsize <= 8
    return type(value) in (bool, float) or (type(value) is int and -(2**63) <= value < 2**63)


@dataclasses.dataclass(frozen=True)
class Feature:
    key: str
    length: int | None  # None for a list of each row's values.
    is_meta: bool = False
    alignment: int = 1
    padding: Any = None
    first_token: Any = None

    @property
    def needs_python(self) -> bool:
        fillers = (self.padding, self.first_token)
        return self.length is None or not all(x is None or _is_number(x) for x in fillers)

    def lowered(self) -> _native.PackFeature:
        fillers = (None, None) if self.needs_python else (self.padding, self.first_token)
        return _native.PackFeature(
            self.key,
            self.length or 0,
            self.alignment,
            self.is_meta,
            self.length is None,
            self.needs_python,
            *fillers,
        )


def _tokens_of(value: Any) -> np.ndarray:
    # An array of fixed-width strings would cut such a NUL off.
    is_fragile = isinstance(value, bytes | str) and value[-1:] in (b"\0", "\0")
    return np.atleast_1d(np.asarray(value, object if is_fragile else None))


def _common_dtype(model: np.ndarray, others: Sequence[np.ndarray]) -> np.dtype[Any]:
    """The model's, unless that would cut a string short or cannot hold another value at all."""
    dtypes = {model.dtype, *(other.dtype for other in others)}
    if all(dtype.kind in "biufc" for dtype in dtypes):
        return model.dtype
    try:
        return np.result_type(*dtypes)
    except TypeError:
        return np.dtype(object)


@dataclasses.dataclass(frozen=True)
class HostValues:
    """The engine calls these methods."""

    features: Sequence[Feature]
    takes_containers: bool

    def features_of(self, element: Any) -> dict[str, Any]:
        if isinstance(element, np.ndarray) and element.dtype.names is None:
            raise TypeError("An example must be a dict of features, not an array.")
        return {feature.key: element[feature.key] for feature in self.features}

    def shape_of(self, value: Any) -> tuple[int, ...]:
        if not self.takes_containers and (value is None or isinstance(value, Mapping)):
            raise ValueError(f"A feature must be an array or a scalar, not {value!r}.")
        return tuple(np.shape(value))

    def write(self, index: int, model: Any, rows: list[list[Piece]]) -> list[Any]:
        feature = self.features[index]
        if feature.length is None:
            return [[piece[0] for piece in row] for row in rows]
        model = _tokens_of(model)
        runs = [
            (row, start, _tokens_of(value)[offset : offset + count])
            for row, pieces in enumerate(rows)
            for value, offset, count, start in pieces
            if count
        ]
        dtype = _common_dtype(model, [tokens for _, _, tokens in runs])
        packed = np.zeros((len(rows), feature.length, *model.shape[1:]), dtype)
        if feature.padding is not None:
            np.copyto(packed, feature.padding, casting="unsafe")
        for row, start, tokens in runs:
            packed[row, start : start + len(tokens)] = tokens
            if feature.first_token is not None:
                packed[row, start] = feature.first_token
        return list(packed)


def leaves_at(shape: Any, tree: Any) -> list[Any]:
    """What `tree` holds at each leaf of `shape`, in the order of `_tree.leaves`."""
    if isinstance(shape, Mapping):
        keys = list(shape) if hasattr(shape, "move_to_end") else sorted(shape)
        return [leaf for key in keys for leaf in leaves_at(shape[key], tree[key])]
    if isinstance(shape, list | tuple):
        if len(tree) < len(shape):
            raise ValueError(f"{_tree.describe(tree)} does not match the lengths {shape}.")
        return [leaf for i, part in enumerate(shape) for leaf in leaves_at(part, tree[i])]
    return [] if shape is None else [tree]


@dataclasses.dataclass(frozen=True)
class Nesting:
    """Gives each leaf of a nested feature a key of its own, for the time that it is packed."""

    lengths: Mapping[str, Any]  # Of the nested features.
    flat_keys: Sequence[str]

    def keys_of(self, key: str) -> list[str]:
        if key not in self.lengths:
            return [key]
        return [f"{key}[leaf {i}]" for i in range(len(_tree.leaves(self.lengths[key])))]

    def flatten(self, element: Any) -> dict[str, Any]:
        flat = {key: element[key] for key in self.flat_keys}
        for key, shape in self.lengths.items():
            flat.update(zip(self.keys_of(key), leaves_at(shape, element[key]), strict=True))
        return flat

    def nest(self, keys: Sequence[str], row: dict[str, Any]) -> dict[str, Any]:
        for key, shape in self.lengths.items():
            row[key] = _tree.with_leaves(shape, (row[leaf] for leaf in self.keys_of(key)))
        return {key: row[key] for key in keys}
