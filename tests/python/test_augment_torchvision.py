"""Geometry and the augmentations against torchvision, where it is installed."""

import inspect

import numpy as np
import pytest

from augment_support import assert_distributed_as, assert_within, noise, run, samples, scene
from headrace import ops

v2 = pytest.importorskip("torchvision.transforms.v2")

import torch  # noqa: E402
from PIL import Image  # noqa: E402

F = v2.functional
SHARED_NAMES = """ColorJitter CutMix GaussianBlur Grayscale MixUp RandAugment RandomAdjustSharpness
    RandomAffine RandomApply RandomAutocontrast RandomChoice RandomEqualize RandomErasing
    RandomGrayscale RandomInvert RandomPosterize RandomRotation RandomSolarize TrivialAugmentWide"""


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", SHARED_NAMES.split())
def test_arguments_and_defaults_are_torchvisions(name):
    def arguments(kind, left_out):
        found = inspect.signature(kind).parameters.values()
        return [
            (p.name, getattr(p.default, "value", p.default))
            for p in found
            if p.name not in left_out
        ]

    ours = arguments(getattr(ops, name), ("field", "to", "masks", "mask_fill", "layout", "labels"))
    assert ours == arguments(getattr(v2, name), ("inplace", "labels_getter"))


@pytest.mark.parametrize("interpolation", ["NEAREST", "BILINEAR", "BICUBIC"])
def test_affine_has_the_same_conventions(interpolation):
    image, mode = noise(30, 41, 3), v2.InterpolationMode[interpolation]
    arguments = (23.0, [4, -3], 1.2, [11.0, -7.0], mode, [1, 2, 3])
    expected = np.asarray(F.affine(Image.fromarray(image), *arguments))

    assert_within(ops.Affine(None, *arguments)(image), expected, interpolation != "NEAREST")


@pytest.mark.parametrize(("interpolation", "most"), [("NEAREST", 0), ("BILINEAR", 2)])
def test_resize_and_center_crop_give_the_same_images(interpolation, most):
    mode, draws = v2.InterpolationMode[interpolation], np.random.default_rng(0)

    for height, width, side, crop in draws.integers(12, 90, (150, 4)).tolist():
        image = noise(height, width, 3)
        options = {"interpolation": mode, "max_size": side + 9 if crop % 2 else None}
        ours = ops.CenterCrop(None, crop)(ops.Resize(None, side, **options)(image))
        theirs = F.center_crop(F.resize(Image.fromarray(image), side, **options), crop)

        assert_within(ours, np.asarray(theirs), most)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RandomCrop", {"size": (5, 4), "padding": (1, 2), "padding_mode": "reflect"}),
        ("RandomCrop", {"size": (9, 4), "padding": (1, 0, 0, 1), "pad_if_needed": True, "fill": 7}),
        ("RandomResizedCrop", {"size": 6, "scale": (0.5, 0.5), "interpolation": 0}),
        ("RandomResizedCrop", {"size": 6, "ratio": (2, 3), "scale": (1, 1), "interpolation": 0}),
    ],
)
def test_random_crops_have_the_same_outcomes(name, options):
    image = noise(5, 6, 3)
    transform = getattr(v2, name)(**options)
    if "interpolation" in options:
        options = options | {"interpolation": "nearest"}
    ours = samples(getattr(ops, name)(None, **options), image, 1500)
    theirs = [transform(Image.fromarray(image)) for _ in range(1500)]

    assert {result.tobytes() for result in ours} == {result.tobytes() for result in theirs}


@pytest.mark.parametrize("factor", [-0.5, -0.13, 0.002, 0.3])
def test_the_hue_turns_alike(factor):
    image = noise(30, 41, 3)
    expected = np.asarray(F.adjust_hue(Image.fromarray(image), factor))

    assert_within(ops.AdjustHue(None, factor)(image), expected, 0)


def test_blur_is_within_a_level():
    image = noise(30, 41, 3)
    expected = np.asarray(F.gaussian_blur(Image.fromarray(image), [23, 5], 1.7))

    assert_within(run(ops.GaussianBlur(None, (23, 5), 1.7), image), expected, 1)


def outcomes(transform, picture, bins):
    """All that one operation of a policy can give."""
    for name, (magnitudes_of, signed) in transform._AUGMENTATION_SPACE.items():
        magnitudes = magnitudes_of(transform.num_magnitude_bins, picture.height, picture.width)
        for size in [0.0] if magnitudes is None else magnitudes[bins].tolist():
            for magnitude in (size, -size) if signed else (size,):
                yield transform._apply_image_or_video_transform(
                    picture, name, magnitude, transform.interpolation, transform._fill
                ).tobytes()


@pytest.mark.parametrize("magnitude", range(31))
def test_rand_augment_gives_the_same_images(magnitude):
    image = scene()
    ours = samples(ops.RandAugment(None, 1, magnitude), image, 400)
    theirs = outcomes(v2.RandAugment(), Image.fromarray(image), [magnitude])

    assert {result.tobytes() for result in ours} == set(theirs)


def test_trivial_augment_gives_the_same_images():
    image = scene()
    ours = samples(ops.TrivialAugmentWide(None), image, 12_000)
    theirs = outcomes(v2.TrivialAugmentWide(), Image.fromarray(image), list(range(31)))

    assert {result.tobytes() for result in ours} == set(theirs)


def test_erasing_draws_alike_where_attempts_fail():
    image = np.ones((12, 60), np.uint8)
    ours = samples(ops.RandomErasing(None), image, 2000)
    theirs = [v2.RandomErasing()(torch.ones(1, 12, 60))[0].numpy() for _ in range(2000)]

    for axis in (0, 1):
        assert_distributed_as(*([(x == 0).any(axis).sum() for x in xs] for xs in (ours, theirs)))


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_labels_are_mixed_alike(name):
    pixels, labels = np.zeros((3, 3, 20, 30), np.float32), np.arange(3)
    layout = {"layout": "CHW"} if name == "CutMix" else {}
    operator = getattr(ops, name)("x", alpha=0.6, num_classes=3, **layout)
    transform = getattr(v2, name)(alpha=0.6, num_classes=3)
    ours = [batch["label"] for batch in samples(operator, {"x": pixels, "label": labels}, 1500)]
    theirs = [transform(torch.tensor(pixels), torch.tensor(labels))[1].numpy() for _ in range(1500)]

    for column in range(3):
        assert_distributed_as(*([x[0, column] for x in xs] for xs in (ours, theirs)))
