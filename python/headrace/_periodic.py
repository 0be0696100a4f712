"""Makes a dataset repeat the order of its first epoch, while its random maps see every epoch."""

from __future__ import annotations

import copy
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
    return epochs if isinstance(dataset, (*_REORDERING, *_STEADY)) else None


def periodic(dataset: MapDataset[T], epochs: int = 1) -> MapDataset[T]:
    """The same first `epochs`, and after them the same records in the same order, over and over.

    Where it is unknown what a stage does with the epoch, that stage and all before it start again.
    """
    if getattr(dataset, "_is_periodic", False):
        return dataset
    parent_epochs = _parent_epochs(dataset, epochs)
    if parent_epochs is None or any(
        maps.is_endless(parent_epochs * len(p)) for p in dataset.parents
    ):
        return _Rewinding(dataset, epochs)
    if not dataset.parents:
        return dataset
    clone = copy.copy(dataset)
    clone._parents = tuple(periodic(parent, parent_epochs) for parent in dataset.parents)
    return _Reordering(clone, epochs, parent_epochs) if isinstance(clone, _REORDERING) else clone
