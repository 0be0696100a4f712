"""The operator that parses the records of TensorFlow Datasets."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from headrace._errors import DataError
from headrace.ops._operator import Operator, freeze, numpy_dtype, shape_argument
from headrace.ops._record import Feature, _FrozenMapping
from headrace.sources._tfds_features import Features, TfdsFeature, leaves

_FLAT = "ragged_flat_values"
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = ("bytes", "bool", "bfloat16", "float16", "float32", "float64", *_INTEGERS)


@dataclasses.dataclass(frozen=True)
class ParseTfds(Operator):
    """Parses a record of a `TfdsDataSource` into nested dicts, as `tfds.data_source` does.

    A Sequence or Dataset adds a first axis to each array within it. One inside another gives lists,
    and so does one of images or tensors whose size is not fixed. An image operator that follows
    decodes only the part of the image that it keeps.

    Attributes:
        features: `source.features`, or some of them.
        decode_images: False leaves each image as the bytes of its file.
    """

    features: Features
    decode_images: bool = dataclasses.field(default=True, kw_only=True)

    def __new__(cls, features: Features | None = None, **options: Any) -> Self:
        is_ragged = bool(_ragged_leaves(features or {}, options.get("decode_images", True)))
        chosen: Any = _ParseRaggedTfds if is_ragged and cls is ParseTfds else cls
        instance: Self = super().__new__(chosen)
        return instance

    def _normalize(self) -> None:
        counts = collections.Counter(feature.key for _, feature in leaves(self.features))
        for key, count in counts.items():
            if count > 1:
                raise ValueError(f"The feature {key!r} is named {count} times")
        freeze(self, features=_frozen(self.features))

    def _arguments(self) -> dict[str, Any]:
        found = (_native_leaves(*leaf, self.decode_images) for leaf in leaves(self.features))
        return {"leaves": list(itertools.chain.from_iterable(found))}


class _ParseRaggedTfds(ParseTfds):
    """The engine has no column of lists, so this cuts the flat arrays that it parses."""

    _ragged: list[tuple[tuple[str, ...], TfdsFeature]]

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, _ragged=_ragged_leaves(self.features, self.decode_images))

    def map(self, element: Any) -> Any:
        parsed = super().map(element)
        for (*above, last), feature in self._ragged:
            parent = parsed
            for name in above:
                parent = parent[name]
            items, *levels = parent[last].values() if len(feature.lengths) > 1 else [parent[last]]
            if isinstance(items, dict):
                shapes = items["shapes"].tolist()
                parts = _cut(items["numbers"], list(map(math.prod, shapes)), feature)
                items = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
            for lengths in reversed(levels):
                items = _cut(items, lengths.tolist(), feature)
            parent[last] = items
        return parsed


def _cut(items: Any, lengths: list[int], feature: TfdsFeature) -> list[Any]:
    bounds = [0, *itertools.accumulate(lengths)]
    if bounds[-1] != len(items) or min(lengths, default=0) < 0:
        raise DataError(f"feature {feature.key!r}: the row lengths do not fit the values")
    return [items[begin:end] for begin, end in itertools.pairwise(bounds)]


def _is_decoded(feature: TfdsFeature, decodes_images: bool) -> bool:
    return decodes_images if feature.encoding == "image" else feature.encoding != "none"


def _has_uneven_items(feature: TfdsFeature) -> bool:
    return bool(feature.lengths) and None in feature.shape


def _ragged_leaves(
    features: Features, decodes_images: bool
) -> list[tuple[tuple[str, ...], TfdsFeature]]:
    return [
        (path, leaf)
        for path, leaf in leaves(features)
        if len(leaf.lengths) > 1 or (_has_uneven_items(leaf) and _is_decoded(leaf, decodes_images))
    ]


def _frozen(features: Features) -> Features:
    nested = {k: _frozen(v) if isinstance(v, Mapping) else v for k, v in features.items()}
    return _FrozenMapping(nested, object)


def _refusal(feature: TfdsFeature) -> str | None:
    if feature.dtype is None:
        return f"its class, {feature.kind}, is not supported"
    if feature.dtype not in _DTYPES:
        return f"its dtype, {feature.dtype}, is not supported"
    if feature.encoding not in ("none", "bytes", "zlib", "image"):
        return f"its encoding, {feature.encoding}, is not supported"
    if feature.encoding == "none" and (*_outer_axis(feature), *feature.shape).count(None) > 1:
        return "several of its sizes vary, and TFDS stores none of them"
    return None


def _outer_axis(feature: TfdsFeature) -> tuple[int | None, ...]:
    """Nested sequences are stored flat."""
    return feature.lengths if len(feature.lengths) < 2 else (None,)


def _absent_value(feature: TfdsFeature) -> Any:
    """What TFDS gives for an optional feature that a record lacks."""
    if not feature.optional or None in (*feature.lengths, *feature.shape):
        return None
    if feature.dtype in ("bytes", "bool"):
        return b"" if feature.dtype == "bytes" else False
    dtype = numpy_dtype(feature.dtype)
    return np.iinfo(dtype).min if feature.dtype in _INTEGERS else float(np.finfo(dtype).min)


def _native_leaves(
    path: tuple[str, ...], feature: TfdsFeature, decodes_images: bool
) -> Iterator[dict[str, Any]]:
    """One; or, for nested sequences, the flat values and then the row lengths of each level."""
    if refusal := _refusal(feature):
        where = "".join(f"[{key!r}]" for key in path)
        raise ValueError(
            f"ParseTfds cannot read the feature {feature.key!r}: {refusal}. To read the others: "
            f"`features = source.features; del features{where}`"
        )
    axis, key = _outer_axis(feature), feature.key
    leaf: dict[str, Any] = {"path": list(path), "is_single": not axis}
    if feature.encoding == "none":
        stored = {key: Feature(feature.dtype, (*axis, *feature.shape), _absent_value(feature))}
    elif feature.encoding != "image" and feature.shape.count(None) > 1:
        shapes = Feature("int64", (*axis, len(feature.shape)))
        stored = {f"{key}/value": Feature(bytes, axis), f"{key}/shape": shapes}
    else:
        stored = {key: Feature(bytes, axis)}
    if _is_decoded(feature, decodes_images):
        leaf["codec"] = {
            "encoding": feature.encoding,
            "dtype": feature.dtype,
            "shape": shape_argument(feature.shape),
            "flat": _has_uneven_items(feature),
        }
    described = {name: each._description() for name, each in stored.items()}
    if len(feature.lengths) < 2:
        yield leaf | {"stored": described}
        return
    flat = {f"{name}/{_FLAT}": description for name, description in described.items()}
    yield leaf | {"path": [*path, _FLAT], "stored": flat}
    for level in range(len(feature.lengths) - 1):
        name = f"ragged_row_lengths_{level}"
        lengths = {f"{next(iter(stored))}/{name}": Feature("int64", (None,))._description()}
        yield {"path": [*path, name], "is_single": False, "stored": lengths}
