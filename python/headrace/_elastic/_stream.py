"""One host's part of an `IterDataset`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import Any

from headrace._dataset import IterDataset
from headrace._elastic import _leftovers
from headrace._elastic._shards import Chain, Findings, State
from headrace._iterator import DatasetIterator
from headrace._readers import ParquetIterDataset
from headrace._slicing import private_copy, set_slice
from headrace.sharding import ShardOptions

# What Grain's shard states lack goes under this key, which Grain passes over:
#   epochs:    the epochs of finite repeats, unless all are the first
#   leftovers: what the host's stages held
#   tied_by:   why the shard cannot move to another host
#   host:      the shard count and the host's whole state, where either of the last two is given
_NOTES = "headrace"


def _spelled_out(dataset: Any) -> Any:
    """Shows the interleave within a Parquet reader, which stays even if a host gets one file."""
    if isinstance(dataset, ParquetIterDataset) and len(dataset._paths) > 1:
        return dataset._interleaved()
    # A user's class may know its parent by other names too.
    if type(dataset).__module__.startswith("headrace."):
        dataset._parents = tuple(map(_spelled_out, dataset.parents))
    return dataset


def _host_chain(whole: IterDataset[Any], shard: ShardOptions) -> Chain:
    dataset = _spelled_out(private_copy(whole))
    set_slice(dataset, slice(shard.shard_index, None, shard.shard_count))
    return Chain(dataset)


class ElasticIterDatasetIterator(DatasetIterator[Any]):
    """The `base_iterator` of an `ElasticIterator` over an `IterDataset`."""

    def __init__(self, ds: IterDataset[Any], global_batch_size: int, shard: ShardOptions) -> None:
        super().__init__()
        self.shard_options = shard
        self._batch_size = global_batch_size // shard.shard_count
        self._chain_of = functools.partial(_host_chain, ds)
        self._chain = self._chain_of(shard)
        self._parents = (self._open(has_leftovers=False),)
        self._fresh = self.get_state()

    def _open(self, has_leftovers: bool) -> DatasetIterator[Any]:
        ds: IterDataset[Any] = (self._chain.stages or [self._chain.fork.dataset])[0]
        if has_leftovers:
            ds = _leftovers.LeftoversFirstIterDataset(ds, self._chain_of)
        return (ds.batch(self._batch_size) if self._batch_size else ds).__iter__()

    def __next__(self) -> Any:
        return next(self._parent)

    def get_state(self) -> State:
        return self._parent.get_state()

    def set_state(self, state: State) -> None:
        self._assert_not_closed()
        iterator = self._open(has_leftovers=bool(_leftovers.unpack(state)[0]))
        iterator.set_state(state)
        self._parent.close()
        self._parents = (iterator,)

    def _numbers(self) -> range:
        """Of this host's inputs among all."""
        first, stride = self.shard_options.shard_index, self.shard_options.shard_count
        return range(first, first + stride * len(self._chain.fork), stride)

    def get_shard_states(self) -> dict[int, Any]:
        chain, findings, numbers = self._chain, Findings(), self._numbers()
        whole_state = self.get_state()
        leftovers, state = _leftovers.unpack(whole_state)
        if in_use := chain.stages_in_use(state, self._fresh):
            if (aside := _leftovers.set_aside(chain, state, self.shard_options)) is None:
                findings.in_use += in_use
            else:
                leftovers.append(aside[0])
                state = copy.deepcopy(state)
                chain.levels(state)[1].update(aside[1])
        shards = chain.split(state, self._fresh, findings)
        for i, shard in enumerate(shards):
            notes: State = {"epochs": findings.epochs, "tied_by": findings.in_use}
            if i == 0 and (leftovers or findings.in_use):
                notes["leftovers"] = list(map(vars, leftovers))
                notes["host"] = {"shard_count": int(numbers.step), "state": whole_state}
            if notes := {key: value for key, value in notes.items() if value}:
                chain.fork.first_leaf(shard)[_NOTES] = notes
        return copy.deepcopy(dict(zip(numbers, shards, strict=True)))

    def set_shard_states(self, shard_states: Mapping[Any, Any]) -> None:
        try:
            state = self._join(self._own(shard_states))
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(f"The shard states are not of this pipeline: {error!r}") from error
        self.set_state(state)

    def _own(self, shard_states: Mapping[Any, Any]) -> list[Any]:
        numbers = self._numbers()
        by_number = {int(number): shard for number, shard in shard_states.items()}
        given = {number for number in by_number if number % numbers.step == numbers.start}
        if differences := sorted(given.symmetric_difference(numbers)):
            raise ValueError(
                f"This host reads {len(numbers)} inputs, but the shard states are of other ones: "
                f"they lack or add {differences[:10]}."
            )
        return [by_number[number] for number in numbers]

    def _join(self, shards: list[Any]) -> State:
        notes = [self._chain.fork.first_leaf(shard).get(_NOTES, {}) for shard in shards]
        host = notes[0].get("host") if notes else None
        if host and host["shard_count"] == self.shard_options.shard_count:
            return host["state"]
        if reasons := [reason for note in notes for reason in note.get("tied_by", ())]:
            raise ValueError(
                "These shard states cannot move to another number of hosts without losing or "
                f"repeating elements: {reasons[0]}. Restore them on as many hosts as saved them. "
                "Held elements can move if they are in built-in stages after the last mix or zip, "
                "and no stage there is a limit or a cache, or drops a remainder."
            )
        epochs = [note.get("epochs", {}) for note in notes] or [{}]
        if any(each != epochs[0] for each in epochs):
            raise ValueError(
                "These shard states cannot move to another number of hosts without losing or "
                "repeating elements: they are in different epochs of a finite RepeatIterDataset."
            )
        state = copy.deepcopy(self._fresh)
        self._chain.join(shards, state, epochs[0])
        entries = [entry for note in notes for entry in note.get("leftovers", ())]
        return _leftovers.pack([_leftovers.Leftovers(**entry) for entry in entries], state)
