import copy
import functools
import json
import pickle

import grain
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import headrace
from headrace import ops
from image_support import encode, from_pillow, picture, to_pillow
from operator_support import assert_gives_everywhere
from support import assert_same, block_size

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FILTERS = {"nearest": Image.NEAREST, "bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}
SIDES = st.integers(1, 70)
SIZES = st.tuples(SIDES, SIDES)


def rng(seed=0):
    return np.random.default_rng(seed)


def places(height, width):
    """An image whose pixels are their own coordinates."""
    return np.stack(np.mgrid[:height, :width], axis=-1).astype(np.float32)


def applied(ds, operators, as_functions=False):
    """As plain functions, the operators are not fused, and draw from NumPy's generator."""
    for operator in operators:
        method = "random_map" if isinstance(operator, headrace.transforms.RandomMap) else "map"
        ds = getattr(ds, method)(getattr(operator, method) if as_functions else operator)
    return ds


@given(SIZES, SIZES, st.sampled_from(list(FILTERS)), st.sampled_from([1, 2, 3, 4, 5]))
def test_resize_is_within_a_level_of_pillows(size, target, interpolation, channels):
    image = picture(*size, channels)
    planes = [to_pillow(image[..., [c]]) for c in range(channels)]
    expected = np.dstack([plane.resize(target[::-1], FILTERS[interpolation]) for plane in planes])
    resized = ops.Resize(None, target, interpolation=interpolation)(image)
    assert (resized.shape, resized.dtype) == (expected.shape, np.uint8)
    most = {"nearest": 0, "bilinear": 1, "bicubic": 2}[interpolation]
    assert np.abs(resized.astype(int) - expected).max() <= most


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("size", "target"), [((375, 500), (224, 224)), ((3000, 40), (7, 90)), ((2, 20000), (5, 3))]
)
def test_resize_of_larger_images_is_nearly_always_pillows(size, target, interpolation):
    image = picture(*size)
    expected = from_pillow(to_pillow(image).resize(target[::-1], FILTERS[interpolation]))
    resize = ops.Resize(None, target, interpolation=interpolation)
    errors = np.abs(resize(image).astype(int) - expected)
    assert errors.max() <= 2 and errors.mean() < 0.15
    assert (resize(np.full_like(image, 255)) == 255).all()


@given(SIZES, SIZES, st.sampled_from(list(FILTERS)))
def test_floats_are_resized_as_by_pillow(size, target, interpolation):
    image = picture(*size, 1)[..., 0] / np.float32(7)
    expected = Image.fromarray(image).resize(target[::-1], FILTERS[interpolation])
    resized = ops.Resize(None, target, interpolation=interpolation)(image)
    np.testing.assert_allclose(resized, np.asarray(expected), atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ((375, 500), {}, (256, 341)),
        ((500, 333), {}, (384, 256)),
        ((100, 900), {"max_size": 400}, (44, 400)),
        ((256, 300), {"max_size": 400}, (256, 300)),
    ],
)
def test_one_number_sets_the_shorter_side(size, options, expected):
    assert ops.Resize(None, 256, **options)(np.zeros(size, np.uint8)).shape == expected


@pytest.mark.parametrize(
    ("length", "expected"),
    [(5, [1, 2, 3, 4]), (7, [3, 4, 5, 6]), (8, [3, 4, 5, 6]), (3, [1, 2, 3, 9]), (1, [9, 1, 9, 9])],
)
def test_center_crop_rounds_and_pads_as_torchvision(length, expected):
    row = np.arange(1, length + 1, dtype=np.int16)[None]
    assert_gives_everywhere(
        [ops.CenterCrop(None, (1, 4), fill=9)], [row], [np.array([expected], np.int16)]
    )
    assert ops.CenterCrop(None, (4, 1), fill=9)(row.T).T.tolist() == [expected]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(
    ("padding", "widths"),
    [(2, [(2, 2), (2, 2)]), ((7, 0), [(0, 0), (7, 7)]), ((1, 2, 0, 4), [(2, 4), (1, 0)])],
)
def test_random_crop_takes_every_window_of_the_padded_image(mode, padding, widths):
    image = picture(3, 4)
    padded = np.pad(image, [*widths, (0, 0)], mode)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3, 3)).reshape(-1, 3, 3, 3)
    crop, draws = ops.RandomCrop(None, 3, padding, padding_mode=mode), rng()
    assert {crop(image, draws).tobytes() for _ in range(600)} == {w.tobytes() for w in windows}


