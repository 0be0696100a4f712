"""Pipelines on the data service, its peers, and the trainers that are simulated."""

import functools
import itertools
import socket
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import service_servers as servers
from workload import Start

Shape = tuple[int, ...]

_ENDLESS = 1 << 50
_REPORT_SECONDS = 1
_WINDOW = "192MiB"  # Full within the warm-up. Fresh pages would add to one job's cost as to four's.

WAIT_SECONDS = 0.01
WAITING_BATCH = 4
STEP_SECONDS = 0.008

HOSTS = 4
ROWS = 8
BOUNDARIES = (256, 512, 1024, 2048, 4096, 8192)
SECONDS_PER_TOKEN = 2e-6

_simulated_seconds = 0.0


def _numbered(image: Any, index: Any) -> dict[str, Any]:
    return {"index": index, "image": image}


def headrace_transport(_: list[str], shape: Shape) -> Start:
    import headrace as grain

    address, batch = servers.start_headrace(), functools.partial(_numbered, servers.pixels(shape))
    return lambda: iter(grain.MapDataset.range(_ENDLESS).map(batch).distribute(address))


def tf_data_transport(_: list[str], shape: Shape) -> Start:
    import tensorflow as tf

    address, image = servers.start_peer("tf.data"), tf.constant(servers.pixels(shape))
    service = tf.data.experimental.service

    def start() -> Iterator[Any]:
        ds = tf.data.Dataset.range(_ENDLESS).map(lambda index: _numbered(image, index))
        ds = ds.apply(service.distribute(service.ShardingPolicy.OFF, address, compression=None))
        return iter(ds.prefetch(tf.data.AUTOTUNE))

    return start


def bare_tcp(_: list[str], shape: Shape) -> Start:
    """The limit: one buffer is filled again and again."""
    host, port = servers.start_peer("tcp", *shape).split(":")

    def start() -> Iterator[Any]:
        buffer = np.empty(8 + int(np.prod(shape)), np.uint8)
        index, image = buffer[:8].view("<i8"), buffer[8:].reshape(shape)
        with socket.create_connection((host, int(port))) as connection:
            while connection.recv_into(buffer.data, 0, socket.MSG_WAITALL) == buffer.size:
                yield _numbered(image, index[0])

    return start


def _after_waiting(number: int) -> int:
    time.sleep(WAIT_SECONDS)
    return number


def waiting(_: list[str], workers: int) -> Start:
    """A worker has one thread, and so stands for a machine whose cores are all busy."""
    import headrace as grain

    address = servers.start_headrace(workers)
    ds: Any = grain.MapDataset.range(_ENDLESS).map(_after_waiting).batch(WAITING_BATCH)
    batches = iter(ds.to_iter_dataset(grain.ReadOptions(num_threads=1)).distribute(address))
    first = batches.get_state()
    next(batches)
    # With its next report each worker starts a new spare process, here all on the same cores.
    time.sleep(_REPORT_SECONDS)
    servers.await_rest()

    def start() -> Iterator[Any]:
        batches.set_state(first)
        return batches

    return start


def training(paths: list[str], workers: int) -> Start:
    """With no workers, the batches cost nothing."""
    free = (np.arange(first, first + WAITING_BATCH) for first in itertools.count(0, WAITING_BATCH))
    batches = waiting(paths, workers) if workers else lambda: free

    def start() -> Iterator[Any]:
        for batch in batches():
            time.sleep(STEP_SECONDS)
            yield batch

    return start


def photographs(paths: list[str], is_augmented: bool) -> Any:
    """The `images` workload, less the normalisation, which is best left to the trainer."""
    import headrace as grain
    from headrace import ops

    ds: Any = (
        grain.MapDataset.source(grain.sources.ArrayRecordDataSource(paths))
        .seed(42)
        .shuffle()
        .repeat()
        .map(ops.ParseExample({"image": ops.Feature(bytes), "label": ops.Feature("int64")}))
        .map(ops.DecodeImage("image"))
        .random_map(ops.RandomResizedCrop("image", 224))
        .random_map(ops.RandomFlip("image"))
    )
    return (
        ds.random_map(ops.RandAugment("image", interpolation="bilinear")) if is_augmented else ds
    ).batch(64)


def sharing(paths: list[str], is_augmented: bool, jobs: int, share: str | None) -> Start:
    """An element has a batch for each job."""
    address = servers.start_headrace(1, "--window", _WINDOW)
    ds = photographs(paths, is_augmented).distribute(address, share=share)
    return lambda: zip(*(iter(ds) for _ in range(jobs)), strict=True)


def simulated_seconds() -> float:
    return _simulated_seconds


def bucketed(paths: list[str], is_coordinated: bool) -> Start:
    """An element has a batch for each host. The step lasts as long as the largest takes."""
    import headrace as grain
    from headrace import ops

    address = servers.start_headrace()
    documents: Any = (
        grain.MapDataset.source(grain.sources.ArrayRecordDataSource(paths))
        .shuffle(seed=42)
        .repeat()
        .map(ops.ParseExample({"tokens": ops.Feature("int64", (None,))}))
    )

    def batches_of(ds: Any, consumers: int) -> Any:
        sizes = [ROWS] * len(BOUNDARIES)
        return ds.to_iter_dataset().bucket_by_length(
            "tokens", BOUNDARIES, sizes, consumers=consumers, pad_value=-1
        )

    def of_host(host: int) -> Any:
        if not is_coordinated:
            return batches_of(documents[host::HOSTS], 1).distribute(address)
        shard = grain.sharding.ShardOptions(host, HOSTS)
        return batches_of(documents, HOSTS).distribute(address, shard_options=shard)

    def start() -> Iterator[Any]:
        global _simulated_seconds
        for step in zip(*map(of_host, range(HOSTS)), strict=True):
            _simulated_seconds += SECONDS_PER_TOKEN * max(batch["tokens"].size for batch in step)
            yield step

    return start
