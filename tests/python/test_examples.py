"""Runs the examples on a few made-up images."""

import gzip
import importlib.util
import os
import pathlib
import re
import subprocess
import sys

import numpy as np
import pytest

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def idx_folder(tmp_path_factory):
    """Each class has a bright stripe of its own, so a few steps learn them."""
    folder, rng = tmp_path_factory.mktemp("idx"), np.random.default_rng(0)
    for split, count in (("train", 700), ("t10k", 100)):
        labels = rng.integers(0, 10, count, np.uint8)
        images = rng.integers(100, 150, (count, 28, 28), np.uint8)
        images[np.arange(28) // 3 == labels[:, None]] = 255
        for name, magic, array in (("images-idx3", 2051, images), ("labels-idx1", 2049, labels)):
            header = np.array([magic, *array.shape], ">u4").tobytes()
            packed = gzip.compress(header + array.tobytes(), 1)
            (folder / f"{split}-{name}-ubyte.gz").write_bytes(packed)
    return folder


def run(example, *arguments):
    result = subprocess.run(
        [sys.executable, EXAMPLES / example, *map(str, arguments)],
        env={**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def accuracy_in(output):
    return float(re.search(r"Test accuracy: ([\d.]+)%", output)[1])


def test_the_numpy_example_learns_and_resumes(idx_folder):
    output = run("fashion_mnist.py", "--data", idx_folder, "--epochs", 4)
    assert accuracy_in(output) > 90
    assert "bit for bit: yes" in output


@pytest.mark.parametrize(
    ("example", "package"), [("train_jax.py", "orbax"), ("train_torch.py", "torch")]
)
def test_a_stopped_run_ends_as_an_unbroken_one(example, package, idx_folder, tmp_path):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    unbroken = run(example, "--data", idx_folder, "--steps", 30)
    run(example, "--data", idx_folder, "--steps", 8, "--folder", tmp_path)
    resumed = run(example, "--data", idx_folder, "--steps", 30, "--folder", tmp_path)
    assert "Resumed after step 8" in resumed
    assert re.search("Step 30: loss .*", unbroken)[0] in resumed
    assert accuracy_in(resumed) > 90
