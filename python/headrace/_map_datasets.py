"""The built-in datasets with random access."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from headrace import _native
from headrace._built_in import BuiltInMapDataset, Stepping, make_step, positive, runs_user_code
from headrace._dataset import MapDataset
from headrace._dataset_base import Caps
from headrace._in_memory_sources import RangeDataSource
from headrace._lowering import Lowering, ancestry
from headrace._slicing import block_of, slice_parents
from headrace.sources._records import RecordDataSource
from headrace.transforms import DatasetSelectionMap

T = TypeVar("T")

INFINITE = sys.maxsize


_PLAIN_SEQUENCES = (list, tuple, range, str, bytes, np.ndarray)


def is_endless(length: int) -> bool:
    """A slice or a batch of an endless dataset is shorter, but no pass gets to its end either."""
    return length > 2**40


def is_too_long(length: int) -> bool:
    """Whether the positions of a second epoch would overflow."""
    return length > INFINITE // 2


def _fits_in_int64(numbers: range) -> bool:
    return all(abs(n) <= INFINITE for n in (numbers.start, numbers.stop, numbers.step))


def _batch_reader(source: Any) -> Callable[..., Any] | None:
    """The source's `__getitems__`, unless a subclass has overridden `__getitem__` alone."""
    for cls in type(source).__mro__:
        if "__getitems__" in vars(cls):
            return source.__getitems__
        if "__getitem__" in vars(cls):
            break
    return None


def shares_of(weights: Sequence[float] | None, count: int) -> list[int]:
    """The integers that Grain makes of a mixture's weights."""
    if count == 0:
        raise ValueError("There must be a dataset to mix.")
    if weights is None:
        return [1] * count
    if len(weights) != count:
        raise ValueError(f"There are {count} datasets to mix, but {len(weights)} weights.")
    if not all(0 < weight < math.inf for weight in weights):
        raise ValueError(f"The weights of a mixture must be positive and finite, got {weights}.")
    scale = 100 / min(weights)
    if not sum(weights) * scale < 2**62:
        raise ValueError(f"The weights of a mixture may differ by 10**16 at most, got {weights}.")
    return [int(weight * scale) for weight in weights]


class SourceMapDataset(BuiltInMapDataset[T]):
    def __init__(self, source: Any) -> None:
        super().__init__()
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    @property
    def paths(self) -> Any:
        return getattr(self._source, "paths", [])

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        self._source = SourceMapDataset(self._source).slice(block_of(len(self), sl))
        self._indexed = None

    def _runs_user_code(self) -> bool:
        source = self._source
        if isinstance(source, MapDataset):
            return runs_user_code(source)
        if isinstance(source, RecordDataSource):
            return not source._is_built_in()
        return type(source) not in (*_PLAIN_SEQUENCES, RangeDataSource)

    def _lower(self, lowering: Lowering) -> _native.Plan:
        source = self._source._range if type(self._source) is RangeDataSource else self._source
        name = type(source).__name__
        if isinstance(source, range) and _fits_in_int64(source):
            return _native.range_source(source.start, source.step, len(source))
        if isinstance(source, RecordDataSource) and source._is_built_in():
            return _native.record_source(source._records, name)
        if isinstance(source, MapDataset):
            return lowering.plan(source).slice(len(source), 0, 1, len(source), True)
        read_many = _batch_reader(source)
        return _native.python_source(
            name,
            self._runs_user_code(),
            lowering.watch_length(source),
            lowering.hold(source.__getitem__),
            read_many and lowering.hold(read_many),
        )


class _SteppingMapDataset(Stepping, BuiltInMapDataset[T]):
    def __len__(self) -> int:
        return len(self._chain()[0])

    def _lower(self, lowering: Lowering) -> _native.Plan:
        start, steps = self._chain()
        return lowering.plan_steps(lowering.plan(start), steps)


class StepMapDataset(_SteppingMapDataset[T]):
    def __init__(
        self, parent: MapDataset[Any], method: str, transform: Any, seed: int | None = None
    ) -> None:
        super().__init__(parent)
        self._step = make_step(self, method, transform, seed)
        self._drops_elements = method == "filter"


