"""Shuffled batches from Parquet and tar shards, beside the libraries made for them."""

import collections
import functools
import io
import itertools
import os
import tarfile
from collections.abc import Iterator
from typing import Any

import numpy as np

import inputs
from workload import Contestant, Start, Target, Workload

BATCH = 256
ROW_GROUP = 1000


def _write_parquet(path: str, images: np.ndarray, labels: np.ndarray) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    pixels = pa.FixedSizeListArray.from_arrays(images.reshape(-1), images.shape[1])
    parquet.write_table(pa.table({"image": pixels, "label": labels}), path, ROW_GROUP)


def _write_tar(path: str, images: np.ndarray, labels: np.ndarray) -> None:
    with tarfile.open(path, "w") as archive:
        for number, values in enumerate(zip(images, labels, strict=True)):
            for extension, value in zip(("image", "label"), values, strict=True):
                member = tarfile.TarInfo(f"{number:06d}.{extension}")
                member.size = value.nbytes
                archive.addfile(member, io.BytesIO(value.tobytes()))


def _files(name: str) -> list[str]:
    paths, done = inputs.paths(name), inputs.FOLDER / f"{name}.done"
    if not done.exists():
        inputs.FOLDER.mkdir(parents=True, exist_ok=True)
        write = _write_tar if name.endswith(".tar") else _write_parquet
        parts = (np.array_split(each, len(paths)) for each in inputs.fashion_mnist())
        for path, images, labels in zip(paths, *parts, strict=True):
            write(path, images, labels)
        done.touch()
    return paths


def _headrace_parquet(paths: list[str], in_blocks: bool = False) -> Start:
    import pyarrow.parquet  # noqa: F401 (no contestant's imports are timed)

    import headrace as hr

    def start() -> Iterator[Any]:
        rows = hr.MapDataset.source(hr.sources.ParquetDataSource(paths)).seed(0)
        rows = hr.experimental.BlockShuffleMapDataset(rows) if in_blocks else rows.shuffle()
        return iter(rows.repeat().to_iter_dataset().batch(BATCH))

    return start


def _pyarrow(paths: list[str]) -> Start:
    """Holds the whole table in memory."""
    from pyarrow import parquet

    def start() -> Iterator[Any]:
        table, random = parquet.read_table(paths).combine_chunks(), np.random.default_rng(0)
        while True:
            order = random.permutation(len(table))
            for first in range(0, len(table), BATCH):
                rows = table.take(order[first : first + BATCH])
                pixels = rows["image"].chunk(0).flatten().to_numpy().reshape(len(rows), -1)
                yield {"image": pixels, "label": rows["label"].to_numpy()}

    return start


def _hugging_face(paths: list[str]) -> Start:
    """Maps its own copy of the files, which the first run makes."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    def start() -> Iterator[Any]:
        cache = str(inputs.FOLDER / "datasets")
        rows = datasets.Dataset.from_parquet(paths, cache_dir=cache).with_format("numpy")
        for epoch in itertools.count():
            yield from rows.shuffle(epoch, keep_in_memory=True).iter(BATCH)

    return start


def _headrace_tar(paths: list[str]) -> Start:
    import headrace as hr

    def start() -> Iterator[Any]:
        samples = hr.MapDataset.source(hr.sources.TarDataSource(paths)).shuffle(0).repeat()
        samples = samples.map(hr.ops.Select("image", "label"))
        for key in ("image", "label"):
            samples = samples.map(hr.ops.DecodeRaw(key, "uint8"))
        return iter(samples.to_iter_dataset().batch(BATCH))

    return start


def _webdataset(paths: list[str]) -> Start:
    """Reads in order, and shuffles within a buffer."""
    import webdataset

    def stacked(samples: list[dict[str, bytes]]) -> dict[str, np.ndarray]:
        joined = {key: b"".join(each[key] for each in samples) for key in ("image", "label")}
        return {k: np.frombuffer(v, np.uint8).reshape(len(samples), -1) for k, v in joined.items()}

    def start() -> Iterator[Any]:
        samples = webdataset.WebDataset(paths, shardshuffle=len(paths)).shuffle(1000)
        while True:
            yield from map(stacked, samples.batched(BATCH, collation_fn=None))

    return start


def _check(batches: Iterator[Any], data: str) -> None:
    def keys(images: Any, labels: Any) -> Iterator[tuple[int, int]]:
        hashes = (hash(image.tobytes()) for image in images.astype(np.uint8))
        return zip(hashes, labels.reshape(-1).tolist(), strict=True)

    expected = collections.Counter(keys(*inputs.fashion_mnist()))
    rows = (key for batch in batches for key in keys(batch["image"], batch["label"]))
    if collections.Counter(itertools.islice(rows, expected.total())) != expected:
        raise AssertionError("The first epoch does not hold each record once")


def _rows_in(batch: Any) -> int:
    return len(batch["label"])


WORKLOADS = {
    "parquet": Workload(
        {
            "Headrace": Contestant("images.parquet", _headrace_parquet),
            "Headrace, in blocks": Contestant(
                "images.parquet", functools.partial(_headrace_parquet, in_blocks=True)
            ),
            "pyarrow": Contestant("images.parquet", _pyarrow),
            "datasets": Contestant("images.parquet", _hugging_face),
        },
        [Target("Headrace", "pyarrow", 1), Target("Headrace", "datasets", 3)],
        _rows_in,
        _check,
        files=_files,
    ),
    "tar": Workload(
        {
            "Headrace": Contestant("images.tar", _headrace_tar),
            "webdataset": Contestant("images.tar", _webdataset),
        },
        [Target("Headrace", "webdataset", 3)],
        _rows_in,
        _check,
        files=_files,
    ),
}
