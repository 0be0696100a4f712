"""One pass over a loader's sampler, and the way back to a place within it.

A sampler cannot be asked for its place. So the state has the random generators as the epoch found
them, and resuming runs the sampler again from those, without reading any sample.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import weakref
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from headrace._iterator import DatasetIterator
from headrace.torch import _randomness

if TYPE_CHECKING:
    from headrace.torch._loader import DataLoader

PROGRESS_KEYS = ("random", "stretch", "checksum", "place")

# A sampler may be endless, so it is read in stretches of about this many indices.
STRETCH_INDICES = 2**20
_ASSUMED_BATCH_SIZE = 64


class Epoch:
    def __init__(self, loader: DataLoader, progress: dict[str, Any] | None) -> None:
        self.number = loader.epoch
        self.generators = list(map(_randomness.state_of, loader._generators()))
        self.has_ended = False
        self._loader: Any = weakref.proxy(loader)  # A cycle would keep the workers alive.
        self._keeps_reader = loader.persistent_workers and not loader._runs_in_engine
        self._random = progress["random"] if progress else _randomness.global_state()
        self._reader: DatasetIterator[Any] | None = None
        self._last_progress: dict[str, Any] | Exception | None = None
        with _randomness.replaying(self._random) if progress else contextlib.nullcontext():
            self._start_sampler()
            if progress:
                self._return_to(progress)
            self._open(progress["place"] if progress else None)

    def _start_sampler(self) -> None:
        """Draws what PyTorch draws, in its order, so that one seed gives the same batches."""
        loader = self._loader
        source = loader._key_source()
        self._sampled: Iterator[Any] | None = None if source is None else iter(source)
        generator = loader.generator or torch.default_generator
        draws_nothing = loader.persistent_workers and self.number > 0
        if draws_nothing:
            generator = torch.Generator().set_state(generator.get_state())
        self._seed = int(torch.empty((), dtype=torch.int64).random_(generator=generator))
        self._seed += self.number * 2**32 if draws_nothing else 0
        self._stretch = -1
        self._draw_keys()
        self._sampler_random = _randomness.global_state()

    def _draw_keys(self) -> None:
        self._stretch += 1
        self._checksum: int | None = None
        self._keys: Any = None
        self._is_last_stretch = True
        if self._sampled is None:
            return
        if self._loader._runs_in_engine:
            self._keys = np.array(list(self._sampled))
            return
        size = max(1, STRETCH_INDICES // (self._loader.batch_size or _ASSUMED_BATCH_SIZE))
        # A batch sampler may fill one list over and over.
        self._keys = list(map(copy.copy, itertools.islice(self._sampled, size)))
        self._is_last_stretch = len(self._keys) < size

    def _draw_later_keys(self) -> None:
        """What the training loop has drawn meanwhile must not matter, as it cannot be replayed."""
        with _randomness.replaying(self._sampler_random):
            self._draw_keys()
            self._sampler_random = _randomness.global_state()

    def _keys_checksum(self) -> int:
        if self._checksum is None:
            keys = self._keys
            data = keys.tobytes() if isinstance(keys, np.ndarray) else repr(keys).encode()
            self._checksum = zlib.crc32(data)
        return self._checksum

    def _return_to(self, progress: dict[str, Any]) -> None:
        while self._stretch < progress["stretch"] and not self._is_last_stretch:
            self._draw_later_keys()
        if (self._stretch, self._keys_checksum()) != (progress["stretch"], progress["checksum"]):
            raise ValueError(
                f"The sampler does not give the indices that it gave in epoch {self.number}, when "
                "the state was saved. If it has `set_epoch`, call that first, with `loader.epoch`; "
                "if it has a state of its own, restore that as it was when the epoch began."
            )

    def _open(self, place: dict[str, Any] | None) -> None:
        seed = (self._seed + self._stretch * self._loader.num_workers) % 2**63
        self._reader = self._loader._open(self.number, self._keys, seed, place, self._reader)

    def __next__(self) -> Any:
        while not self.has_ended:
            if self._reader is None:
                raise ValueError("This iterator was closed, or its workers serve a later one.")
            try:
                return next(self._reader)
            except StopIteration:
                self.has_ended = self._is_last_stretch
            if not self.has_ended:
                self._draw_later_keys()
                self._open(None)
        self.close()
        raise StopIteration

    def progress(self) -> dict[str, Any]:
        if isinstance(self._last_progress, Exception):
            raise self._last_progress
        if self._reader is None:
            return copy.deepcopy(self._last_progress or {})
        values = (copy.deepcopy(self._random), self._stretch, self._keys_checksum())
        return dict(zip(PROGRESS_KEYS, (*values, self._reader.get_state()), strict=True))

    def close(self) -> None:
        """Stops the work, but keeps the place: a loop may be left before its state is saved."""
        if self._reader is None:
            return
        if not self.has_ended:
            try:
                self._last_progress = self.progress()
            except Exception as error:  # It matters only if someone asks for the state.
                self._last_progress = error
        reader, self._reader, self._keys, self._sampled = self._reader, None, None, None
        if not self._keeps_reader:
            reader.close()
