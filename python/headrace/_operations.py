"""The legacy operations of a `DataLoader`: functions from one iterator of records to another."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from headrace import _native, _tree
from headrace._built_in import positive
from headrace._record import Record

T = TypeVar("T")
S = TypeVar("S")


class Operation(Protocol):
    """Any callable of this kind may stand among a `DataLoader`'s operations."""

    def __call__(self, input_iterator: Iterator[Record[Any]]) -> Iterator[Record[Any]]: ...


def _call(role: str, function: Callable[..., S], *arguments: Any) -> S:
    try:
        return function(*arguments)
    except Exception as error:
        raise ValueError(f"The {role} function raised {error!r}.") from error


@dataclasses.dataclass
class MapOperation(Generic[T, S]):
    """The forerunner of `transforms.Map`. What the function raises becomes a ValueError."""

    map_function: Callable[[T], S]

    def __call__(self, input_iterator: Iterator[Record[T]]) -> Iterator[Record[S]]:
        for record in input_iterator:
            data = _call("map", self.map_function, record.data)
            yield Record(record.metadata.remove_record_key(), data)


@dataclasses.dataclass
class RandomMapOperation(Generic[T, S]):
    """The forerunner of `transforms.RandomMap`. What the function raises becomes a ValueError."""

    random_map_function: Callable[[T, np.random.Generator], S]

    def __call__(self, input_iterator: Iterator[Record[T]]) -> Iterator[Record[S]]:
        for record in input_iterator:
            data = _call("random map", self.random_map_function, record.data, record.metadata.rng)
            yield Record(record.metadata.remove_record_key(), data)


@dataclasses.dataclass
class FilterOperation(Generic[T]):
    """The forerunner of `transforms.Filter`. What the function raises becomes a ValueError."""

    condition_function: Callable[[T], bool]

    def __call__(self, input_iterator: Iterator[Record[T]]) -> Iterator[Record[T]]:
        for record in input_iterator:
            if _call("condition", self.condition_function, record.data):
                yield Record(record.metadata.remove_record_key(), record.data)


def _stack_alike(elements: Sequence[Any]) -> Any:
    try:
        return _native.stack(tuple(elements))
    except ValueError as error:
        outlines = [_tree.map_leaves(lambda _: "*", element) for element in elements]
        if all(outline == outlines[0] for outline in outlines):
            raise
        raise TypeError(f"Record structures do not match. {error}") from error


@dataclasses.dataclass
class BatchOperation(Generic[T, S]):
    """The forerunner of `transforms.Batch`. Elements of unlike structure are a TypeError."""

    batch_size: int
    drop_remainder: bool = False
    batch_fn: Callable[[Sequence[T]], S] | None = None

    def __post_init__(self) -> None:
        positive("batch_size", self.batch_size)
        self.batch_fn = self.batch_fn or _stack_alike

    def __call__(self, input_iterator: Iterator[Record[T]]) -> Iterator[Record[S]]:
        records, collate = iter(input_iterator), self.batch_fn or _stack_alike
        while group := list(itertools.islice(records, self.batch_size)):
            if len(group) == self.batch_size or not self.drop_remainder:
                batch = collate([record.data for record in group])
                yield Record(group[-1].metadata.remove_record_key(), batch)

    def disable_deprecation_message(self) -> None:
        """Accepted for Grain's sake: there is no such message."""


class _Rows:
    """A batch that is being filled. Features are the leaves of `length_struct`, in order."""

    def __init__(self, count: int, capacities: list[int], like: list[np.ndarray]) -> None:
        pairs = list(zip(capacities, like, strict=True))
        self.values = [np.zeros((count, n, *v.shape[1:]), v.dtype) for n, v in pairs]
        self.segments = [np.zeros((count, n), np.int32) for n in capacities]
        self.positions = [np.zeros((count, n), np.int32) for n in capacities]
        self._room = [list(capacities) for _ in range(count)]
        self._examples = [0] * count

    def add(self, features: list[np.ndarray], most_in_row: int | None) -> bool:
        """Puts an example into the first row that has room, if any has."""
        lengths = list(map(len, features))
        for row, room in enumerate(self._room):
            if all(map(operator.le, lengths, room)) and self._examples[row] != most_in_row:
                break
        else:
            return False
        self._examples[row] += 1
        for i, length in enumerate(lengths):
            start = self.values[i].shape[1] - room[i]
            place = row, slice(start, start + length)
            self.values[i][place] = features[i]
            self.segments[i][place] = self._examples[row]
            self.positions[i][place] = np.arange(length)
            room[i] -= length
        return True


@dataclasses.dataclass
class PackAndBatchOperation(Generic[T]):
    """Packs examples by first fit, and yields `(values, segment ids, positions)` for each batch.

    Attributes:
        length_struct: The length of a row of each feature, in the structure of an example.
        batch_size: The rows of a batch, which is yielded whole once an example fits none.
        max_sequences_per_bin: The most examples in one row.
    """

    length_struct: Any
    batch_size: int
    max_sequences_per_bin: int | None = None

    def __post_init__(self) -> None:
        positive("batch_size", self.batch_size)
        if self.max_sequences_per_bin is not None:
            positive("max_sequences_per_bin", self.max_sequences_per_bin)

    def __call__(self, input_iterator: Iterator[Record[T]]) -> Iterator[Record[tuple[T, T, T]]]:
        capacities = _tree.leaves(self.length_struct)
        rows = last = None
        for record in input_iterator:
            features = self._features_of(record.data)
            if rows is None or not rows.add(features, self.max_sequences_per_bin):
                if rows is not None and last is not None:
                    yield self._batch_of(rows, last)
                rows = _Rows(self.batch_size, capacities, features)
                rows.add(features, self.max_sequences_per_bin)
            last = record
        if rows is not None and last is not None:
            yield self._batch_of(rows, last)

    def _features_of(self, example: Any) -> list[np.ndarray]:
        features: list[np.ndarray] = []

        def take(capacity: int, values: Any) -> None:
            if len(values) > capacity:
                raise ValueError(
                    "Inputs to PackAndBatchOperation must be truncated to max length: a feature "
                    f"has {len(values)} values, but its rows hold {capacity}."
                )
            features.append(np.asarray(values))

        _tree.map_leaves(take, self.length_struct, example)
        return features

    def _batch_of(self, rows: _Rows, last: Record[T]) -> Record[Any]:
        parts = (rows.values, rows.segments, rows.positions)
        batch = tuple(_tree.with_leaves(self.length_struct, part) for part in parts)
        return Record(last.metadata.remove_record_key(), batch)
