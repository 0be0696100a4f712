"""The built-in datasets that reorder, repeat, limit or merge streams."""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from headrace import _context, _native
from headrace._built_in import BuiltInIterDataset, positive, runs_user_code
from headrace._context import Lane
from headrace._dataset import IterDataset, MapDataset
from headrace._iterator import EngineIterator
from headrace._lowering import Demand, Lowering
from headrace._map_datasets import shares_of
from headrace._options import DatasetOptions
from headrace._runtime import Failures
from headrace._slicing import LaneIterDataset, slice_parents
from headrace._steps import name_of
from headrace.ops._tokens import is_native_chunk
from headrace.transforms import FlatMap

T = TypeVar("T")
Weights = Sequence[float] | Mapping[str, float]


def _capped(count: int) -> int:
    return min(count, sys.maxsize)


class WindowShuffleIterDataset(BuiltInIterDataset[T]):
    """Shuffles each run of `window_size` elements. `reverse=False` gives Grain's other order."""

    _heeds_fields = True

    def __init__(
        self, parent: IterDataset[T], *, window_size: int, seed: int, reverse: bool | None = None
    ) -> None:
        super().__init__(parent)
        self._window_size = _capped(positive("window_size", window_size))
        self._seed = operator.index(seed) % 2**32
        self._reverse = reverse is None or bool(reverse)

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        stream = lowering.stream(self._parent, demand.but(unit=1, history=True))
        return stream.window_shuffle(self._window_size, self._seed, self._reverse)


class RepeatIterDataset(BuiltInIterDataset[T]):
    """The same stream `num_epochs` times over, or without end."""

    _heeds_fields = True

    def __init__(self, parent: IterDataset[T], num_epochs: int | None = None) -> None:
        super().__init__(parent)
        self._epochs = None if num_epochs is None else positive("num_epochs", num_epochs)

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        return lowering.stream(self._parent, demand).repeat(_capped(self._epochs or sys.maxsize))


class LimitIterDataset(BuiltInIterDataset[T]):
    """The first `count` elements."""

    _heeds_fields = True

    def __init__(self, parent: IterDataset[T], count: int) -> None:
        super().__init__(parent)
        self._count = positive("count", count)

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        return lowering.stream(self._parent, demand).limit(_capped(self._count))


class FlatMapIterDataset(BuiltInIterDataset[T]):
    """The elements that `transform.flat_map` makes of each element, in order."""

    def __init__(self, parent: IterDataset[Any], transform: FlatMap | Any) -> None:
        super().__init__(parent)
        self._transform = transform

    def _runs_user_code(self) -> bool:
        return not is_native_chunk(self._transform)

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        stream = lowering.stream(self._parent, demand.but(unit=1, history=True))
        if is_native_chunk(self._transform):
            return _native.chunk_stream(stream, self._transform._arguments())
        transform: Any = self._transform
        function = lowering.hold(
            transform.flat_map if hasattr(transform, "flat_map") else transform
        )
        return lowering.ahead(stream).flat_map(f"flat_map({name_of(transform)})", function)


class SkipErrorsIterDataset(BuiltInIterDataset[T]):
    _seed_depth = 0

    def __init__(self, parent: IterDataset[T], max_fraction: float) -> None:
        super().__init__(parent)
        self._max_fraction = max_fraction

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        stream = lowering.stream(self._parent, demand.but(survives_errors=True))
        return stream.skip_errors(self._max_fraction)


class WithOptionsIterDataset(BuiltInIterDataset[T]):
    """Sets options for the whole pipeline. Where two set one field, the later wins."""

    _heeds_fields = True

    def __init__(self, parent: IterDataset[T], options: DatasetOptions) -> None:
        super().__init__(parent)
        self.options = self._pipeline_options = options

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        return lowering.stream(self._parent, demand)


def _check_buffer_size(size: int) -> int:
    if size < 0:
        raise ValueError(f"`prefetch_buffer_size` must be greater than or equal to 0, got {size}.")
    return _capped(operator.index(size))


