"""The part of a sampler that one host reads."""

from __future__ import annotations

import bisect
import sys
from collections.abc import Sized
from typing import Any, TypeVar

from headrace import _native
from headrace._built_in import BuiltInMapDataset
from headrace._dataset import MapDataset
from headrace._lowering import Lowering
from headrace._record import RecordMetadata
from headrace.samplers import IndexSampler, Sampler, SequentialSampler
from headrace.sharding import ShardOptions

T = TypeVar("T")


def _length_of(sampler: Sampler) -> int:
    if isinstance(sampler, Sized):
        return len(sampler)

    def is_past_end(index: int) -> bool:
        try:
            sampler[index]
        except IndexError:
            return True
        return False

    return bisect.bisect_left(range(sys.maxsize), True, key=is_past_end)


class Order:
    """Position j of the host is index `indices[j]` of the sampler.

    Attributes:
        is_native: Whether index stages can stand in for the sampler.
        length_in_grain: Differs from `len(indices)` where Grain gives unequal blocks equal shares.
    """

    def __init__(self, sampler: Any, shard_options: ShardOptions) -> None:
        self.sampler = sampler
        self.sampler_length = _length_of(sampler)
        first, stride = int(shard_options.shard_index), int(shard_options.shard_count)
        end = self.sampler_length
        if shard_options.drop_remainder:
            end -= end % stride
        self.indices = range(first, end, stride)
        self.length_in_grain = len(self.indices)

        self.is_native = (
            isinstance(sampler, IndexSampler | SequentialSampler) and sampler._is_built_in()
        )
        if self.is_native and isinstance(sampler, IndexSampler):
            blocks = sampler._shard_options.shard_count
            self.is_native = stride % blocks == 0
            if not sampler._block:
                self.indices = self.indices[:0]
            elif sampler._num_epochs and blocks == stride and not shard_options.drop_remainder:
                end = first + stride * sampler._num_epochs * len(sampler._block)
                self.indices = range(first, min(end, sys.maxsize), stride)

    def metadata(self, position: int) -> RecordMetadata:
        return self.sampler[self.indices[position]]

    def select(self, position: int) -> tuple[int, int | None]:
        return 0, self.metadata(position).record_key


class SampledMapDataset(BuiltInMapDataset[T]):
    """The parent's elements at the host's keys."""

    def __init__(self, parent: MapDataset[T], order: Order) -> None:
        super().__init__(parent)
        self._order = order

    def __len__(self) -> int:
        return len(self._order.indices)

    def _runs_user_code(self) -> bool:
        return not self._order.is_native

    def _lower(self, lowering: Lowering) -> _native.Plan:
        plan, sampler = lowering.plan(self._parent), self._order.sampler
        if not self._order.is_native:
            return _native.select([plan], type(sampler).__name__, lowering.hold(self._order.select))
        start, step = self._order.indices.start, self._order.indices.step
        if isinstance(sampler, IndexSampler) and sampler._block:
            size, blocks = len(sampler._block), sampler._shard_options.shard_count
            start, step = start // blocks, step // blocks
            plan = plan.slice(sampler._num_records, sampler._block.start, 1, size, True)
            if sampler._shuffle and sampler._seed is not None:
                plan = plan.shuffle(size, sampler._seed)
        if (start, step) == (0, 1):
            return plan
        return plan.slice(self._order.sampler_length, start, step, len(self), True)
