"""Turns EEG recordings into batches of filtered, resampled and standardized windows."""

import argparse
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import signal

import headrace
from headrace import ops

RATE = 100  # In hertz, after resampling.
BAND = (1, 30)
WINDOW = 2 * RATE
Recording = dict[str, Any]


def make_up_recordings(folder: pathlib.Path) -> pathlib.Path:
    """An alpha rhythm of 10 Hz, in volts, under a far stronger offset and mains hum."""
    rng = np.random.default_rng(0)
    for subject in range(8):
        rate = (250, 256)[subject % 2]
        time = np.arange(rate * (20 + subject)) / rate
        alpha = np.sin(2 * np.pi * 10 * time) + rng.normal(0, 1, (4, len(time)))
        gains = np.array([[1e-5], [2e-5], [4e-5], [8e-5]])
        eeg = gains * (alpha + 10 * np.sin(2 * np.pi * 50 * time) + 100)
        np.savez(folder / f"subject-{subject}.npz", eeg=eeg, rate=rate)
    return folder


def read(path: pathlib.Path) -> Recording:
    with np.load(path) as stored:
        eeg, rate = stored["eeg"], int(stored["rate"])
    band_pass = signal.butter(4, BAND, "bandpass", fs=rate, output="sos")
    eeg = signal.resample_poly(signal.sosfiltfilt(band_pass, eeg), RATE, rate, axis=-1)
    settled = eeg[:, RATE:-RATE]  # The filters ring for a second at each end.
    return {"eeg": settled.astype(np.float32), "subject": path.stem}


def windows(recording: Recording) -> Iterator[Recording]:
    """Each overlaps the one before by half."""
    for start in range(0, recording["eeg"].shape[-1] - WINDOW + 1, WINDOW // 2):
        yield recording | {"eeg": recording["eeg"][:, start : start + WINDOW]}


def show(folder: pathlib.Path) -> None:
    if not (paths := sorted(folder.glob("*.npz"))):
        raise SystemExit(f"There is no .npz file in {folder}")
    recordings = headrace.MapDataset.source(paths).map(read)
    # Split before cutting windows, so that no subject is on both sides.
    train, test = recordings.split([0.75, 0.25], seed=0)
    z_score = ops.Standardize("eeg", axis=0).fit(train)

    for name, part in (("Train", train.shuffle(seed=0)), ("Test", test)):
        stream = part.map(z_score).to_iter_dataset().flat_map(windows)
        mixed = headrace.experimental.WindowShuffleIterDataset(stream, window_size=256, seed=0)
        batches: headrace.IterDataset[Recording] = mixed.batch(32)
        eeg = np.concatenate([batch["eeg"] for batch in batches])
        frequencies, power = signal.periodogram(eeg, RATE)
        peak = frequencies[power.mean((0, 1)).argmax()]
        deviations = " ".join(f"{each:.1f}" for each in eeg.std((0, 2)))
        print(f"{name}: windows {eeg.shape}, deviations {deviations}, peak at {peak:g} Hz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=pathlib.Path,
        help="a folder with an .npz file for each subject: `eeg` (channels, samples) and `rate`",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        show(arguments.data or make_up_recordings(pathlib.Path(folder)))


if __name__ == "__main__":
    main()
