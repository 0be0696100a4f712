"""Reads a PyTorch dataset as PyTorch does, in this process or as one of several workers."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace import _states
from headrace._iterator import DatasetIterator


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to make batches of a dataset. `batch_size` matters only to an iterable one."""

    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    batch_size: int | None
    drop_last: bool

    def followed_by(self, function: Callable[[Any], Any]) -> Recipe:
        return dataclasses.replace(self, collate=lambda samples: function(self.collate(samples)))

    def reader(self, keys: Sequence[Any] | None) -> DatasetIterator[Any]:
        """`keys` has an entry for each batch, or is None for an iterable dataset."""
        return _IterableReader(self) if keys is None else _KeyedReader(self, keys)


class _KeyedReader(DatasetIterator[Any]):
    def __init__(self, recipe: Recipe, keys: Sequence[Any]) -> None:
        super().__init__()
        self._recipe = recipe
        self._keys = keys
        self._taken = 0

    def __next__(self) -> Any:
        if self._taken == len(self._keys):
            raise StopIteration
        self._taken += 1
        try:
            return self._recipe.collate(self._read(self._keys[self._taken - 1]))
        except StopIteration as error:  # It would pass for the end of the epoch.
            raise RuntimeError("The dataset or `collate_fn` raised StopIteration.") from error

    def _read(self, key: Any) -> Any:
        dataset = self._recipe.dataset
        if not self._recipe.is_batched:
            return dataset[key]
        if read_many := getattr(dataset, "__getitems__", None):
            return read_many(key)
        return [dataset[index] for index in key]

    def get_state(self) -> dict[str, Any]:
        return {"batches": self._taken}

    def set_state(self, state: dict[str, Any]) -> None:
        _states.expect_keys(state, "a map-style dataset", "batches")
        if (taken := _states.count_in(state, "batches")) > len(self._keys):
            raise ValueError(f"The state is after batch {taken}, but there are {len(self._keys)}.")
        self._taken = taken


class _IterableReader(DatasetIterator[Any]):
    """Resumes through the dataset's own `state_dict`, or else by reading up to the place."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe
        self._has_state = all(hasattr(recipe.dataset, m) for m in ("state_dict", "load_state_dict"))
        self._opened: Iterator[Any] | None = None
        self._taken = 0
        self._has_ended = False

    def _take(self, count: int) -> Iterator[Any]:
        if self._has_ended:
            return
        if self._opened is None:
            self._opened = iter(self._recipe.dataset)
        end = self._taken + count
        for sample in itertools.islice(self._opened, count):
            self._taken += 1
            yield sample
        self._has_ended = self._taken < end

    def __next__(self) -> Any:
        size = self._recipe.batch_size
        samples = list(self._take(size or 1))
        if not samples or (self._has_ended and self._recipe.drop_last):
            raise StopIteration
        return self._recipe.collate(samples if size else samples[0])

    def get_state(self) -> dict[str, Any]:
        # Before the first sample and after the last, the dataset's state may be of another epoch.
        is_asked = self._has_state and self._taken and not self._has_ended
        own = copy.deepcopy(self._recipe.dataset.state_dict()) if is_asked else None
        return {"samples": self._taken, "ended": self._has_ended, "dataset": own}

    def set_state(self, state: dict[str, Any]) -> None:
        _states.expect_keys(state, "an iterable dataset", "samples", "ended", "dataset")
        taken = _states.count_in(state, "samples")
        self._opened, self._taken, self._has_ended = None, taken, bool(state["ended"])
        if self._has_state and state["dataset"] is not None:
            self._recipe.dataset.load_state_dict(copy.deepcopy(state["dataset"]))
        elif taken and not self._has_ended:
            self._taken = 0
            if (found := sum(1 for _ in self._take(taken))) < taken:
                raise ValueError(f"The state is after sample {taken}, but there are {found}.")
