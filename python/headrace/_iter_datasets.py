"""The built-in datasets that are read in order."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from headrace import _lowering, _native
from headrace._built_in import BuiltInIterDataset, Stepping, make_step, positive
from headrace._dataset import IterDataset, MapDataset
from headrace._dataset_base import Caps
from headrace._lowering import Demand, Lowering
from headrace._options import ReadOptions
from headrace._slicing import slice_parents
from headrace._steps import Step, positionless_start

T = TypeVar("T")


class PrefetchIterDataset(BuiltInIterDataset[T]):
    _heeds_fields = True

    def __init__(self, parent: MapDataset[T], options: ReadOptions, allow_nones: bool) -> None:
        super().__init__(parent)
        self._read_options = options
        self._allow_nones = bool(allow_nones)

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        if sequential_slice:
            slice_parents(self, sl, sequential_slice)
        else:
            self._parents = (self._parent.slice(sl),)

    def _lower_stream(
        self, lowering: Lowering, demand: Demand, steps: Sequence[Step] = ()
    ) -> _native.Stream:
        """`steps` follow this dataset, but give the same stream before it."""
        start, earlier = (
            self._parent._chain() if isinstance(self._parent, Stepping) else (self._parent, [])
        )
        plan, last_stages = lowering.plan_until_bulk(lowering.plan(start), [*earlier, *steps])
        if demand.fields is not None and not last_stages:
            plan = _native.narrowed(plan, demand.fields)
        stream = _native.map_stream(
            plan,
            len(start),
            lowering.resources,
            self._allow_nones,
            min(self._read_options.num_threads, sys.maxsize) if _lowering.READS_AHEAD else 0,
            min(self._read_options.prefetch_buffer_size, sys.maxsize),
            demand.unit,
            _lowering.FIXED_BLOCK_SLOTS,
            lowering.drop_limits,
        )
        return _native.apply_to_stream(stream, last_stages, lowering.resources, 0, 1)


class _SteppingIterDataset(Stepping, BuiltInIterDataset[T]):
    _heeds_fields = True

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        start, steps = self._chain()
        # Before `to_iter_dataset`, native operators run on all cores.
        leading = positionless_start(steps)
        demand = demand.but(
            unit=demand.unit if leading == steps else 1,
            history=demand.history or any(step.operator is not None for step in steps),
        )
        if isinstance(start, PrefetchIterDataset):
            steps = steps[len(leading) :]
        demand = demand.but(fields=_lowering.fields_needed(steps, demand.fields))
        if isinstance(start, PrefetchIterDataset):
            stream = start._lower_stream(lowering, demand, leading)
        else:
            stream = lowering.stream(start, demand)
        return lowering.stream_steps(stream, steps, demand.lane)


class StepIterDataset(_SteppingIterDataset[T]):
    def __init__(
        self, parent: IterDataset[Any], method: str, transform: Any, seed: int | None = None
    ) -> None:
        super().__init__(parent)
        self._step = make_step(self, method, transform, seed)


class SeededIterDataset(_SteppingIterDataset[T]):
    def __init__(self, parent: IterDataset[T], seed: int) -> None:
        super().__init__(parent)
        self._seed_rng_seed = seed


class CappedIterDataset(_SteppingIterDataset[T]):
    _seed_depth = 0

    def __init__(self, parent: IterDataset[T], caps: Caps) -> None:
        super().__init__(parent)
        self._caps = caps


class BatchIterDataset(BuiltInIterDataset[T]):
    def __init__(
        self,
        parent: IterDataset[Any],
        size: int,
        drop_remainder: bool,
        batch_fn: Callable[..., Any] | None,
    ) -> None:
        super().__init__(parent)
        self._size = min(positive("batch_size", size), sys.maxsize)
        self._drop_remainder = bool(drop_remainder)
        self._batch_fn = batch_fn

    def _runs_user_code(self) -> bool:
        return self._batch_fn is not None

    @property
    def _heeds_fields(self) -> bool:
        return self._batch_fn is None

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        stream = lowering.stream(self._parent, demand.but(unit=self._size))
        if self._batch_fn is not None:
            stream = lowering.ahead(stream)
        collator = lowering.collator(self._batch_fn, stream.is_native)
        return stream.batch(self._size, self._drop_remainder, collator, lowering.resources)
