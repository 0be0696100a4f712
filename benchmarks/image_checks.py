"""What a right batch of images is, whichever library drew the crops.

Feature matching finds where in its JPEG an image lies, and Pillow's view of that window must then
look the same.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

import image_inputs
from image_contestants import AREAS, MEAN, RATIOS, SHORTER_SIDE, SIDE, STD

_SAMPLES = 24
_FEWEST_MATCHES = 12
# Filters differ between libraries, so images are compared at a quarter of their size.
_MOST_MEAN_ERROR = 3.0


@dataclasses.dataclass(frozen=True)
class _Window:
    """In the pixels of an original of `size`, which like the others is (x, y)."""

    corner: np.ndarray
    extent: np.ndarray
    size: np.ndarray
    flipped: bool


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _samples(batches: Iterator[Any], kind: str) -> list[tuple[int, np.ndarray]]:
    """Labels and images, in levels from 0 to 255, from all over the first third of an epoch."""
    labels: list[int] = []
    samples = []
    wanted = max(image_inputs.COUNTS[kind] // 3, _SAMPLES)
    while len(labels) < wanted:
        batch = next(batches)
        images = np.asarray(batch["image"])
        _require(images.dtype == np.float32, f"The images are {images.dtype}")
        _require(images.shape[1:] == (SIDE, SIDE, 3), f"A batch has the shape {images.shape}")
        for label, image in zip(np.asarray(batch["label"]).tolist(), images, strict=True):
            if len(labels) % (wanted // _SAMPLES) == 0:
                samples.append((label, (image * STD + MEAN) * 255))
            labels.append(label)
    _require(len(set(labels)) == len(labels), "A record is repeated")
    _require(labels != sorted(labels), "The records are not shuffled")
    return samples


def _locate(image: np.ndarray, original: Any) -> _Window | None:
    """None if the image has too little detail, or is no upright part of the original."""
    import cv2

    sift = cv2.SIFT.create(contrastThreshold=0.01, enable_precise_upscale=True)
    points, descriptors = sift.detectAndCompute(np.asarray(original.convert("L")), None)
    grey = cv2.cvtColor(image.clip(0, 255).round().astype(np.uint8), cv2.COLOR_RGB2GRAY)
    best, most = None, _FEWEST_MATCHES
    for flipped in (False, True):
        own_points, own = sift.detectAndCompute(cv2.flip(grey, 1) if flipped else grey, None)
        if min(len(own_points), len(points)) < _FEWEST_MATCHES:
            continue
        pairs = cv2.BFMatcher().knnMatch(own, descriptors, k=2)
        matches = [first for first, second in pairs if first.distance < 0.7 * second.distance]
        if len(matches) < most:
            continue
        # OpenCV puts a pixel's centre at a whole number, and Pillow its corner.
        matrix, agree = cv2.estimateAffine2D(
            np.array([own_points[match.queryIdx].pt for match in matches]) + 0.5,
            np.array([points[match.trainIdx].pt for match in matches]) + 0.5,
            ransacReprojThreshold=1.0,
        )
        if matrix is None or agree.sum() < most or np.abs(matrix[[0, 1], [1, 0]]).max() > 0.005:
            continue
        extent = matrix.diagonal() * SIDE
        corner = matrix @ (SIDE / 2, SIDE / 2, 1) - extent / 2
        best, most = _Window(corner, extent, np.array(original.size), flipped), agree.sum()
    return best


def _compare(image: np.ndarray, original: Any, window: _Window, label: int) -> None:
    from PIL import Image

    box = np.clip([window.corner, window.corner + window.extent], 0, window.size)
    expected = np.asarray(original.resize((SIDE, SIDE), Image.Resampling.BILINEAR, tuple(box.flat)))
    difference = (image[:, ::-1] if window.flipped else image) - expected
    error = np.abs(difference.reshape(SIDE // 4, 4, SIDE // 4, 4, 3).mean((1, 3))).mean()
    _require(error < _MOST_MEAN_ERROR, f"Image {label} is {error:.1f} levels from Pillow's")


def _windows(batches: Iterator[Any], data: str) -> list[_Window]:
    from PIL import Image

    kind = data.split(".")[0]
    samples = _samples(batches, kind)
    windows = []
    for label, image in samples:
        original = Image.open(image_inputs.jpeg_path(kind, label))
        original.thumbnail((600, 600), Image.Resampling.LANCZOS)
        if window := _locate(image, original):
            _compare(image, original.convert("RGB"), window, label)
            windows.append(window)
    _require(len(windows) >= 0.75 * len(samples), "The images are not those of their labels")
    return windows


def check_training(batches: Iterator[Any], data: str) -> None:
    windows = _windows(batches, data)
    areas = np.array([window.extent.prod() / window.size.prod() for window in windows])
    ratios = np.array([window.extent[0] / window.extent[1] for window in windows])
    # Where no draw fits, tf.data takes the whole image.
    ratios = ratios[areas < 0.97]
    _require(areas.min() > 0.95 * AREAS[0], "A crop is too small")
    _require(areas.min() < 0.3 < 0.55 < areas.max(), "The crops' areas do not vary as they should")
    _require(0.97 * RATIOS[0] < ratios.min() < 0.95, "The narrowest crop is off the mark")
    _require(1.05 < ratios.max() < 1.03 * RATIOS[1], "The widest crop is off the mark")
    _require(len({window.flipped for window in windows}) == 2, "The flips are not random")


def check_evaluation(batches: Iterator[Any], data: str) -> None:
    for window in _windows(batches, data):
        side = window.size.min() * SIDE / SHORTER_SIDE
        off_centre = window.corner + window.extent / 2 - window.size / 2
        _require(not window.flipped, "An image is flipped")
        _require(np.abs([off_centre, window.extent - side]).max() < 4, "A crop is not the centre")
