"""Snapshots: how fast one is read, and how well the doctor foretells what one will bring."""

import dataclasses
import pathlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import image_inputs
import inputs
import token_inputs
from image_contestants import MEAN, SHORTER_SIDE, SIDE, STD
from workload import Contestant, Findings, Start, Study, Target, Workload

_TOLERANCE = 0.2


@dataclasses.dataclass(frozen=True)
class _Pipeline:
    """Shuffled and repeated records, then `steps` that could be stored, then the `rest`."""

    paths: list[str]
    steps: list[Any]
    rest: Callable[[Any], Any]

    def build(self, stored: int = 0, snapshot: Callable[[Any], Any] = lambda ds: ds) -> Any:
        import headrace

        ds = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(self.paths))
        ds = snapshot(_mapped(ds, self.steps[:stored])).shuffle(42).repeat()
        return self.rest(_mapped(ds, self.steps[stored:]))


def _mapped(ds: Any, steps: list[Any]) -> Any:
    for step in steps:
        ds = ds.map(step)
    return ds


def _images() -> _Pipeline:
    from headrace import ops

    parse = ops.ParseExample({"image": ops.Feature(bytes), "label": ops.Feature("int64")})

    def rest(ds: Any) -> Any:
        ds = ds.random_map(ops.RandomResizedCrop("image", SIDE), seed=1)
        ds = ds.random_map(ops.RandomFlip("image"), seed=2)
        return ds.map(ops.Normalize("image", mean=MEAN.tolist(), std=STD.tolist())).batch(64)

    steps = [parse, ops.DecodeImage("image"), ops.Resize("image", SHORTER_SIDE)]
    return _Pipeline(image_inputs.prepare("photos.array_record"), steps, rest)


def _text(files: list[str]) -> _Pipeline:
    from headrace import experimental, ops

    *paths, model = files
    length = token_inputs.ROW_LENGTH

    def rest(ds: Any) -> Any:
        return experimental.FirstFitPackIterDataset(
            ds.to_iter_dataset(), length_struct={"tokens": length}, num_packing_bins=32
        ).batch(8)

    parse = ops.ParseExample({"text": ops.Feature(bytes)})
    tokenize = ops.Tokenize("text", model, to="tokens", max_length=length)
    return _Pipeline(paths, [parse, tokenize, ops.Select("tokens")], rest)


def _rate_of(ds: Any, seconds: float) -> float:
    batches = iter(ds)
    for duration in (seconds / 4, seconds):
        count, began = 0, time.perf_counter()
        while time.perf_counter() < began + duration:
            next(batches)
            count += 1
    rate = count / (time.perf_counter() - began)
    batches.close()
    return rate


def _taken(pipeline: _Pipeline, cut: dict[str, Any], rounds: int, seconds: float) -> list[float]:
    """The seconds, bytes and rate of the real snapshot."""
    with tempfile.TemporaryDirectory(dir=inputs.FOLDER) as folder:
        began = time.perf_counter()
        ds = pipeline.build(
            cut["steps"], lambda ds: ds.snapshot(folder, compression=cut["compression"])
        )
        spent = time.perf_counter() - began
        size = sum(file.stat().st_size for file in pathlib.Path(folder).iterdir())
        return [spent, size, statistics.median(_rate_of(ds, seconds) for _ in range(rounds))]


def _storing(rounds: int, seconds: float) -> Findings:
    from headrace._doctor.storing import compare_cuts

    header = ["data", "stored after", "compression", "advised"]
    header += [f"{each}: predicted / real" for each in ("seconds", "MB", "batches/s")]
    rows, verdicts = [], []
    for name, pipeline in (("images", _images()), ("text", _text(token_inputs.prepare("text")))):
        plain, *cuts = compare_cuts(pipeline.build(), 7 * seconds)["cuts"]
        # Where the advice is to store nothing, the best of the rest is put to the test.
        advised = max(cuts, key=lambda cut: (cut["recommended"], cut["rate"]))
        for cut in (plain, *cuts):
            figures = [cut["build_seconds"], cut["bytes"] / 1e6, cut["rate"]]
            cells = [f"{figure:,.1f}" for figure in figures]
            if cut is advised:
                spent, size, rate = _taken(pipeline, cut, rounds, seconds)
                real = zip(cells, (spent, size / 1e6, rate), strict=True)
                cells = [f"{cell} / {figure:,.1f}" for cell, figure in real]
                for what, ratio in (("size", cut["bytes"] / size), ("rate", cut["rate"] / rate)):
                    claim = f"{name}: the predicted {what} is within 20% ({ratio - 1:+.0%})"
                    verdicts.append((claim, abs(ratio - 1) <= _TOLERANCE))
            labels = [cut["after"] or "nothing", cut["compression"] or ""]
            rows.append([name, *labels, "yes" if cut["recommended"] else "", *cells])
    return Findings(header, rows, verdicts)


def _reader(compression: str | None, is_stored: bool = True) -> Callable[[list[str]], Start]:
    def prepare(paths: list[str]) -> Start:
        from headrace import ops

        parse = ops.ParseExample({"image": ops.Feature(bytes), "label": ops.Feature("int64")})
        steps = [parse, ops.DecodeRaw("image", "uint8", (28, 28))]
        pipeline = _Pipeline(paths, steps, lambda ds: ds.batch(256))
        if not is_stored:
            return lambda: iter(pipeline.build())
        folder = inputs.FOLDER / f"snapshot-{compression}"

        def start() -> Iterator[Any]:
            return iter(pipeline.build(2, lambda ds: ds.snapshot(folder, compression=compression)))

        start()  # Writes it, if it is missing.
        return start

    return prepare


def _check(batches: Iterator[Any], data: str) -> None:
    def rows(images: np.ndarray, labels: np.ndarray) -> list[bytes]:
        return sorted(map(bytes, np.column_stack([images.reshape(len(images), -1), labels])))

    images, labels = inputs.fashion_mnist()
    taken = [next(batches) for _ in range(len(labels) // 256 + 1)]
    seen = [np.concatenate([batch[key] for batch in taken]) for key in ("image", "label")]
    if rows(seen[0][: len(labels)], seen[1][: len(labels)].astype(np.uint8)) != rows(
        images, labels
    ):
        raise AssertionError("The first epoch does not hold each image once, with its label")


WORKLOADS: dict[str, Workload | Study] = {
    "snapshot": Workload(
        {
            "Headrace": Contestant("examples.array_record", _reader(None)),
            "Headrace, zstd": Contestant("examples.array_record", _reader("zstd")),
            "Headrace, no snapshot": Contestant("examples.array_record", _reader(None, False)),
        },
        [Target("Headrace", "Headrace, no snapshot", 1)],
        lambda batch: len(batch["label"]),
        _check,
    ),
    "storing": Study(_storing),
}
