"""The shapes and types of a dataset's elements, known without reading any."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from headrace import _iter_datasets as iters
from headrace import _map_datasets as maps
from headrace import _partition, _rare_iterators, _rare_maps, _streams, _tree
from headrace._built_in import Stepping
from headrace._dataset import IterDataset, MapDataset
from headrace._next_index import get_next_index, set_next_index
from headrace._slicing import LaneIterDataset
from headrace._steps import Step, name_of
from headrace._workers._distribute import DistributedIterDataset

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

__all__ = [
    "ShapeDtypeStruct",
    "ShapeDtypeStructProtocol",
    "get_element_spec",
    "get_next_index",
    "set_next_index",
]


@runtime_checkable
class ShapeDtypeStructProtocol(Protocol):
    """Anything with a shape and a dtype."""

    @property
    def shape(self) -> tuple[int | None, ...]: ...

    @property
    def dtype(self) -> DTypeLike: ...


@dataclasses.dataclass(frozen=True, slots=True)
class ShapeDtypeStruct:
    """Stands for an array. None in the shape is a length that varies."""

    shape: tuple[int | None, ...]
    dtype: DTypeLike


def get_element_spec(ds: MapDataset[Any] | IterDataset[Any]) -> Any:
    """An element's structure, with a shape and a dtype for each leaf.

    Sources other than `range` tell theirs by a property `_element_spec` of a subclass, and
    transforms by a method `output_spec(input_spec)`.
    """
    return ds._element_spec


_LIKE_THEIR_FIRST_PARENT = (
    maps.ConcatenateMapDataset,
    maps.MixedMapDataset,
    maps.ReindexMapDataset,
    maps.RepeatMapDataset,
    maps.SelectMapDataset,
    maps.ShuffleMapDataset,
    maps.SliceMapDataset,
    iters.PrefetchIterDataset,
    _partition.BalanceMapDataset,
    _partition.SplitMapDataset,
    _rare_iterators.CacheIterDataset,
    _rare_maps.SkipErrorsMapDataset,
    _rare_maps.WindowShuffleMapDataset,
    _streams.LimitIterDataset,
    _streams.MixedIterDataset,
    _streams.RepeatIterDataset,
    _streams.SkipErrorsIterDataset,
    _streams.ThreadLanesIterDataset,
    _streams.ThreadPrefetchIterDataset,
    _streams.WindowShuffleIterDataset,
    _streams.WithOptionsIterDataset,
    DistributedIterDataset,
    LaneIterDataset,
)


def infer(ds: Any) -> Any:
    """The spec of a dataset that does not state its own."""
    if isinstance(ds, _LIKE_THEIR_FIRST_PARENT) and ds._parents:
        return ds._parents[0]._element_spec
    match ds:
        case Stepping():
            return _after_step(ds._step, ds._parent)
        case maps.SourceMapDataset(_source=range()):
            return ShapeDtypeStruct((), np.int64)
        case maps.SourceMapDataset(_source=MapDataset() as source):
            return source._element_spec
        case maps.BatchMapDataset() | iters.BatchIterDataset():
            return _batched(ds._parent._element_spec, ds._size, ds._drop_remainder, ds._batch_fn)
        case _rare_iterators.RebatchIterDataset():
            resize = functools.partial(_with_rows, ds._batch_size)
            return _tree.map_leaves(resize, ds._parent._element_spec)
        case _rare_maps.ZipMapDataset() | _rare_iterators.ZipIterDataset():
            return tuple(parent._element_spec for parent in ds._parents)
        case _streams.InterleaveIterDataset():
            return ds._datasets[0]._element_spec
    raise NotImplementedError(
        f"`element_spec` inference is not implemented for {type(ds).__name__}"
    )


def _after_step(step: Step | None, parent: Any) -> Any:
    if step is None or step.method == "filter":
        return parent._element_spec
    if not hasattr(step.transform, "output_spec"):
        raise ValueError(
            f"Cannot infer element spec for transform {name_of(step.transform)}, which has no "
            "method `output_spec(input_spec)`."
        )
    return step.transform.output_spec(parent._element_spec)


def _batched(
    spec: Any, size: int, drop_remainder: bool, batch_fn: Callable[..., Any] | None
) -> Any:
    if batch_fn is None:
        rows = size if drop_remainder else None
        return _tree.map_leaves(lambda x: ShapeDtypeStruct((rows, *x.shape), x.dtype), spec)
    function = batch_fn.func if isinstance(batch_fn, functools.partial) else batch_fn
    if not hasattr(function, "output_spec"):
        raise NotImplementedError(
            f"Cannot infer element spec for the batch function {name_of(function)}, which has no "
            "method `output_spec(input_spec, batch_size, drop_remainder)`."
        )
    return function.output_spec(spec, size, drop_remainder)


def _with_rows(rows: int, leaf: Any) -> Any:
    if not isinstance(leaf, ShapeDtypeStructProtocol):
        return leaf
    kind: Any = type(leaf)
    return kind(shape=(rows, *leaf.shape[1:]), dtype=leaf.dtype)
