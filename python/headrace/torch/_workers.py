"""PyTorch's workers, as the lanes of `mp_prefetch`.

An epoch's keys and seed reach the processes as a state that names an anonymous file. So the same
processes can serve one epoch after another, and the one that replaces a dead worker finds them too.
"""

from __future__ import annotations

import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import cloudpickle
import torch
from torch.utils.data._utils import worker as torch_worker

from headrace import _states
from headrace._dataset import IterDataset
from headrace._iterator import DatasetIterator
from headrace._options import MultiprocessingOptions
from headrace._streams import ThreadPrefetchIterDataset
from headrace.torch import _randomness, _tensors
from headrace.torch._readers import Recipe

_LANES = "iterators_in_use_states"


class _LaneDataset(IterDataset[Any]):
    def __init__(self, recipe: Recipe, init: Callable[[int], None] | None) -> None:
        super().__init__()
        self.recipe, self.init = recipe, init
        self.index, self.count = 0, 1
        self.is_initialized = False

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        self.index, self.count = sl.start, sl.step

    def __iter__(self) -> DatasetIterator[Any]:
        return _Lane(self)


class _Lane(DatasetIterator[Any]):
    """Its state has the process's random generators, which the dataset's transforms draw from."""

    def __init__(self, dataset: _LaneDataset) -> None:
        super().__init__()
        self._lane = dataset
        self.set_state({"orders": None, "reader": None, "random": None})

    def set_state(self, state: dict[str, Any]) -> None:
        self._start = state
        self._reader: DatasetIterator[Any] | None = None

    def get_state(self) -> dict[str, Any]:
        if self._reader is None:
            return self._start
        place = {"reader": self._reader.get_state(), "random": _randomness.global_state()}
        return self._start | place

    def __next__(self) -> Any:
        if self._start["orders"] is None:
            raise StopIteration
        if self._reader is None:
            self._reader = self._open()
        return _tensors.for_transit(next(self._reader))

    def _open(self) -> DatasetIterator[Any]:
        lane = self._lane
        with open(self._start["orders"], "rb") as file:
            keys, seed = pickle.load(file)
        _randomness.seed_worker(seed, lane.index)
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=lane.index,
            num_workers=lane.count,
            seed=seed + lane.index,
            dataset=lane.recipe.dataset,
        )
        if not lane.is_initialized:
            torch.set_num_threads(1)
            if lane.init is not None:
                lane.init(lane.index)
            lane.is_initialized = True
        reader = lane.recipe.reader(None if keys is None else keys[lane.index :: lane.count])
        if self._start["reader"] is not None:
            reader.set_state(self._start["reader"])
            _randomness.set_global_state(self._start["random"])
        return reader


class Workers(DatasetIterator[Any]):
    """Takes a batch from each process in turn."""

    def __init__(
        self,
        recipe: Recipe,
        options: MultiprocessingOptions,
        init: Callable[[int], None] | None,
        pin: Callable[[Any], Any] | None,
        timeout: float,
    ) -> None:
        ds = _LaneDataset(recipe, init).mp_prefetch(options)
        if pin is not None:
            ds = ThreadPrefetchIterDataset(ds.map(pin), prefetch_buffer_size=2)
        super().__init__(ds.__iter__())
        self._count = options.num_workers
        self._timeout = timeout
        self._orders: BinaryIO | None = None

    def begin(self, keys: Sequence[Any] | None, seed: int) -> None:
        """Hands out new work. `set_state` must follow."""
        if self._orders is not None:
            self._orders.close()
        self._orders = tempfile.TemporaryFile()  # noqa: SIM115
        cloudpickle.dump((keys, seed), self._orders)
        self._orders.flush()

    def first_state(self) -> dict[str, Any]:
        return {
            "next_index_in_cycle": 0,
            "next_index_in_datasets": self._count,
            "iterators_in_use_indices": list(range(self._count)),
            _LANES: [{"reader": None, "random": None}] * self._count,
            "exhausted": [0] * self._count,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        _states.expect_keys(state, "a loader's workers", *self.first_state())
        if not isinstance(state[_LANES], list):
            raise ValueError(f"The state's {_LANES!r} must be a list.")
        for lane in state[_LANES]:
            _states.expect_keys(lane, "a loader's worker", "reader", "random")
        assert self._orders is not None
        orders = {"orders": f"/proc/{os.getpid()}/fd/{self._orders.fileno()}"}
        self._parent.set_state(state | {_LANES: [lane | orders for lane in state[_LANES]]})

    def get_state(self) -> dict[str, Any]:
        state = self._parent.get_state()
        lanes = [{key: lane[key] for key in ("reader", "random")} for lane in state[_LANES]]
        return {key: state[key] for key in self.first_state()} | {_LANES: lanes}

    def __next__(self) -> Any:
        if not self._timeout:
            return next(self._parent)
        timer = threading.Timer(self._timeout, self.close)
        timer.daemon = True
        timer.start()
        try:
            return next(self._parent)
        except Exception:
            if self._closed:
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds") from None
            raise
        finally:
            timer.cancel()

    def close(self) -> None:
        super().close()
        if getattr(self, "_orders", None) is not None:
            self._orders.close()  # type: ignore[union-attr]
