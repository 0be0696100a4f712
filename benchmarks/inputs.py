"""The benchmarks' files, made once from Debian's Fashion-MNIST."""

import gzip
import pathlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

FOLDER = pathlib.Path(__file__).parents[1] / "build" / "bench"
SHARDS = 4
LARGE_RECORDS = 128
LARGE_RECORD_BYTES = 8 << 20


def fashion_mnist() -> tuple[np.ndarray, np.ndarray]:
    def load(name: str, header: int) -> np.ndarray:
        packed = pathlib.Path("/usr/share/datasets/fashion-mnist", name).read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    images = load("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    return images, load("train-labels-idx1-ubyte.gz", 8)


def _examples(copies: int) -> Iterator[bytes]:
    from headrace import records

    images, labels = fashion_mnist()
    for _ in range(copies):
        for image, label in zip(images, labels, strict=True):
            yield records.encode_example({"image": image.tobytes(), "label": label})


def _raw_images() -> Iterator[bytes]:
    return (image.tobytes() for image in fashion_mnist()[0])


def large_records() -> Iterator[bytes]:
    pixels = fashion_mnist()[0].reshape(-1)
    for i in range(LARGE_RECORDS):
        yield pixels[i * 250_000 :][:LARGE_RECORD_BYTES].tobytes()


_CONTENTS: dict[str, Callable[[], Iterator[bytes]]] = {
    "examples.array_record": lambda: _examples(1),
    "examples-x10.array_record": lambda: _examples(10),
    "examples.tfrecord": lambda: _examples(1),
    "examples-x10.tfrecord": lambda: _examples(10),
    "raw.array_record": _raw_images,
    "large.array_record": large_records,
}


def paths(name: str) -> list[str]:
    return [str(FOLDER / f"{name}-{shard:05d}-of-{SHARDS:05d}") for shard in range(SHARDS)]


def prepare(name: str, contents: Callable[[], Iterator[bytes]] | None = None) -> list[str]:
    """Writes the shards if they are missing. ArrayRecords are array-record's own work."""
    done = FOLDER / f"{name}.done"
    if done.exists():
        return paths(name)
    from array_record.python.array_record_module import ArrayRecordWriter

    from headrace import records

    print(f"Writing {name}", flush=True)
    FOLDER.mkdir(parents=True, exist_ok=True)
    writers: list[Any] = [
        records.TFRecordWriter(path)
        if "tfrecord" in name
        else ArrayRecordWriter(path, "group_size:1,zstd:3")
        for path in paths(name)
    ]
    for number, record in enumerate((contents or _CONTENTS[name])()):
        writers[number % SHARDS].write(record)
    for writer in writers:
        writer.close()
    done.touch()
    return paths(name)
