"""The loader: PyTorch's class checks the arguments and makes the samplers; this one reads."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import torch
from torch.utils import data

from headrace import _states
from headrace._dataset import IterDataset, MapDataset
from headrace._iterator import DatasetIterator
from headrace._lowering import ancestry
from headrace._map_datasets import is_endless
from headrace._options import MultiprocessingOptions
from headrace.torch import _pipelines, _randomness, _tensors
from headrace.torch._epoch import PROGRESS_KEYS, Epoch
from headrace.torch._readers import Recipe
from headrace.torch._workers import Workers

_VERSION = 1
_LONGEST_TABLE = 2**27  # A GiB of indices.


class DataLoader(data.DataLoader):  # type: ignore[misc]
    """Takes the arguments of PyTorch's, and Headrace's datasets as well as PyTorch's.

    From one seed it gives the same batches. `state_dict` tells the place within an epoch.

    Attributes:
        epoch: The number of the epoch that the next `iter()` begins or resumes, from zero.
    """

    def __init__(self, dataset: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(dataset, data.IterDataPipe):
            raise TypeError("An IterDataPipe is not supported. Make it an IterableDataset.")
        is_stream = isinstance(dataset, IterDataset)
        # An empty IterableDataset stands in for a stream while PyTorch checks the arguments.
        super().__init__(data.ChainDataset([]) if is_stream else dataset, *args, **kwargs)
        object.__setattr__(self, "dataset", dataset)
        self.epoch = 0
        self._is_iterable = is_stream or isinstance(dataset, data.IterableDataset)
        self._runs_in_engine = self._suits_engine()
        self._latest: Epoch | None = None
        self._loaded: dict[str, Any] | None = None
        self._kept_workers: Workers | None = None

    def _suits_engine(self) -> bool:
        """If not, the batches of a Headrace dataset are made of `dataset[i]`, one by one."""
        ds, sampler = self.dataset, self.sampler
        if not isinstance(ds, MapDataset | IterDataset):
            return False
        if isinstance(sampler, data.RandomSampler) and is_endless(len(ds)):  # type: ignore[arg-type]
            raise ValueError("An endless dataset cannot be shuffled. Shuffle before `repeat`.")
        if self.worker_init_fn is not None and self.num_workers:
            obstacle = "a `worker_init_fn`"
        elif self.batch_size is None and self.batch_sampler is not None:
            obstacle = "a `batch_sampler`"
        elif not (self._is_iterable or self._is_in_order() or _fits_in_table(sampler)):
            obstacle = "a sampler of unknown or enormous length"
        else:
            return True
        if self._is_iterable or any(getattr(n, "_drops_elements", False) for n in ancestry(ds)):
            raise ValueError(
                f"With {obstacle}, a Headrace dataset must be a MapDataset that drops no elements."
            )
        return False

    def _is_in_order(self) -> bool:
        sampler = self.sampler
        return type(sampler) is data.SequentialSampler and sampler.data_source is self.dataset

    def _key_source(self) -> Iterable[Any] | None:
        if self._is_iterable or (self._runs_in_engine and self._is_in_order()):
            return None
        is_by_batch = self.batch_sampler is not None and not self._runs_in_engine
        return self.batch_sampler if is_by_batch else self.sampler

    def _generators(self) -> list[torch.Generator]:
        inner = getattr(self.batch_sampler, "sampler", None)
        owners = (self, self.sampler, self.batch_sampler, inner)
        found = (getattr(owner, "generator", None) for owner in owners)
        return list(
            {id(each): each for each in found if isinstance(each, torch.Generator)}.values()
        )

    def _open(
        self,
        epoch: int,
        keys: Any,
        seed: int,
        place: dict[str, Any] | None,
        previous: DatasetIterator[Any] | None,
    ) -> DatasetIterator[Any]:
        """A reader of the batches for `keys`. `previous` read the epoch's keys before them."""
        ds, is_batched = self.dataset, self.batch_sampler is not None
        recipe = Recipe(ds, self.collate_fn, is_batched, self.batch_size, self.drop_last)
        pin = _tensors.pinner() if self.pin_memory else None
        if isinstance(ds, MapDataset) and not self._runs_in_engine:
            collate = _pipelines.converter(self.collate_fn)
            recipe = dataclasses.replace(recipe, dataset=_pipelines.Indexed(ds), collate=collate)
            keys = [(epoch, key) for key in keys]

        reader: DatasetIterator[Any]
        if self._runs_in_engine:
            if isinstance(ds, MapDataset):
                ds = _pipelines.in_epoch(ds, epoch)
                ds = ds if keys is None else ds.slice(_pipelines.checked(keys, len(ds)))
            reader = _pipelines.batches(ds, recipe, self.num_workers, pin).__iter__()
        elif self.num_workers:
            reader = previous if isinstance(previous, Workers) else self._workers(recipe, pin)
            reader.begin(keys, seed)
            place = reader.first_state() if place is None else place
        else:
            reader = (recipe if pin is None else recipe.followed_by(pin)).reader(keys)
        if place is not None:
            reader.set_state(place)
        if self.num_workers:
            reader.start_prefetch()
        return reader

    def _workers(self, recipe: Recipe, pin: Any) -> Workers:
        if self._kept_workers is not None and not self._kept_workers._closed:
            return self._kept_workers
        options = MultiprocessingOptions(self.num_workers, self.prefetch_factor)
        workers = Workers(recipe, options, self.worker_init_fn, pin, self.timeout)
        self._kept_workers = workers if self.persistent_workers else None
        return workers

    def __iter__(self) -> Iterator[Any]:
        if self._kept_workers is not None and self._latest is not None:
            self._latest.close()
        if self._loaded is not None:
            for generator, state in zip(
                self._generators(), self._loaded["generators"], strict=True
            ):
                _randomness.set_state(generator, state)
        self._latest = Epoch(self, self._loaded and self._loaded["progress"])
        self._loaded = None
        self.epoch += 1
        return _Batches(self, self._latest)

    def _layout(self) -> dict[str, Any]:
        """What a place means depends on these."""
        is_measured = isinstance(self.dataset, Sized) and not self._is_iterable
        return {
            "length": len(self.dataset) if is_measured else None,
            "batch_size": self.batch_size,
            "drop_last": self.drop_last,
            "num_workers": None if self._runs_in_engine else self.num_workers,
        }

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches that the latest iterator delivered. It fits JSON."""
        return copy.deepcopy(self._loaded) or self._state_in(self._latest)

    def _state_in(self, epoch: Epoch | None) -> dict[str, Any]:
        if epoch is None or epoch.has_ended:
            generators = list(map(_randomness.state_of, self._generators()))
            place = {"epoch": self.epoch, "generators": generators, "progress": None}
        else:
            place = {"epoch": epoch.number, "generators": list(epoch.generators)}
            place["progress"] = epoch.progress()
        return {"version": _VERSION, "layout": self._layout(), **place}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next `iter()` go on from a state of an equal loader's."""
        keys = ("version", "layout", "epoch", "generators", "progress")
        _states.expect_keys(state, "a PyTorch DataLoader", *keys)
        if state["version"] != _VERSION:
            raise ValueError(f"The state has version {state['version']!r}, not {_VERSION}.")
        epoch, progress = _states.count_in(state, "epoch"), state["progress"]
        if progress is not None:  # Between epochs, the layout may change.
            _states.expect_keys(progress, "an epoch", *PROGRESS_KEYS)
            _states.count_in(progress, "stretch")
            _states.expect_keys(state["layout"], "a loader's layout", *self._layout())
            for name, value in self._layout().items():
                if (saved := state["layout"][name]) != value:
                    raise ValueError(f"The state's {name} is {saved}, but the loader's is {value}.")
        self._check_random_states(state["generators"], progress)
        self._loaded, self.epoch = copy.deepcopy(dict(state)), epoch

    def _check_random_states(self, saved: Any, progress: dict[str, Any] | None) -> None:
        generators = self._generators()
        if not isinstance(saved, list) or len(saved) != len(generators):
            raise ValueError(
                f"The loader and its sampler have {len(generators)} generators, unlike the state."
            )
        try:
            for generator, state in zip(generators, saved, strict=True):
                _randomness.set_state(torch.Generator(generator.device), state)
            if progress is not None:
                with _randomness.replaying(progress["random"]):
                    pass
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"The state of a random generator is damaged: {error!r}") from error

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the arguments and the epoch's number, but no part in a running epoch."""
        return {**vars(self), "_latest": None, "_kept_workers": None}


def _fits_in_table(sampler: Any) -> bool:
    try:
        return len(sampler) <= _LONGEST_TABLE
    except (TypeError, OverflowError, NotImplementedError):
        return False


class _Batches(Iterator[Any]):
    """The loader keeps its latest epoch for the state's sake; dropping this stops the work."""

    def __init__(self, loader: DataLoader, epoch: Epoch) -> None:
        self._loader = loader
        self._epoch = epoch

    def __next__(self) -> Any:
        return next(self._epoch)

    def __len__(self) -> int:
        return len(self._loader)

    def state_dict(self) -> dict[str, Any]:
        """A state for the loader's `load_state_dict`."""
        return self._loader._state_in(self._epoch)

    def close(self) -> None:
        """Stops the work. An iterator that is dropped closes itself."""
        self._epoch.close()

    def __del__(self) -> None:
        self.close()
