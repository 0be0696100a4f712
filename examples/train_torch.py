"""Trains a classifier on Fashion-MNIST with PyTorch.

Stop it and run it again with the same --folder: it goes on with the very next batch.
"""

import argparse
import pathlib
import tempfile
from typing import Any

import torch
from fashion_mnist import write_split
from torch import nn

import headrace
from headrace import ops
from headrace.torch import DataLoader

SAVE_EVERY = 500


def samples(paths: str) -> headrace.MapDataset[Any]:
    return (
        headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(paths))
        .map(ops.ParseExample({"image": ops.Feature(bytes), "label": ops.Feature("int64")}))
        .map(ops.DecodeRaw("image", "uint8"))
        .map(ops.Scale("image", 2 / 255, offset=-1))
    )


def main(idx_folder: pathlib.Path, steps: int, folder: pathlib.Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(
        samples(write_split(idx_folder, "train", folder, 4)),
        batch_size=128,
        shuffle=True,
        generator=torch.Generator().manual_seed(42),
        pin_memory=device == "cuda",
    )
    test_set = samples(write_split(idx_folder, "t10k", folder, 1))

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    step, checkpoint = 0, folder / "checkpoint.pt"
    if checkpoint.exists():
        step, states = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(states[name])
        print(f"Resumed after step {step}")

    while step < steps:
        for batch in loader:
            images, labels = (batch[k].to(device, non_blocking=True) for k in ("image", "label"))
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % SAVE_EVERY == 0 or step == steps:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save((step, states), folder / "checkpoint.new")
                (folder / "checkpoint.new").replace(checkpoint)
                print(f"Step {step}: loss {loss.item():.6f}")
            if step == steps:
                break

    hits = 0
    with torch.no_grad():
        for batch in DataLoader(test_set, batch_size=1000):
            guesses = model(batch["image"].to(device)).argmax(dim=1).cpu()
            hits += int((guesses == batch["label"]).sum())
    print(f"Test accuracy: {hits / len(test_set):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--folder", type=pathlib.Path, help="keeps the records and checkpoints")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.data, arguments.steps, arguments.folder or pathlib.Path(scratch))
