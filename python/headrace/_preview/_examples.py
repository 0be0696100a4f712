"""Finds the images, masks and labels in an element, and takes batches apart."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from headrace._preview._pipeline import Facts

_CHANNELS = (1, 3, 4)
_MOST_PICTURES = 4
_SMALLEST_SIDE = 8  # Beside an image, anything smaller is a table, such as of boxes.
_IMAGE_NAME = re.compile(r"image|img|pixel|photo|frame|jpe?g", re.IGNORECASE)
_MASK_NAME = re.compile(r"mask|seg|label|target|annot", re.IGNORECASE)
_LABEL_NAME = re.compile(r"label|class|target|categor|caption|^(cls|y)$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Picture:
    key: str  # Empty for the element itself.
    pixels: np.ndarray  # HWC.
    summary: str  # Of the array that it came from.
    is_mask: bool


@dataclasses.dataclass(frozen=True)
class Example:
    pictures: list[Picture]  # The first is the image.
    label: np.ndarray | None


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    elif isinstance(value, tuple | list) and not all(map(np.isscalar, value[:2])):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        yield key, value
        return
    for name, child in value.items():
        yield from _leaves(child, f"{key}/{name}" if key else str(name))


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, Image.Image) and value.mode not in ("L", "P", "I", "I;16", "F", "RGBA"):
        value = value.convert("RGB")
    if hasattr(value, "detach"):  # NumPy cannot take PyTorch's bfloat16.
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    if isinstance(value, bytes | tuple | list) and not _are_numbers(value):
        return np.array(value, object)
    return np.asarray(value)


def _are_numbers(value: Any) -> bool:
    return not isinstance(value, bytes) and all(isinstance(item, int | float) for item in value)


def _is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" or "float" in array.dtype.name


def _split_shape(shape: tuple[int, ...], batch_rank: int) -> tuple[tuple[int, ...], str] | None:
    """The batch's dimensions and the layout of an image, if this can be the shape of images."""
    if len(shape) >= 3 and shape[-1] in _CHANNELS:
        layout = "HWC"
    elif len(shape) >= 3 + batch_rank and shape[-3] in _CHANNELS:
        layout = "CHW"
    elif len(shape) in (2 + batch_rank, 3):
        layout = "HW"
    else:
        return None
    return shape[: -len(layout)], layout


def _as_batch(array: np.ndarray, batch: tuple[int, ...]) -> np.ndarray | None:
    """As NHWC, if it holds an image for each member of the batch."""
    if not _is_numeric(array) or array.shape[: len(batch)] != batch or array.size == 0:
        return None
    shape = array.shape[len(batch) :]
    match _split_shape(shape, batch_rank=0):
        case (), "HWC":
            return array.reshape(-1, *shape)
        case (), "CHW":
            return np.moveaxis(array.reshape(-1, *shape), 1, -1)
        case (), "HW":
            return array.reshape(-1, *shape, 1)
    return None


def _batch_rank(arrays: dict[str, np.ndarray], facts: Facts) -> int:
    """Three grey images look like one in CHW, so the pipeline and the other fields decide."""
    lowest = min((array.ndim for array in arrays.values()), default=0)
    if facts.batchings is not None:
        return min(facts.batchings, lowest)
    return int(lowest == 1 and len(set(map(len, arrays.values()))) == 1)


def _summary(array: np.ndarray) -> str:
    if array.size and isinstance(array.flat[0], bytes):
        return "bytes"
    return f"{array.dtype.name} {array.shape}"


def _no_image(arrays: dict[str, np.ndarray]) -> ValueError:
    found = [f"{key!r}: {_summary(a)}" if key else _summary(a) for key, a in arrays.items()]
    message = f"There is no image to preview in {', '.join(found[:12]) or 'an empty element'}."
    if any(_summary(array) == "bytes" for array in arrays.values()):
        return ValueError(f"{message} Decode it first, with `ops.DecodeImage`.")
    return ValueError(f"{message} An image is an array HW, HWC or CHW, of 1, 3 or 4 channels.")


def _find_image(
    arrays: dict[str, np.ndarray], field: str | int | None, facts: Facts
) -> tuple[str, tuple[int, ...]]:
    """Its key, and the batch's dimensions."""
    batch_rank = _batch_rank(arrays, facts)
    if field is not None:
        if str(field) not in arrays:
            raise KeyError(f"There is no field {field!r} among {', '.join(map(repr, arrays))}")
        arrays = {str(field): arrays[str(field)]}
    splits = {
        key: split
        for key, array in arrays.items()
        if _is_numeric(array) and array.size and (split := _split_shape(array.shape, batch_rank))
    }
    if not splits:
        raise _no_image(arrays)

    def likelihood(key: str) -> tuple[Any, ...]:
        named_mask = key in facts.mask_keys or _MASK_NAME.search(key)
        return not named_mask, bool(_IMAGE_NAME.search(key)), arrays[key].size

    key = max(splits, key=likelihood)
    return key, splits[key][0]


def _is_mask(key: str, images: np.ndarray, facts: Facts) -> bool:
    if images.shape[-1] != 1 or images.dtype.kind not in "biu":
        return False
    if key in facts.mask_keys or _MASK_NAME.search(key):
        return True
    return not _IMAGE_NAME.search(key) and len(np.unique(images[0])) <= 32


def _find_labels(arrays: dict[str, np.ndarray], batch: tuple[int, ...]) -> np.ndarray | None:
    """A field that is named as labels are; in a tuple, or for want of others, any that fits."""
    fitting = {
        key: array.reshape(int(np.prod(batch)), *array.shape[len(batch) :])
        for key, array in arrays.items()
        if array.shape[: len(batch)] == batch and array.ndim <= len(batch) + 1
    }
    named = [key for key in fitting if _LABEL_NAME.search(key.rpartition("/")[2])]
    named += [key for key in fitting if _LABEL_NAME.search(key) or key.isdigit()]
    return fitting[named[0]] if named else None


def examples_in(element: Any, field: str | int | None, facts: Facts) -> Iterator[Example]:
    if element is None:
        return
    if isinstance(element, list) and all(isinstance(each, Mapping | tuple) for each in element):
        for member in element:  # A batch that was left as a list.
            yield from examples_in(member, field, dataclasses.replace(facts, batchings=0))
        return
    arrays = {key: _as_array(value) for key, value in _leaves(element)}
    image_key, batch = _find_image(arrays, field, facts)
    shown = {}
    for key in dict.fromkeys([image_key, *arrays]):
        images = _as_batch(arrays[key], batch)
        if images is not None and (key == image_key or min(images.shape[1:3]) >= _SMALLEST_SIDE):
            shown[key] = images, key != image_key and _is_mask(key, images, facts)
    labels = _find_labels(arrays, batch)
    for row in range(int(np.prod(batch))):
        # The maker may fill the same array again.
        pictures = [
            Picture(key, images[row].copy(), _summary(arrays[key]), is_mask)
            for key, (images, is_mask) in list(shown.items())[:_MOST_PICTURES]
        ]
        yield Example(pictures, None if labels is None else labels[row, ...].copy())
