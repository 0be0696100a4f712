"""The less common datasets with random access."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

from headrace import _native
from headrace._built_in import BuiltInMapDataset, Stepping, positive
from headrace._dataset import MapDataset
from headrace._lowering import Lowering, ancestry
from headrace._map_datasets import INFINITE, ShuffleMapDataset, SourceMapDataset, is_endless
from headrace._slicing import block_of, slice_parents
from headrace._steps import name_of
from headrace.ops._tokens import is_native_chunk
from headrace.transforms import FlatMap

T = TypeVar("T")


class WindowShuffleMapDataset(BuiltInMapDataset[T]):
    """Shuffles each run of `window_size` elements, and never across the end of an epoch."""

    def __init__(self, parent: MapDataset[T], *, window_size: int, seed: int) -> None:
        super().__init__(parent)
        self._window_size = min(positive("window_size", window_size), INFINITE)
        self._seed = operator.index(seed) % 2**32

    def _lower(self, lowering: Lowering) -> _native.Plan:
        return lowering.plan(self._parent).window_shuffle(len(self), self._window_size, self._seed)


class FlatMapMapDataset(BuiltInMapDataset[T]):
    """Gives each element `transform.max_fan_out` indices: its outputs, then None."""

    _drops_elements = True

    def __init__(self, parent: MapDataset[Any], transform: FlatMap) -> None:
        super().__init__(parent)
        if not hasattr(transform, "flat_map") or not hasattr(transform, "max_fan_out"):
            raise TypeError(
                "The flat map of a MapDataset needs a transform with `flat_map` and `max_fan_out`. "
                "A plain function can follow `to_iter_dataset()`."
            )
        self._transform = transform
        self._fan_out = positive("max_fan_out", transform.max_fan_out)

    def __len__(self) -> int:
        return min(INFINITE, len(self._parent) * self._fan_out)

    def _runs_user_code(self) -> bool:
        return not is_native_chunk(self._transform)

    def _lower(self, lowering: Lowering) -> _native.Plan:
        if is_native_chunk(self._transform):
            parent, arguments = self._parent, self._transform._arguments()
            start, steps = parent._chain() if isinstance(parent, Stepping) else (parent, [])
            plan = lowering.plan_arrays(lowering.plan(start), steps, arguments["field"] or ())
            return _native.chunk(plan, arguments, self._fan_out)
        return lowering.plan(self._parent).flat_map(
            f"flat_map({name_of(self._transform)})",
            lowering.hold(self._transform.flat_map),
            self._fan_out,
        )


class ZipMapDataset(BuiltInMapDataset[tuple[Any, ...]]):
    """Tuples of the elements at one index of datasets of one length."""

    def __init__(self, parents: Sequence[MapDataset[Any]]) -> None:
        super().__init__(parents)
        if not self._parents:
            raise ValueError("At least one parent must be provided.")
        if len(lengths := {len(parent) for parent in self._parents}) > 1:
            raise ValueError(f"All parents must have the same length, not {sorted(lengths)}.")

    def __len__(self) -> int:
        return len(self._parents[0])

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        # After other stages, the blocks of two parents would not hold the same indices.
        alike = (SourceMapDataset, Stepping, ShuffleMapDataset, ZipMapDataset)
        nodes = (node for node in ancestry(self) if not getattr(node, "_is_cache", False))
        if is_endless(len(self)) or all(isinstance(node, alike) for node in nodes):
            slice_parents(self, sl, sequential_slice)
        else:
            block = block_of(len(self), sl)
            self._parents = tuple(parent.slice(block) for parent in self._parents)

    def _lower(self, lowering: Lowering) -> _native.Plan:
        return _native.zip([lowering.plan(parent) for parent in self._parents])


class SkipErrorsMapDataset(BuiltInMapDataset[T]):
    _drops_elements = True
    _seed_depth = 0

    def __init__(self, parent: MapDataset[T], max_fraction: float) -> None:
        super().__init__(parent)
        self._max_fraction = max_fraction

    def _lower(self, lowering: Lowering) -> _native.Plan:
        return lowering.plan(self._parent).skip_errors(self._max_fraction)


def index_shuffle(index: int, max_index: int, seed: int, rounds: int) -> int:
    """Where a shuffle of 0..max_index sends `index`. Datasets use 4 rounds."""
    if rounds % 2 or not 4 <= rounds <= 1024:
        raise ValueError(f"rounds must be an even integer between 4 and 1024, got {rounds}")
    if not 0 <= index <= max_index:
        raise ValueError(f"index must be in [0, {max_index}], got {index}")
    return int(_native.permute(index, max_index, seed, rounds))
