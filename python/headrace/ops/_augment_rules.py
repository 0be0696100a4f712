"""How the augmentations check their arguments, and describe themselves to the native `Augment`."""

import abc
import dataclasses
import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.ops._operator import OnFields, RandomOperator, WithMasks, freeze

Numbers = float | Sequence[float]
Rule = dict[str, Any]

LARGEST = 1e6
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic")


def number(name: str, value: Any, low: float = -LARGEST, high: float = LARGEST) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a number, not {value!r}")
    if not low <= float(value) <= high:
        raise ValueError(f"`{name}` must be between {low:g} and {high:g}, not {value!r}")
    return float(value)


def integer(name: str, value: Any, low: int, high: int) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"`{name}` must be an integer, not {value!r}")
    number(name, value, low, high)
    return operator.index(value)


def several(
    name: str, values: Any, counts: Sequence[int], low: float = -LARGEST, high: float = LARGEST
) -> tuple[float, ...]:
    """As many numbers as one of `counts`; a bare number counts as one."""
    items = values if isinstance(values, list | tuple) or np.ndim(values) > 0 else [values]
    parsed = tuple(number(name, item, low, high) for item in items)
    if len(parsed) not in counts:
        wanted = " or ".join(map(str, counts))
        raise ValueError(f"`{name}` must be {wanted} numbers, not {values!r}")
    return parsed


def interval(
    name: str, values: Any, low: float = -LARGEST, high: float = LARGEST
) -> tuple[float, ...]:
    pair = several(name, values, [2], low, high)
    if pair[0] > pair[1]:
        raise ValueError(f"`{name}` must be (lowest, highest), not {values!r}")
    return pair


def around(
    name: str, value: Any, middle: float = 0, low: float = -LARGEST, high: float = LARGEST
) -> tuple[float, ...]:
    """An interval, for which one number may give the distance from `middle`."""
    if isinstance(value, numbers.Real):
        reach = number(name, value, 0, high - middle)
        value = (max(middle - reach, low), middle + reach)
    return interval(name, value, low, high)


def interpolation_name(value: Any) -> str:
    # Pillow's and torchvision's enumerations have these names too.
    name = str(getattr(value, "name", value)).lower()
    if name not in _INTERPOLATIONS:
        raise ValueError(f"`interpolation` must be one of {_INTERPOLATIONS}, not {value!r}")
    return name


def fill_values(name: str, values: Any) -> float | tuple[float, ...]:
    """One value for all channels, or one for each. Those for floats need not be finite."""
    if isinstance(values, numbers.Real | np.bool_):
        return float(values)
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        raise TypeError(f"`{name}` must be a number, or one for each channel, not {values!r}")
    return tuple(number(name, value, -math.inf, math.inf) for value in values)


def as_list(values: Numbers) -> list[float]:
    return list(values) if isinstance(values, Sequence) else [values]


def between(bounds: Any) -> dict[str, Any]:
    return {"between": bounds}


def color(change: str, amount: Any = 0) -> Rule:
    return {"kind": "color", "change": change, "values": [amount]}


def sharpness(factor: Any) -> Rule:
    return {"kind": "sharpness", "values": [factor]}


def affine(
    angle: Any = 0, shift: Any = (0, 0), scale: Any = 1, shear: Any = (0, 0), **options: Any
) -> Rule:
    return {"kind": "affine", "values": [angle, *shift, scale, *shear], **options}


@dataclasses.dataclass(frozen=True)
class Augmentation(OnFields):
    """Subclasses list their rules, and may override entries of `_arguments` in `_options`."""

    _NAME = "Augment"

    def _normalize(self) -> None:
        super()._normalize()
        if "p" in vars(self):
            freeze(self, p=number("p", vars(self)["p"], 0, 1))

    @abc.abstractmethod
    def _rules(self) -> list[Rule]: ...

    def _options(self) -> dict[str, Any]:
        return {}

    def _arguments(self) -> dict[str, Any]:
        return {
            "name": type(self).__name__,
            "random": isinstance(self, RandomOperator),
            "p": vars(self).get("p", 1),
            "rules": self._rules(),
            "order": "given",
            "count": 0,
            "interpolation": "nearest",
            "fill": [0],
            "mask_fill": [0],
        } | self._options()


@dataclasses.dataclass(frozen=True)
class Geometric(Augmentation, WithMasks):
    """Subclasses declare `interpolation`, `fill` and perhaps `center`, in torchvision's order."""

    mask_fill: Numbers = dataclasses.field(default=0, kw_only=True)

    def _normalize(self) -> None:
        super()._normalize()
        given = vars(self)
        freeze(
            self,
            interpolation=interpolation_name(given["interpolation"]),
            fill=fill_values("fill", 0 if given["fill"] is None else given["fill"]),
            mask_fill=fill_values("mask_fill", self.mask_fill),
        )
        if given.get("center") is not None:
            freeze(self, center=several("center", given["center"], [2]))

    def _options(self) -> dict[str, Any]:
        return {
            "interpolation": vars(self)["interpolation"],
            "fill": as_list(vars(self)["fill"]),
            "mask_fill": as_list(self.mask_fill),
        }
