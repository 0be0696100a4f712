"""Translates between the state of a loader, as Grain writes it, and that of its dataset."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace._dataset import MapDataset
from headrace._errors import RecordIndexError
from headrace._loader._order import Order

_VERSION = 2
_KEYS = ("last_seen_indices", "last_worker_index", "worker_count", "sampler", "data_source")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")
# Grain's datasets are of other classes than ours.
_DATASET = re.compile(r"<(?:grain|headrace)\._[\w.]+MapDataset object>")


def _portable(text: Any) -> Any:
    """A repr without what differs from one run or library to another."""
    if not isinstance(text, str):
        return text
    return _DATASET.sub(MapDataset.__name__, _ADDRESS.sub(">", text))


def _integer(value: Any, key: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ValueError(f"The state's {key!r} holds {value!r}, which is no integer.")
    return int(value)


class StateFormat:
    """A loader's state names the last index of the sampler that each worker has used up."""

    def __init__(self, source: Any, order: Order, workers: int) -> None:
        self._source = source
        self._order = order
        self._workers = workers
        self._lanes = max(workers, 1)
        self._stride = self._lanes * order.indices.step

    def of_loader(self, state: dict[str, Any]) -> dict[str, Any]:
        lanes = state["iterators_in_use_states"] if self._workers else [state]
        return {
            "version": _VERSION,
            "last_seen_indices": {
                str(lane): self._before_first(lane) + place["next_index"] * self._stride
                for lane, place in enumerate(lanes)
            },
            "last_worker_index": state.get("next_index_in_cycle", 0) - 1,
            "worker_count": self._workers,
            **self._identity(),
        }

    def of_dataset(self, state: Any, checks_identity: bool) -> dict[str, Any]:
        if not isinstance(state, Mapping) or not all(key in state for key in _KEYS):
            raise ValueError(
                f"The state of a DataLoader has the keys {list(_KEYS)}, but got "
                f"{reprlib.repr(state)}."
            )
        if state.get("version", _VERSION) != _VERSION:
            raise ValueError(f"The state is of version {state['version']!r}, not {_VERSION}.")
        if state["worker_count"] != self._workers:
            raise ValueError(
                "Worker count in checkpoint does not match dataloader worker count: "
                f"{state['worker_count']!r} and {self._workers}."
            )
        if checks_identity:
            self._check_identity(state)
        seen, names = state["last_seen_indices"], list(map(str, range(self._lanes)))
        if not isinstance(seen, Mapping) or set(seen) != set(names):
            raise ValueError(f"The state's 'last_seen_indices' needs the keys {names}: {seen!r}")
        last_worker = _integer(state["last_worker_index"], "last_worker_index")
        if not -1 <= last_worker < self._lanes:
            raise ValueError(f"The state's 'last_worker_index' is out of range: {last_worker}")
        places = [{"next_index": self._count(int(name), seen[name])} for name in names]
        if not self._workers:
            return places[0]
        return {
            "next_index_in_cycle": (last_worker + 1) % self._lanes,
            "next_index_in_datasets": self._lanes,
            "iterators_in_use_indices": list(range(self._lanes)),
            "iterators_in_use_states": places,
            "exhausted": [0] * self._lanes,
        }

    def _before_first(self, lane: int) -> int:
        indices = self._order.indices
        return indices.start + lane * indices.step - self._stride

    def _count(self, lane: int, last_seen: Any) -> int:
        """How many records the lane has used up."""
        distance = _integer(last_seen, "last_seen_indices") - self._before_first(lane)
        count, rest = divmod(distance, self._stride)
        if rest:
            raise ValueError(
                f"The state is of another shard: worker {lane} here never reads index {last_seen}."
            )
        length = len(self._order.indices[lane :: self._lanes])
        # Grain may have run past the end of a short block's last epoch.
        length_in_grain = len(range(lane, self._order.length_in_grain, self._lanes))
        if not 0 <= count <= max(length, length_in_grain):
            raise RecordIndexError(f"The state's index {last_seen} lies outside the sampler.")
        return min(count, length)

    def _identity(self) -> dict[str, Any]:
        is_plain = isinstance(self._source, list | tuple | np.ndarray)
        identity: dict[str, Any] = {
            "sampler": repr(self._order.sampler),
            "data_source": str(type(self._source)) if is_plain else repr(self._source),
        }
        # An address tells nothing to the next run. Grain passes over the keys that stand in for it.
        if _ADDRESS.search(identity["sampler"]):
            identity["sampler_length"] = self._order.sampler_length
        if _ADDRESS.search(identity["data_source"]):
            identity["data_source_length"] = len(self._source)
        return identity

    def _check_identity(self, state: Mapping[str, Any]) -> None:
        for key, own in self._identity().items():
            if key in state and _portable(state[key]) != _portable(own):
                subject = "Sampler" if key.startswith("sampler") else "DataSource"
                raise ValueError(
                    f"{subject} in checkpoint does not match the dataloader's.\n"
                    f"{key} in checkpoint: {state[key]}\n{key} in dataloader: {own}"
                )
