"""What each stage does with the epoch: when elements repeat, and how to make an order do so."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from headrace import _map_datasets as maps
from headrace import _native, _rare_maps
from headrace._built_in import BuiltInMapDataset, Stepping
from headrace._dataset import MapDataset
from headrace._lowering import Lowering

T = TypeVar("T")

# These choose other places of their parents in each epoch.
_REORDERING = (maps.ShuffleMapDataset, maps.MixedMapDataset, _rare_maps.WindowShuffleMapDataset)

# These read the same places in each epoch, from the same epoch of their parents.
_STEADY = (
    Stepping,
    maps.BatchMapDataset,
    maps.ConcatenateMapDataset,
    maps.SliceMapDataset,
    maps.SourceMapDataset,
    _rare_maps.FlatMapMapDataset,
    _rare_maps.SkipErrorsMapDataset,
    _rare_maps.ZipMapDataset,
)


class _Rewinding(BuiltInMapDataset[T]):
    """Goes back to the parent's first epoch after each `epochs`."""

    def __init__(self, parent: MapDataset[T], epochs: int) -> None:
        super().__init__(parent)
        self._epochs = epochs

    def _lower(self, lowering: Lowering) -> _native.Plan:
        period = self._epochs * len(self)
        return lowering.plan(self._parent).slice(period, 0, 1, period, True)


class _Reordering(BuiltInMapDataset[T]):
    """Rewinds the parent's own stage after each `epochs`, while those before it move on."""

    def __init__(self, parent: MapDataset[T], epochs: int, parent_epochs: int) -> None:
        super().__init__(parent)
        self._period = epochs * len(parent)
        self._strides = [parent_epochs * len(each) for each in parent.parents]

    def _lower(self, lowering: Lowering) -> _native.Plan:
        return _native.periodic(lowering.plan(self._parent), self._period, self._strides)


def _stays_in_epoch(dataset: maps.ReindexMapDataset[Any]) -> bool:
    if dataset._runs_user_code() or len(dataset) == 0:
        return False
    indices = dataset._indices
    bounds = np.asarray([indices[0], indices[-1]] if isinstance(indices, range) else indices)
    return bool(0 <= bounds.min() <= bounds.max() < dataset._parent_length)


def _parent_epochs(dataset: Any, epochs: int) -> int | None:
    """How many epochs of its parents the dataset's first `epochs` read. None if that is unknown."""
    if not dataset._is_built_in():
        return None
    if isinstance(dataset, maps.RepeatMapDataset):
        return None if dataset._epochs is None else epochs * dataset._epochs
    if isinstance(dataset, maps.MixedMapDataset):
        # Rounding may take a few more elements of a parent than its share.
        return epochs + len(dataset.parents)
    if isinstance(dataset, maps.ReindexMapDataset):
        return epochs if _stays_in_epoch(dataset) else None
    is_steady = isinstance(dataset, _STEADY) or getattr(dataset, "_keeps_epochs", False)
    return epochs if is_steady or isinstance(dataset, _REORDERING) else None


def period_of(dataset: Any) -> int:
    """After how many positions its elements repeat; zero if they may never."""
    if not dataset._is_built_in():
        return 0
    if not dataset.parents or getattr(dataset, "_wrap_around", False):
        return len(dataset)
    match dataset:
        case Stepping():
            start, steps = dataset._chain()
            return period_of(start) if all(s.method in ("map", "filter") for s in steps) else 0
        case maps.ShuffleMapDataset():
            return math.lcm(len(dataset) * 2**32, period_of(dataset._parent))
        case maps.RepeatMapDataset():
            return period_of(dataset._parent) if dataset._reseed else dataset._parent_length
        case maps.MixedMapDataset():
            common = math.gcd(*dataset._shares)
            shares = [share // common for share in dataset._shares]
            return sum(shares) * _rounds(dataset.parents, shares)
        case _Rewinding():
            return dataset._epochs * len(dataset)
        case _Reordering():
            return dataset._period * _rounds(dataset._parent.parents, dataset._strides)
    if getattr(dataset, "_is_cache", False):
        return period_of(dataset._parent)
    lengths = [len(parent) for parent in dataset.parents]
    if getattr(dataset, "_is_periodic", False):
        return len(dataset) * _rounds([periodic(dataset._parent)], lengths)
    # Only these two count the epochs of an endless parent exactly.
    is_exact = isinstance(dataset, maps.SliceMapDataset | maps.BatchMapDataset)
    if any(map(maps.is_endless, lengths)) and not is_exact:
        return 0
    if isinstance(dataset, _REORDERING) or _parent_epochs(dataset, 1) is None:
        return 0
    return len(dataset) * _rounds(dataset.parents, lengths)


def _rounds(parents: Sequence[Any], strides: Sequence[int]) -> int:
    """After how many rounds, each of which moves every parent by its stride, they all repeat."""
    moving = [(parent, n) for parent, n in zip(parents, strides, strict=True) if n]
    return math.lcm(*(math.lcm(period_of(parent), n) // n for parent, n in moving))


def is_alike_in_every_epoch(dataset: Any) -> bool:
    period = period_of(dataset)
    return len(dataset) == 0 or (period > 0 and len(dataset) % period == 0)


def first_to_vary(dataset: Any) -> Any:
    """The stage that makes the dataset's elements depend on the epoch, or None."""
    if is_alike_in_every_epoch(dataset):
        return None
    while dataset._is_built_in():
        finite = [parent for parent in dataset.parents if not maps.is_endless(len(parent))]
        varying = [parent for parent in finite if not is_alike_in_every_epoch(parent)]
        if not varying:
            break
        dataset = varying[0]
    return dataset


def periodic(dataset: MapDataset[T], epochs: int = 1) -> MapDataset[T]:
    """The same first `epochs`, and after them the same records in the same order, over and over.

    Where it is unknown what a stage does with the epoch, that stage and all before it start again.
    """
    if getattr(dataset, "_is_periodic", False):
        return dataset
    parent_epochs = _parent_epochs(dataset, epochs)
    if parent_epochs is None or any(
        maps.is_too_long(parent_epochs * len(p)) for p in dataset.parents
    ):
        return _Rewinding(dataset, epochs)
    if not dataset.parents:
        return dataset
    clone = copy.copy(dataset)
    clone._parents = tuple(periodic(parent, parent_epochs) for parent in dataset.parents)
    return _Reordering(clone, epochs, parent_epochs) if isinstance(clone, _REORDERING) else clone
