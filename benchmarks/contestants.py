"""Each library's pipelines, as its own guide says they are fastest.

A contestant imports its library, and returns a function that builds the pipeline and starts to
iterate it. Pipelines repeat without end, in batches that divide an epoch evenly or run across it.
"""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Start = Callable[[], Iterator[Any]]

SMALL_BATCH = 256


def _tuned(grain: Any, dataset: Any) -> Any:
    workers = grain.MultiprocessingOptions(len(os.sched_getaffinity(0)), per_worker_buffer_size=4)
    return dataset.to_iter_dataset(grain.ReadOptions(0, 0)).mp_prefetch(workers)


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


def tf_data_small(paths: list[str]) -> Start:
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
        # Reading the files in parallel is slower for records this small.
        ds = tf.data.TFRecordDataset(paths).shuffle(10_000).repeat().batch(SMALL_BATCH)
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
