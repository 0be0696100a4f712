"""Parts of a dataset that hold each element once: splits, and the batches of several hosts."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from headrace import _apportion, _native
from headrace._built_in import BuiltInMapDataset, positive
from headrace._dataset import MapDataset
from headrace._lowering import Lowering, ancestry
from headrace._map_datasets import INFINITE, is_endless
from headrace._periodic import periodic
from headrace._slicing import block_of
from headrace.sharding import ShardOptions

T = TypeVar("T")


class _PartMapDataset(BuiltInMapDataset[T]):
    """Its members are indices into the parent as it is now, so that cannot be cut."""

    def __init__(self, parent: MapDataset[Any], members: range | np.ndarray) -> None:
        super().__init__(parent)
        self._parent_length = len(parent)
        self._members = members

    def __len__(self) -> int:
        return len(self._members)

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        self._members = self._members[block_of(len(self), sl)]


class SplitMapDataset(_PartMapDataset[T]):
    """The members are a range of the seed's order, or else a table of indices."""

    _is_periodic = True

    def __init__(self, parent: MapDataset[T], members: range | np.ndarray, seed: int) -> None:
        super().__init__(parent, members)
        self._seed = seed

    def _lower(self, lowering: Lowering) -> _native.Plan:
        plan, length = lowering.plan(periodic(self._parent)), self._parent_length
        if not isinstance(self._members, range):
            return plan.lookup(length, np.ascontiguousarray(self._members))
        plan = _native.split_order(plan, length, self._seed)
        return plan.slice(length, self._members.start, 1, len(self), False)


class ShardedBatchMapDataset(_PartMapDataset[tuple[Any, np.ndarray]]):
    """The members are a range of steps."""

    def __init__(self, parent: MapDataset[Any], size: int, shard: ShardOptions) -> None:
        length, stride = len(parent), size * shard.shard_count
        self._steps = length // stride if is_endless(length) else -(-length // stride)
        super().__init__(parent, range(self._steps))
        self._size = size
        self._shard = shard

    def _lower(self, lowering: Lowering) -> _native.Plan:
        size, steps, shard = self._size, self._steps, self._shard
        plan = lowering.plan(self._parent)
        share, masks = _native.host_share(
            plan, self._parent_length, size, steps, shard.shard_index, shard.shard_count
        )
        batches = share.batch(steps * size, size, steps, lowering.collator(None, plan.is_native))
        pairs = _native.zip([batches, masks])
        if len(self) == steps:
            return pairs
        return pairs.slice(steps, self._members[0] if len(self) else 0, 1, len(self), False)


def _labels_of(ds: MapDataset[Any], **selectors: Any) -> list[np.ndarray | None]:
    """For each selector, a number for each element's label. Reads the dataset once at most."""
    labels: dict[str, Any] = {}
    readers = {}
    for name, selector in selectors.items():
        if isinstance(selector, str) or callable(selector):
            readers[name] = operator.itemgetter(selector) if isinstance(selector, str) else selector
            labels[name] = _apportion.Labels()
        elif selector is not None:
            if not hasattr(selector, "__len__"):
                raise TypeError(
                    f"{name} must be a sequence of labels, a field's name or a function of the "
                    f"element, not {selector!r}."
                )
            labels[name] = _apportion.Labels(selector)
            if len(labels[name]) != len(ds):
                raise ValueError(f"{name} has {len(labels[name])} labels for {len(ds)} elements.")
    if readers:
        for element in ds.to_iter_dataset(allow_nones=True):
            for name, read in readers.items():
                labels[name].append(None if element is None else read(element))
    return [labels[name].numbers() if name in labels else None for name in selectors]


def split(
    ds: MapDataset[T], fractions: Sequence[float], seed: int, stratify: Any, groups: Any
) -> list[MapDataset[T]]:
    length, weights, seed = len(ds), _apportion.weights_of(fractions), operator.index(seed)
    if not 0 <= seed < 2**32:
        raise ValueError(f"The seed must lie in [0, 2**32), got {seed}.")
    if is_endless(length):
        raise ValueError("Cannot split an endless dataset. Call `repeat` on the parts instead.")
    strata, families = _labels_of(ds, stratify=stratify, groups=groups)
    members: Sequence[range | np.ndarray]
    if families is not None:
        members = _apportion.by_groups(families, strata, weights, seed)
    elif strata is not None:
        members = _apportion.by_strata(strata, weights, seed)
    else:
        members = _apportion.ranges(length, weights)
    return [SplitMapDataset(ds, each, seed) for each in members]


def batch_sharded(
    ds: MapDataset[Any], batch_size: int, shard_options: ShardOptions
) -> MapDataset[tuple[Any, np.ndarray]]:
    batch_size = positive("batch_size", batch_size)
    if batch_size * shard_options.shard_count > INFINITE // 2:
        raise ValueError("The batches of all hosts together must hold fewer than 2**62 elements.")
    if any(getattr(node, "_drops_elements", False) for node in ancestry(ds)):
        raise ValueError(
            "`batch_sharded` cannot follow `filter`, a flat map or `skip_errors`: the hosts could "
            "not know how many steps to take."
        )
    return ShardedBatchMapDataset(ds, batch_size, shard_options)
