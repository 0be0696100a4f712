"""The order in which a `DataLoader` reads its source."""

from __future__ import annotations

import operator
import sys
from typing import Protocol

import numpy as np

from headrace import _native
from headrace._built_in import positive
from headrace._record import RecordMetadata
from headrace.sharding import NoSharding, ShardOptions

__all__ = ["IndexSampler", "Sampler", "SequentialSampler"]

_NO_SHARDING = NoSharding()


class Sampler(Protocol):
    """Gives the metadata for an index. It ends at its `len`, or else at its first IndexError."""

    def __getitem__(self, index: int) -> RecordMetadata: ...


class _BuiltInSampler:
    _seed: int | None
    _max_index: int | None

    def __len__(self) -> int:
        return sys.maxsize if self._max_index is None else min(self._max_index, sys.maxsize)

    def __getitem__(self, index: int) -> RecordMetadata:
        if index < 0 or (self._max_index is not None and index >= self._max_index):
            raise IndexError(f"Index {index} is out of bounds for a sampler of length {len(self)}.")
        return self._metadata(index)

    def _metadata(self, index: int) -> RecordMetadata:
        rng = None
        if self._seed is not None:
            rng = np.random.Generator(np.random.Philox(key=self._seed + int(index)))
        return RecordMetadata(index, self._key(index), rng)

    def _key(self, index: int) -> int:
        raise NotImplementedError

    def _is_built_in(self) -> bool:
        """Whether the engine may work out the order itself, as no subclass has a say."""
        methods = ("__len__", "__getitem__")
        return all(getattr(type(self), m) is getattr(_BuiltInSampler, m) for m in methods)


class SequentialSampler(_BuiltInSampler):
    """One pass in order, of which each shard takes a stride. `seed` is for random operations."""

    def __init__(
        self, num_records: int, shard_options: ShardOptions = _NO_SHARDING, seed: int | None = None
    ) -> None:
        self._num_records = positive("num_records", num_records)
        self._shard_options = shard_options
        self._seed = None if seed is None else operator.index(seed)
        if self._seed is not None and not 0 <= self._seed <= 2**128 - self._num_records:
            raise ValueError(f"The seed must be an unsigned 128-bit integer, but got {seed}.")
        dropped = num_records % shard_options.shard_count if shard_options.drop_remainder else 0
        self._max_index = self._num_records - int(dropped)

    def __repr__(self) -> str:
        # Grain's checkpoints hold this text.
        return (
            f"SequentialSampler(num_records={self._num_records}, "
            f"shard_options={self._shard_options!r})"
        )

    def _key(self, index: int) -> int:
        return index


class IndexSampler(_BuiltInSampler):
    """Epochs over a shard's own block of records, which it keeps for ever.

    Args:
        num_records: The length of the source.
        shard_options: Which contiguous block. It is cut before any shuffling.
        shuffle: Whether each epoch has a random order of its own.
        num_epochs: None for endlessly many.
        seed: For the shuffle and for random operations.
    """

    def __init__(
        self,
        num_records: int,
        shard_options: ShardOptions = _NO_SHARDING,
        shuffle: bool = False,
        num_epochs: int | None = None,
        seed: int | None = None,
    ) -> None:
        self._num_records = positive("num_records", num_records)
        self._shard_options = shard_options
        self._shuffle = shuffle
        self._num_epochs = None if num_epochs is None else positive("num_epochs", num_epochs)
        self._seed = None if seed is None else operator.index(seed)
        if shuffle and seed is None:
            raise ValueError("Shuffling requires a seed.")
        if seed is not None and not 0 <= seed < 2**32:
            raise ValueError(f"The seed must be an unsigned 32-bit integer, but got {seed}.")

        size, extra = divmod(self._num_records, shard_options.shard_count)
        extra = 0 if shard_options.drop_remainder else extra
        shard = shard_options.shard_index
        self._block = range(*(size * k + min(k, extra) for k in (shard, shard + 1)))
        epoch = int(size * shard_options.shard_count + extra)
        self._max_index = None if self._num_epochs is None else self._num_epochs * epoch

    def __repr__(self) -> str:
        # Grain's checkpoints hold this text.
        return (
            f"IndexSampler(num_records={self._num_records}, "
            f"shard_options={self._shard_options!r}, shuffle={self._shuffle}, "
            f"num_epochs={self._num_epochs}, seed={self._seed})"
        )

    def _key(self, index: int) -> int:
        if not self._block:
            raise IndexError(f"The shard of {self!r} has no records.")
        epoch, offset = divmod(int(index // self._shard_options.shard_count), len(self._block))
        if self._shuffle and self._seed is not None:
            offset = _native.permute(offset, len(self._block) - 1, (self._seed + epoch) % 2**32, 4)
        return self._block[offset]
