"""Grain's rule of thumb for sizing workers and buffers."""

import dataclasses
import itertools
import math
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace._dataset import IterDataset
from headrace._iter_datasets import PrefetchIterDataset
from headrace._options import MultiprocessingOptions, ReadOptions


@dataclasses.dataclass(slots=True)
class PerformanceConfig:
    """Options for `mp_prefetch` and for `to_iter_dataset`."""

    multiprocessing_options: MultiprocessingOptions | None = None
    read_options: ReadOptions | None = None


def pick_performance_config(
    ds: IterDataset[Any],
    *,
    ram_budget_mb: int | None,
    max_workers: int | None,
    max_buffer_size: int | None,
    samples_to_check: int = 5,
) -> PerformanceConfig:
    """As many workers, and as long a buffer, as the budget holds elements.

    The numbers are Grain's, since the order of `mp_prefetch` depends on the number of workers.

    Args:
        ds: The pipeline, whose first elements are measured.
        ram_budget_mb: None for no limit.
        max_workers: None for the number of CPUs.
        max_buffer_size: None for 1,000.
        samples_to_check: How many elements to measure. With fewer at hand, the maxima apply.
    """

    def fitting(datasets: Sequence[Any], most: int) -> int:
        if ram_budget_mb is None:
            return most
        megabytes = _mean_bytes(datasets, samples_to_check) / 2**20 * len(datasets)
        return min(most, int(ram_budget_mb / megabytes)) if megabytes else most

    workers = fitting([ds], (os.cpu_count() or 1) if max_workers is None else max_workers)
    buffer = fitting(list(_buffered(ds)), 1000 if max_buffer_size is None else max_buffer_size)
    return PerformanceConfig(
        MultiprocessingOptions(num_workers=workers), ReadOptions(prefetch_buffer_size=buffer)
    )


def _buffered(ds: Any) -> Iterator[Any]:
    """The MapDatasets that `to_iter_dataset` reads ahead."""
    if isinstance(ds, PrefetchIterDataset):
        yield ds._parent
    else:
        for parent in ds.parents:
            yield from _buffered(parent)


def _mean_bytes(datasets: Sequence[Any], samples: int) -> float:
    """Zero if there are too few samples."""
    each = math.ceil(samples / max(1, len(datasets)))
    sizes = [_bytes_in(element) for ds in datasets for element in itertools.islice(ds, each)]
    return sum(sizes) / len(sizes) if len(sizes) >= max(1, samples) else 0


def _bytes_in(element: Any) -> int:
    if isinstance(element, dict | list | tuple):
        return sum(map(_bytes_in, element.values() if isinstance(element, dict) else element))
    return element.nbytes if isinstance(element, np.ndarray) else sys.getsizeof(element)
