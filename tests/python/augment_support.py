"""What the tests of the augmentations share."""

import functools
import math

import numpy as np
from hypothesis import strategies as st

import headrace
from headrace import ops


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def scene(height=37, width=45, seed=0):
    """Lacks the extreme values, so that every operation changes it."""
    return np.random.default_rng(seed).triangular(20, 60, 230, (height, width, 3)).astype(np.uint8)


@st.composite
def images(draw, channels=((), (1,), (3,), (4,))):
    shape = draw(st.integers(1, 40)), draw(st.integers(1, 70)), *draw(st.sampled_from(channels))
    low, high = sorted(draw(st.sampled_from([0, 0, 30, 31, 200, 255, 255])) for _ in range(2))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    return rng.integers(low, high, shape, np.uint8, endpoint=True)


def run(operator, element, seed=0):
    if isinstance(operator, headrace.transforms.RandomMap):
        return operator(element, np.random.default_rng(seed))
    return operator(element)


def chained(dataset, operators):
    def step(parent, operator):
        is_random = isinstance(operator, headrace.transforms.RandomMap)
        return parent.random_map(operator) if is_random else parent.map(operator)

    return functools.reduce(step, operators, dataset)


def samples(operator, element, count):
    rng = np.random.default_rng(7)
    return [operator(element, rng) for _ in range(count)]


def assert_within(actual, expected, levels):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.abs(actual.astype(float) - expected).max() <= levels


def assert_share(hits, probability):
    assert abs(np.mean(hits) - probability) <= 4 * math.sqrt(
        probability * (1 - probability) / len(hits)
    )


def assert_distributed_as(values, reference, slack=0):
    """The test of Kolmogorov and Smirnov, which a right sample fails once in 10,000 times."""
    values, reference = np.sort(values), np.sort(reference)
    points = np.concatenate([values, reference])
    shares = [np.searchsorted(s, points, "right") / len(s) for s in (values, reference)]
    limit = 2.23 * math.sqrt(1 / len(values) + 1 / len(reference))
    assert np.abs(shares[0] - shares[1]).max() < limit + slack


def assert_uniform(values, low, high, slack=0):
    margin = slack * (high - low)
    assert low - margin <= min(values) <= max(values) <= high + margin
    assert_distributed_as(values, np.linspace(low, high, 100_000), slack)


def policy_operations(shear, shift, angle, change, bits, threshold, **options):
    """RandAugment's fourteen operations, each as its equally likely forms."""
    slant = math.degrees(math.atan(shear))
    signed = [
        lambda sign: ops.Affine(None, shear=(sign * slant, 0), center=(0, 0), **options),
        lambda sign: ops.Affine(None, shear=(0, sign * slant), center=(0, 0), **options),
        lambda sign: ops.Affine(None, translate=(sign * shift[0], 0), **options),
        lambda sign: ops.Affine(None, translate=(0, sign * shift[1]), **options),
        lambda sign: ops.Rotate(None, sign * angle, **options),
        lambda sign: ops.AdjustBrightness(None, 1 + sign * change),
        lambda sign: ops.AdjustSaturation(None, 1 + sign * change),
        lambda sign: ops.AdjustContrast(None, 1 + sign * change),
        lambda sign: ops.AdjustSharpness(None, 1 + sign * change),
    ]
    return [[make(1), make(-1)] for make in signed] + [
        [ops.Affine(None)],
        [ops.Posterize(None, bits)],
        [ops.Solarize(None, threshold)],
        [ops.Autocontrast(None)],
        [ops.Equalize(None)],
    ]
