"""Operators on arrays."""

import dataclasses
import operator
from typing import Any

import numpy as np

from headrace.ops._operator import (
    FieldOperator,
    Shape,
    dtype_name,
    freeze,
    normal_shape,
    numpy_dtype,
    shape_argument,
)


@dataclasses.dataclass(frozen=True)
class DecodeRaw(FieldOperator):
    """Reads bytes as an array, as `np.frombuffer(value, dtype).reshape(shape)` does."""

    dtype: Any
    shape: Shape = (-1,)

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, shape=normal_shape(self.shape))

    def _arguments(self) -> dict[str, Any]:
        return {
            "dtype": dtype_name(self.dtype),
            "shape": shape_argument(self.shape),
            "big_endian": numpy_dtype(self.dtype).byteorder == ">",
        }


@dataclasses.dataclass(frozen=True)
class Cast(FieldOperator):
    """Converts numbers as `astype` does. A float beyond an integer type's range is clamped."""

    dtype: Any

    def _arguments(self) -> dict[str, Any]:
        return {"dtype": dtype_name(self.dtype)}


@dataclasses.dataclass(frozen=True)
class Scale(FieldOperator):
    """`value * factor + offset`. Floats keep their type; all else becomes float32."""

    factor: float
    offset: float = 0

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, factor=float(self.factor), offset=float(self.offset))

    def _arguments(self) -> dict[str, Any]:
        return {"factor": self.factor, "offset": self.offset}


@dataclasses.dataclass(frozen=True)
class Reshape(FieldOperator):
    """Gives an array another shape, in which one size may be -1 or None."""

    shape: Shape

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, shape=normal_shape(self.shape))

    def _arguments(self) -> dict[str, Any]:
        return {"shape": shape_argument(self.shape)}


@dataclasses.dataclass(frozen=True)
class OneHot(FieldOperator):
    """Adds a last axis of size `depth`, with a one at each integer. One out of range raises."""

    depth: int
    dtype: Any = dataclasses.field(default="float32", kw_only=True)

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, depth=operator.index(self.depth))

    def _arguments(self) -> dict[str, Any]:
        return {"depth": self.depth, "dtype": dtype_name(self.dtype)}


@dataclasses.dataclass(frozen=True)
class PadOrTrim(FieldOperator):
    """Cuts an axis to `length`, or fills it up to that at the end with `value`."""

    length: int
    value: float | bytes | str = 0
    axis: int = dataclasses.field(default=0, kw_only=True)

    def _normalize(self) -> None:
        super()._normalize()
        value: Any = self.value
        if isinstance(value, np.ndarray | np.generic) and not isinstance(value, bytes | str):
            value = value.item()
        if not isinstance(value, int | float | bytes | str):
            raise TypeError(f"The padding value must be a number or a string, not {value!r}")
        length, axis = map(operator.index, (self.length, self.axis))
        freeze(self, length=length, value=value, axis=axis)

    def _arguments(self) -> dict[str, Any]:
        value = int(self.value) if isinstance(self.value, bool) else self.value
        return {"length": self.length, "value": value, "axis": self.axis}
