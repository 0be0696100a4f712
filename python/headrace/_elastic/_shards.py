"""Splits a pipeline's state into one for each input of its interleave, and joins such states.

A pipeline is a *chain* of stages with one parent each, which begins at a *fork*: an interleave, or
a mix or zip of further pipelines.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from headrace import _streams
from headrace._iter_datasets import CappedIterDataset, SeededIterDataset
from headrace._rare_iterators import ZipIterDataset
from headrace._readers import ParquetIterDataset

State = dict[str, Any]

_MOST_INPUTS = 10**7

# Stages of these states, less the parent's, may begin their counts anew without loss.
_MERE_COUNTS = {
    frozenset({"index_for_rng"}): "index_for_rng",
    frozenset({"counter"}): "counter",
    frozenset({"epoch"}): "epoch",
    frozenset({"next_row", "counter"}): "counter",
    frozenset({"window_index", "pos_in_window", "reverse"}): "window_index",
}

# Under a mix or zip, Grain wraps a shard's state in a tuple for each stage but these.
_UNSEEN = (
    SeededIterDataset,
    CappedIterDataset,
    _streams.WithOptionsIterDataset,
    _streams.SkipErrorsIterDataset,
)


@dataclasses.dataclass
class Findings:
    """What the shard states leave out."""

    in_use: list[str] = dataclasses.field(default_factory=list)  # Stages that cannot begin anew.
    epochs: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # Of finite repeats.


class Chain:
    def __init__(self, dataset: Any, path: str = "") -> None:
        self.path = path
        self.stages: list[Any] = []  # From the last to the first.
        while (fork := _fork_at(dataset, path)) is None:
            if len(dataset.parents) != 1:
                raise ValueError(
                    "ElasticIterator requires an InterleaveIterDataset, or several Parquet files, "
                    f"on every branch, but one begins at {type(dataset).__name__}."
                )
            self.stages.append(dataset)
            dataset = dataset.parents[0]
        self.fork: _Interleave | _Merge = fork
        self.ends_with_epochs = any(
            isinstance(stage, _streams.RepeatIterDataset) and stage._epochs for stage in self.stages
        )

    def levels(self, state: Any) -> tuple[list[tuple[State, str]], State]:
        """The stages' states, each with the key of the next, and the fork's."""
        found = self._search(state)
        if found is None:
            raise ValueError(
                "ElasticIterator cannot find the state of the interleave within that of "
                f"{self._name()}. A state must be the parent's, or a dict that holds it."
            )
        return found

    def _search(self, state: Any) -> tuple[list[tuple[State, str]], State] | None:
        if not isinstance(state, dict):
            return None
        if self.fork.marker in state:
            return [], state
        for key, value in state.items():
            if (found := self._search(value)) is not None:
                return [(state, key), *found[0]], found[1]
        return None

    def _name(self) -> str:
        return ", ".join(type(stage).__name__ for stage in reversed(self.stages))

    def stages_in_use(self, state: State, fresh: State) -> list[str]:
        """Describes each stage after the fork that holds elements, or has a count that matters."""
        own, initial = (list(map(_essentials, self.levels(s)[0])) for s in (state, fresh))
        return [
            f"one of {self._name()} is at {fields}"
            for i, fields in enumerate(own)
            if initial[i : i + 1] != [fields]
        ]

    def split(self, state: State, fresh: State, findings: Findings) -> list[Any]:
        """Leaves it to the caller to ask for `stages_in_use`."""
        levels, of_fork = self.levels(state)
        epochs = [level["epoch"] for level in _repeats(levels)]
        if self.ends_with_epochs and any(epochs):
            findings.epochs[self.path] = epochs
        return self.fork.split(of_fork, self.levels(fresh)[1], findings)

    def join(self, shards: list[Any], fresh: State, epochs: Mapping[str, list[int]]) -> None:
        """Changes `fresh` to begin at the shards' states."""
        levels, of_fork = self.levels(fresh)
        if self.path in epochs:
            for level, epoch in zip(_repeats(levels), epochs[self.path], strict=True):
                level["epoch"] = epoch
        self.fork.join(shards, of_fork, epochs)

    @property
    def wrappings(self) -> int:
        return sum(not isinstance(stage, _UNSEEN) for stage in self.stages)


def _essentials(level: tuple[State, str]) -> State:
    state, parent_key = level
    keys = frozenset(state) - {parent_key}
    return {key: state[key] for key in state if key in keys and key != _MERE_COUNTS.get(keys)}


def _repeats(levels: list[tuple[State, str]]) -> list[State]:
    return [state for state, _ in levels if state.keys() == {"parent", "epoch"}]


def _fork_at(dataset: Any, path: str) -> _Interleave | _Merge | None:
    if isinstance(dataset, _streams.InterleaveIterDataset):
        return _Interleave(dataset)
    if isinstance(dataset, ParquetIterDataset) and len(dataset._paths) != 1:
        return _Interleave(dataset._interleaved())
    if isinstance(dataset, _streams.MixedIterDataset | ZipIterDataset):
        return _Merge(dataset, path)
    return None


