"""Variants of a pipeline to measure. Each is a copy; the user's datasets are never changed."""

import copy
import dataclasses
import types
from collections.abc import Callable, Container, Iterator
from typing import Any

import cloudpickle

from headrace._dataset import MapDataset
from headrace._iter_datasets import PrefetchIterDataset
from headrace._map_datasets import SourceMapDataset
from headrace._options import ReadOptions
from headrace._streams import InterleaveIterDataset
from headrace._workers._distribute import _Distributed

_LARGEST_COPY = 4 << 20


def is_ours(node: Any) -> bool:
    return type(node).__module__.startswith("headrace.")


def is_cache(node: Any) -> bool:
    """Trials leave these out: a copy shares its store, and would put a sample's elements there."""
    return getattr(type(node), "_is_cache", None) is True


def _is_list(inputs: Any) -> bool:
    return isinstance(inputs, list | tuple)


def inputs_of(node: Any) -> list[Any]:
    """The datasets that a node reads, as far as they exist before it runs."""
    if isinstance(node, InterleaveIterDataset) and _is_list(node._datasets):
        return [each for each in node._datasets if each is not None]
    if isinstance(node, SourceMapDataset) and isinstance(node._source, MapDataset):
        return [node._source]
    # The engine sees into a user's stream, through its iterator's parents, but into no other.
    return list(node._parents) if is_ours(node) or not isinstance(node, MapDataset) else []


def nodes_of(ds: Any) -> Iterator[Any]:
    """From the consumer to the sources."""
    pending = [ds]
    while pending:
        yield (node := pending.pop())
        pending.extend(inputs_of(node))


def _with_parents(node: Any, parents: list[Any]) -> Any:
    """A user's class may know its parents by other names too."""
    new = dict(zip(map(id, node._parents), parents, strict=True))
    clone = copy.copy(node)
    vars(clone).update({name: new[id(old)] for name, old in vars(node).items() if id(old) in new})
    clone._parents = tuple(parents)
    return clone


def rebuilt(ds: Any, change: Callable[[Any, Any], Any]) -> Any:
    """A copy in which `change(node, copy of it)` stands for each node."""
    if not is_ours(ds):
        if not ds._parents or hasattr(type(ds), "__del__"):
            return change(ds, ds)
        return change(ds, _with_parents(ds, [rebuilt(each, change) for each in ds._parents]))
    clone = copy.copy(ds)
    inputs = [rebuilt(each, change) for each in inputs_of(ds)]
    if isinstance(ds, InterleaveIterDataset) and inputs:
        clone._datasets = inputs
    elif isinstance(ds, SourceMapDataset) and inputs:
        (clone._source,) = inputs
    else:
        clone._parents = tuple(inputs)
    return change(ds, clone)


class _SmallFile:
    def __init__(self) -> None:
        self._size = 0

    def write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._size > _LARGEST_COPY:
            raise OverflowError("too large to copy")


class _CopyCheck(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, settled: Container[int]) -> None:
        super().__init__(_SmallFile())
        self._settled = settled

    def persistent_id(self, value: Any) -> int | None:
        if hasattr(type(value), "__del__"):
            raise TypeError("dropping a copy could close or delete what the original needs")
        return 0 if id(value) in self._settled else None


def _own(code: Any, memo: dict[int, Any]) -> Any:
    """The user's object or function with state of its own, if that is small and can be copied."""
    try:
        _CopyCheck(memo).dump(code)
        if not isinstance(code, types.FunctionType) or not code.__closure__:
            return copy.deepcopy(code, memo)
        for cell in code.__closure__:
            memo.setdefault(id(cell), types.CellType(copy.deepcopy(cell.cell_contents, memo)))
        cells = tuple(memo[id(cell)] for cell in code.__closure__)
        twin = types.FunctionType(code.__code__, code.__globals__, code.__name__, None, cells)
        twin.__defaults__, twin.__kwdefaults__ = code.__defaults__, code.__kwdefaults__
        vars(twin).update(vars(code))
    except Exception:  # Whatever the user's `__reduce__` raises.
        return code
    return twin


def isolated(ds: Any) -> Any:
    """A copy whose run leaves no trace in a filter's memory, a cache, or the jobs of a service."""
    memo: dict[int, Any] = {}

    def change(node: Any, clone: Any) -> Any:
        if is_cache(node) and not getattr(node, "_is_sample", False):
            return clone._parent
        if not is_ours(node):
            memo.update({id(parent): parent for parent in clone._parents})
            return _own(clone, memo)
        step = getattr(node, "_step", None)
        if step is not None and step.operator is None:
            clone._step = dataclasses.replace(step, transform=_own(step.transform, memo))
        for name in ("_transform", "_batch_fn", "_operation"):
            if getattr(node, name, None) is not None:
                setattr(clone, name, _own(getattr(node, name), memo))
        if joins_others(node):
            clone._placement = dataclasses.replace(node._placement, shard=None, share=None)
        return clone

    return rebuilt(ds, change)


def is_served(node: Any) -> bool:
    """Whether what it reads runs on the service's workers."""
    return isinstance(node, _Distributed) and node._placement.address is not None


def joins_others(node: Any) -> bool:
    """Whether it reads a stream of the service along with other consumers."""
    return is_served(node) and bool(node._placement.shard or node._placement.share)


def hides_inputs(node: Any) -> bool:
    """An interleave that opens its inputs as it goes keeps no statistics of them."""
    if not isinstance(node, InterleaveIterDataset):
        return False
    return len(inputs_of(node)) != len(node._datasets) or len(node._datasets) > node._cycle_length


def opened(ds: Any) -> Any:
    """With each such interleave cut down to its first cycle."""

    def change(node: Any, clone: Any) -> Any:
        if hides_inputs(node):
            first = (node._datasets[i] for i in range(min(len(node._datasets), node._cycle_length)))
            clone._datasets = [opened(each) for each in first if each is not None]
        return clone

    return rebuilt(ds, change)


def with_read_options(ds: Any, options: ReadOptions) -> Any:
    if isinstance(ds, MapDataset):
        return ds.to_iter_dataset(options)

    def change(node: Any, clone: Any) -> Any:
        if isinstance(node, PrefetchIterDataset):
            clone._read_options = options
        return clone

    return rebuilt(ds, change)
