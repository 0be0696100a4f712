import os
import pathlib
import re
import subprocess
import sys

import numpy as np
from PIL import Image

SCRIPT = pathlib.Path(__file__).parents[2] / "examples" / "train_images.py"


def write_patterns(root):
    """The classes differ only in the direction of their stripes, not in colour or size."""
    rng = np.random.default_rng(0)
    for name in ("across", "down", "both"):
        (root / name).mkdir(parents=True)
        for number in range(80):
            rows, columns = np.sin(np.indices(rng.integers(40, 60, 2)) * rng.uniform(0.5, 0.8))
            wave = {"across": rows, "down": columns, "both": rows * columns}[name]
            pixels = rng.uniform(90, 160, 3) + wave[..., None] * rng.uniform(40, 80, 3)
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}.jpg")


def test_the_example_learns(tmp_path):
    write_patterns(tmp_path / "data")
    options = ["--steps=60", "--size=24", "--batch-size=24", f"--preview={tmp_path}/first.png"]
    result = subprocess.run(
        [sys.executable, SCRIPT, tmp_path / "data", *options],
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    losses = list(map(float, re.findall(r"loss ([\d.]+)", result.stdout)))
    assert losses[-1] < losses[0] / 3
    assert float(re.search(r"accuracy: ([\d.]+)%", result.stdout)[1]) > 90
    assert Image.open(tmp_path / "first.png").format == "PNG"
