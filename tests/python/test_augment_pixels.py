"""The augmentations of fixed strength, against Pillow and OpenCV."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from augment_support import assert_within, images, noise, run
from headrace import ops
from operator_support import assert_gives_everywhere

FILTERS = {"nearest": Image.NEAREST, "bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}


def by_pillow(function, image):
    """`function` sees the colours, and the alpha channel stays."""
    if image.ndim == 2 or image.shape[2] == 3:
        return np.asarray(function(Image.fromarray(image)))
    if image.shape[2] == 1:
        return by_pillow(function, image[..., 0])[..., None]
    return np.dstack([by_pillow(function, image[..., :3]), image[..., 3]])


def by_channel(function, image):
    planes = [
        np.asarray(function(Image.fromarray(p))) for p in np.atleast_3d(image).transpose(2, 0, 1)
    ]
    return np.dstack(planes) if image.ndim == 3 else planes[0]


@pytest.fixture(scope="module")
def all_colors():
    values = np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)
    return np.ascontiguousarray(values[..., :3])


@given(images(), st.floats(0, 3) | st.sampled_from([0, 1, 0.1, 1.9, 1e6]))
def test_enhancements_give_pillows_bytes(image, factor):
    for ours, theirs in [
        (ops.AdjustBrightness, ImageEnhance.Brightness),
        (ops.AdjustContrast, ImageEnhance.Contrast),
        (ops.AdjustSaturation, ImageEnhance.Color),
        (ops.AdjustSharpness, ImageEnhance.Sharpness),
    ]:
        expected = by_pillow(lambda picture, kind=theirs: kind(picture).enhance(factor), image)
        assert_within(ours(None, factor)(image), expected, 0)


@given(images(), st.integers(1, 8), st.floats(0, 256) | st.integers(0, 256))
def test_changes_of_level_give_pillows_bytes(image, bits, threshold):
    for ours, theirs in [
        (ops.Autocontrast(None), ImageOps.autocontrast),
        (ops.Equalize(None), ImageOps.equalize),
        (ops.Invert(None), ImageOps.invert),
        (ops.Posterize(None, bits), lambda picture: ImageOps.posterize(picture, bits)),
        (ops.Solarize(None, threshold), lambda picture: ImageOps.solarize(picture, threshold)),
        (ops.RandomGrayscale(None, 1), lambda picture: picture.convert("L").convert(picture.mode)),
    ]:
        assert_within(run(ours, image), by_pillow(theirs, image), 0)


@given(images(), st.floats(-0.5, 0.5))
def test_the_hue_turns_in_pillows_hsv(image, factor):
    def turn(picture):
        hue, *rest = picture.convert("RGB").convert("HSV").split()
        hue = hue.point(lambda value: (value + int(factor * 255)) % 256)
        return Image.merge("HSV", (hue, *rest)).convert("RGB").convert(picture.mode)

    assert_within(ops.AdjustHue(None, factor)(image), by_pillow(turn, image), 0)


@given(images())
def test_grayscale_has_the_channels_asked_for(image):
    gray = np.atleast_3d(by_pillow(lambda picture: picture.convert("L"), image))[..., :1]

    assert_within(ops.Grayscale(None)(image), gray if image.ndim == 3 else gray[..., 0], 0)
    assert_within(ops.Grayscale(None, 3)(image), gray.repeat(3, 2), 0)


def test_hsv_is_pillows_for_every_color(all_colors):
    for source, target in [("RGB", "HSV"), ("HSV", "RGB")]:
        expected = Image.frombytes(source, (4096, 4096), all_colors).convert(target)
        assert ops.ConvertColor(None, source, target)(all_colors).tobytes() == expected.tobytes()


def test_ycbcr_is_within_a_level_of_pillow_and_opencv(all_colors):
    colors = np.ascontiguousarray(all_colors[::3, ::5])
    forth = ops.ConvertColor(None, "RGB", "YCbCr")(colors)
    back = ops.ConvertColor(None, "YCbCr", "RGB")(colors)

    assert_within(forth, np.asarray(Image.fromarray(colors).convert("YCbCr")), 1)
    assert_within(forth, cv2.cvtColor(colors, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]], 1)
    as_ycbcr = Image.frombytes("YCbCr", colors.shape[1::-1], colors)
    assert_within(back, np.asarray(as_ycbcr.convert("RGB")), 1)
    assert_within(back, cv2.cvtColor(colors[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB), 1)


def test_lab_is_within_a_level_of_opencv(all_colors):
    colors = np.ascontiguousarray(all_colors[::3, ::5])
    scale, offset = np.float32([2.55, 1, 1]), np.float32([0, 128, 128])
    forth = cv2.cvtColor(colors / np.float32(255), cv2.COLOR_RGB2Lab) * scale + offset
    back = cv2.cvtColor((colors - offset) / scale, cv2.COLOR_Lab2RGB) * 255

    assert np.abs(ops.ConvertColor(None, "RGB", "Lab")(colors) - forth).max() <= 1
    assert np.abs(ops.ConvertColor(None, "Lab", "RGB")(colors) - back).max() <= 1


def test_a_conversion_goes_by_way_of_rgb_and_keeps_alpha():
    image = noise(9, 31, 4)
    rgb = ops.ConvertColor(None, "HSV", "RGB")(image[..., :3])
    expected = np.dstack([ops.ConvertColor(None, "RGB", "Lab")(rgb), image[..., 3]])

    assert_within(ops.ConvertColor(None, "hsv", "LAB")(image), expected, 0)
    assert_within(ops.ConvertColor(None, "Lab", "Lab")(image), image, 0)


@given(images(), st.integers(0, 15), st.integers(0, 15), st.floats(0.05, 8))
def test_blur_is_opencvs_rounded(image, across, down, sigma):
    size = (2 * across + 1, 2 * down + 1)
    expected = cv2.GaussianBlur(image.astype(float), size, sigma).reshape(image.shape)

    assert np.abs(run(ops.GaussianBlur(None, size, sigma), image) - expected).max() < 0.52


@given(
    images(),
    st.integers(-4000, 4000).map(lambda n: n / 9.7) | st.sampled_from([0, 180, -360]),
    st.sampled_from(list(FILTERS)),
    st.booleans(),
    st.none() | st.tuples(st.integers(-5, 30), st.integers(-5, 30)),
)
def test_rotation_is_pillows(image, angle, interpolation, expand, center):
    def rotate(picture):
        return picture.rotate(angle, FILTERS[interpolation], expand, center, fillcolor=77)

    actual = ops.Rotate(None, angle, interpolation, expand, center, 77)(image)
    assert_within(actual, by_channel(rotate, image), 0 if interpolation == "nearest" else 1)


@pytest.mark.parametrize("quarters", [-1, 1, 2, 3])
@pytest.mark.parametrize("interpolation", FILTERS)
def test_quarter_turns_lose_no_pixel(quarters, interpolation):
    image = noise(6, 11, 3)
    rotate = ops.Rotate(None, 90 * quarters, interpolation, expand=True)

    assert_within(rotate(image), np.rot90(image, quarters), 0)


@given(images(), st.integers(0, 10**6), st.sampled_from(list(FILTERS)), st.booleans())
def test_affine_is_pillows_transform(image, seed, interpolation, is_upright):
    rng = np.random.default_rng(seed)
    angle, *shear = np.zeros(3) if is_upright else rng.uniform(-1, 1, 3) * (180, 50, 50)
    shift, center, scale = rng.uniform(-9, 9, 2), rng.uniform(0, 30, 2), rng.uniform(0.3, 3)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    slant, lean = np.tan(np.radians(shear))
    forward = (
        scale * np.array([[cos, -sin], [sin, cos]]) @ [[1, 0], [-lean, 1]] @ [[1, -slant], [0, 1]]
    )
    back = np.linalg.inv(forward)
    matrix = np.column_stack([back, center - back @ (center + shift)]).ravel().tolist()

    def transform(picture):
        return picture.transform(picture.size, Image.AFFINE, matrix, FILTERS[interpolation])

    actual = ops.Affine(None, angle, shift, scale, shear, interpolation, center=center)(image)
    assert_within(actual, by_channel(transform, image), 0 if interpolation == "nearest" else 1)


@pytest.mark.parametrize("interpolation", FILTERS)
def test_a_flat_image_stays_flat_and_each_channel_has_its_fill(interpolation):
    image = np.full((20, 20, 3), (255, 1, 128), np.uint8)
    turned = ops.Rotate(None, 33, interpolation, fill=(9, 8, 7))(image)

    assert np.unique(turned.reshape(-1, 3), axis=0).tolist() == [[9, 8, 7], [255, 1, 128]]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.float32, np.int64])
@pytest.mark.parametrize("channels", [(), (1,), (5,)])
@pytest.mark.parametrize("leading", [(), (2,)])
def test_masks_move_by_nearest_neighbour(dtype, channels, leading):
    clip, mask = noise(2, 12, 17, 3), (noise(*leading, 12, 17, *channels) % 3).astype(dtype)
    places = Image.fromarray(np.arange(12 * 17, dtype=np.int32).reshape(12, 17))
    places = np.asarray(places.rotate(25, expand=True, fillcolor=-1))
    expected = mask.reshape(*leading, -1, *channels).take(places, len(leading))
    expected[(slice(None),) * len(leading) + (places < 0,)] = 1
    rotate = ops.Rotate("clip", 25, "bicubic", True, masks=["mask"], mask_fill=1, to="turned")

    result = rotate({"clip": clip, "mask": mask})

    assert_within(result["mask"], expected, 0)
    assert_within(result["clip"], clip, 0)
    assert_within(result["turned"][1], ops.Rotate(None, 25, "bicubic", True)(clip[1]), 0)


def test_rows_of_any_size_give_the_same_everywhere():
    elements = [{"x": noise(5 + i, 20 - i, (1, 3, 4)[i % 3], seed=i), "n": i} for i in range(7)]
    operators = [ops.Invert("x", to="y"), ops.Rotate(["x", "y"], 90, expand=True)]
    expected = [
        {**e, "x": np.rot90(e["x"]), "y": np.rot90(by_pillow(ImageOps.invert, e["x"]))}
        for e in elements
    ]

    assert_gives_everywhere(operators, elements, expected)


@pytest.mark.parametrize(
    ("operator", "element", "error", "message"),
    [
        (ops.Invert("x"), np.zeros((4, 4, 3), np.float32), TypeError, "field 'x'.*uint8.*float32"),
        (ops.Invert("x"), b"JFIF", TypeError, "uint8"),
        (ops.Invert("x"), noise(3, 8, 8), ValueError, r"1, 3 or 4 channels.*\(3, 8, 8\)"),
        (ops.Invert("x"), noise(8), ValueError, r"\(8,\)"),
        (ops.Equalize("x"), noise(0, 8, 3), ValueError, "no pixels"),
        (ops.Invert("y"), noise(4, 4), KeyError, "'y'"),
        (ops.ConvertColor("x", "RGB", "HSV"), noise(4, 4), ValueError, "3 channels"),
        (ops.RandAugment("x", 0, fill=(1, 2, 3)), noise(4, 4), ValueError, "`fill` has 3 values"),
        (ops.Rotate("x", 5, masks="m"), noise(4, 5), ValueError, "field 'm'.*4 by 5"),
        (ops.Rotate("x", 5, masks="m", mask_fill=-1), noise(4, 4), ValueError, "fit in uint8"),
        (ops.Affine("x", shear=90), noise(4, 4), ValueError, "limit"),
    ],
)
def test_bad_images_are_named(operator, element, error, message):
    with pytest.raises(error, match=message):
        run(operator, {"x": element, "m": noise(4, 4)})


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ops.AdjustBrightness("x", -1), ValueError, "brightness_factor"),
        (lambda: ops.AdjustContrast("x", math.nan), ValueError, "contrast_factor"),
        (lambda: ops.AdjustHue("x", "0.1"), TypeError, "hue_factor"),
        (lambda: ops.ColorJitter("x", hue=0.6), ValueError, "hue"),
        (lambda: ops.ColorJitter("x", (2, 1)), ValueError, "lowest, highest"),
        (lambda: ops.Grayscale("x", 2), ValueError, "1 or 3"),
        (lambda: ops.GaussianBlur("x", 4), ValueError, "odd"),
        (lambda: ops.GaussianBlur("x", 3, 0), ValueError, "sigma"),
        (lambda: ops.RandomPosterize("x", 2.5), TypeError, "bits"),
        (lambda: ops.RandomInvert("x", 1.5), ValueError, "`p`"),
        (lambda: ops.ConvertColor("x", "RGB", "XYZ"), ValueError, "target"),
        (lambda: ops.Rotate("x", 5, "lanczos"), ValueError, "interpolation"),
        (lambda: ops.Rotate("x", 5, fill=256), ValueError, "fill"),
        (lambda: ops.Rotate(None, 5, masks="m"), ValueError, "masks"),
        (lambda: ops.Rotate("x", 5, masks="x"), ValueError, "a mask cannot"),
        (lambda: ops.Affine("x", scale=0), ValueError, "scale"),
        (lambda: ops.RandomAffine("x", 5, translate=(8, 8)), ValueError, "translate"),
        (lambda: ops.RandomAffine("x", 5, shear=(1, 2, 3)), ValueError, "2 or 4"),
        (lambda: ops.RandAugment("x", magnitude=31), ValueError, "magnitude"),
        (lambda: ops.RandomErasing("x", value="noise"), ValueError, "random"),
        (lambda: ops.RandomErasing("x", layout="NCHW"), ValueError, "layout"),
        (lambda: ops.MixUp("x", alpha=0), ValueError, "alpha"),
        (lambda: ops.MixUp(None), ValueError, "field"),
        (lambda: ops.CutMix("x", "x"), ValueError, "both"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, error, message):
    with pytest.raises(error, match=message):
        make()
