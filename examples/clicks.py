"""Predicts clicks from logs in Criteo's layout, with a small recommendation model in JAX.

Each line has a label, 13 counts and 26 hashed categories, with tabs between them and many gaps.
Without --data it makes such a log up.
"""

import argparse
import pathlib
import tempfile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import headrace
from headrace import ops

COUNTS = [f"I{number}" for number in range(1, 14)]
CATEGORIES = [f"C{number}" for number in range(1, 27)]
WIDTH = 8


def make_up_log(path: pathlib.Path, rows: int) -> None:
    """Clicks depend on the first count and the first category."""
    rng = np.random.default_rng(0)
    counts = rng.lognormal(2, 1.5, (rows, len(COUNTS))).astype(int) - 1
    categories = rng.zipf(1.5, (rows, len(CATEGORIES))) % 2**20 * 0x9E3779B1 % 2**32
    odds = np.log1p(counts[:, 0].clip(0)) - 4 + 4 * (categories[:, 0] % 2)
    clicks = rng.logistic(size=rows) < odds
    cells = np.hstack([counts.astype(str), np.char.mod("%08x", categories)])
    cells[rng.random(cells.shape) < 0.05] = ""
    np.savetxt(path, np.column_stack([clicks.astype(int), cells]), "%s", "\t")


def read_log(paths: list[str]) -> headrace.MapDataset[Any]:
    dtypes = dict.fromkeys(["label", *COUNTS], "int32") | dict.fromkeys(CATEGORIES, "str")
    source = headrace.sources.CsvDataSource(paths, names=list(dtypes), dtypes=dtypes)
    return (
        headrace.MapDataset.source(source)
        .map(ops.FillMissing(COUNTS, 0))
        .map(ops.Clip(COUNTS, min=0))
        .map(ops.Log1p(COUNTS))
        .map(ops.HexToInt(CATEGORIES))
        .map(ops.FillMissing(CATEGORIES, -1))  # A category of its own.
    )


def initial_weights(sizes: list[int]) -> dict[str, Any]:
    rng, fields = np.random.default_rng(0), len(sizes) + 1
    shapes = {
        "embeddings": (sum(sizes), WIDTH),
        "bottom": (len(COUNTS), WIDTH),
        "hidden": (fields * (WIDTH + fields), 32),
        "output": (32,),
    }
    return {key: jnp.asarray(rng.normal(0, 0.05, shape)) for key, shape in shapes.items()}


def scores(weights: Any, batch: Any, first_rows: Any) -> Any:
    """As in DLRM, a vector for each field, and their products with one another."""
    dense = (batch["dense"] - 2) @ weights["bottom"]
    vectors = jnp.hstack([dense[:, None], weights["embeddings"][batch["sparse"] + first_rows]])
    features = jnp.concatenate([vectors, vectors @ vectors.mT], axis=2).reshape(len(dense), -1)
    return jax.nn.relu(features @ weights["hidden"]) @ weights["output"]


def loss_of(weights: Any, batch: Any, first_rows: Any) -> Any:
    logits = scores(weights, batch, first_rows)
    return jnp.mean(jax.nn.softplus(logits) - batch["label"] * logits)


def train_step(weights: Any, batch: Any, first_rows: Any) -> Any:
    gradients = jax.grad(loss_of)(weights, batch, first_rows)
    return jax.tree.map(lambda weight, gradient: weight - 0.2 * gradient, weights, gradients)


def main(paths: list[str], steps: int) -> None:
    rows = read_log(paths)
    border = len(rows) * 9 // 10  # Logs are in order of time, so the test is on the latest.
    train, test = rows[:border], rows[border:]
    vocabulary = ops.Vocabulary(CATEGORIES, min_count=5, max_size=10_000).fit(train)
    sizes = list(vocabulary.size.values())
    print(f"{len(rows):,} rows, {sum(sizes):,} embeddings")

    def batches(part: headrace.MapDataset[Any], size: int) -> headrace.MapDataset[Any]:
        return (
            part.map(vocabulary)
            .map(ops.Stack(COUNTS, to="dense"))
            .map(ops.Stack(CATEGORIES, to="sparse"))
            .batch(size, drop_remainder=True)
        )

    weights, first_rows = initial_weights(sizes), np.cumsum([0, *sizes[:-1]])
    compiled_step, compiled_loss = jax.jit(train_step), jax.jit(loss_of)
    shuffled = batches(train.shuffle(seed=0).repeat(), 256)
    for batch in shuffled[:steps]:
        weights = compiled_step(weights, batch, first_rows)

    held_out = batches(test, min(len(test), 4096))
    loss = np.mean([compiled_loss(weights, batch, first_rows) for batch in held_out])
    rate = np.mean([batch["label"] for batch in held_out])
    guess = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    print(f"Test loss: {loss:.4f}; the click rate alone gives {guess:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", metavar="FILE")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        made_up = pathlib.Path(scratch, "clicks.tsv")
        if not arguments.data:
            make_up_log(made_up, 10_000)
        main(arguments.data or [str(made_up)], arguments.steps)
