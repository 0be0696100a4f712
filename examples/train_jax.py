"""Trains a classifier on Fashion-MNIST with JAX, and checkpoints with Orbax.

Stop it and run it again with the same --folder: it goes on with the very next batch.
"""

import argparse
import pathlib
import tempfile
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from fashion_mnist import Batch, accuracy, batches, initial_weights, write_split
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import headrace as grain

SAVE_EVERY = 500


def loss_of(weights: Any, batch: Batch) -> Any:
    scores = jax.nn.relu(batch["image"] @ weights["hidden"]) @ weights["output"]
    return -jnp.mean(jnp.sum(batch["target"] * jax.nn.log_softmax(scores), axis=1))


def train_step(weights: Any, batch: Batch) -> Any:
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    return jax.tree.map(lambda weight, gradient: weight - 0.05 * gradient, weights, gradients), loss


def main(idx_folder: pathlib.Path, steps: int, folder: pathlib.Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    train_set = batches(write_split(idx_folder, "train", folder, 4), epochs=1000)
    test_set = batches(write_split(idx_folder, "t10k", folder, 1), epochs=1)

    # Each device gets its rows of every batch, and a copy of the weights.
    mesh = Mesh(jax.devices(), ["data"])
    by_rows = NamedSharding(mesh, PartitionSpec("data"))
    iterator = iter(grain.experimental.device_put(train_set.to_iter_dataset(), by_rows))
    weights = jax.device_put(initial_weights(), NamedSharding(mesh, PartitionSpec()))

    with ocp.CheckpointManager(folder.absolute() / "checkpoints") as manager:
        if done := manager.latest_step() or 0:
            items = ocp.args.Composite(
                weights=ocp.args.StandardRestore(weights),
                data=grain.checkpoint.CheckpointRestore(iterator),
            )
            weights = manager.restore(done, args=items)["weights"]
            print(f"Resumed after step {done}")
        compiled_step = jax.jit(train_step)
        for step in range(done + 1, steps + 1):
            weights, loss = compiled_step(weights, next(iterator))
            if step % SAVE_EVERY == 0 or step == steps:
                items = ocp.args.Composite(
                    weights=ocp.args.StandardSave(weights),
                    data=grain.checkpoint.CheckpointSave(iterator),
                )
                manager.save(step, args=items)
                print(f"Step {step}: loss {loss:.6f}")
    print(f"Test accuracy: {accuracy(jax.device_get(weights), test_set):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--folder", type=pathlib.Path, help="keeps the records and checkpoints")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.data, arguments.steps, arguments.folder or pathlib.Path(scratch))
