"""Trains a small classifier on Fashion-MNIST, stops half way, and resumes from a checkpoint."""

import argparse
import gzip
import itertools
import json
import pathlib
import sys
import tempfile
import time

import numpy as np
from rich.progress import track

import headrace as grain
from headrace import ops, records

BATCH_SIZE = 128
Weights = dict[str, np.ndarray]
Batch = dict[str, np.ndarray]


def write_split(idx_folder: pathlib.Path, split: str, output: pathlib.Path, shards: int) -> str:
    def load(name: str, header: int) -> np.ndarray:
        packed = (idx_folder / f"{split}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    images, labels = load("images-idx3", 16).reshape(-1, 784), load("labels-idx1", 8)
    name = output / f"{split}.array_record"
    for shard in range(shards):
        with records.ArrayRecordWriter(f"{name}-{shard:05d}-of-{shards:05d}") as writer:
            for image, label in zip(images[shard::shards], labels[shard::shards], strict=True):
                writer.write(records.encode_example({"image": image.tobytes(), "label": label}))
    print(f"Wrote {len(labels):,} {split} records as ArrayRecord")
    return f"{name}@{shards}"


def batches(paths: str, epochs: int) -> grain.MapDataset[Batch]:
    return (
        grain.MapDataset.source(grain.sources.ArrayRecordDataSource(paths))
        .shuffle(seed=42)
        .repeat(epochs)
        .map(ops.ParseExample({"image": ops.Feature(bytes), "label": ops.Feature("int64")}))
        .map(ops.DecodeRaw("image", "uint8"))
        .map(ops.Scale("image", 2 / 255, offset=-1))
        .map(ops.OneHot("label", 10, to="target"))
        .batch(BATCH_SIZE)
    )


def initial_weights() -> Weights:
    rng = np.random.default_rng(0)
    shapes = {"hidden": (784, 128), "output": (128, 10)}
    return {
        name: rng.standard_normal(shape, np.float32) * shape[0] ** -0.5
        for name, shape in shapes.items()
    }


def forward(weights: Weights, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hidden = np.maximum(images @ weights["hidden"], 0)
    scores = hidden @ weights["output"]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def train(
    weights: Weights, iterator: grain.DatasetIterator[Batch], steps: range, total: int, title: str
) -> None:
    for step in track(steps, f"{title:12}"):
        batch = next(iterator)
        hidden, probabilities = forward(weights, batch["image"])
        error = (probabilities - batch["target"]) * (0.2 * (1 - step / total) / len(hidden))
        weights["hidden"] -= batch["image"].T @ ((error @ weights["output"].T) * (hidden > 0))
        weights["output"] -= hidden.T @ error


def accuracy(weights: Weights, dataset: grain.MapDataset[Batch]) -> float:
    hits = (
        forward(weights, batch["image"])[1].argmax(axis=1) == batch["label"] for batch in dataset
    )
    return float(np.mean(list(itertools.chain(*hits))))


def main(idx_folder: pathlib.Path, epochs: int, folder: pathlib.Path) -> int:
    dataset = batches(write_split(idx_folder, "train", folder, 4), epochs)
    test_set = batches(write_split(idx_folder, "t10k", folder, 1), 1)
    print(f"\n{dataset.explain()}\n")
    total = len(dataset)

    weights, iterator = initial_weights(), iter(dataset)
    train(weights, iterator, range(total // 2), total, "First half")
    np.savez(folder / "weights.npz", hidden=weights["hidden"], output=weights["output"])
    (folder / "iterator.json").write_text(json.dumps(iterator.get_state()))
    print(f"Stopped, and saved the state {iterator.get_state()}")

    resumed, iterator = dict(np.load(folder / "weights.npz")), iter(dataset)
    iterator.set_state(json.loads((folder / "iterator.json").read_text()))
    train(resumed, iterator, range(total // 2, total), total, "Resumed")

    unbroken, began = initial_weights(), time.perf_counter()
    train(unbroken, iter(dataset), range(total), total, "Unbroken run")
    training_seconds, began = time.perf_counter() - began, time.perf_counter()
    count = sum(len(batch["label"]) for batch in dataset)
    loading_seconds = time.perf_counter() - began

    matches = all(np.array_equal(resumed[name], unbroken[name]) for name in unbroken)
    print(f"\nTest accuracy: {accuracy(resumed, test_set):.1%}")
    print(f"Records per second: {count / training_seconds:,.0f} in training, ", end="")
    print(f"{count / loading_seconds:,.0f} from the loader alone")
    print(f"The resumed run matches the unbroken one, bit for bit: {'yes' if matches else 'NO'}")
    return 0 if matches else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(arguments.data, arguments.epochs, pathlib.Path(scratch)))
