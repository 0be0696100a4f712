"""What the random augmentations draw."""

import collections
import itertools

import ml_dtypes
import numpy as np
import pytest

from augment_support import (
    assert_distributed_as,
    assert_share,
    assert_uniform,
    assert_within,
    noise,
    policy_operations,
    run,
    samples,
    scene,
)
from headrace import ops
from operator_support import call

DTYPES = [np.uint8, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.mark.parametrize(
    ("random", "fixed", "probability"),
    [
        (ops.RandomGrayscale(None), ops.Grayscale(None, 3), 0.1),
        (ops.RandomAdjustSharpness(None, 2), ops.AdjustSharpness(None, 2), 0.5),
        (ops.RandomPosterize(None, 3, 0.8), ops.Posterize(None, 3), 0.8),
        (ops.RandomSolarize(None, 128, 0.2), ops.Solarize(None, 128), 0.2),
        (ops.RandomInvert(None, 0), ops.Invert(None), 0),
        (ops.RandomAutocontrast(None, 1), ops.Autocontrast(None), 1),
        (ops.RandomEqualize(None), ops.Equalize(None), 0.5),
    ],
)
def test_an_operator_applies_with_its_probability(random, fixed, probability):
    image = scene(20, 20)
    results = [result.tobytes() for result in samples(random, image, 1000)]

    assert set(results) <= {image.tobytes(), fixed(image).tobytes()}
    assert_share([result != image.tobytes() for result in results], probability)


def test_color_jitter_draws_its_factors_evenly():
    def drawn(image, measure, **ranges):
        jitter = ops.ColorJitter(None, **ranges)
        return [measure(result.astype(int)) for result in samples(jitter, np.uint8(image), 1500)]

    def hue(pixel):
        turns = ops.ConvertColor(None, "RGB", "HSV")(np.uint8(pixel))[0, 0, 0] / 255
        return turns - round(turns)

    assert_uniform(drawn([[100]], lambda x: x[0, 0] / 100, brightness=1.5), 0, 2.5, 0.01)
    assert_uniform(drawn([[60, 160]], lambda x: np.ptp(x) / 100, contrast=0.4), 0.6, 1.4, 0.03)
    pink = [[[170, 70, 70]]]
    assert_uniform(drawn(pink, lambda x: np.ptp(x) / 100, saturation=(0.2, 1.1)), 0.2, 1.1, 0.02)
    assert_uniform(drawn([[[255, 0, 0]]], hue, hue=0.3), -0.3, 0.3, 0.02)


def test_color_jitter_takes_every_order_equally_often():
    image = noise(8, 8, 3)
    steps = [
        ops.AdjustBrightness(None, 1.3),
        ops.AdjustContrast(None, 0.7),
        ops.AdjustSaturation(None, 1.6),
        ops.AdjustHue(None, 0.2),
    ]
    orders = {call(order, image).tobytes() for order in itertools.permutations(steps)}
    jitter = ops.ColorJitter(None, (1.3, 1.3), (0.7, 0.7), (1.6, 1.6), (0.2, 0.2))
    results = [result.tobytes() for result in samples(jitter, image, 4000)]

    assert set(results) == orders
    for order in orders:
        assert_share([result == order for result in results], 1 / 24)


def test_color_jitter_without_ranges_changes_nothing():
    assert_within(run(ops.ColorJitter(None, 0, hue=0), scene()), scene(), 0)


def test_blur_draws_sigma_evenly():
    edge = np.repeat(np.uint8([[0, 255]]), 15, 1)

    def sigma(blurred):
        return np.sqrt(np.diff(blurred[0] / 255) @ np.arange(-14, 15) ** 2)

    blurs = samples(ops.GaussianBlur(None, 23, (0.8, 2.5)), edge, 1000)
    assert_uniform([sigma(blurred) for blurred in blurs], 0.8, 2.5, 0.04)


def drawn_motions(make, **arguments):
    """Each draw's matrix and shift, fitted to where the pixels of a mask came from."""
    points = np.dstack(np.meshgrid(np.arange(60) - 29.5, np.arange(40) - 19.5))
    operator = make("image", **arguments, masks="points", mask_fill=np.nan)
    matrices, shifts = [], []
    for result in samples(operator, {"image": noise(40, 60), "points": points}, 400):
        seen = ~np.isnan(result["points"][..., 0])
        sources = np.column_stack([result["points"][seen], np.ones(seen.sum())])
        fit = np.linalg.solve(sources.T @ sources, sources.T @ points[seen])
        matrices.append(fit[:2].T)
        shifts.append(fit[2])
    return np.array(matrices), np.array(shifts)


def test_random_affine_draws_each_value_evenly():
    m, shifts = drawn_motions(
        ops.RandomAffine, degrees=(-10, 50), translate=(0.3, 0.2), scale=(0.7, 1.3)
    )
    assert_uniform(np.degrees(np.arctan2(m[:, 1, 0], m[:, 0, 0])), -10, 50, 0.02)
    assert_uniform(np.sqrt(np.linalg.det(m)), 0.7, 1.3, 0.02)
    assert_uniform(shifts[:, 0], -18, 18, 0.03)
    assert_uniform(shifts[:, 1], -8, 8, 0.05)

    m, _ = drawn_motions(ops.RandomAffine, degrees=0, shear=(-20, 30, 5, 25))
    assert_uniform(-np.degrees(np.arctan(m[:, 0, 1])), -20, 30, 0.03)
    assert_uniform(-np.degrees(np.arctan(m[:, 1, 0])), 5, 25, 0.03)


def test_random_rotation_draws_anticlockwise_angles():
    m, _ = drawn_motions(ops.RandomRotation, degrees=(10, 70))
    assert_uniform(-np.degrees(np.arctan2(m[:, 1, 0], m[:, 0, 0])), 10, 70, 0.02)


def test_rand_augment_draws_fourteen_operations_equally_often():
    image = scene()
    operations = policy_operations(0.15, (10, 8), 15, 0.45, 6, 127.5, fill=(1, 2, 3))
    results = samples(ops.RandAugment(None, 1, 15, fill=(1, 2, 3)), image, 2000)
    counts = collections.Counter(result.tobytes() for result in results)

    for forms in operations:
        for form in forms:
            expected = form(image).ravel().astype(int)
            key = min(counts, key=lambda k: np.abs(np.frombuffer(k, np.uint8) - expected).sum())
            assert np.abs(np.frombuffer(key, np.uint8) - expected).max() <= 1
            assert_share(np.arange(2000) < counts.pop(key), 1 / 14 / len(forms))
    assert not counts


def test_rand_augment_applies_operations_in_turn():
    image, once = scene(16, 16), ops.RandAugment(None, 1)

    def outcomes(source):
        return {result.tobytes(): result for result in samples(once, source, 300)}

    pairs = {key for first in outcomes(image).values() for key in outcomes(first)}
    twice = {result.tobytes() for result in samples(ops.RandAugment(None), image, 1000)}

    assert twice <= pairs
    assert len(twice) > len(pairs) / 2


@pytest.mark.parametrize("make", [ops.RandAugment, ops.TrivialAugmentWide])
def test_a_policy_moves_masks_with_the_image_and_leaves_their_values(make):
    element = {"image": np.full((50, 60), 255, np.uint8), "mask": np.full((50, 60), 1000)}
    moved = 0
    for result in samples(make("image", masks="mask", mask_fill=-1), element, 200):
        assert set(np.unique(result["mask"])) <= {-1, 1000}
        if (outside := result["mask"] < 0).any() and np.unique(result["image"]).size == 2:
            np.testing.assert_array_equal(outside, result["image"] == result["image"][outside][0])
            moved += 1
    assert moved > 40


@pytest.mark.parametrize(
    "make",
    [
        lambda field: ops.ColorJitter(field, 0.4, 0.4, 0.4, 0.1),
        lambda field: ops.RandAugment(field, 3, interpolation="bilinear"),
        lambda field: ops.RandomRotation(field, 90, expand=True),
        lambda field: ops.GaussianBlur(field, 5),
        lambda field: ops.RandomErasing(field, 1, value="random"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_frames_and_fields_share_one_draw(make, seed):
    clips, still = noise(2, 3, 14, 11, 3), noise(9, 21)
    result = run(make(["clips", "still"]), {"clips": clips, "still": still}, seed)

    assert_within(result["still"], run(make(None), still, seed), 0)
    for index in np.ndindex(2, 3):
        assert_within(result["clips"][index], run(make(None), clips[index], seed), 0)


def box_of(changed):
    rows, columns = np.flatnonzero(changed.any(1)), np.flatnonzero(changed.any(0))
    assert changed.sum() == len(rows) * len(columns)
    return (rows[0], columns[0], len(rows), len(columns)) if changed.any() else (0, 0, 0, 0)


def test_erasing_draws_its_rectangle_as_published():
    erase = ops.RandomErasing(None, 0.8, (0.05, 0.2), (0.5, 3))
    boxes = np.array([box_of(x == 0) for x in samples(erase, np.ones((200, 160), np.uint8), 1500)])
    top, left, height, width = boxes[boxes[:, 2] > 0].T

    assert_share(boxes[:, 2] > 0, 0.8)
    assert_uniform(height * width / (200 * 160), 0.05, 0.2, 0.02)
    assert_uniform(np.log(height / width), np.log(0.5), np.log(3), 0.02)
    assert_uniform(top / (200 - height), 0, 1, 0.01)
    assert_uniform(left / (160 - width), 0, 1, 0.01)


def test_erasing_gives_up_when_no_rectangle_fits():
    assert_within(run(ops.RandomErasing(None, 1), noise(1, 500)), noise(1, 500), 0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_erasing_takes_each_type_and_layout(dtype, layout):
    image = (noise(90, 80, 3) // 2 + 9).astype(dtype)
    erased = run(ops.RandomErasing(None, 1, (0.3, 0.4)), np.ones((90, 80), np.uint8)) == 0

    def erase(value):
        operator = ops.RandomErasing(None, 1, (0.3, 0.4), value=value, layout=layout)
        if layout == "HWC":
            return run(operator, image)
        return run(operator, image.transpose(2, 0, 1)).transpose(1, 2, 0)

    assert_within(
        erase((1, 2, 3)), np.where(erased[..., None], np.array([1, 2, 3], dtype), image), 0
    )
    noisy, rng = erase("random"), np.random.default_rng(0)
    assert_within(noisy[~erased], image[~erased], 0)
    reference = rng.integers(0, 256, 50_000) if dtype is np.uint8 else rng.normal(size=50_000)
    assert_distributed_as(noisy[erased].astype(float).ravel(), reference)


@pytest.mark.parametrize("alpha", [0.05, 0.2, 1, 8])
def test_mixup_draws_from_the_beta_distribution(alpha):
    batch = {"x": np.array([1.0, 0.0]), "label": np.array([0, 1])}
    weights = [b["x"][0] for b in samples(ops.MixUp("x", alpha=alpha, num_classes=2), batch, 4000)]
    reference = np.random.default_rng(0).beta(alpha, alpha, 100_000)

    assert_distributed_as(np.round(weights, 9), reference.round(9))


@pytest.mark.parametrize("dtype", DTYPES)
def test_mixup_blends_images_and_labels_alike(dtype):
    if dtype is np.uint8:
        pixels = noise(4, 32, 32, 16)
    elif np.dtype(dtype).itemsize == 2:
        pixels = np.random.default_rng(0).permutation(1 << 16).astype(np.uint16).view(dtype)
    else:
        pixels = np.random.default_rng(0).normal(size=1000).astype(dtype)
    batch = {"x": pixels.reshape(4, -1), "probe": np.eye(4), "y": np.array([2, 0, 0, 4], np.int32)}
    result = run(ops.MixUp(["x", "probe"], "y", num_classes=5), batch)
    weight = float(result["probe"][0, 0])

    def blended(values):
        return values * weight + np.roll(values, 1, 0) * (1 - weight)

    with np.errstate(all="ignore"):
        exact = blended(batch["x"].astype(np.float64 if dtype is np.float64 else np.float32))
        expected = (np.floor(exact.astype(float) + 0.5) if dtype is np.uint8 else exact).astype(
            dtype
        )
        np.testing.assert_array_equal(result["x"].astype(float), expected.astype(float))
    assert 0 < weight < 1
    assert result["x"].dtype == dtype
    assert_within(result["y"], blended(np.eye(5, dtype=np.float32)[batch["y"]]), 0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("frames", [(), (2,)])
def test_cutmix_pastes_one_rectangle_and_weighs_the_labels_by_it(dtype, layout, frames):
    def laid_out(pixels):
        return pixels if layout == "HWC" else np.moveaxis(pixels, -1, -3)

    pixels = noise(3, *frames, 20, 30, 3).astype(dtype)
    owners = np.broadcast_to(np.arange(3)[:, None, None], (3, 20, 30))
    labels = np.random.default_rng(0).dirichlet(np.ones(6), 3)
    batch = {"x": laid_out(pixels), "owner": owners, "label": labels}

    for result in samples(ops.CutMix("x", layout=layout, masks="owner"), batch, 5):
        pasted = result["owner"][0] == 2
        share = np.prod(box_of(pasted)[2:]) / 600
        expected = np.where(pasted[..., None], np.roll(pixels, 1, 0), pixels)
        assert_within(result["x"], laid_out(expected), 0)
        mixed = labels * (1 - share) + np.roll(labels, 1, 0) * share
        assert_within(result["label"], mixed.astype(np.float32), 1e-6)


def test_cutmix_draws_its_rectangle_as_published():
    batch = {"x": np.zeros((2, 30, 50), np.uint8), "label": np.array([0, 1])}
    results = samples(ops.CutMix("x", alpha=2, num_classes=2), batch, 3000)
    rng, sides = np.random.default_rng(0), np.array([30, 50])
    halves = (np.sqrt(1 - rng.beta(2, 2, (50_000, 1))) / 2 * sides).astype(int)
    middles = rng.integers(sides, size=(50_000, 2))
    areas = (np.minimum(middles + halves, sides) - np.maximum(middles - halves, 0)).prod(1)

    assert_distributed_as([round(result["label"][0, 1] * 1500) for result in results], areas)


@pytest.mark.parametrize(
    ("operator", "changes", "error", "message"),
    [
        (ops.MixUp("x"), {}, ValueError, "num_classes"),
        (ops.MixUp("x", num_classes=2), {}, ValueError, "field 'label': class 2 is not in 0..1"),
        (ops.MixUp("x", num_classes=5), {"label": np.eye(3)}, ValueError, "labels have 3"),
        (ops.MixUp("x"), {"label": np.eye(2)}, ValueError, "a batch of 3"),
        (ops.MixUp("x", num_classes=3), {"label": 1}, ValueError, "batch of integers"),
        (ops.MixUp("x"), {"x": np.zeros((3, 2), int)}, TypeError, "uint8 or floats"),
        (ops.CutMix("x", num_classes=3), {"x": noise(3, 3, 8, 8)}, ValueError, "HWC"),
        (ops.CutMix(["x", "y"]), {"y": noise(3, 4, 4, 3)}, ValueError, "another height"),
        (ops.CutMix("x", masks="y"), {"y": noise(3, 4, 4)}, ValueError, "does not fit"),
        (ops.RandomErasing("x", 0, value=(1, 2)), {}, ValueError, "`value` has 2 values"),
        (ops.RandomErasing("x", value=0.5), {}, ValueError, "fit in uint8"),
    ],
)
def test_bad_batches_are_named(operator, changes, error, message):
    with pytest.raises(error, match=message):
        run(operator, {"x": noise(3, 8, 8, 3), "label": np.arange(3), **changes})
