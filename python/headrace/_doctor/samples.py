"""Stand-ins that repeat a sample of a dataset from memory, to tell what the rest costs."""

import collections
import contextlib
import math
import os
import pickle
import sys
import time
from collections.abc import Callable, Collection
from typing import Any

import cloudpickle
import numpy as np

from headrace import _periodic
from headrace._dataset import MapDataset
from headrace._doctor import graph
from headrace._map_datasets import ShuffleMapDataset, is_endless
from headrace.sources._records import RecordDataSource

_MOST_ELEMENTS = 4096
_MOST_CACHED = 1 << 16
_MOST_BYTES = 128 << 20
_INDEX_BYTES = 48  # What a cache takes for each record, beside its content.

# Takes a dataset and the seconds for sampling it. Gives the stand-in, and the sample's elements.
Sampler = Callable[[Any, float], tuple[Any, list[Any]]]


def _size_of(element: Any) -> int:
    if isinstance(element, dict | list | tuple):
        return sum(map(_size_of, element.values() if isinstance(element, dict) else element))
    return element.nbytes if isinstance(element, np.ndarray) else sys.getsizeof(element)


def _first_elements(ds: Any, seconds: float) -> list[Any]:
    elements: list[Any] = []
    size, end = 0, time.perf_counter() + seconds
    stream = ds.to_iter_dataset(allow_nones=True) if isinstance(ds, MapDataset) else ds
    with contextlib.closing(iter(stream.with_resources())) as iterator:
        for element in iterator:
            elements.append(element)
            size += _size_of(element)
            if size > _MOST_BYTES or len(elements) == _MOST_ELEMENTS or time.perf_counter() > end:
                break
    return elements


def _spread_over(ds: Any) -> Any:
    """The first records of a dataset may be unlike the rest."""
    stride = 1 if is_endless(len(ds)) else max(1, len(ds) // _MOST_ELEMENTS)
    return ds[: stride * _MOST_ELEMENTS : stride]


def _as_long_as(ds: Any, sample: Any) -> Any:
    if not isinstance(ds, MapDataset):
        return sample.repeat().to_iter_dataset()
    return sample.repeat() if is_endless(len(ds)) else sample.repeat()[: len(ds)]


def _reads_local_files(ds: Any) -> bool:
    source = getattr(ds, "_source", None)
    is_ours = isinstance(source, RecordDataSource) and source._is_built_in()
    return is_ours and all(map(os.path.exists, ds.paths[:1]))


def fetched(source: Any, seconds: float) -> tuple[Any, list[Any]]:
    """Local files are read again, from the page cache. Other records are kept as pickles."""
    some = _spread_over(source) if isinstance(source, MapDataset) else source
    elements = _first_elements(some, seconds)
    if _reads_local_files(source):
        return _as_long_as(source, some[: len(elements)]), elements
    return _as_long_as(source, _pickled(elements)), elements


def _pickled(elements: list[Any], copies: int = 1) -> MapDataset[Any]:
    """Later stages may change an element in place, so each read makes its own."""
    return MapDataset.source(list(map(cloudpickle.dumps, elements)) * copies).map(pickle.loads)


def _fill(cache: MapDataset[Any]) -> None:
    with contextlib.closing(iter(cache.to_iter_dataset())) as filling:
        collections.deque(filling, 0)
        if any(any(s.counts.get("not kept", {}).values()) for s in filling.stats().stages):
            raise ValueError("a cache cannot keep these elements")


def cached(ds: Any, seconds: float) -> tuple[Any, list[Any]]:
    """From a real `cache` of the doctor's own."""
    elements = _first_elements(_spread_over(ds), seconds)
    # A few records would stay in the processor's caches, as the real ones do not.
    records = min(_records_in(ds), _MOST_CACHED)
    copies = min(records / len(elements), _MOST_BYTES / max(1, _size_of(elements)))
    cache: Any = _pickled(elements, max(1, int(copies))).cache()
    cache._is_sample = True  # `graph.isolated` leaves it in.
    # An iterator that starts on a complete cache runs no Python; the user's starts on an empty one.
    runs_python = any(node._runs_user_code() for node in graph.nodes_of(ds))
    _fill(_pickled(elements[:16]).cache() if runs_python else cache)
    is_shuffled = any(isinstance(node, ShuffleMapDataset) for node in graph.nodes_of(ds))
    return _as_long_as(ds, cache.shuffle(0) if is_shuffled else cache), elements


def replaced(ds: Any, cuts: Collection[Any], sampler: Sampler, seconds: float) -> tuple[Any, float]:
    """The pipeline with a stand-in for each of `cuts`, and the bytes of an epoch of those."""
    stand_ins, size = {}, 0.0
    for cut in cuts:
        stand_ins[id(cut)], elements = sampler(graph.isolated(cut), seconds / len(cuts))
        each = sum(map(_size_of, elements)) / max(1, len(elements)) + _INDEX_BYTES
        size += each * _records_in(cut)
    return graph.rebuilt(ds, lambda node, clone: stand_ins.get(id(node), clone)), size


def _records_in(ds: Any) -> float:
    """The distinct ones, however often they are repeated and shuffled."""
    if not isinstance(ds, MapDataset):
        return math.inf
    if not is_endless(len(ds)) and _periodic.is_alike_in_every_epoch(ds):
        return _periodic.period_of(ds)
    return sum(map(_records_in, ds.parents)) or math.inf
