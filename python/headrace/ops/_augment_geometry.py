"""Augmentations that move pixels, and masks with them."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.ops import _augment_rules as rules
from headrace.ops._augment_rules import Geometric, Numbers, Rule, between, number
from headrace.ops._operator import Operator, RandomOperator, freeze

_LEAST_SCALE = 1 / rules.LARGEST
_MOST_OPERATIONS = 100
_MOST_BINS = 1000


@dataclasses.dataclass(frozen=True)
class Affine(Geometric, Operator):
    """Shears, turns clockwise and scales about `center`, then translates.

    Angles are in degrees; pairs are (x, y), in pixels.
    """

    angle: float = 0
    translate: Sequence[float] = (0, 0)
    scale: float = 1
    shear: Numbers = 0
    interpolation: str = "nearest"
    fill: Numbers = 0
    center: Sequence[float] | None = None

    def _normalize(self) -> None:
        super()._normalize()
        freeze(
            self,
            angle=number("angle", self.angle),
            translate=rules.several("translate", self.translate, [2]),
            scale=number("scale", self.scale, _LEAST_SCALE),
            shear=(*rules.several("shear", self.shear, [1, 2]), 0.0)[:2],
        )

    def _rules(self) -> list[Rule]:
        return [
            rules.affine(self.angle, self.translate, self.scale, self.shear, center=self.center)
        ]


@dataclasses.dataclass(frozen=True)
class RandomAffine(Geometric, RandomOperator):
    """`Affine` with values drawn from ranges; one number n means (-n, n).

    `translate` is the greatest shift as shares of (width, height). `shear` is a range for x, or
    four numbers for x and y.
    """

    degrees: Numbers
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Numbers | None = None
    interpolation: str = "nearest"
    fill: Numbers = 0
    center: Sequence[float] | None = None

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, degrees=rules.around("degrees", self.degrees))
        if self.translate is not None:
            freeze(self, translate=rules.several("translate", self.translate, [2], 0, 1))
        if self.scale is not None:
            freeze(self, scale=rules.interval("scale", self.scale, _LEAST_SCALE))
        if isinstance(self.shear, numbers.Real):
            freeze(self, shear=rules.around("shear", self.shear))
        if self.shear is not None:
            shear = (*rules.several("shear", self.shear, [2, 4]), 0, 0)
            freeze(
                self, shear=rules.interval("shear", shear[:2]) + rules.interval("shear", shear[2:4])
            )

    def _rules(self) -> list[Rule]:
        shear = rules.as_list(self.shear or (0, 0, 0, 0))
        rule = rules.affine(
            between(self.degrees),
            [between((-share, share)) for share in self.translate or (0, 0)],
            between(self.scale or (1, 1)),
            [between(shear[:2]), between(shear[2:])],
            center=self.center,
            unit="rounded",
        )
        return [rule]


@dataclasses.dataclass(frozen=True)
class Rotate(Geometric, Operator):
    """Turns anticlockwise by `angle` degrees. With `expand` the result holds the whole image."""

    angle: float
    interpolation: str = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Numbers = 0

    def _rules(self) -> list[Rule]:
        angle = -number("angle", self.angle)
        return [rules.affine(angle, center=self.center, expand=bool(self.expand))]


@dataclasses.dataclass(frozen=True)
class RandomRotation(Geometric, RandomOperator):
    """`Rotate` by an angle drawn from a range; one number n means (-n, n)."""

    degrees: Numbers
    interpolation: str = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Numbers = 0

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, degrees=rules.around("degrees", self.degrees))

    def _rules(self) -> list[Rule]:
        clockwise = between([-angle for angle in reversed(rules.as_list(self.degrees))])
        return [rules.affine(clockwise, center=self.center, expand=bool(self.expand))]


@dataclasses.dataclass(frozen=True)
class _Limits:
    """The strength of each operation in the last bin."""

    shear: float
    shift: float
    shift_unit: str
    angle: float
    enhancement: float
    dropped_bits: int


def _policy(limits: _Limits, bins: int, allowed: Sequence[int]) -> list[Rule]:
    """The fourteen operations, each at one of the `allowed` bins."""

    def spaced(first: float, last: float) -> list[float]:
        """In float32 and from the nearer end, since torchvision's roundings decide some bytes."""
        start, end = float(np.float32(first)), float(np.float32(last))
        step = float(np.float32(end - start) / np.float32(bins - 1))
        exact = [
            start + step * i if i < bins // 2 else end - step * (bins - 1 - i) for i in allowed
        ]
        return [float(np.float32(value)) for value in exact]

    def signed(sizes: Sequence[float], middle: float = 0) -> dict[str, Any]:
        return {"among": [middle + sign * size for size in sizes for sign in (1, -1)]}

    shares = [i / (bins - 1) for i in allowed]
    shear = signed([math.degrees(math.atan(slope)) for slope in spaced(0, limits.shear)])
    shift = signed(
        [int(pixels) for pixels in spaced(0, limits.shift)]
        if limits.shift_unit == "pixels"
        else [limits.shift * share for share in shares]
    )
    factor = signed(spaced(0, limits.enhancement), 1)
    return [
        {"kind": "identity", "values": []},
        rules.affine(shear=(shear, 0), center=(0, 0)),
        rules.affine(shear=(0, shear), center=(0, 0)),
        rules.affine(shift=(shift, 0), unit=limits.shift_unit),
        rules.affine(shift=(0, shift), unit=limits.shift_unit),
        rules.affine(signed(spaced(0, limits.angle))),
        rules.color("brightness", factor),
        rules.color("saturation", factor),
        rules.color("contrast", factor),
        rules.sharpness(factor),
        rules.color("posterize", {"among": [round(8 - limits.dropped_bits * s) for s in shares]}),
        rules.color("solarize", {"among": [255 * share for share in spaced(1, 0)]}),
        rules.color("autocontrast"),
        rules.color("equalize"),
    ]


@dataclasses.dataclass(frozen=True)
class RandAugment(Geometric, RandomOperator):
    """Applies `num_ops` of fourteen operations, drawn with replacement, at one magnitude."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: str = "nearest"
    fill: Numbers | None = None

    def _rules(self) -> list[Rule]:
        bins = rules.integer("num_magnitude_bins", self.num_magnitude_bins, 2, _MOST_BINS)
        magnitude = rules.integer("magnitude", self.magnitude, 0, bins - 1)
        return _policy(_Limits(0.3, 150 / 331, "truncated", 30, 0.9, 4), bins, [magnitude])

    def _options(self) -> dict[str, Any]:
        count = rules.integer("num_ops", self.num_ops, 0, _MOST_OPERATIONS)
        return super()._options() | {"order": "drawn", "count": count}


@dataclasses.dataclass(frozen=True)
class TrivialAugmentWide(Geometric, RandomOperator):
    """Applies one of RandAugment's operations, at a magnitude drawn from a wider range."""

    num_magnitude_bins: int = 31
    interpolation: str = "nearest"
    fill: Numbers | None = None

    def _rules(self) -> list[Rule]:
        bins = rules.integer("num_magnitude_bins", self.num_magnitude_bins, 2, _MOST_BINS)
        return _policy(_Limits(0.99, 32, "pixels", 135, 0.99, 6), bins, range(bins))

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"order": "drawn", "count": 1}
