"""Trains a small convolutional network on an image folder, and evaluates it on a tenth held out.

It needs JAX. The folder has one subfolder for each class: FOLDER/CLASS/IMAGE.
"""

import argparse
import itertools
import math
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import headrace as grain
from headrace import ops

NORMALIZE = ops.Normalize("image", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
WIDTHS = (3, 16, 32, 64)
LEARNING_RATE = 0.01

Dataset = grain.MapDataset[dict[str, Any]]
Weights = list[Any]


def for_training(files: Dataset, size: int, batch_size: int) -> Dataset:
    """Decoding, cropping, flipping and normalising run as one stage, on every core."""
    return (
        files.seed(0)
        .shuffle()
        .repeat()
        .map(ops.DecodeImage("image"))
        .random_map(ops.RandomResizedCrop("image", size, scale=(0.35, 1.0)))
        .random_map(ops.RandomFlip("image"))
        .map(NORMALIZE)
        .batch(batch_size)
    )


def for_evaluation(files: Dataset, size: int, batch_size: int) -> Dataset:
    return (
        files.map(ops.DecodeImage("image"))
        .map(ops.Resize("image", size * 8 // 7))
        .map(ops.CenterCrop("image", size))
        .map(NORMALIZE)
        .batch(batch_size)
    )


def initial_weights(classes: int) -> Weights:
    rng = np.random.default_rng(0)
    kernels = [
        rng.standard_normal((3, 3, before, after), np.float32) * math.sqrt(2 / (9 * before))
        for before, after in itertools.pairwise(WIDTHS)
    ]
    return [*kernels, np.zeros((WIDTHS[-1], classes), np.float32)]


def scores(weights: Weights, images: Any) -> Any:
    *kernels, head = weights
    for kernel in kernels:
        layouts = ("NHWC", "HWIO", "NHWC")
        images = jax.lax.conv_general_dilated(images, kernel, (2, 2), "SAME", None, None, layouts)
        images = jax.nn.relu(jax.nn.standardize(images, axis=(1, 2, 3)))
    return images.mean((1, 2)) @ head


def loss(weights: Weights, batch: dict[str, Any]) -> Any:
    logarithms = jax.nn.log_softmax(scores(weights, batch["image"]))
    return -jnp.take_along_axis(logarithms, batch["label"][:, None], 1).mean()


def adam_step(state: list[Any], batch: dict[str, Any], step: int, rate: float) -> Any:
    """`state` has the weights, and the running means of their gradients and of those squared."""
    weights, means, squares = state
    value, gradients = jax.value_and_grad(loss)(weights, batch)
    means = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, means, gradients)
    squares = jax.tree.map(lambda old, new: 0.99 * old + 0.01 * new**2, squares, gradients)
    rate *= (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
    weights = jax.tree.map(lambda w, m, s: w - rate * m / (s**0.5 + 1e-8), weights, means, squares)
    return [weights, means, squares], value


def train(weights: Weights, batches: Dataset, steps: int) -> Weights:
    zeros = [np.zeros_like(each) for each in weights]
    state, update = [weights, zeros, zeros], jax.jit(adam_step)
    seen, began = 0, time.perf_counter()
    for step, batch in enumerate(itertools.islice(batches, steps), 1):
        state, value = update(state, batch, step, LEARNING_RATE * (1 - (step - 1) / steps))
        seen += len(batch["label"])
        if step in (1, steps) or step % max(steps // 10, 1) == 0:
            report = f"Step {step:5}: loss {float(value):.3f}"
            print(f"{report}, {seen / (time.perf_counter() - began):,.0f} images a second")
    return state[0]


def accuracy(weights: Weights, batches: Dataset) -> float:
    predict = jax.jit(lambda images: scores(weights, images).argmax(1))
    hits = [np.asarray(predict(batch["image"])) == batch["label"] for batch in batches]
    return float(np.concatenate(hits).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--size", type=int, default=64, help="the side of the crops, in pixels")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--preview", metavar="PNG", help="save a picture of the first batch")
    options = parser.parse_args()

    try:
        source = grain.sources.ImageFolderDataSource(options.folder)
    except OSError as error:
        parser.error(str(error))
    if len(source) < 10:
        parser.error(f"{options.folder} has too few images to hold out a tenth")
    training, held_out = grain.MapDataset.source(source).split([0.9, 0.1], seed=0)
    batches = for_training(training, options.size, options.batch_size)
    print(f"{len(training):,} images to train on, {len(held_out):,} held out")
    print(f"\n{batches.explain()}\n")
    if options.preview:
        grain.preview(batches, options.preview)

    weights = train(initial_weights(len(source.classes)), batches, options.steps)
    score = accuracy(weights, for_evaluation(held_out, options.size, options.batch_size))
    print(f"\nHeld-out accuracy: {score:.1%}, among {len(source.classes)} classes")


if __name__ == "__main__":
    main()