class _Interleave:
    marker = "iterators_in_use_states"

    def __init__(self, dataset: _streams.InterleaveIterDataset[Any]) -> None:
        self.dataset = dataset
        self._starts: dict[int, State] = {}

    def __len__(self) -> int:
        count = len(self.dataset._datasets)
        if count > _MOST_INPUTS:
            raise ValueError(
                f"Shard states need one entry for each input of the interleave, which has {count}. "
                "To go on without end, put a RepeatIterDataset after a finite interleave."
            )
        return count

    def _start(self, index: int) -> State:
        if index not in self._starts:
            if (dataset := self.dataset._datasets[index]) is None:
                return {}
            iterator = dataset.__iter__()
            self._starts[index] = iterator.get_state()
            iterator.close()
        return self._starts[index]

    def split(self, state: State, fresh: State, findings: Findings) -> list[Any]:
        # A future state of None marks an input that another host has finished.
        places = {int(i): (place is None, place) for i, place in state["future_states"].items()}
        seats = (state[key] for key in ("iterators_in_use_indices", "exhausted", self.marker))
        for index, is_over, place in zip(*seats, strict=True):
            if place is not None:
                places[index] = (is_over, place)
        shards = []
        for index in range(len(self)):
            is_over, place = places.get(index, (index < state["next_index_in_datasets"], None))
            shards.append({"exhausted": int(is_over), "state": place or self._start(index)})
        return shards

    def join(self, shards: list[Any], fresh: State, epochs: Mapping[str, list[int]]) -> None:
        seats = len(fresh[self.marker])
        if any(shard["exhausted"] not in (0, 1) or shard["state"] is None for shard in shards):
            raise ValueError("Each shard state needs a 'state', and an 'exhausted' of 0 or 1.")
        unfinished = [i for i, shard in enumerate(shards) if not shard["exhausted"]]
        finished = [i for i, shard in enumerate(shards) if shard["exhausted"]]
        seated = (unfinished + finished)[:seats]
        first_waiting = unfinished[seats] if len(unfinished) > seats else len(shards)
        fresh.update(
            next_index_in_cycle=0,
            next_index_in_datasets=first_waiting,
            iterators_in_use_indices=seated,
            iterators_in_use_states=[shards[i]["state"] for i in seated],
            exhausted=[int(shards[i]["exhausted"]) for i in seated],
            future_states={
                str(i): None if shards[i]["exhausted"] else shards[i]["state"]
                for i in range(first_waiting, len(shards))
            },
        )

    def first_leaf(self, shard: Any) -> State:
        return shard


class _Merge:
    """A mix or zip. Its shard i is made of shard i of each parent."""

    marker = "parents"

    def __init__(self, dataset: Any, path: str) -> None:
        self.dataset = dataset
        self._path = path
        self._is_mix = isinstance(dataset, _streams.MixedIterDataset)
        self._names = dataset._names if self._is_mix else None
        self._keys: Sequence[Any] = range(len(dataset.parents))
        if self._names is not None:
            self._keys = list(map(str, self._names))
        self._chains: list[Chain] = []

    @property
    def _branches(self) -> list[tuple[Any, Chain]]:
        """Found late, since a mix of other datasets can be read and saved, though not resized."""
        if not self._chains:
            pairs = zip(self._keys, self.dataset.parents, strict=True)
            self._chains = [Chain(parent, f"{self._path}/{key}") for key, parent in pairs]
        return list(zip(self._keys, self._chains, strict=True))

    def __len__(self) -> int:
        counts = {len(chain.fork) for _, chain in self._branches}
        if len(counts) > 1:
            raise ValueError(f"All parents must have the same number of shards: {sorted(counts)}")
        return counts.pop()

    def split(self, state: State, fresh: State, findings: Findings) -> list[Any]:
        rows: list[list[Any]] = [[] for _ in range(len(self))]
        for key, chain in self._branches:
            states = state["parents"][key], fresh["parents"][key]
            findings.in_use += chain.stages_in_use(*states)
            for row, shard in zip(rows, chain.split(*states, findings), strict=True):
                for _ in range(chain.wrappings):
                    shard = (shard,)
                row.append(shard)
        if not self._is_mix:
            return list(map(tuple, rows))
        parts = [dict(zip(self._keys, r, strict=True)) if self._names else r for r in rows]
        return [{"parent_states": p, "index": state["index"], "stop": state["stop"]} for p in parts]

    def join(self, shards: list[Any], fresh: State, epochs: Mapping[str, list[int]]) -> None:
        for key, chain in self._branches:
            chain.join([self._part(s, key, chain) for s in shards], fresh["parents"][key], epochs)
        if self._is_mix and shards:
            fresh.update(index=shards[0]["index"], stop=all(shard["stop"] for shard in shards))

    def _part(self, shard: Any, key: Any, chain: Chain) -> Any:
        parts = shard["parent_states"] if self._is_mix else shard
        if len(parts) != len(self._keys):
            raise ValueError(f"A shard state has {len(parts)} parents, not {len(self._keys)}.")
        part = parts[key]
        for _ in range(chain.wrappings):
            (part,) = part
        return part

    def first_leaf(self, shard: Any) -> State:
        key, chain = self._branches[0]
        return chain.fork.first_leaf(self._part(shard, key, chain))
