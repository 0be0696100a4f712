"""Cuts a pipeline into the lanes of `mp_prefetch`."""

import copy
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
    """A copy that may be cut. If nothing else uses `dataset`, users' classes need no copying."""
    from headrace._rare_iterators import ZipIterDataset

    # A deep copy of a zip would leave what its branches share to be cut twice.
    is_zip = type(dataset) is ZipIterDataset
    if not is_zip and not isinstance(dataset, BuiltInMapDataset | BuiltInIterDataset):
        return dataset if is_owned else copy.deepcopy(dataset)
    clone = copy.copy(dataset)
    clone._parents = tuple(private_copy(parent, is_owned) for parent in dataset._parents)
    return clone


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
