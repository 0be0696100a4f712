"""What `shard_options` and `relaxed` make of a stream, in the process that reads it."""

from __future__ import annotations

from typing import Any, TypeVar

from headrace._iterator import DatasetIterator
from headrace.sharding import ShardOptions

T = TypeVar("T")

_NO_STATE = "With `relaxed=True` the order is not fixed, so the iterator has no state."


class RoundsIterator(DatasetIterator[T]):
    """One host's element of each complete round. An error is every host's, and takes no turn."""

    def __init__(self, parent: DatasetIterator[T], shard: ShardOptions) -> None:
        super().__init__(parent)
        self._shard = shard
        self._round: list[T] = []
        self._state_before_round: Any = None

    def __next__(self) -> T:
        try:
            while len(self._round) < self._shard.shard_count:
                if not self._round:
                    self._remember_state()
                self._round.append(next(self._parent))
        except StopIteration:
            self._round = []
            raise
        element, self._round = self._round[self._shard.shard_index], []
        return element

    def _remember_state(self) -> None:
        try:
            self._state_before_round = self._parent.get_state()
        except Exception as error:  # At fault only when a state is needed.
            self._state_before_round = error

    def get_state(self) -> dict[str, Any]:
        if not self._round:
            return self._parent.get_state()
        if isinstance(self._state_before_round, Exception):
            raise self._state_before_round
        return self._state_before_round

    def set_state(self, state: dict[str, Any]) -> None:
        self._parent.set_state(state)
        self._round = []


class StatelessIterator(DatasetIterator[T]):
    def __next__(self) -> T:
        return next(self._parent)

    def get_state(self) -> dict[str, Any]:
        raise RuntimeError(_NO_STATE)

    def set_state(self, state: dict[str, Any]) -> None:
        raise RuntimeError(_NO_STATE)
