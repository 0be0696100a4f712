"""What a sampler gives, and what the callables among a `DataLoader`'s operations take."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T")


@dataclasses.dataclass(slots=True)
class RecordMetadata:
    """Where a record comes from.

    Attributes:
        index: Its position in the sampler, which all shards share.
        record_key: Its position in the source; None once it stands for no single record.
        rng: The generator that all random operations on it draw from.
    """

    index: int
    record_key: int | None = None
    rng: np.random.Generator | None = None

    def remove_record_key(self) -> RecordMetadata:
        """The same metadata, without the key."""
        return self if self.record_key is None else dataclasses.replace(self, record_key=None)


@dataclasses.dataclass(slots=True)
class Record(Generic[T]):
    """An element with its metadata."""

    metadata: RecordMetadata
    data: T
