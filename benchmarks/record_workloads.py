"""The workloads on plain records: their contestants, what a right answer is, and the targets."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import contestants
import inputs
from workload import Contestant, Start, Target, Workload


def _entry(data: str, prepare: Callable[..., Start], **options: Any) -> Contestant:
    return Contestant(data, functools.partial(prepare, **options))


def _check_epoch(rows: Iterator[Any], expected: collections.Counter[Any], overlap: int = 0) -> None:
    """`overlap` records of the second epoch may come before the first has ended."""
    seen = collections.Counter(next(rows) for _ in range(expected.total() + overlap))
    if not expected <= seen <= expected + expected:
        raise AssertionError("The first epoch does not hold each record once")


def _check_small(batches: Iterator[Any], data: str) -> None:
    images, labels = inputs.fashion_mnist()
    scaled = (hash((image * np.float32(1 / 255)).tobytes()) for image in images)
    expected = collections.Counter(
        list(zip(scaled, labels.tolist(), strict=True)) * (10 if "x10" in data else 1)
    )
    rows = (
        (hash(image.tobytes()), int(label))
        for batch in batches
        for image, label in zip(np.asarray(batch["image"]), np.asarray(batch["label"]), strict=True)
    )
    _check_epoch(rows, expected)


def _check_unchanged(batches: Iterator[Any], data: str, overlap: int = 0) -> None:
    images = (contestants.to_image(image.tobytes()) for image in inputs.fashion_mnist()[0])
    rows = (hash(image.tobytes()) for batch in batches for image in batch)
    _check_epoch(rows, collections.Counter(hash(image.tobytes()) for image in images), overlap)


def _first_rows(batches: Iterator[Any]) -> list[Any]:
    """For the workloads in which an epoch would take minutes."""
    return [row for batch in itertools.islice(batches, 50) for row in batch]


def _check_some_images(batches: Iterator[Any], data: str) -> None:
    images = (contestants.to_image(image.tobytes()) for image in inputs.fashion_mnist()[0])
    known = collections.Counter(hash(image.tobytes()) for image in images)
    if not collections.Counter(hash(row.tobytes()) for row in _first_rows(batches)) <= known:
        raise AssertionError("An image is wrong, or repeated")


def _check_some_indices(batches: Iterator[Any], data: str) -> None:
    if len(set(rows := _first_rows(batches))) != len(rows):
        raise AssertionError("A record is repeated")


def _check_large(batches: Iterator[Any], data: str) -> None:
    rows = (hash(row.tobytes()) for batch in batches for row in batch)
    _check_epoch(rows, collections.Counter(map(hash, inputs.large_records())))


def _labels_in(batch: Any) -> int:
    return int(batch["label"].shape[0])


def _scaling(kind: str) -> Workload:
    return Workload(
        {
            "Headrace, 1 thread": _entry(f"examples.{kind}", contestants.headrace_small, threads=1),
            "Headrace, 2 threads": _entry(
                f"examples.{kind}", contestants.headrace_small, threads=2
            ),
            "Headrace, 2 threads, 10x records": _entry(
                f"examples-x10.{kind}", contestants.headrace_small, threads=2
            ),
        },
        [
            Target("Headrace, 2 threads", "Headrace, 1 thread", 1.8),
            Target("Headrace, 2 threads, 10x records", "Headrace, 2 threads", 0.9),
        ],
        _labels_in,
        _check_small,
    )


# A source that waits gains from as many threads as it is allowed, under either library.
_WAITING_SETUPS = {
    "": {},
    ", 64 threads": {"threads": 64},
    ", 2 workers of 32": {"threads": 32, "workers": 2},
}

WORKLOADS = {
    "small": Workload(
        {
            "Headrace": _entry("examples.array_record", contestants.headrace_small),
            "Grain": _entry("examples.array_record", contestants.grain_small, tuned=False),
            "Grain, tuned": _entry("examples.array_record", contestants.grain_small, tuned=True),
        },
        [Target("Headrace", "Grain, tuned", 20, in_less_memory=True)],
        _labels_in,
        _check_small,
        first_batch_seconds=0.1,
    ),
    "small-tfrecord": Workload(
        {
            "Headrace": _entry("examples.tfrecord", contestants.headrace_small),
            "tf.data, parallel reads": _entry(
                "examples.tfrecord", contestants.tf_data_small, parallel_reads=True
            ),
            "tf.data, one reader": _entry(
                "examples.tfrecord", contestants.tf_data_small, parallel_reads=False
            ),
        },
        [
            Target("Headrace", f"tf.data, {setup}", 5, in_less_memory=True)
            for setup in ("parallel reads", "one reader")
        ],
        _labels_in,
        _check_small,
        first_batch_seconds=0.1,
    ),
    "scaling": _scaling("array_record"),
    "scaling-tfrecord": _scaling("tfrecord"),
    "unchanged": Workload(
        {
            "Headrace": _entry("raw.array_record", contestants.unchanged, library="headrace"),
            "Grain": _entry("raw.array_record", contestants.unchanged, library="grain"),
            "Grain, tuned": _entry(
                "raw.array_record", contestants.unchanged, library="grain", tuned=True
            ),
        },
        [Target("Headrace", "Grain, tuned", 8)],
        len,
        _check_unchanged,
    ),
    "loader": Workload(
        {
            "Headrace": _entry("raw.array_record", contestants.loader, library="headrace"),
            "Headrace, Grain's tuning": _entry(
                "raw.array_record", contestants.loader, library="headrace", tuned=True
            ),
            "Grain, tuned": _entry(
                "raw.array_record", contestants.loader, library="grain", tuned=True
            ),
        },
        [Target(ours, "Grain, tuned", 1) for ours in ("Headrace", "Headrace, Grain's tuning")],
        len,
        functools.partial(_check_unchanged, overlap=32 * contestants.CORES),  # Each worker batches.
    ),
    "gil": Workload(
        {
            "Headrace, mp_prefetch": _entry(
                "raw.array_record", contestants.gil_bound, library="headrace"
            ),
            "Headrace, distribute": _entry(
                "raw.array_record", contestants.gil_bound, library="headrace", distribute=True
            ),
            "Grain, tuned": _entry("raw.array_record", contestants.gil_bound, library="grain"),
        },
        [Target(f"Headrace, {way}", "Grain, tuned", 1) for way in ("mp_prefetch", "distribute")],
        len,
        _check_some_images,
    ),
    "waiting": Workload(
        {
            f"{library.title()}{setup}": _entry(
                "raw.array_record", contestants.waiting, library=library, **options
            )
            for setup, options in _WAITING_SETUPS.items()
            for library in ("headrace", "grain")
        },
        [Target(f"Headrace{setup}", f"Grain{setup}", 1) for setup in _WAITING_SETUPS],
        len,
        _check_some_indices,
    ),
    "large": Workload(
        {
            "Headrace": _entry("large.array_record", contestants.headrace_large),
            "Grain, tuned": _entry("large.array_record", contestants.grain_large),
        },
        [Target("Headrace", "Grain, tuned", 1, in_less_memory=True)],
        len,
        _check_large,
    ),
}