class SeededMapDataset(_SteppingMapDataset[T]):
    def __init__(self, parent: MapDataset[T], seed: int) -> None:
        super().__init__(parent)
        self._seed_rng_seed = seed


class CappedMapDataset(_SteppingMapDataset[T]):
    _seed_depth = 0

    def __init__(self, parent: MapDataset[T], caps: Caps) -> None:
        super().__init__(parent)
        self._caps = caps


class ShuffleMapDataset(BuiltInMapDataset[T]):
    def __init__(self, parent: MapDataset[T], seed: int | None) -> None:
        super().__init__(parent)
        seed = self._default_seed if seed is None else seed
        if seed is None:
            raise ValueError("`shuffle` requires a seed: pass one, or call `ds.seed(seed)`.")
        if not 0 <= seed < 2**32:
            raise ValueError(f"Seed must be an integer between 0 and 2**32-1 (got {seed=}).")
        self._seed = int(seed)

    def _lower(self, lowering: Lowering) -> _native.Plan:
        return lowering.plan(self._parent).shuffle(len(self), self._seed)


class SliceMapDataset(BuiltInMapDataset[T]):
    def __init__(self, parent: MapDataset[T], sl: slice, wrap_around: bool) -> None:
        super().__init__(parent)
        self._parent_length = len(parent)
        self._indices = range(self._parent_length)[sl]
        self._wrap_around = bool(wrap_around)

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        # A share of a finite parent would no longer have the elements that these indices mean.
        if is_endless(self._parent_length):
            slice_parents(self, sl, sequential_slice)
        else:
            self._indices = self._indices[block_of(len(self), sl)]

    def __len__(self) -> int:
        return len(self._indices)

    def _lower(self, lowering: Lowering) -> _native.Plan:
        from headrace._periodic import period_of

        step = self._indices.step if len(self) > 1 else 1
        period = period_of(self._parent) if is_endless(self._parent_length) else 0
        return lowering.plan(self._parent).slice(
            self._parent_length,
            self._indices.start,
            step,
            len(self),
            self._wrap_around,
            period if period < INFINITE // 2 else 0,
        )


class ReindexMapDataset(BuiltInMapDataset[T]):
    def __init__(self, parent: MapDataset[T], indices: Sequence[int]) -> None:
        super().__init__(parent)
        self._parent_length = len(parent)
        self._indices = indices

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        block = range(len(self))[block_of(len(self), sl)]
        self._indices = [self._indices[i] for i in block]

    def _runs_user_code(self) -> bool:
        return not isinstance(self._indices, _PLAIN_SEQUENCES)

    def __len__(self) -> int:
        return len(self._indices)

    def _lower(self, lowering: Lowering) -> _native.Plan:
        plan = lowering.plan(self._parent)
        indices, parent_length = self._indices, self._parent_length
        length = lowering.watch_length(indices)
        if isinstance(indices, range) and _fits_in_int64(indices):
            return plan.slice(parent_length, indices.start, indices.step, length, False)
        # An iterator takes a copy, but indexing sees a list that is shuffled in place.
        if isinstance(indices, list | tuple | np.ndarray) and not lowering.is_for_indexing:
            table = np.asarray(indices)
            if table.ndim == 1 and np.can_cast(table.dtype, np.int64):
                return plan.lookup(parent_length, np.ascontiguousarray(table, np.int64))

        def select(position: int) -> tuple[int, int]:
            epoch, offset = divmod(position, length)
            return 0, operator.index(indices[offset]) + epoch * parent_length

        return _native.select([plan], "slice", lowering.hold(select))


class _MeasuredMapDataset(BuiltInMapDataset[T]):
    """Its length follows from those that its parents had when it was made, or last cut."""

    def __init__(self, parents: MapDataset[Any] | Sequence[MapDataset[Any]]) -> None:
        super().__init__(parents)
        self._lengths = [len(parent) for parent in self._parents]

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        slice_parents(self, sl, sequential_slice)
        self._lengths = [len(parent) for parent in self._parents]

    @property
    def _parent_length(self) -> int:
        return self._lengths[0]


