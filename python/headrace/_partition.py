"""Parts of a dataset that hold each element once: splits, folds and the batches of several hosts.

Also the resampling that balances classes, which reads its labels as they do.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from headrace import _apportion, _fitting, _native
from headrace._built_in import BuiltInMapDataset, positive, runs_user_code
from headrace._dataset import MapDataset
from headrace._lowering import Lowering, ancestry
from headrace._map_datasets import INFINITE, is_endless, is_too_long
from headrace._periodic import periodic
from headrace._slicing import block_of
from headrace.ops._record import Select
from headrace.sharding import ShardOptions

T = TypeVar("T")

_HOLE = object()  # The label of an element that a filter has dropped.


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
    """The members are a table of indices, or a range of the seed's order, taken as a circle."""

    _is_periodic = True

    def __init__(self, parent: MapDataset[T], members: range | np.ndarray, seed: int) -> None:
        super().__init__(parent, members)
        self._seed = seed

    def _lower(self, lowering: Lowering) -> _native.Plan:
        plan, length = lowering.plan(periodic(self._parent)), self._parent_length
        if not isinstance(self._members, range):
            return plan.lookup(length, np.ascontiguousarray(self._members))
        plan = _native.split_order(plan, length, self._seed, self._members.start % max(length, 1))
        return plan.slice(length, 0, 1, len(self), False)


class BalanceMapDataset(_PartMapDataset[T]):
    """The members are a range of each epoch's draw."""

    def __init__(
        self, parent: MapDataset[T], indices: np.ndarray, sizes: np.ndarray, quota: int, seed: int
    ) -> None:
        super().__init__(parent, range(quota * len(sizes)))
        self._indices = indices  # Of the parent's elements, class after class.
        self._sizes = sizes
        self._quota = quota
        self._seed = seed

    def _lower(self, lowering: Lowering) -> _native.Plan:
        starts, drawn = [0, *np.cumsum(self._sizes).tolist()], self._quota * len(self._sizes)
        plan, indices = lowering.plan(periodic(self._parent)), np.array(self._indices)
        plan = _native.balance(plan, self._parent_length, indices, starts, self._quota, self._seed)
        if len(self) == drawn:
            return plan
        return plan.slice(drawn, self._members[0] if len(self) else 0, 1, len(self), False)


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


def _read_scalars(ds: MapDataset[Any], keys: Sequence[str]) -> list[np.ndarray] | None:
    """The fields' labels without Python. None if they are no scalars, or there are holes."""
    if runs_user_code(ds) or _may_have_holes(ds) or not len(ds):
        return None
    try:
        fields = _fitting.accumulate(ds, "Labels", {}, keys, "Reading labels")
    except TypeError:
        return None
    labels = [arrays["labels"] for arrays in fields]
    return labels if len(labels[0]) == len(ds) else None  # A source may hold None.


def _may_have_holes(ds: MapDataset[Any]) -> bool:
    return any(getattr(node, "_drops_elements", False) for node in ancestry(ds))


def _read_labels(
    ds: MapDataset[Any], selectors: Sequence[str | Callable[[Any], Any]]
) -> tuple[list[np.ndarray], list[int]]:
    """The labels for each selector, and the indices of the holes, which share a label."""
    keys = [each for each in selectors if isinstance(each, str)]
    if len(keys) == len(selectors):
        if scalars := _read_scalars(ds, keys):
            return scalars, []
        if Lowering(ds).plan(ds).is_native:
            ds = ds.map(Select(*set(keys)))  # The other fields then go unparsed.
    readers = [
        (operator.itemgetter(each) if isinstance(each, str) else each, _apportion.Labels())
        for each in selectors
    ]
    holes = []
    for index, element in enumerate(ds.to_iter_dataset(allow_nones=True)):
        if element is None:
            holes.append(index)
        for read, labels in readers:
            labels.append(_HOLE if element is None else read(element))
    return [labels.numbers() for _, labels in readers], holes


def _labels_of(ds: MapDataset[Any], **selectors: Any) -> tuple[dict[str, np.ndarray], list[int]]:
    """The labels, numbered by first appearance, of each selector that is given; and the holes."""
    labels, unread = {}, {}
    for name, selector in selectors.items():
        if isinstance(selector, str) or callable(selector):
            unread[name] = selector
        elif selector is not None:
            if not hasattr(selector, "__len__"):
                raise TypeError(
                    f"{name} must be a sequence of labels, a field's name or a function of the "
                    f"element, not {selector!r}."
                )
            labels[name] = _apportion.Labels(selector).numbers()
            if len(labels[name]) != len(ds):
                raise ValueError(f"{name} has {len(labels[name])} labels for {len(ds)} elements.")
    read, holes = _read_labels(ds, list(unread.values())) if unread else ([], [])
    return labels | dict(zip(unread, read, strict=True)), holes


