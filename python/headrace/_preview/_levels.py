"""From arrays of any type and range to levels that a screen can show."""

import colorsys
from typing import Any

import numpy as np

from headrace.ops._operator import key_list

_RANGES = [(0, 1), (-1, 1), (0, 255)]
_OVERSHOOT = 0.02  # Rounding and sharp filters go a little beyond a range.
_NOT_FINITE = (255, 0, 255)
_IGNORED = 255  # The usual label of the pixels that a loss leaves out.


def _undo(op: Any, image: np.ndarray) -> np.ndarray:
    return (image * np.asarray(op.std) + np.asarray(op.mean)) / op.scale


def _normalization_of(key: str, images: list[np.ndarray], normalizations: list[Any]) -> Any:
    """The one that made these images, or None."""

    def fits(op: Any) -> bool:
        sizes = {np.size(op.mean), np.size(op.std)} - {1}
        if not op.scale or any(sizes - {image.shape[-1]} for image in images):
            return False
        # Erasing leaves some values out of range; a later change of scale leaves most.
        inside = [np.abs(_undo(op, image) - 127.5) < 132 for image in images]
        return bool(np.mean([each.mean() for each in inside]) > 0.6)

    named = [op for op in normalizations if key in (key_list(op.to or op.field) or [""])]
    kept = any(key in (key_list(op.field) or ()) for op in normalizations)
    # Under another key it may have been renamed, or put in a tuple; but levels are never negative.
    if not named and not kept and any((image < 0).any() for image in images):
        named = normalizations
    fitting = [op for op in named if fits(op)]
    if len({(repr(op.mean), repr(op.std), op.scale) for op in fitting}) != 1:
        return None
    return fitting[0]


def _range_of(images: list[np.ndarray], of_integers: bool) -> tuple[float, float]:
    finite = [image[np.isfinite(image)] for image in images]
    lowest = min((float(each.min()) for each in finite if each.size), default=0)
    highest = max((float(each.max()) for each in finite if each.size), default=0)
    for low, high in _RANGES:
        slack = 0 if of_integers else _OVERSHOOT * (high - low)
        # Standardised values are small and often negative, and would come out as black.
        if lowest >= low - min(slack, _OVERSHOOT * abs(highest)) and highest <= high + slack:
            return low, high
    return (lowest, highest) if lowest < highest else (lowest - 1, highest + 1)


def to_levels(
    key: str, images: list[np.ndarray], normalizations: list[Any]
) -> tuple[list[np.ndarray], str]:
    """Scales the images of one field alike, to RGB or RGBA, and says what it did."""
    of_integers = all(image.dtype.kind in "biu" for image in images)
    are_levels = all(image.dtype == np.uint8 for image in images)
    values = [image.astype(np.float32) for image in images]
    op = None if of_integers else _normalization_of(key, values, normalizations)
    if op is not None:
        values = [_undo(op, image) for image in values]
        is_of_unit_range = op.scale >= 1 and max(np.median(image) for image in values) <= 1
        low, high, remark = 0.0, 1.0 if is_of_unit_range else 255.0, "Normalize undone"
    elif are_levels:
        low, high, remark = 0, 255, ""
    else:
        low, high = _range_of(values, of_integers)
        remark = f"black is {low:.3g}, white is {high:.3g}"

    shown = []
    for image in values:
        levels = np.nan_to_num((image - low) * (255 / (high - low))).clip(0, 255).round()
        levels = np.repeat(levels, 3, -1) if image.shape[-1] == 1 else levels
        levels[~np.isfinite(image).all(-1)] = (*_NOT_FINITE, 255)[: levels.shape[-1]]
        shown.append(levels.astype(np.uint8))
    if not all(np.isfinite(image).all() for image in values):
        remark += ", magenta is not finite"
    return shown, remark


def colour_of(label: int) -> tuple[int, int, int]:
    """Steps of the golden angle keep neighbouring labels far apart."""
    colour = colorsys.hsv_to_rgb((0.95 + label * 0.618034) % 1, 0.72, (0.95, 0.8)[label // 5 % 2])
    red, green, blue = (round(255 * part) for part in colour)
    return red, green, blue


def overlay(mask: np.ndarray, image: np.ndarray) -> np.ndarray:
    """A colour for each label but 0, over a dim grey copy of the image if their sizes agree."""
    labels, indices = np.unique(mask, return_inverse=True)
    is_binary = set(labels.tolist()) <= {0, _IGNORED}
    colours = [
        (255, 255, 255) if label < 0 or (label == _IGNORED and not is_binary) else colour_of(label)
        for label in map(int, labels)
    ]
    painted = np.array(colours)[indices.reshape(mask.shape[:2])] * (mask != 0)
    if image.shape[:2] != mask.shape[:2]:
        return painted.astype(np.uint8)
    return (0.65 * painted + 0.35 * image[..., :3].mean(-1, keepdims=True)).astype(np.uint8)
