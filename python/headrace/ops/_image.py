"""Decoding, geometry and normalisation. Neighbours among these run as one pass.

An image is an array of height, width and channels, or of height and width. Any axes before those
three are frames, which move alike. `masks` names fields of the image's size that move with it, by
nearest neighbour.
"""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from headrace.ops._augment_rules import interpolation_name
from headrace.ops._operator import (
    FieldOperator,
    Operator,
    RandomOperator,
    WithMasks,
    dtype_name,
    freeze,
    numpy_dtype,
)

Sides = int | Sequence[int]
Numbers = float | Sequence[float]
Interpolation = Literal["nearest", "bilinear", "bicubic"]


def _frozen(value: Any) -> Any:
    """Numbers as Python's, and several of them as a tuple."""
    plain = np.asarray(value).tolist()
    return tuple(plain) if isinstance(plain, list) else plain


def _integers(value: Sides) -> list[int]:
    return [operator.index(each) for each in (value if isinstance(value, Sequence) else [value])]


def _floats(value: Numbers) -> list[float]:
    return [float(each) for each in (value if isinstance(value, Sequence) else [value])]


@dataclasses.dataclass(frozen=True)
class DecodeImage(FieldOperator):
    """Turns an image file's bytes into uint8 pixels (HWC), as Pillow's `convert(mode)` gives them.

    JPEG, PNG and WebP are known by content and decoded natively; other formats need Pillow.

    Args:
        mode: "RGB", "RGBA" or "L"; or "P" for a mask's palette indices or grey values.
        apply_exif: Turns the image upright, as its EXIF orientation says.
        min_size: Decodes a large JPEG at 1/2, 1/4 or 1/8 of its size, while both sides stay at
            least this long. That is quicker, but changes the pixels.
    """

    _: dataclasses.KW_ONLY
    mode: Literal["RGB", "RGBA", "L", "P"] = "RGB"
    apply_exif: bool = False
    min_size: int | None = None

    def _arguments(self) -> dict[str, Any]:
        if self.min_size is not None and operator.index(self.min_size) < 1:
            raise ValueError(f"min_size must be positive, not {self.min_size}")
        return {
            "mode": self.mode,
            "apply_exif": bool(self.apply_exif),
            "min_size": self.min_size or 0,
        }


@dataclasses.dataclass(frozen=True)
class _Sized(WithMasks):
    size: Sides

    def _normalize(self) -> None:
        super()._normalize()
        numbers = ("size", "scale", "ratio", "padding", "fill")
        freeze(self, **{name: _frozen(vars(self)[name]) for name in numbers if name in vars(self)})
        if "interpolation" in vars(self):
            freeze(self, interpolation=interpolation_name(vars(self)["interpolation"]))

    def _common_arguments(self) -> dict[str, Any]:
        return super()._common_arguments() | {"size": _integers(self.size)}


@dataclasses.dataclass(frozen=True)
class Resize(_Sized, Operator):
    """Resizes with antialiasing, to `(height, width)` or to a shorter side of `size`.

    `max_size` then bounds the longer side.
    """

    _: dataclasses.KW_ONLY
    interpolation: Interpolation = "bilinear"
    max_size: int | None = None

    def _arguments(self) -> dict[str, Any]:
        return {"interpolation": self.interpolation, "max_size": self.max_size}


@dataclasses.dataclass(frozen=True)
class _Crop(_Sized):
    _: dataclasses.KW_ONLY
    fill: Numbers = 0
    mask_fill: float = 0

    def _common_arguments(self) -> dict[str, Any]:
        fills = {"fill": _floats(self.fill), "mask_fill": float(self.mask_fill)}
        return super()._common_arguments() | fills


@dataclasses.dataclass(frozen=True)
class CenterCrop(_Crop, Operator):
    """Keeps the middle. An image that is too small is padded with `fill`."""

    def _arguments(self) -> dict[str, Any]:
        return {}


@dataclasses.dataclass(frozen=True)
class RandomCrop(_Crop, RandomOperator):
    """Pads the image, and keeps a random part.

    Args:
        padding: For all sides; for left and right, and top and bottom; or for left, top, right and
            bottom.
        pad_if_needed: Pads an image that is still too small, which is otherwise an error.
        padding_mode: As in `numpy.pad`. "constant" takes `fill` and, for masks, `mask_fill`.
    """

    padding: Sides = 0
    _: dataclasses.KW_ONLY
    pad_if_needed: bool = False
    padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant"

    def _arguments(self) -> dict[str, Any]:
        return {
            "padding": _integers(self.padding or 0),
            "pad_if_needed": bool(self.pad_if_needed),
            "padding_mode": self.padding_mode,
        }


@dataclasses.dataclass(frozen=True)
class RandomResizedCrop(_Sized, RandomOperator):
    """Resizes a random part to `size`.

    Its share of the area is drawn from `scale`, and its width over its height from `ratio`.
    """

    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Interpolation = dataclasses.field(default="bilinear", kw_only=True)

    def _arguments(self) -> dict[str, Any]:
        return {
            "scale": _floats(self.scale),
            "ratio": _floats(self.ratio),
            "interpolation": self.interpolation,
        }


@dataclasses.dataclass(frozen=True)
class RandomFlip(WithMasks, RandomOperator):
    """Swaps left and right, with probability `p`."""

    p: float = 0.5

    def _arguments(self) -> dict[str, Any]:
        return {"p": float(self.p)}


@dataclasses.dataclass(frozen=True)
class RandomVerticalFlip(WithMasks, RandomOperator):
    """Swaps top and bottom, with probability `p`."""

    p: float = 0.5

    def _arguments(self) -> dict[str, Any]:
        return {"p": float(self.p)}


@dataclasses.dataclass(frozen=True)
class Normalize(FieldOperator):
    """`(image * scale - mean) / std`, with one mean and std for all channels or one for each.

    Args:
        dtype: float32, float16, bfloat16, or uint8, which rounds and clips.
        layout: That of the result, "HWC" or "CHW".
    """

    mean: Numbers
    std: Numbers
    _: dataclasses.KW_ONLY
    scale: float = 1 / 255
    dtype: Any = "float32"
    layout: Literal["HWC", "CHW"] = "HWC"

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, mean=_frozen(self.mean), std=_frozen(self.std), dtype=numpy_dtype(self.dtype))

    def _arguments(self) -> dict[str, Any]:
        return {
            "mean": _floats(self.mean),
            "std": _floats(self.std),
            "scale": float(self.scale),
            "dtype": dtype_name(self.dtype),
            "layout": self.layout,
        }
