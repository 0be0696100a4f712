"""Published augmentation recipes, from JPEGs to normalised batches, beside Grain with Pillow.

Both begin with the centre crop, so that the check knows what each image was before.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import contestants
import image_inputs
from image_contestants import MEAN, SHORTER_SIDE, SIDE, STD
from workload import Contestant, Start, Target, Workload

_BATCH = 64
_JITTER = (0.4, 0.4, 0.4, 0.1)  # MoCo v2's.

Picture = Any
Edit = Callable[[Picture], Picture]


def _headrace(paths: list[str], recipe: str) -> Start:
    import headrace as grain
    from headrace import ops

    steps: list[Any] = (
        [ops.RandAugment("image", interpolation="bilinear")]
        if recipe == "RandAugment"
        else [
            ops.RandomApply(ops.ColorJitter("image", *_JITTER), 0.8),
            ops.RandomGrayscale("image", 0.2),
            ops.RandomApply(ops.GaussianBlur("image", 23)),
        ]
    )

    def start() -> Iterator[Any]:
        ds = (
            contestants._shuffled(grain, grain.sources.ArrayRecordDataSource(paths))
            .seed(42)
            .map(ops.ParseExample({"image": ops.Feature(bytes), "label": ops.Feature("int64")}))
            .map(ops.DecodeImage("image"))
            .map(ops.Resize("image", SHORTER_SIDE))
            .map(ops.CenterCrop("image", SIDE))
        )
        for step in steps:
            ds = ds.random_map(step)
        return iter(ds.map(ops.Normalize("image", MEAN.tolist(), STD.tolist())).batch(_BATCH))

    return start


def _centre(file: Any) -> Picture:
    """Resizes only the part that the crop keeps."""
    from PIL import Image

    picture: Picture = Image.open(file)
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")
    size = np.array(picture.size)
    resized = size * SHORTER_SIDE // size.min()
    corner = ((resized - SIDE) / 2).round()
    box = np.array([corner, corner + SIDE]) * size / resized
    return picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR, tuple(box.flat))


@functools.cache
def _rand_augment_edits(sign: int) -> list[Edit]:
    """At magnitude 9 of 30."""
    from PIL import Image, ImageEnhance, ImageOps

    def affine(*matrix: float, resample: Any = Image.Resampling.BILINEAR) -> Edit:
        return lambda picture: picture.transform(
            picture.size, Image.Transform.AFFINE, matrix, resample
        )

    def enhance(kind: Any) -> Edit:
        return lambda picture: kind(picture).enhance(1 + sign * 0.27)

    shift = sign * int(SIDE * 0.3 * 150 / 331)
    return [
        lambda picture: picture,
        affine(1, sign * 0.09, 0, 0, 1, 0),
        affine(1, 0, 0, sign * 0.09, 1, 0),
        affine(1, 0, shift, 0, 1, 0, resample=Image.Resampling.NEAREST),
        affine(1, 0, 0, 0, 1, shift, resample=Image.Resampling.NEAREST),
        lambda picture: picture.rotate(sign * 9, Image.Resampling.BILINEAR),
        enhance(ImageEnhance.Brightness),
        enhance(ImageEnhance.Color),
        enhance(ImageEnhance.Contrast),
        enhance(ImageEnhance.Sharpness),
        lambda picture: ImageOps.posterize(picture, 7),
        lambda picture: ImageOps.solarize(picture, 179),
        ImageOps.autocontrast,
        ImageOps.equalize,
    ]


def _rand_augment(picture: Picture, rng: np.random.Generator) -> Picture:
    for choice in rng.integers(28, size=2).tolist():
        picture = _rand_augment_edits(choice % 2 * 2 - 1)[choice // 2](picture)
    return picture


def _jitter(picture: Picture, rng: np.random.Generator) -> Picture:
    from PIL import ImageEnhance, ImageFilter

    enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
    for step in rng.permutation(4) if rng.random() < 0.8 else ():
        change = rng.uniform(-_JITTER[step], _JITTER[step])
        if step < len(enhancers):
            picture = enhancers[step](picture).enhance(1 + change)
        else:
            levels = list(range(256))
            turn = int(change * 255)
            table = levels[turn:] + levels[:turn] + 2 * levels
            picture = picture.convert("HSV").point(table).convert("RGB")
    if rng.random() < 0.2:
        picture = picture.convert("L").convert("RGB")
    if rng.random() < 0.5:
        picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.1, 2)))
    return picture


# Broadcasting over whole rows is several times as fast as over three channels.
_ROW_FACTORS = np.tile(1 / (255 * STD), (SIDE, 1))
_ROW_OFFSETS = np.tile(MEAN / STD, (SIDE, 1))


def _with_pillow(record: bytes, rng: np.random.Generator, recipe: str) -> dict[str, Any]:
    import io

    from example_message import Example

    features = Example.FromString(record).features.feature
    picture = _centre(io.BytesIO(features["image"].bytes_list.value[0]))
    picture = (_rand_augment if recipe == "RandAugment" else _jitter)(picture, rng)
    image = np.asarray(picture) * _ROW_FACTORS
    image -= _ROW_OFFSETS
    return {"image": image, "label": features["label"].int64_list.value[0]}


def _grain(paths: list[str], recipe: str) -> Start:
    import grain

    def start() -> Iterator[Any]:
        ds = contestants._shuffled(grain, grain.sources.ArrayRecordDataSource(paths))
        ds = ds.random_map(lambda record, rng: _with_pillow(record, rng, recipe), seed=42)
        return iter(contestants._tuned(grain, ds.batch(_BATCH)))

    return start


def _pairs(batches: Iterator[Any]) -> Iterator[tuple[Picture, np.ndarray]]:
    """Each centre crop, and what became of it, in levels from 0 to 255."""
    for batch in batches:
        if (batch["image"].dtype, batch["image"].shape) != (np.float32, (_BATCH, SIDE, SIDE, 3)):
            raise AssertionError("A batch has the wrong type or shape")
        for label, image in zip(batch["label"].tolist(), batch["image"], strict=True):
            yield _centre(image_inputs.jpeg_path("photos", label)), (image * STD + MEAN) * 255


def _check_rand_augment(batches: Iterator[Any], data: str) -> None:
    edits = _rand_augment_edits(1) + _rand_augment_edits(-1)[1:10]
    needed_two = 0
    for before, after in itertools.islice(_pairs(batches), 10):
        firsts = [edit(before) for edit in edits]
        errors = np.array(
            [
                [np.abs(np.asarray(edit(first))[::4] - after[::4]).mean() for edit in edits]
                for first in firsts
            ]
        )
        if errors.min() > 1:
            raise AssertionError("An image is the result of no two of RandAugment's operations")
        needed_two += errors[0].min() > 2
    if needed_two < 3:
        raise AssertionError("Too few images went through two operations")


def _check_jitter(batches: Iterator[Any], data: str) -> None:
    def roughness(luma: np.ndarray) -> float:
        return float(np.abs(np.diff(luma, 2)).mean() / luma.std())

    measures = []
    for before, after in itertools.islice(_pairs(batches), 4 * _BATCH):
        old, new = np.asarray(before.convert("L"), float), after @ (0.299, 0.587, 0.114)
        likeness = np.corrcoef(old.ravel(), new.ravel())[0, 1]
        is_gray = np.ptp(after, axis=2).max() < 0.5
        measures.append(
            (likeness, is_gray, new.mean() / old.mean(), roughness(new) / roughness(old))
        )
    likenesses, grays, gains, sharpness = np.array(measures).T
    for holds, fault in [
        (np.quantile(likenesses, 0.1) > 0.7, "The images are not those of their labels"),
        (0.1 < grays.mean() < 0.4, "The share of grey images is off the mark"),
        (0.15 < gains.std() < 0.27, "The brightness does not vary as it should"),
        (0.3 < (sharpness < 0.7).mean() < 0.55, "The share of blurred images is off the mark"),
    ]:
        if not holds:
            raise AssertionError(fault)


def _workload(recipe: str, check: Callable[[Iterator[Any], str], None]) -> Workload:
    return Workload(
        {
            name: Contestant("photos.array_record", functools.partial(prepare, recipe=recipe))
            for name, prepare in (("Headrace", _headrace), ("Grain, tuned", _grain))
        },
        [Target("Headrace", "Grain, tuned", 1.8, in_less_memory=True)],
        lambda batch: len(batch["label"]),
        check,
        files=image_inputs.prepare,
    )


WORKLOADS = {
    "augment": _workload("RandAugment", _check_rand_augment),
    "augment-color": _workload("ColorJitter", _check_jitter),
}
