"""Operators on the columns of tables. A missing value stays missing through all but two."""

import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.ops._operator import (
    FieldOperator,
    Operator,
    dtype_name,
    freeze,
    key_list,
    normal_keys,
)


def _plain_number(value: Any, name: str) -> int | float:
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, int | float):
        raise TypeError(f"`{name}` must be a number, not {value!r}")
    if isinstance(number, float):
        return number
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"`{name}` must fit in int64, which {value!r} does not")
    return int(number)


@dataclasses.dataclass(frozen=True)
class FillMissing(FieldOperator):
    """Puts `value` in the place of None and NaN. A float makes a field of integers float64."""

    value: Any

    def _arguments(self) -> dict[str, Any]:
        if isinstance(self.value, bytes):
            return {"value": bytes(self.value), "dtype": "bytes"}
        if isinstance(self.value, str):
            return {"value": str(self.value), "dtype": "str"}
        if not isinstance(self.value, int | float | np.generic):
            raise TypeError(f"`value` must be a number or a string, not {self.value!r}")
        number = _plain_number(self.value, "value")
        return {"value": number, "dtype": dtype_name(np.asarray(self.value).dtype)}


@dataclasses.dataclass(frozen=True)
class HexToInt(FieldOperator):
    """Reads hexadecimal bytes or str, such as "68fd1e64" or "0xFF", as integers of `dtype`."""

    dtype: Any = dataclasses.field(default="int64", kw_only=True)

    def _arguments(self) -> dict[str, Any]:
        return {"dtype": dtype_name(self.dtype)}


@dataclasses.dataclass(frozen=True)
class Modulus(FieldOperator):
    """`value % m` for integers: from 0 to `m - 1`, in the same type."""

    m: int

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, m=_plain_number(operator.index(self.m), "m"))

    def _arguments(self) -> dict[str, Any]:
        return {"m": self.m}


@dataclasses.dataclass(frozen=True)
class Clip(FieldOperator):
    """Limits numbers as `np.clip` does. A float bound makes a field of integers float64."""

    min: float | None = None
    max: float | None = None

    def _normalize(self) -> None:
        super()._normalize()
        for name in ("min", "max"):
            if (bound := getattr(self, name)) is not None:
                freeze(self, **{name: _plain_number(bound, name)})
        if self.min is None and self.max is None:
            raise ValueError("Clip needs `min`, `max` or both")
        low = -math.inf if self.min is None else self.min
        high = math.inf if self.max is None else self.max
        if not low <= high:
            raise ValueError(f"No number lies between min={self.min} and max={self.max}")

    def _arguments(self) -> dict[str, Any]:
        return {"min": self.min, "max": self.max}


@dataclasses.dataclass(frozen=True)
class Log1p(FieldOperator):
    """`log(1 + value)`. Floats keep their type; all else becomes float32."""

    def _arguments(self) -> dict[str, Any]:
        return {}


@dataclasses.dataclass(frozen=True)
class Stack(Operator):
    """Replaces fields of one shape with `np.stack(fields, axis=-1)`, under the key `to`.

    Attributes:
        dtype: What to convert to, as `Cast` does. None promotes the fields' types as NumPy does.
    """

    field: str | Sequence[str]
    to: str = dataclasses.field(kw_only=True)
    dtype: Any = dataclasses.field(default=None, kw_only=True)

    def _normalize(self) -> None:
        if not isinstance(self.to, str):
            raise TypeError(f"`to` must be one key, not {self.to!r}")
        freeze(self, field=normal_keys(self.field))

    def _keys_read(self) -> Sequence[str]:
        return key_list(self.field) or ()

    def _arguments(self) -> dict[str, Any]:
        dtype = None if self.dtype is None else dtype_name(self.dtype)
        return {"field": key_list(self.field), "to": self.to, "dtype": dtype}