class ThreadPrefetchIterDataset(BuiltInIterDataset[T]):
    """Runs the stages upstream on a thread, up to `prefetch_buffer_size` elements ahead."""

    _heeds_fields = True

    def __init__(self, parent: IterDataset[T], *, prefetch_buffer_size: int) -> None:
        super().__init__(parent)
        self._buffer_size = _check_buffer_size(prefetch_buffer_size)

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        stream = lowering.stream(self._parent, demand.but(history=True))
        return lowering.prefetch(stream, self._buffer_size)


class ThreadPrefetchDatasetIterator(EngineIterator[T]):
    """Reads any iterator with `get_state` and `set_state` ahead, on a thread."""

    def __init__(self, parent: Any, prefetch_buffer_size: int) -> None:
        lowering = Lowering(None)
        stream = lowering.adopt(parent, type(parent).__name__, Demand(history=True))
        super().__init__(
            lowering.prefetch(stream, _check_buffer_size(prefetch_buffer_size)), lowering
        )


class MixedIterDataset(BuiltInIterDataset[T]):
    def __init__(
        self,
        parents: Sequence[IterDataset[T]] | Mapping[str, IterDataset[T]],
        weights: Weights | None,
        changes: Mapping[int, Weights] | None = None,
    ) -> None:
        self._names = None
        if isinstance(parents, Mapping):
            self._names = list(parents) if hasattr(parents, "move_to_end") else sorted(parents)
            parents = [parents[name] for name in self._names]
        super().__init__(parents)
        later = {
            _capped(positive("A position in `changes`", at)): each
            for at, each in (changes or {}).items()
        }
        self._phases = [
            (start, self._shares_of(each, may_rest=bool(later)))
            for start, each in [(0, weights), *sorted(later.items())]
        ]

    def _shares_of(self, weights: Weights | None, may_rest: bool) -> list[int]:
        """With `may_rest`, a dataset's weight may be zero, or left out of a dict."""
        if isinstance(weights, Mapping):
            names = set(self._names or ())
            if not (set(weights) <= names if may_rest else set(weights) == names) or not names:
                raise ValueError(
                    f"The weights {list(weights)} do not name the datasets {self._names}."
                )
            weights = [weights.get(name, 0) for name in self._names or ()]
        if may_rest and weights is not None and len(weights) == len(self._parents) and any(weights):
            drawn = [weight for weight in weights if weight != 0]
            shares = iter(shares_of(drawn, len(drawn)))
            return [next(shares) if weight != 0 else 0 for weight in weights]
        return shares_of(weights, len(self._parents))

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        slice_parents(self, sl, sequential_slice)

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        demand = demand.but(unit=1, history=demand.history or self._names is not None)
        streams = [lowering.ahead(lowering.stream(p, demand)) for p in self._parents]
        names = None if self._names is None else list(map(str, self._names))
        return _native.mix_streams(streams, self._phases, names, demand.survives_errors)


class _Lease:
    """The engine holds one for as long as it reads an input."""


class _Inputs:
    """Opens the inputs of an interleave, and keeps alive what the engine needs of the open ones."""

    def __init__(
        self, dataset: InterleaveIterDataset[Any], context: _context.Context, failures: Failures
    ) -> None:
        self._dataset = dataset
        self._failures = failures
        self._context = context
        self._open: weakref.WeakKeyDictionary[_Lease, Lowering] = weakref.WeakKeyDictionary()

    def open(self, index: int) -> tuple[_native.Stream, _Lease] | None:
        dataset = self._dataset._datasets[index]
        if dataset is None:
            return None
        with _context.within(self._context):
            lowering, demand = Lowering(dataset), Demand()
        lowering.failures = self._failures  # They may be delivered after their input has ended.
        self._open[lease := _Lease()] = lowering
        return self._dataset._lower_input(lowering, dataset, demand), lease

    def close(self) -> None:
        for lowering in list(self._open.values()):
            for iterator in lowering.iterators:
                iterator.close()