def test_an_image_too_small_to_crop_is_an_error_unless_it_may_be_padded():
    image = np.array([[1, 2]], np.uint8)
    with pytest.raises(headrace.DataError, match="pad_if_needed"):
        ops.RandomCrop(None, (1, 4))(image, rng())
    crop = ops.RandomCrop(None, (1, 4), pad_if_needed=True, fill=7)
    seen = {tuple(crop(image, rng(seed))[0]) for seed in range(40)}
    assert seen == {(1, 2, 7, 7), (7, 1, 2, 7), (7, 7, 1, 2)}


def test_random_resized_crop_draws_windows_as_torchvision():
    crop, draws = ops.RandomResizedCrop(None, 50, interpolation="nearest"), rng()
    image = places(36, 48)
    corners = np.array([crop(image, draws)[[0, -1], [0, -1]] for _ in range(3000)])
    tops_and_lefts, sizes = corners[:, 0], corners[:, 1] - corners[:, 0] + 1

    areas = 36 * 48 * draws.uniform(0.08, 1, 100_000)
    ratios = np.exp(draws.uniform(np.log(3 / 4), np.log(4 / 3), 100_000))
    tried = np.sqrt([areas / ratios, areas * ratios]).round().T
    fitting = tried[(tried <= [36, 48]).all(axis=1)]
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    np.testing.assert_allclose(
        np.quantile(sizes, levels, axis=0), np.quantile(fitting, levels, axis=0), atol=1
    )
    np.testing.assert_allclose((tops_and_lefts + sizes / 2).mean(axis=0), [18, 24], atol=0.4)
    assert (corners.min(axis=(0, 1)).tolist(), corners.max(axis=(0, 1)).tolist()) == (
        [0, 0],
        [35, 47],
    )


def test_random_resized_crop_falls_back_on_the_middle():
    cropped = ops.RandomResizedCrop(None, (6, 8), scale=(0.9, 1))(places(6, 100), rng())
    assert_same(cropped, places(6, 100)[:, 46:54])


@pytest.mark.parametrize(("flip", "axis"), [(ops.RandomFlip, 1), (ops.RandomVerticalFlip, 0)])
def test_flips_happen_with_their_probability(flip, axis):
    image, draws = picture(4, 5), rng()
    results = [flip(None, 0.3)(image, draws).tobytes() for _ in range(2000)]
    assert set(results) == {image.tobytes(), np.flip(image, axis).tobytes()}
    assert results.count(image.tobytes()) / 2000 == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("source_type", [np.uint8, np.float32, np.int16])
def test_normalize(dtype, layout, source_type):
    image = picture(5, 70).astype(source_type)
    expected = ((image.astype(float) * (1 / 255) - MEAN) / STD).astype(dtype)
    normalize = ops.Normalize("image", MEAN, STD, dtype=dtype, layout=layout)
    expected = np.moveaxis(expected, -1, 0) if layout == "CHW" else expected
    assert_gives_everywhere([normalize], [{"image": image}], [{"image": expected}])


def test_normalize_to_bytes_rounds_and_clips():
    image = np.array([[0, 11, 100, 255]], np.uint8)
    to_bytes = ops.Normalize(None, 10, 0.6, scale=1, dtype="uint8", layout="CHW")
    assert_same(to_bytes(image), np.array([[[0, 2, 150, 255]]], np.uint8))


@st.composite
def moves(draw):
    size, interpolation = draw(SIZES), draw(st.sampled_from(list(FILTERS)))
    mode = draw(st.sampled_from(["constant", "reflect"]))
    choices = [
        functools.partial(ops.Resize, size=size, interpolation=interpolation),
        functools.partial(ops.CenterCrop, size=size, fill=(1, 2, 3), mask_fill=255),
        functools.partial(
            ops.RandomCrop, size=size, padding=2, pad_if_needed=True, padding_mode=mode
        ),
        functools.partial(ops.RandomResizedCrop, size=size, interpolation=interpolation),
        ops.RandomFlip,
        ops.RandomVerticalFlip,
    ]
    return draw(st.sampled_from(choices))("image", masks="mask")


def elements_of(count, size=(50, 66)):
    kinds = [("JPEG", {}), ("JPEG", {"subsampling": 0, "progressive": True}), ("PNG", {})]
    return [
        {
            "image": encode(picture(*size, seed=i), kinds[i % 3][0], **kinds[i % 3][1]),
            "mask": picture(*size, 1, seed=i)[..., 0].astype(np.int32),
            "label": i,
        }
        for i in range(count)
    ]


