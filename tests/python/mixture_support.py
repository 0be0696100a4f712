"""Mixtures whose elements tell their source and place, and stages that hold them back."""

import collections
import functools
import itertools

import numpy as np

import headrace
from headrace import experimental

APART = 10**15  # Source i counts up from i * APART + 1.
NAMES = "abcd"


def source(name, length=APART - 1, lib=headrace):
    start = NAMES.index(name) * APART + 1
    return lib.MapDataset.range(start, start + length)


def mixture(weights, changes=None, names=None):
    sources = {name: source(name).to_iter_dataset() for name in names or weights}
    return headrace.IterDataset.mix(sources, weights, changes=changes)


def by_source(numbers):
    found = collections.defaultdict(list)
    for number in numbers:
        found[NAMES[number // APART]].append(int(number % APART))
    return found


def take(iterator, count):
    return list(itertools.islice(iterator, count))


def as_document(number):
    return {"x": np.full(number * 7 % 5 + 1, number)}


HOLDERS = {
    "first fit": functools.partial(
        experimental.FirstFitPackIterDataset, length_struct={"x": 8}, num_packing_bins=3
    ),
    "best fit": functools.partial(
        experimental.BestFitPackIterDataset, length_struct={"x": 8}, num_packing_bins=3
    ),
    "concat": functools.partial(experimental.ConcatThenSplitIterDataset, length_struct={"x": 8}),
    "window": functools.partial(experimental.WindowShuffleIterDataset, window_size=6, seed=1),
    "buckets": lambda ds: ds.bucket_by_length("x", [2, 5], [3, 2], patience=20),
}


def tokens_of(rows):
    tokens = np.concatenate([row["x"].ravel() for row in rows])
    return collections.Counter(tokens[tokens > 0].tolist())