class InterleaveIterDataset(BuiltInIterDataset[T]):
    """Takes one element in turn from each of `cycle_length` open datasets.

    Args:
        datasets: Any sequence, even a lazy or endless `MapDataset`. Nones are passed over.
        cycle_length: How many are read at once. Of the arguments, only this affects the order.
        num_make_iter_threads: Accepted for Grain's sake.
        make_iter_buffer_size: How many further datasets are opened and started before their turn.
        iter_buffer_size: How far ahead each is read, at least.
    """

    def __init__(
        self,
        datasets: Sequence[IterDataset[T] | MapDataset[T]] | MapDataset[Any],
        *,
        cycle_length: int,
        num_make_iter_threads: int = 1,
        make_iter_buffer_size: int = 1,
        iter_buffer_size: int = 1,
    ) -> None:
        super().__init__()
        self._datasets: Any = datasets
        self._cycle_length = _capped(positive("cycle_length", cycle_length))
        self._opened_ahead = (
            _check_buffer_size(make_iter_buffer_size) if num_make_iter_threads else 0
        )
        self._buffer_size = _check_buffer_size(iter_buffer_size)
        self._only_reads = self._buffer_size > 0  # Its inputs then run ahead already.

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        self._datasets = self._datasets[sl]

    def _runs_user_code(self) -> bool:
        is_list = isinstance(self._datasets, list | tuple)
        return not is_list or any(d is not None and runs_user_code(d) for d in self._datasets)

    def _lower_input(self, lowering: Lowering, dataset: Any, demand: Demand) -> _native.Stream:
        if not isinstance(dataset, IterDataset | MapDataset):
            raise TypeError(
                f"An interleave reads datasets, not a {type(dataset).__name__}. Wrap a sequence in "
                "`MapDataset.source`."
            )
        stream = lowering.stream(dataset, demand.but(unit=1, history=True, lane=Lane()))
        return lowering.prefetch(stream, self._buffer_size, is_least=True)

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        datasets = self._datasets
        are_few = isinstance(datasets, list | tuple) and len(datasets) <= self._cycle_length
        if are_few and all(dataset is not None for dataset in datasets):
            return _native.interleave([self._lower_input(lowering, d, demand) for d in datasets])
        inputs = _Inputs(self, lowering.context(Lane(), demand.survives_errors), lowering.failures)
        lowering.iterators.append(inputs)
        return _native.lazy_interleave(
            lowering.hold(inputs.open), len(datasets), self._cycle_length, self._opened_ahead
        )


class ThreadLanesIterDataset(BuiltInIterDataset[T]):
    """The order and states of `mp_prefetch`, on threads."""

    _hides_seeds = True  # In Grain this is an interleave, which has no parents.

    def __init__(
        self, parent: IterDataset[T], lanes: int, buffer_size: int, sequential: bool
    ) -> None:
        super().__init__(parent)
        self._lanes = lanes
        self._buffer_size = _check_buffer_size(buffer_size)
        self._sequential = sequential
        self._share = range(lanes)

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        self._share = self._share[sl]

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        def lower(index: int) -> _native.Stream:
            lane = LaneIterDataset(self._parent, Lane(index, self._lanes), self._sequential)
            stream = lowering.stream(lane, demand.but(unit=1, history=True))
            return lowering.prefetch(stream, self._buffer_size, is_least=True)

        return _native.interleave([lower(index) for index in self._share])


def multithread_prefetch(
    ds: IterDataset[T], num_threads: int, buffer_size: int, sequential_slice: bool = False
) -> IterDataset[T]:
    """`mp_prefetch` with threads for workers."""
    if num_threads == 0:
        return ds
    return ThreadLanesIterDataset(
        ds, positive("num_threads", num_threads), buffer_size, sequential_slice
    )
