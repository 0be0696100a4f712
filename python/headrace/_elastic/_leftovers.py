"""The elements that a host's stages held when its inputs were dealt out anew.

No state of an input can tell which elements of a shuffled window have been delivered. So the inputs
go on from the end of what was held, and one new host runs the old host's pipeline up to there.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from typing import Any

from headrace import _native, _streams
from headrace._built_in import BuiltInIterDataset
from headrace._dataset import IterDataset
from headrace._elastic._shards import Chain, State
from headrace._iterator import DatasetIterator
from headrace._lowering import Demand, Lowering
from headrace._rare_iterators import RebatchIterDataset
from headrace.sharding import ShardOptions


@dataclasses.dataclass(frozen=True)
class Leftovers:
    """What a host's pipeline makes from `state` on, if its fork gives only `reads` elements."""

    shard_index: int
    shard_count: int
    state: State
    reads: int
    taken: int = 0

    def __post_init__(self) -> None:
        counts = (self.shard_index, self.shard_count, self.reads, self.taken)
        if not all(type(count) is int and count >= 0 for count in counts):
            raise ValueError(f"The state's leftovers hold something that is no count: {counts}")


class _Tap(DatasetIterator[Any]):
    """Counts what is read of a fork, and ends for good after `most`."""

    def __init__(self, parent: DatasetIterator[Any], most: int | None) -> None:
        super().__init__(parent)
        self._most = most
        self.reads = self.restores = 0

    def __next__(self) -> Any:
        if self.reads == self._most:
            raise StopIteration
        self.reads += 1
        try:
            return next(self._parent)
        except StopIteration:
            self.reads -= 1
            raise

    def get_state(self) -> State:
        return self._parent.get_state()

    def set_state(self, state: State) -> None:
        self.restores += 1
        self._parent.set_state(state)


class _TapIterDataset(IterDataset[Any]):
    def __init__(self, tap: _Tap) -> None:
        super().__init__()
        self._tap = tap

    def __iter__(self) -> DatasetIterator[Any]:
        return self._tap


def _tapped(chain: Chain, state: State, most: int | None) -> tuple[DatasetIterator[Any], _Tap]:
    from headrace._workers._distribute import DistributedIterDataset

    tap = _Tap(chain.fork.dataset.__iter__(), most)
    dataset: IterDataset[Any] = _TapIterDataset(tap)
    for stage in reversed(chain.stages):
        # Reading ahead would leave it to chance how far the fork has got.
        if not isinstance(stage, _streams.ThreadPrefetchIterDataset | DistributedIterDataset):
            parent, dataset = dataset, copy.copy(stage)
            dataset._parents = (parent,)
    iterator = dataset.__iter__()
    iterator.set_state(state)
    return iterator, tap


def _can_end_early(stage: Any) -> bool:
    """Whether the stage is known to give up all that it holds when its input ends."""
    return (
        (stage._is_built_in() or type(stage) is RebatchIterDataset)
        and not getattr(stage, "_drop_remainder", False)
        and not isinstance(stage, _streams.LimitIterDataset)
    )


def set_aside(chain: Chain, state: State, shard: ShardOptions) -> tuple[Leftovers, State] | None:
    """The leftovers at `state`, and the fork's state after them. None if they cannot be told."""
    if not all(map(_can_end_early, chain.stages)):
        return None
    iterator, tap = _tapped(chain, state, None)
    with contextlib.closing(iterator):
        try:
            next(iterator, None)  # Makes each stage read again what it held.
        except Exception:
            return None
        if chain.ends_with_epochs and tap.restores > 1:
            return None
        leftovers = Leftovers(int(shard.shard_index), int(shard.shard_count), state, tap.reads)
        return leftovers, tap.get_state()


class LeftoversFirstIterDataset(BuiltInIterDataset[Any]):
    """Its state is the parent's, under `parent` for as long as there are `leftovers`."""

    def __init__(self, parent: IterDataset[Any], chain_of: Callable[[ShardOptions], Chain]) -> None:
        super().__init__(parent)
        self._chain_of = chain_of

    def _runs_user_code(self) -> bool:
        return True

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        iterator = _LeftoversFirst(self._parent.__iter__(), self._chain_of)
        return lowering.adopt(iterator, "leftovers", demand.but(history=True))


def unpack(state: Any) -> tuple[list[Leftovers], State]:
    """The leftovers in a host's state, and the state of its own pipeline."""
    if not isinstance(state, dict) or state.keys() != {"leftovers", "parent"}:
        return [], state
    try:
        return [Leftovers(**entry) for entry in state["leftovers"]], state["parent"]
    except TypeError as error:
        raise ValueError(f"The state's 'leftovers' are malformed: {error}") from error


def pack(leftovers: list[Leftovers], state: State) -> State:
    return {"leftovers": list(map(vars, leftovers)), "parent": state} if leftovers else state


class _LeftoversFirst(DatasetIterator[Any]):
    def __init__(
        self, parent: DatasetIterator[Any], chain_of: Callable[[ShardOptions], Chain]
    ) -> None:
        super().__init__(parent)
        self._chain_of = chain_of
        self._leftovers: list[Leftovers] = []
        self._open: list[DatasetIterator[Any]] = []

    def __next__(self) -> Any:
        while self._leftovers:
            first = self._leftovers[0]
            self._leftovers[0] = dataclasses.replace(first, taken=first.taken + 1)
            try:
                return next(self._open[0])
            except StopIteration:
                del self._leftovers[0]
                self._open.pop(0).close()
        return next(self._parent)

    def get_state(self) -> State:
        return pack(self._leftovers, self._parent.get_state())

    def set_state(self, state: State) -> None:
        leftovers, own = unpack(state)
        self._open = list(map(self._replay, leftovers))
        self._leftovers = leftovers
        self._parent.set_state(own)

    def _replay(self, leftovers: Leftovers) -> DatasetIterator[Any]:
        chain = self._chain_of(ShardOptions(leftovers.shard_index, leftovers.shard_count))
        iterator, _ = _tapped(chain, leftovers.state, leftovers.reads)
        for _ in range(leftovers.taken):
            try:
                next(iterator)
            except StopIteration:
                raise ValueError("The state has taken more leftovers than there are.") from None
            except Exception:  # It was raised in its turn before.
                continue
        return iterator
