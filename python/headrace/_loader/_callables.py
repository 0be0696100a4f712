"""Runs an operation that is a function from one iterator of records to another."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

from headrace import _context, _native
from headrace._built_in import BuiltInIterDataset
from headrace._dataset import IterDataset
from headrace._iterator import DatasetIterator
from headrace._lowering import Demand, Lowering
from headrace._operations import Operation, PackAndBatchOperation
from headrace._steps import name_of


def is_packer(operation: Any) -> bool:
    return type(operation).__call__ is PackAndBatchOperation.__call__


def _index_of(record: Any) -> int | None:
    return getattr(getattr(record, "metadata", None), "index", None)


class CallableIterDataset(BuiltInIterDataset[Any]):
    def __init__(self, parent: IterDataset[Any], operation: Operation) -> None:
        super().__init__(parent)
        self._operation = operation

    def _runs_user_code(self) -> bool:
        return True

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        with _context.within(lowering.context(demand.lane)):
            iterator = _Outputs(self._parent.__iter__(), self._operation)
        return lowering.adopt(iterator, name_of(self._operation), demand, defers_states=True)


class _Inputs(Iterator[Any]):
    """What the operation reads, watched to tell whether it keeps the last record for later."""

    def __init__(self, parent: DatasetIterator[Any], is_packing: bool) -> None:
        self._parent = parent
        self._is_packing = is_packing
        self._state = self._state_before_last = parent.get_state()
        self._indices: tuple[int | None, int | None] = (None, None)  # Of the last two records.
        self._last_is_pending = False
        self._held_before = False  # At the last output.
        self._read_since_output = 0

    def __next__(self) -> Any:
        self._last_is_pending = False
        self._state_before_last = self._state
        try:
            record = next(self._parent)
        finally:
            self._state = self._parent.get_state()
        self._indices = (self._indices[1], _index_of(record))
        self._last_is_pending = True
        self._read_since_output += 1
        return record

    def state_after(self, output: Any) -> dict[str, Any]:
        """An output carries the metadata of the last record that it covers."""
        index = _index_of(output)
        names_last_but_one = index is not None and index == self._indices[0] != self._indices[1]
        # A batch of two that carries its first record's metadata looks the same, and holds nothing.
        may_be_pair = self._read_since_output == 2 and not self._held_before
        holds_last = self._last_is_pending and (
            self._is_packing or (names_last_but_one and not may_be_pair)
        )
        self._last_is_pending = self._held_before = holds_last
        self._read_since_output = 0
        return self._state_before_last if holds_last else self._state


class _Outputs(DatasetIterator[Any]):
    def __init__(self, parent: DatasetIterator[Any], operation: Operation) -> None:
        super().__init__(parent)
        self._operation = operation
        self._begin()

    def _begin(self) -> None:
        self._inputs = _Inputs(self._parent, is_packer(self._operation))
        self._outputs: Iterator[Any] | None = None
        self._state = self._parent.get_state()

    def __next__(self) -> Any:
        try:
            if self._outputs is None:
                self._outputs = iter(self._operation(self._inputs))
            output = next(self._outputs)
        except Exception:
            self._state = self._parent.get_state()
            raise
        self._state = self._inputs.state_after(output)
        return output

    def get_state(self) -> Callable[[], dict[str, Any]]:  # type: ignore[override]
        return functools.partial(copy.deepcopy, self._state)

    def set_state(self, state: dict[str, Any]) -> None:
        self._parent.set_state(state)
        self._begin()