def _checked_seed(seed: int) -> int:
    if not 0 <= operator.index(seed) < 2**32:
        raise ValueError(f"The seed must lie in [0, 2**32), got {seed}.")
    return operator.index(seed)


def _members_of_parts(
    ds: MapDataset[Any], weights: Sequence[int], seed: int, stratify: Any, groups: Any
) -> Sequence[Any]:
    # A split needs no pass, so it takes a dataset that is merely huge.
    if is_endless(len(ds)) and any(is_too_long(len(each)) for each in ancestry(ds)):
        raise ValueError("Cannot split an endless dataset. Call `repeat` on the parts instead.")
    labels, _ = _labels_of(ds, stratify=stratify, groups=groups)
    strata = labels.get("stratify")
    if "groups" in labels:
        return _apportion.by_groups(labels["groups"], strata, weights, seed)
    if strata is not None:
        return _apportion.by_strata(strata, weights, seed)
    return _apportion.ranges(len(ds), weights)


def split(
    ds: MapDataset[T], fractions: Sequence[float], seed: int, stratify: Any, groups: Any
) -> list[MapDataset[T]]:
    weights, seed = _apportion.weights_of(fractions), _checked_seed(seed)
    parts = _members_of_parts(ds, weights, seed, stratify, groups)
    return [SplitMapDataset(ds, members, seed) for members in parts]


def folds(
    ds: MapDataset[T], k: int, seed: int, stratify: Any, groups: Any
) -> list[tuple[MapDataset[T], MapDataset[T]]]:
    k, seed = operator.index(k), _checked_seed(seed)
    if not 2 <= k <= len(ds):
        raise ValueError(f"k must lie between 2 and the number of elements, {len(ds)}, got {k}.")
    parts = _members_of_parts(ds, [1] * k, seed, stratify, groups)
    if not all(map(len, parts)):
        raise ValueError(f"There are too few groups to fill each of {k} folds.")
    if isinstance(parts[0], range):
        others: list[Any] = [range(part.stop, part.start + len(ds)) for part in parts]
    else:
        order = _apportion.split_order(len(ds), seed)
        others = [order[np.isin(order, part, invert=True, kind="table")] for part in parts]
    return [
        (SplitMapDataset(ds, train, seed), SplitMapDataset(ds, test, seed))
        for train, test in zip(others, parts, strict=True)
    ]


def balance(ds: MapDataset[T], labels: Any, seed: int, size: int | str) -> MapDataset[T]:
    seed = _checked_seed(seed)
    if labels is None:
        raise TypeError("`balance` needs labels: a sequence, a field's name or a function.")
    if not isinstance(size, str):
        size = positive("size", size)
    elif size not in ("largest", "smallest"):
        raise ValueError(f"size must be 'largest', 'smallest' or a number, not {size!r}.")
    if is_endless(len(ds)):
        raise ValueError("Cannot balance an endless dataset. Call `repeat` afterwards instead.")
    known, holes = _labels_of(ds, labels=labels)
    classes = known["labels"]
    indices = np.argsort(classes, kind="stable")
    if holes:
        indices = indices[classes[indices] != classes[holes[0]]]
    if len(indices) == 0:
        raise ValueError("Cannot balance a dataset without elements.")
    sizes = np.unique(classes[indices], return_counts=True)[1]
    if isinstance(size, str):
        size = int(sizes.max() if size == "largest" else sizes.min())
    if is_too_long(size * len(sizes)):
        raise ValueError("All classes together must have fewer than 2**62 elements.")
    return BalanceMapDataset(ds, indices, sizes, size, seed)


def batch_sharded(
    ds: MapDataset[Any], batch_size: int, shard_options: ShardOptions
) -> MapDataset[tuple[Any, np.ndarray]]:
    batch_size = positive("batch_size", batch_size)
    if batch_size * shard_options.shard_count > INFINITE // 2:
        raise ValueError("The batches of all hosts together must hold fewer than 2**62 elements.")
    if _may_have_holes(ds):
        raise ValueError(
            "`batch_sharded` cannot follow `filter`, a flat map or `skip_errors`: the hosts could "
            "not know how many steps to take."
        )
    return ShardedBatchMapDataset(ds, batch_size, shard_options)
