"""The less common datasets that are read in order. Their iterators are Python's."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from headrace import _states, _tree
from headrace._built_in import positive
from headrace._dataset import IterDataset
from headrace._iterator import DatasetIterator
from headrace._slicing import slice_parents

T = TypeVar("T")


class ZipIterDataset(IterDataset[tuple[Any, ...]]):
    """Tuples of one element from each dataset. With `strict`, they must end together."""

    def __init__(self, parents: Sequence[IterDataset[Any]], *, strict: bool = True) -> None:
        super().__init__(parents)
        if not self._parents:
            raise ValueError("At least one parent must be provided.")
        self._strict = strict

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        slice_parents(self, sl, sequential_slice=False)

    def __iter__(self) -> DatasetIterator[tuple[Any, ...]]:
        return _ZipIterator([parent.__iter__() for parent in self._parents], self._strict)

    def __str__(self) -> str:
        return f"ZipIterDataset(strict={self._strict})"


class _ZipIterator(DatasetIterator[tuple[Any, ...]]):
    def __init__(self, parents: Sequence[DatasetIterator[Any]], strict: bool) -> None:
        super().__init__(parents)
        self._strict = strict
        # These outlast a call only if Ctrl-C has cut it short.
        self._items: list[Any] = []
        self._errors: list[Exception] = []

    def __next__(self) -> tuple[Any, ...]:
        items, errors = self._items, self._errors
        for parent in self._parents[len(items) :]:
            try:
                items.append(next(parent))
            except StopIteration:
                self._items, self._errors = [], []
                if errors:
                    break
                if self._strict:
                    self._expect_all_ended(len(items))
                raise
            except Exception as error:
                # The others move on too, or all later tuples would be out of step.
                items.append(None)
                errors.append(error)
        self._items, self._errors = [], []
        if errors:
            raise errors.pop(0)
        return tuple(items)

    def _expect_all_ended(self, ended: int) -> None:
        if ended:
            raise ValueError(f"ZipIterDataset argument {ended + 1} is shorter than argument 1")
        for number, parent in enumerate(self._parents[1:], 2):
            for _ in parent:
                raise ValueError(f"ZipIterDataset argument {number} is longer than argument 1")

    def get_state(self) -> dict[str, Any]:
        if self._items:
            raise RuntimeError(
                "ZipIterDataset was interrupted within a tuple, and has no state until `next` has "
                "completed that."
            )
        return {"parents": [parent.get_state() for parent in self._parents]}

    def set_state(self, state: dict[str, Any]) -> None:
        _states.expect_keys(state, "ZipIterDataset", "parents")
        parts = state["parents"]
        if not isinstance(parts, list | tuple) or len(parts) != len(self._parents):
            raise ValueError(f"the state is not of a zip of {len(self._parents)} datasets")
        with contextlib.ExitStack() as stack:
            for parent, part in zip(self._parents, parts, strict=True):
                stack.enter_context(_states.undoing_on_error(parent))
                parent.set_state(part)
        self._items, self._errors = [], []


class RebatchIterDataset(IterDataset[Any]):
    """Cuts and joins batches along their first axis into batches of `batch_size`."""

    def __init__(
        self, parent: IterDataset[Any], batch_size: int, drop_remainder: bool = False
    ) -> None:
        super().__init__(parent)
        self._batch_size = positive("batch_size", batch_size)
        self._drop_remainder = drop_remainder

    def __iter__(self) -> DatasetIterator[Any]:
        return _RebatchIterator(self._parent.__iter__(), self._batch_size, self._drop_remainder)

    def __str__(self) -> str:
        return f"RebatchIterDataset(batch_size={self._batch_size})"


def _rows_in(batch: Any) -> int:
    lengths = {len(leaf) for leaf in _tree.leaves(batch)}
    if len(lengths) != 1:
        raise ValueError(f"Cannot rebatch {_tree.describe(batch)}: its leaves need one length.")
    if 0 in lengths:
        raise ValueError("Cannot rebatch a batch of size 0.")
    return lengths.pop()


class _RebatchIterator(DatasetIterator[Any]):
    def __init__(self, parent: DatasetIterator[Any], size: int, drop_remainder: bool) -> None:
        super().__init__(parent)
        self._size = size
        self._drop_remainder = drop_remainder
        self._begin(0)

    def _begin(self, taken: int) -> None:
        self._before_input = self._parent.get_state()
        self._input: Any = None  # If None, `_taken` is of the input that comes next.
        self._rows, self._taken = 0, taken
        self._delivered = (self._before_input, taken)
        # The output so far, which outlasts a failure of the parent.
        self._pieces: list[Any] = []
        self._missing = self._size

    def __next__(self) -> Any:
        while self._missing and (self._taken < self._rows or self._read_input()):
            self._take_piece()
        pieces, is_short = self._pieces, self._missing > 0
        self._pieces, self._missing = [], self._size
        self._delivered = (self._before_input, self._taken)
        if not pieces or (is_short and self._drop_remainder):
            raise StopIteration
        if len(pieces) == 1:
            return pieces[0]
        return _tree.map_leaves(lambda *leaves: np.concatenate(leaves), *pieces)

    def _read_input(self) -> bool:
        before = self._parent.get_state()
        try:
            batch = next(self._parent)
        except StopIteration:
            self._before_input = before
            return False
        rows, taken = _rows_in(batch), self._taken if self._input is None else 0
        if taken > rows:
            raise ValueError(f"the state's 'batch_idx' is {taken}, but the batch has {rows} rows")
        self._before_input, self._input, self._rows, self._taken = before, batch, rows, taken
        return True

    def _take_piece(self) -> None:
        start, stop = self._taken, min(self._rows, self._taken + self._missing)
        if start < stop:
            self._pieces.append(_tree.map_leaves(lambda leaf: leaf[start:stop], self._input))
            self._taken, self._missing = stop, self._missing - (stop - start)

    def get_state(self) -> dict[str, Any]:
        parent, taken = self._delivered
        return {"parent": copy.deepcopy(parent), "batch_idx": taken}

    def set_state(self, state: dict[str, Any]) -> None:
        _states.expect_keys(state, "RebatchIterDataset", "parent", "batch_idx")
        taken = _states.count_in(state, "batch_idx")
        self._parent.set_state(state["parent"])
        self._begin(taken)


class CacheIterDataset(IterDataset[T]):
    """Keeps an iterator's elements in memory, and serves copies of them once it is rewound.

    Put it before `RepeatIterDataset`. A restored iterator reads its parent again from the start.
    """

    def __init__(self, parent: IterDataset[T]) -> None:
        super().__init__(parent)

    def __iter__(self) -> DatasetIterator[T]:
        return _CacheIterator(self._parent.__iter__())

    def __str__(self) -> str:
        return "CacheIterDataset"


def _own_copy(element: T) -> T:
    """Later stages may change their elements in place."""
    try:
        return copy.deepcopy(element)
    except TypeError:  # It holds something like a file or a lock.
        return element


class _CacheIterator(DatasetIterator[T]):
    def __init__(self, parent: DatasetIterator[T]) -> None:
        super().__init__(parent)
        self._start = parent.get_state()
        self._cache: list[T] = []
        self._is_filled = False
        self._position = 0
        # A restored state that the parent, which fills the cache from its start, has yet to reach.
        self._pending: dict[str, Any] | None = None

    def __next__(self) -> T:
        if self._pending is not None:
            self._catch_up()
        if self._is_filled:
            if self._position >= len(self._cache):
                raise StopIteration
            element = _own_copy(self._cache[self._position])
        else:
            try:
                element = next(self._parent)
            except StopIteration:
                del self._cache[self._position :]
                self._is_filled = True
                raise
            if self._position == len(self._cache):
                self._cache.append(_own_copy(element))
        self._position += 1
        return element

    def _catch_up(self) -> None:
        while len(self._cache) < self._position:
            try:
                self._cache.append(next(self._parent))
            except StopIteration:
                raise ValueError(
                    f"the state's 'position' is {self._position}, but the dataset has "
                    f"{len(self._cache)} elements"
                ) from None
        self._pending = None

    def get_state(self) -> dict[str, Any]:
        if self._pending is not None:
            return copy.deepcopy(self._pending)
        parent = self._parent.get_state()
        return {"parent": parent, "position": self._position, "cache_filled": self._is_filled}

    def set_state(self, state: dict[str, Any]) -> None:
        _states.expect_keys(state, "CacheIterDataset", "parent", "position", "cache_filled")
        position = _states.count_in(state, "position")
        if not isinstance(state["cache_filled"], bool | np.bool_):
            raise ValueError(f"the state's 'cache_filled' cannot be {state['cache_filled']!r}")
        if self._is_filled and position > len(self._cache):
            raise ValueError(
                f"the state's 'position' is {position}, but the dataset has "
                f"{len(self._cache)} elements"
            )
        self._parent.set_state(state["parent"])
        self._position, self._pending = position, None
        # The parent of a filled cache is at rest, so its state says nothing of the position.
        if not self._is_filled and (state["cache_filled"] or position > len(self._cache)):
            self._parent.set_state(self._start)
            self._cache, self._pending = [], copy.deepcopy(dict(state))