@given(
    st.lists(moves(), min_size=1, max_size=5),
    st.sampled_from([None, "float32", "float16", "uint8"]),
    st.sampled_from(["HWC", "CHW"]),
    st.integers(0, 99),
)
def test_fused_operators_give_the_bytes_of_separate_ones(chain, dtype, layout, seed):
    operators = [ops.DecodeImage("image"), *chain]
    if dtype:
        operators.append(ops.Normalize("image", MEAN, STD, dtype=dtype, layout=layout))
    source = headrace.MapDataset.source(elements_of(4)).seed(seed)
    fused = applied(source, operators)
    assert "+".join(type(each).__name__ for each in operators) in fused.explain()
    assert_same(list(fused), list(applied(source, operators, as_functions=True)))


RECIPE = [
    ops.DecodeImage("image"),
    ops.RandomResizedCrop("image", 12, masks="mask"),
    ops.RandomFlip("image", masks="mask"),
    ops.Normalize("image", MEAN, STD),
]


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
@pytest.mark.parametrize("is_stream", [False, True])
def test_elements_and_states_are_those_of_grain_with_the_same_operators(slots, is_stream):
    elements = elements_of(23, (20, 20))
    if is_stream:  # There, an element that fails is not counted.
        elements[5]["image"] = elements[6]["image"] = elements[20]["image"] = b"no image"
    untouched = copy.deepcopy(elements)

    def trace(library, state=None):
        ds = library.MapDataset.source(elements).seed(3)
        if is_stream:
            ds = ds.to_iter_dataset(library.ReadOptions(1, 1))
        ds = applied(ds, pickle.loads(pickle.dumps(RECIPE)), as_functions=library is grain)
        iterator = iter(ds if is_stream else ds.to_iter_dataset(library.ReadOptions(1, 1)))
        if state:
            iterator.set_state(json.loads(json.dumps(state)))
        steps = []
        for _ in elements:
            try:
                steps.append((next(iterator), iterator.get_state()))
            except ValueError:
                steps.append((None, iterator.get_state()))
            except StopIteration:
                break
        return steps

    expected = trace(grain)
    with block_size(slots):
        assert_same(trace(headrace), expected)
        for at, (_, state) in enumerate(expected):
            assert_same(trace(headrace, state), expected[at + 1 :])
    assert_same(elements, untouched)


def test_an_image_too_small_to_crop_still_counts_for_the_flip_before():
    images = [picture(4 if i == 1 else 20, 20, seed=i) for i in range(9)]
    stream = headrace.MapDataset.source(images).seed(0).to_iter_dataset()
    operators = [ops.RandomFlip(None), ops.RandomCrop(None, 8)]
    assert_same(*(list(applied(stream, operators, plain).skip_errors()) for plain in (False, True)))


def test_geometry_after_channels_first_is_refused():
    ds = headrace.MapDataset.source([picture(20, 30)]).seed(0)
    planar = ds.map(ops.Normalize(None, MEAN, STD, layout="CHW"))
    for operator in (ops.RandomFlip(None), ops.Resize(None, 8), ops.CenterCrop(None, 2)):
        for images in (planar, planar.batch(1)):
            with pytest.raises(ValueError, match=r"3, 20, 30\) has its channels first"):
                applied(images, [operator])[0]
    for spectra in (picture(3, 3, 40), picture(9, 9, 40)):
        assert_same(ops.RandomFlip(None, 1)(spectra, rng()), spectra[:, ::-1])


def test_a_fill_that_the_type_cannot_hold_is_refused():
    element = {"image": picture(4, 4), "mask": np.zeros((4, 4), np.uint8)}
    with pytest.raises(ValueError, match=r"`mask_fill` is -1.* uint8"):
        ops.CenterCrop("image", 6, masks="mask", mask_fill=-1)(element)
    with pytest.raises(ValueError, match=r"`fill` is 0\.5.* uint8"):
        ops.CenterCrop("image", 6, fill=0.5)(element)


def test_a_resize_is_refused_if_its_first_half_is_too_large():
    with pytest.raises(headrace.DataError, match=r"1000 x 1000000 .* HEADRACE_MAX_IMAGE_BYTES"):
        ops.Resize(None, (8, 1000))(np.zeros((10**6, 1), np.uint8))


def test_lanes_of_a_stream_draw_as_functions_in_processes_do():
    def build(as_functions):
        ds = headrace.MapDataset.source(elements_of(9)).seed(1).to_iter_dataset()
        return applied(ds, RECIPE, as_functions).mp_prefetch(headrace.MultiprocessingOptions(2))

    assert "DecodeImage+RandomResizedCrop+RandomFlip+Normalize" in build(False).explain()
    assert_same(
        *([each["image"] for each in build(as_functions)] for as_functions in (False, True))
    )


