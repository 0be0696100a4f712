"""Stand-ins that repeat a sample of a dataset from memory, to tell what the rest costs."""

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

from headrace._dataset import MapDataset
from headrace._doctor import graph
from headrace._lowering import ancestry
from headrace._map_datasets import is_endless
from headrace.sources._records import RecordDataSource

_MOST_ELEMENTS = 4096
_MOST_BYTES = 128 << 20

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
    # Later stages may change an element in place, so each read makes its own.
    pickles = MapDataset.source(list(map(cloudpickle.dumps, elements)))
    return _as_long_as(source, pickles.map(pickle.loads)), elements


def cached(ds: Any, seconds: float) -> tuple[Any, list[Any]]:
    """From a real `cache`."""
    some = _spread_over(ds).cache()
    elements = _first_elements(some, seconds)
    return _as_long_as(ds, some[: len(elements)]), elements


def replaced(ds: Any, cuts: Collection[Any], sampler: Sampler, seconds: float) -> tuple[Any, float]:
    """The pipeline with a stand-in for each of `cuts`, and the bytes of an epoch of those."""
    stand_ins, size = {}, 0.0
    for cut in cuts:
        stand_ins[id(cut)], elements = sampler(graph.isolated(cut), seconds / len(cuts))
        size += sum(map(_size_of, elements)) / max(1, len(elements)) * _records_in(cut)
    return graph.rebuilt(ds, lambda node, clone: stand_ins.get(id(node), clone)), size


def _records_in(ds: Any) -> float:
    lengths = (len(node) for node in ancestry(ds) if isinstance(ds, MapDataset))
    return next((length for length in lengths if not is_endless(length)), math.inf)
