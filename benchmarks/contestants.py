"""Each library's pipelines, as its own guide says they are fastest.

A contestant imports its library, and returns a function that builds the pipeline and starts to
iterate it. Pipelines repeat without end, in batches that divide an epoch evenly or run across it.
"""

import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from workload import Start

SMALL_BATCH = 256


CORES = len(os.sched_getaffinity(0))


def _tuned(grain: Any, dataset: Any, workers: int = CORES) -> Any:
    options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=4)
    return dataset.to_iter_dataset(grain.ReadOptions(0, 0)).mp_prefetch(options)


def _shuffled(grain: Any, source: Any) -> Any:
    return grain.MapDataset.source(source).shuffle(seed=42).repeat()


def headrace_small(paths: list[str], threads: int | None = None) -> Start:
    import headrace as grain
    from headrace import ops

    def start() -> Iterator[Any]:
        is_tfrecord = "tfrecord" in paths[0]
        kind = (
            grain.sources.TFRecordDataSource if is_tfrecord else grain.sources.ArrayRecordDataSource
        )
        ds = (
            _shuffled(grain, kind(paths))
            .map(ops.ParseExample({"image": ops.Feature(bytes), "label": ops.Feature("int64")}))
            .map(ops.DecodeRaw("image", "uint8", (28, 28)))
            .map(ops.Scale("image", 1 / 255))
            .batch(SMALL_BATCH)
        )
        return iter(ds.with_resources(threads=threads) if threads else ds)

    return start


def grain_small(paths: list[str], tuned: bool) -> Start:
    import grain

    from example_message import parse_small

    def start() -> Iterator[Any]:
        ds = _shuffled(grain, grain.sources.ArrayRecordDataSource(paths))
        ds = ds.map(parse_small).batch(SMALL_BATCH)
        return iter(_tuned(grain, ds) if tuned else ds)

    return start


def tf_data_small(paths: list[str], parallel_reads: bool) -> Start:
    import tensorflow as tf

    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(records: Any) -> Any:
        batch = tf.io.parse_example(records, features)
        pixels = tf.reshape(tf.io.decode_raw(batch["image"], tf.uint8), (-1, 28, 28))
        return {"image": tf.cast(pixels, tf.float32) * (1 / 255), "label": batch["label"]}

    def start() -> Iterator[Any]:
        # The guide advises parallel reads, but one reader is faster for records this small.
        readers = tf.data.AUTOTUNE if parallel_reads else None
        ds = tf.data.TFRecordDataset(paths, num_parallel_reads=readers)
        ds = ds.shuffle(10_000).repeat().batch(SMALL_BATCH)
        return iter(ds.map(parse, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE))

    return start


def to_image(record: bytes) -> np.ndarray:
    return np.frombuffer(record, np.uint8).reshape(28, 28).astype(np.float32) / 255


def unchanged(paths: list[str], library: str, tuned: bool = False) -> Start:
    grain: Any = __import__(library)

    def start() -> Iterator[Any]:
        ds = _shuffled(grain, grain.sources.ArrayRecordDataSource(paths)).map(to_image).batch(32)
        return iter(_tuned(grain, ds) if tuned else ds)

    return start


def loader(paths: list[str], library: str, tuned: bool = False) -> Start:
    grain: Any = __import__(library)

    class ToImage(grain.transforms.Map):  # type: ignore[misc]
        map = staticmethod(to_image)

    def start() -> Iterator[Any]:
        source = grain.sources.ArrayRecordDataSource(paths)
        tuning = {
            "worker_count": CORES,
            "worker_buffer_size": 4,
            "read_options": grain.ReadOptions(0, 0),
        }
        return iter(
            grain.DataLoader(
                data_source=source,
                sampler=grain.samplers.IndexSampler(len(source), shuffle=True, seed=42),
                operations=[ToImage(), grain.transforms.Batch(32)],
                **(tuning if tuned else {}),
            )
        )

    return start


def hold_the_gil(record: bytes) -> np.ndarray:
    deadline = time.thread_time() + 0.001
    while time.thread_time() < deadline:
        sum(range(200))
    return to_image(record)


def gil_bound(paths: list[str], library: str, distribute: bool = False) -> Start:
    grain: Any = __import__(library)

    def start() -> Iterator[Any]:
        ds = (
            _shuffled(grain, grain.sources.ArrayRecordDataSource(paths)).map(hold_the_gil).batch(32)
        )
        return iter(ds.distribute(processes=2) if distribute else _tuned(grain, ds, workers=2))

    return start


class WaitingSource:
    """Waits 5 ms for each record, as a remote store would."""

    def __len__(self) -> int:
        return 60_000

    def __getitem__(self, index: int) -> int:
        time.sleep(0.005)
        return index


def waiting(paths: list[str], library: str, threads: int = 16, workers: int = 0) -> Start:
    grain: Any = __import__(library)

    def start() -> Iterator[Any]:
        ds = _shuffled(grain, WaitingSource()).to_iter_dataset(grain.ReadOptions(threads)).batch(32)
        return iter(ds.mp_prefetch(grain.MultiprocessingOptions(workers, per_worker_buffer_size=4)))

    return start


def headrace_large(paths: list[str]) -> Start:
    import headrace as grain

    def start() -> Iterator[Any]:
        ds = _shuffled(grain, grain.sources.ArrayRecordDataSource(paths))
        return iter(ds.map(grain.ops.DecodeRaw(None, "uint8")).batch(2))

    return start


def to_bytes_array(record: bytes) -> np.ndarray:
    return np.frombuffer(record, np.uint8)


def grain_large(paths: list[str]) -> Start:
    import grain

    def start() -> Iterator[Any]:
        ds = _shuffled(grain, grain.sources.ArrayRecordDataSource(paths))
        return iter(_tuned(grain, ds.map(to_bytes_array).batch(2)))

    return start