class RepeatMapDataset(_MeasuredMapDataset[T]):
    def __init__(self, parent: MapDataset[T], epochs: int | None, reseed: bool) -> None:
        super().__init__(parent)
        self._epochs = None if epochs is None else positive("num_epochs", epochs)
        self._reseed = reseed
        if self._parent_length >= INFINITE:
            raise ValueError(f"Repeating already infinite dataset {parent} does nothing.")

    def __len__(self) -> int:
        if self._epochs is None:
            return INFINITE if self._parent_length else 0
        return self._epochs * self._parent_length

    def _lower(self, lowering: Lowering) -> _native.Plan:
        plan, length = lowering.plan(self._parent), self._parent_length
        return plan if self._reseed else plan.slice(length, 0, 1, length, True)


class BatchMapDataset(_MeasuredMapDataset[T]):
    def __init__(
        self,
        parent: MapDataset[Any],
        size: int,
        drop_remainder: bool,
        batch_fn: Callable[..., Any] | None,
    ) -> None:
        super().__init__(parent)
        self._size = positive("batch_size", size)
        if any(getattr(node, "_drops_elements", False) for node in ancestry(parent)):
            raise ValueError(
                "`MapDataset.batch` can not follow `MapDataset.filter` or a flat map, which drop "
                "elements. Call `to_iter_dataset()` before `batch`."
            )
        self._drop_remainder = drop_remainder
        self._batch_fn = batch_fn

    def _runs_user_code(self) -> bool:
        return self._batch_fn is not None

    def __len__(self) -> int:
        if self._drop_remainder:
            return self._parent_length // self._size
        # Grain's division is inexact for an endless parent, and epochs depend on its result.
        return min(INFINITE, math.ceil(self._parent_length / self._size))

    def _lower(self, lowering: Lowering) -> _native.Plan:
        plan = lowering.plan(self._parent)
        collator = lowering.collator(self._batch_fn, plan.is_native)
        return plan.batch(self._parent_length, min(self._size, INFINITE), len(self), collator)


class MixedMapDataset(_MeasuredMapDataset[T]):
    def __init__(self, parents: Sequence[MapDataset[T]], weights: Sequence[float] | None) -> None:
        super().__init__(parents)
        self._shares = shares_of(weights, len(self._parents))
        if 0 in self._lengths:
            raise ValueError(f"Cannot mix dataset {self._lengths.index(0)}, which has length 0.")

    def __len__(self) -> int:
        total = sum(self._shares)
        parts = zip(self._lengths, self._shares, strict=True)
        return min(INFINITE, int(min(length / (share / total) for length, share in parts)))

    def _lower(self, lowering: Lowering) -> _native.Plan:
        return _native.mix([lowering.plan(parent) for parent in self._parents], self._shares)


class ConcatenateMapDataset(_MeasuredMapDataset[T]):
    def __init__(self, parents: Sequence[MapDataset[T]]) -> None:
        super().__init__(parents)
        if sum(self._lengths) >= INFINITE:
            raise ValueError("Cannot concatenate infinite datasets.")

    def __len__(self) -> int:
        return sum(self._lengths)

    def _lower(self, lowering: Lowering) -> _native.Plan:
        if not self._parents:
            return _native.range_source(0, 1, 0)
        return _native.concatenate([lowering.plan(p) for p in self._parents], self._lengths)


class SelectMapDataset(BuiltInMapDataset[T]):
    def __init__(self, parents: Sequence[MapDataset[T]], selection: DatasetSelectionMap) -> None:
        super().__init__(parents)
        self._selection = selection
        self._length = len(selection)
        self._share = range(self._length)

    def __len__(self) -> int:
        return len(self._share)

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        if is_endless(self._length):
            slice_parents(self, sl, sequential_slice)
        else:
            self._share = self._share[block_of(len(self), sl)]

    def _runs_user_code(self) -> bool:
        return True

    def _lower(self, lowering: Lowering) -> _native.Plan:
        plan = _native.select(
            [lowering.plan(parent) for parent in self._parents],
            f"select_from_datasets({type(self._selection).__name__})",
            lowering.hold(self._selection.__getitem__),
        )
        if len(self) == self._length:
            return plan
        return plan.slice(self._length, self._share.start, 1, len(self), False)
