"""Augmentations that move no pixel."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any

from headrace.ops import _augment_rules as rules
from headrace.ops._augment_rules import Augmentation, Numbers, Rule, number
from headrace.ops._operator import Operator, RandomOperator, freeze

_SPACES = {name.lower(): name for name in ("RGB", "HSV", "Lab", "YCbCr")}
_WIDEST_KERNEL = 1001


@dataclasses.dataclass(frozen=True)
class AdjustBrightness(Augmentation, Operator):
    """Gives black at a factor of 0, and the image at 1."""

    brightness_factor: float

    def _rules(self) -> list[Rule]:
        return [rules.color("brightness", number("brightness_factor", self.brightness_factor, 0))]


@dataclasses.dataclass(frozen=True)
class AdjustContrast(Augmentation, Operator):
    """Gives the image's mean grey at a factor of 0, and the image at 1."""

    contrast_factor: float

    def _rules(self) -> list[Rule]:
        return [rules.color("contrast", number("contrast_factor", self.contrast_factor, 0))]


@dataclasses.dataclass(frozen=True)
class AdjustSaturation(Augmentation, Operator):
    """Gives a grey image at a factor of 0, and the image at 1."""

    saturation_factor: float

    def _rules(self) -> list[Rule]:
        return [rules.color("saturation", number("saturation_factor", self.saturation_factor, 0))]


@dataclasses.dataclass(frozen=True)
class AdjustHue(Augmentation, Operator):
    """Turns the hue by a share of the full circle, from -0.5 to 0.5."""

    hue_factor: float

    def _rules(self) -> list[Rule]:
        return [rules.color("hue", number("hue_factor", self.hue_factor, -0.5, 0.5))]


@dataclasses.dataclass(frozen=True)
class ColorJitter(Augmentation, RandomOperator):
    """Adjusts brightness, contrast, saturation and hue by random amounts, in a random order.

    Each is a range of factors, or the greatest distance from no change.
    """

    brightness: Numbers | None = None
    contrast: Numbers | None = None
    saturation: Numbers | None = None
    hue: Numbers | None = None

    def _normalize(self) -> None:
        super()._normalize()
        for name in ("brightness", "contrast", "saturation", "hue"):
            if (value := getattr(self, name)) is not None:
                middle, *limits = (0, -0.5, 0.5) if name == "hue" else (1, 0)
                bounds = rules.around(name, value, middle, *limits)
                freeze(self, **{name: None if bounds == (middle, middle) else bounds})

    def _rules(self) -> list[Rule]:
        return [
            rules.color(name, rules.between(bounds))
            for name in ("brightness", "contrast", "saturation", "hue")
            if (bounds := getattr(self, name)) is not None
        ]

    def _options(self) -> dict[str, Any]:
        return {"order": "shuffled"}


@dataclasses.dataclass(frozen=True)
class Grayscale(Augmentation, Operator):
    """Gives the luma, in 1 channel or 3."""

    num_output_channels: int = 1

    def _rules(self) -> list[Rule]:
        if self.num_output_channels not in (1, 3):
            raise ValueError(
                f"`num_output_channels` must be 1 or 3, not {self.num_output_channels!r}"
            )
        return [{"kind": "gray", "values": [self.num_output_channels]}]


@dataclasses.dataclass(frozen=True)
class RandomGrayscale(Augmentation, RandomOperator):
    """With probability `p`, puts the luma in each colour channel."""

    p: float = 0.1

    def _rules(self) -> list[Rule]:
        return [rules.color("saturation", 0)]


@dataclasses.dataclass(frozen=True)
class ConvertColor(Augmentation, Operator):
    """Converts between "RGB", "HSV", "Lab" and "YCbCr", all in uint8."""

    source: str
    target: str

    def _normalize(self) -> None:
        super()._normalize()
        for name in ("source", "target"):
            space = getattr(self, name)
            if str(space).lower() not in _SPACES:
                raise ValueError(f"`{name}` must be one of {(*_SPACES.values(),)}, not {space!r}")
            freeze(self, **{name: _SPACES[space.lower()]})

    def _rules(self) -> list[Rule]:
        steps = [] if self.source == self.target else [("from", self.source), ("to", self.target)]
        return [rules.color(f"{way} {space}") for way, space in steps if space != "RGB"]