def test_a_loader_hands_random_operators_its_generators():
    sampler = headrace.samplers.IndexSampler(6, num_epochs=1, seed=5)
    elements = [RECIPE[0](element) for element in elements_of(6)]
    loader = headrace.DataLoader(data_source=elements, sampler=sampler, operations=RECIPE[1:2])
    assert_same(list(loader), [RECIPE[1](elements[i], sampler[i].rng) for i in range(6)])


def test_masks_and_further_fields_move_with_the_image():
    labels = np.arange(40 * 30).reshape(40, 30)
    element = {"a": places(40, 30), "b": places(40, 30), "mask": labels, "other": labels}
    for seed in range(20):
        crop = ops.RandomResizedCrop(["a", "b"], 25, interpolation="nearest", masks=["mask"])
        moved = ops.RandomFlip(["a", "b"], masks="mask")(crop(element, rng(seed)), rng(seed))
        assert_same(moved["a"], moved["b"])
        assert_same(moved["mask"], (moved["a"] @ [30, 1]).astype(int))
        assert moved["other"] is labels
    smooth = ops.Resize("a", 9, masks="mask")(element)
    assert np.isin(smooth["mask"], labels).all()
    with pytest.raises(headrace.DataError, match=r"'mask'.*\(40, 29\).*40 high and 30 wide"):
        ops.Resize("a", 9, masks="mask")({**element, "mask": labels[:, 1:]})


def test_frames_of_a_clip_move_alike():
    clip = np.stack([picture(20, 30, seed=seed) for seed in range(3)])
    crop = ops.RandomResizedCrop("clip", 8, masks="mask")
    frames = [crop({"clip": frame, "mask": frame[..., 0]}, rng()) for frame in clip]
    moved = crop({"clip": clip, "mask": clip[..., 0]}, rng())
    assert_same(moved, {key: np.stack([frame[key] for frame in frames]) for key in moved})
    assert ops.Normalize(None, MEAN, STD, layout="CHW")(clip).shape == (3, 3, 20, 30)


def test_two_views_of_one_file():
    ds = headrace.MapDataset.source(elements_of(1)).seed(0).map(ops.DecodeImage("image"))
    for view in ("first", "second"):
        ds = ds.random_map(ops.RandomResizedCrop("image", 8, to=view)).random_map(
            ops.RandomFlip(view)
        )
    assert ds[0]["image"].shape == (50, 66, 3)
    assert ds[0]["first"].shape == ds[0]["second"].shape == (8, 8, 3)
    assert not np.array_equal(ds[0]["first"], ds[0]["second"])


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: ops.Resize("x", 0), ValueError, "size must lie between"),
        (lambda: ops.Resize("x", 2.5), TypeError, "integer"),
        (lambda: ops.Resize("x", (1, 2, 3)), ValueError, "a height and a width"),
        (lambda: ops.Resize("x", 4, interpolation="area"), ValueError, "'bicubic'.*not 'area'"),
        (lambda: ops.Resize("x", 4, masks="x"), ValueError, "a mask cannot"),
        (lambda: ops.Resize(None, 4, masks="y"), ValueError, "masks are keys"),
        (lambda: ops.RandomCrop("x", 4, (1, 2, 3)), ValueError, "one, two or four"),
        (lambda: ops.RandomResizedCrop("x", 4, scale=(1, 0.5)), ValueError, "smaller one first"),
        (lambda: ops.RandomFlip("x", 1.5), ValueError, "between 0 and 1"),
        (lambda: ops.DecodeImage("x", mode="BGR"), ValueError, "not 'BGR'"),
        (lambda: ops.Normalize("x", MEAN, (1, 0, 1)), ValueError, "cannot be zero"),
        (lambda: ops.Normalize("x", MEAN, (1, 1)), ValueError, "one for each channel"),
        (lambda: ops.Normalize("x", 0, 1, dtype="int32"), TypeError, "not int32"),
        (lambda: ops.Normalize(None, MEAN, STD)(np.zeros((3, 8, 8))), ValueError, "come last"),
        (lambda: ops.Resize(None, 4)(b"\xff\xd8"), TypeError, "DecodeImage"),
        (lambda: ops.Resize(None, 4)(np.zeros(5)), ValueError, "a height, a width"),
        (lambda: ops.Resize(None, 4)(np.zeros((0, 5, 3))), ValueError, "no pixels"),
        (lambda: ops.Resize(None, 4)(np.zeros((5, 5), int)), TypeError, "'nearest'"),
        (lambda: headrace.MapDataset.range(1).map(ops.RandomFlip("x")), TypeError, "`random_map`"),
    ],
)
def test_mistakes_are_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
