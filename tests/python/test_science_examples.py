"""Runs the examples for tables, signals and volumes on the data that they make up."""

import re

import pytest

from test_examples import run


def test_cross_validation_learns_despite_gaps_and_scales():
    pytest.importorskip("sklearn")
    output = run("cross_validation.py")
    assert float(re.search(r"Balanced accuracy: ([\d.]+)%", output)[1]) > 88


def test_signals_lose_their_hum_and_get_unit_deviations():
    pytest.importorskip("scipy")
    lines = run("signals.py").splitlines()
    counts = [int(re.search(r"windows \((\d+), 4, 200\)", line)[1]) for line in lines]
    assert sum(counts) == sum(seconds - 3 for seconds in range(20, 28))
    assert all(line.endswith("deviations 1.0 1.0 1.0 1.0, peak at 10 Hz") for line in lines)


def test_patches_of_volumes_stay_aligned_with_their_masks():
    pytest.importorskip("nibabel")
    output = run("volumes.py")
    inside, outside = map(float, re.search(r"(\S+) inside the masks, (\S+)", output).groups())
    assert "48 patches from 6 volumes" in output
    assert inside > 5 and abs(outside) < 0.3