@dataclasses.dataclass(frozen=True)
class GaussianBlur(Augmentation, RandomOperator):
    """Blurs with a sigma that is given, or drawn from a range. `kernel_size` may be (x, y)."""

    kernel_size: int | Sequence[int]
    sigma: Numbers = (0.1, 2.0)

    def _normalize(self) -> None:
        super()._normalize()
        sizes = rules.several("kernel_size", self.kernel_size, [1, 2], 1, _WIDEST_KERNEL)
        if any(size % 2 != 1 for size in sizes):
            raise ValueError(f"`kernel_size` must be odd, not {self.kernel_size!r}")
        sigma = (self.sigma,) * 2 if isinstance(self.sigma, numbers.Real) else self.sigma
        freeze(
            self,
            kernel_size=(int(sizes[0]), int(sizes[-1])),
            sigma=rules.interval("sigma", sigma, 1 / rules.LARGEST),
        )

    def _rules(self) -> list[Rule]:
        radii = [size // 2 for size in rules.as_list(self.kernel_size)]
        return [{"kind": "blur", "values": [rules.between(self.sigma), *radii]}]


@dataclasses.dataclass(frozen=True)
class _Sharpness(Augmentation):
    sharpness_factor: float

    def _rules(self) -> list[Rule]:
        return [rules.sharpness(number("sharpness_factor", self.sharpness_factor, 0))]


@dataclasses.dataclass(frozen=True)
class AdjustSharpness(_Sharpness, Operator):
    """Gives a smoothed image at a factor of 0, the image at 1, and a sharper one above."""


@dataclasses.dataclass(frozen=True)
class RandomAdjustSharpness(_Sharpness, RandomOperator):
    """`AdjustSharpness` with probability `p`."""

    p: float = 0.5


@dataclasses.dataclass(frozen=True)
class _Posterize(Augmentation):
    bits: int

    def _rules(self) -> list[Rule]:
        return [rules.color("posterize", rules.integer("bits", self.bits, 0, 8))]


@dataclasses.dataclass(frozen=True)
class Posterize(_Posterize, Operator):
    """Keeps the highest `bits` bits of each value."""


@dataclasses.dataclass(frozen=True)
class RandomPosterize(_Posterize, RandomOperator):
    """`Posterize` with probability `p`."""

    p: float = 0.5


@dataclasses.dataclass(frozen=True)
class _Solarize(Augmentation):
    threshold: float

    def _rules(self) -> list[Rule]:
        return [rules.color("solarize", number("threshold", self.threshold, 0, 256))]


@dataclasses.dataclass(frozen=True)
class Solarize(_Solarize, Operator):
    """Inverts the values from `threshold` up, on a scale of 0 to 255."""


@dataclasses.dataclass(frozen=True)
class RandomSolarize(_Solarize, RandomOperator):
    """`Solarize` with probability `p`."""

    p: float = 0.5


@dataclasses.dataclass(frozen=True)
class Invert(Augmentation, Operator):
    """Gives 255 less each value."""

    def _rules(self) -> list[Rule]:
        return [rules.color("solarize", 0)]


@dataclasses.dataclass(frozen=True)
class RandomInvert(Augmentation, RandomOperator):
    """`Invert` with probability `p`."""

    p: float = 0.5

    def _rules(self) -> list[Rule]:
        return [rules.color("solarize", 0)]


@dataclasses.dataclass(frozen=True)
class Autocontrast(Augmentation, Operator):
    """Stretches each channel to run from 0 to 255."""

    def _rules(self) -> list[Rule]:
        return [rules.color("autocontrast")]


@dataclasses.dataclass(frozen=True)
class RandomAutocontrast(Augmentation, RandomOperator):
    """`Autocontrast` with probability `p`."""

    p: float = 0.5

    def _rules(self) -> list[Rule]:
        return [rules.color("autocontrast")]


@dataclasses.dataclass(frozen=True)
class Equalize(Augmentation, Operator):
    """Flattens each channel's histogram."""

    def _rules(self) -> list[Rule]:
        return [rules.color("equalize")]


@dataclasses.dataclass(frozen=True)
class RandomEqualize(Augmentation, RandomOperator):
    """`Equalize` with probability `p`."""

    p: float = 0.5

    def _rules(self) -> list[Rule]:
        return [rules.color("equalize")]
