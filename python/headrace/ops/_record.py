"""Operators that parse records, and choose their fields."""

import contextlib
import dataclasses
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from headrace.ops._operator import (
    Operator,
    Shape,
    dtype_name,
    freeze,
    normal_keys,
    normal_shape,
    numpy_dtype,
    shape_argument,
)

V = TypeVar("V")


class _FrozenMapping(Mapping[str, V]):
    def __init__(self, entries: Mapping[str, V], value_type: type) -> None:
        self._entries = dict(entries)
        for key, value in self._entries.items():
            if not isinstance(key, str) or not isinstance(value, value_type):
                raise TypeError(
                    f"Expected a dict of str to {value_type.__name__}, but found {key!r}: {value!r}"
                )

    def __getitem__(self, key: str) -> V:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __hash__(self) -> int:
        return hash(frozenset(self._entries.items()))

    def __repr__(self) -> str:
        return repr(self._entries)


def _as_tuples(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


@dataclasses.dataclass(frozen=True)
class Feature:
    """How one feature of an Example becomes a value.

    Attributes:
        dtype: `bytes`, `str` or a NumPy type. An integer that it cannot hold is an error.
        shape: With None for one free length. `()` gives bytes, a str or a NumPy scalar.
        default: For a record without the feature: an array, or one value that fills the shape.
            Without one such a record is an error, or gives no values if a length is free.
        optional: Whether a feature that is absent or empty is a missing value, None.
    """

    dtype: Any
    shape: Shape = ()
    default: Any = None
    optional: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        freeze(self, shape=normal_shape(self.shape), default=_as_tuples(self.default))
        self._description()

    def _description(self) -> dict[str, Any]:
        name = dtype_name(self.dtype)
        description: dict[str, Any] = {"dtype": name, "shape": shape_argument(self.shape)}
        if self.default is None:
            return description | ({"optional": True} if self.optional else {})
        if self.optional:
            raise ValueError("An optional feature takes no default; fill it with FillMissing")
        given = np.array(self.default, object)
        shape = description["shape"]
        # A flat default is reshaped, as a stored feature is.
        if given.ndim > 1 and (
            given.ndim != len(shape)
            or any(
                wanted not in (-1, size) for wanted, size in zip(shape, given.shape, strict=True)
            )
        ):
            raise ValueError(f"The default has the shape {given.shape}, not {self.shape}")
        items = _default_items(given.ravel().tolist(), name)
        return description | {"default": items, "default_is_scalar": given.ndim == 0}


def _default_items(items: list[Any], dtype: str) -> list[bytes | str] | bytes:
    is_text = dtype in ("bytes", "str")
    for item in items:
        if item is None or isinstance(item, bytes | str) != is_text:
            raise TypeError(f"The default of a {dtype} feature cannot hold {item!r}")
    if is_text:
        return [
            item.decode() if dtype == "str" and isinstance(item, bytes) else item for item in items
        ]
    with contextlib.suppress(OverflowError):
        numbers = np.array(items, numpy_dtype(dtype))
        if numbers.dtype.kind not in "biu" or numbers.tolist() == items:
            return numbers.tobytes()
    raise ValueError(f"The default {reprlib.repr(items)} does not fit in {dtype}")


def _describe(features: Mapping[str, Feature]) -> dict[str, Any]:
    return {key: feature._description() for key, feature in features.items()}


@dataclasses.dataclass(frozen=True)
class ParseExample(Operator):
    """Parses a serialized `tf.train.Example` into a dict.

    Attributes:
        features: The features to keep. None keeps all, as 1-D arrays of their stored types.
    """

    features: Mapping[str, Feature] | None = None

    def _normalize(self) -> None:
        if self.features is not None:
            freeze(self, features=_FrozenMapping(self.features, Feature))

    def _arguments(self) -> dict[str, Any]:
        return {"features": None if self.features is None else _describe(self.features)}


@dataclasses.dataclass(frozen=True)
class ParseSequenceExample(Operator):
    """Parses a serialized `tf.train.SequenceExample` into one dict.

    Attributes:
        context: Features that the record holds once.
        sequences: Features that it holds for each step. Each gets a first axis for the steps.
    """

    context: Mapping[str, Feature] | None
    sequences: Mapping[str, Feature] | None

    def _normalize(self) -> None:
        for name in ("context", "sequences"):
            freeze(self, **{name: _FrozenMapping(getattr(self, name) or {}, Feature)})
        if any(feature.optional for feature in (self.sequences or {}).values()):
            raise ValueError("The steps of a sequence cannot be optional; give them a default")

    def _arguments(self) -> dict[str, Any]:
        return {name: _describe(getattr(self, name)) for name in ("context", "sequences")}


@dataclasses.dataclass(frozen=True, init=False)
class Select(Operator):
    """Keeps only these keys. Features that it drops are never parsed."""

    keys: tuple[str, ...]

    def __init__(self, *keys: str) -> None:
        freeze(self, keys=normal_keys(keys))
        self.__post_init__()

    def _arguments(self) -> dict[str, Any]:
        return {"keys": self.keys}


@dataclasses.dataclass(frozen=True)
class Rename(Operator):
    """Renames keys, from old to new. It is an error if a field would be overwritten."""

    mapping: Mapping[str, str]

    def _normalize(self) -> None:
        freeze(self, mapping=_FrozenMapping(self.mapping, str))

    def _keys_read(self) -> Sequence[str]:
        return list(self.mapping)  # A later operator may read them by their new names.

    def _arguments(self) -> dict[str, Any]:
        return {"mapping": dict(self.mapping)}
