"""Cuts a pipeline into the lanes of `mp_prefetch`."""

import copy
import operator
from typing import Any, TypeVar

from headrace import _native
from headrace._built_in import BuiltInIterDataset, BuiltInMapDataset
from headrace._context import Lane
from headrace._dataset import IterDataset
from headrace._lowering import Demand, Lowering

T = TypeVar("T")


def set_slice(dataset: Any, sl: slice, sequential_slice: bool = False) -> None:
    """Cuts the nearest dataset on each branch that can be cut, in place."""
    if hasattr(dataset, "set_slice"):
        dataset.set_slice(sl, sequential_slice)
    else:
        slice_parents(dataset, sl, sequential_slice)


def slice_parents(dataset: Any, sl: slice, sequential_slice: bool) -> None:
    if not dataset.parents:
        raise ValueError(
            f"Cannot slice the source {type(dataset).__name__} among workers, as it has no "
            "`set_slice` method."
        )
    for parent in dataset.parents:
        set_slice(parent, sl, sequential_slice)


def block_of(length: int, sl: slice) -> slice:
    """The contiguous share of `length` elements that stands in for the stride `sl`."""
    size, extra = divmod(length, sl.step)
    return slice(*(size * lane + min(lane, extra) for lane in (sl.start, sl.start + 1)))


def private_copy(dataset: Any, is_owned: bool = False) -> Any:
    """A copy that may be cut. Its branches share no dataset, which would be cut once for each.

    If nothing else uses `dataset`, users' classes need no copying.
    """
    return _copy(dataset, {} if is_owned else None)


def _copy(dataset: Any, claimed: dict[int, Any] | None) -> Any:
    # A user's class, even one derived from ours, may change anything that it holds when it is cut.
    is_ours = type(dataset).__module__.startswith("headrace.")
    if is_ours and (dataset.parents or isinstance(dataset, BuiltInMapDataset | BuiltInIterDataset)):
        clone = copy.copy(dataset)
        clone._parents = tuple(_copy(parent, claimed) for parent in dataset.parents)
        return clone
    return _claim(copy.deepcopy(dataset), {}) if claimed is None else _claim(dataset, claimed)


def _claim(dataset: Any, claimed: dict[int, Any]) -> Any:
    """Leaves a dataset to the first branch that reaches it, and gives any other a copy."""
    if id(dataset) in claimed:
        return private_copy(dataset)
    claimed[id(dataset)] = dataset
    shared = list(dataset.parents)
    own = [_claim(parent, claimed) for parent in shared]
    if any(map(operator.is_not, own, shared)):
        dataset._parents = tuple(own)
        # A user's class may know its parents by other names too.
        kept = set(map(id, own))
        copies = {id(old): new for old, new in zip(shared, own, strict=True) if id(old) not in kept}
        attributes = vars(dataset)
        attributes.update({k: copies[id(v)] for k, v in attributes.items() if id(v) in copies})
    return dataset


class LaneIterDataset(BuiltInIterDataset[T]):
    """What one of several workers makes of a dataset."""

    def __init__(
        self, dataset: IterDataset[T], lane: Lane, sequential_slice: bool, is_owned: bool = False
    ) -> None:
        if lane.process_count > 1:
            dataset = private_copy(dataset, is_owned)
            set_slice(
                dataset, slice(lane.process_index, None, lane.process_count), sequential_slice
            )
        super().__init__(dataset)
        self._lane = lane

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        return lowering.stream(self._parent, demand.but(lane=self._lane))
