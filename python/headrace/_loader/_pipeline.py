"""Builds a loader's dataset. Elements are wrapped in records only as far as an operation asks."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace import _native, transforms
from headrace._dataset import IterDataset, MapDataset
from headrace._iter_datasets import StepIterDataset
from headrace._loader._callables import CallableIterDataset, is_packer
from headrace._loader._order import Order, SampledMapDataset
from headrace._operations import BatchOperation
from headrace._options import ReadOptions
from headrace._rare_maps import ZipMapDataset
from headrace._record import Record, RecordMetadata
from headrace._steps import Step, name_of

# Each with its method. An object of several kinds counts as the first.
_KINDS: dict[type, str] = {
    transforms.Map: "map",
    transforms.RandomMap: "random_map",
    transforms.TfRandomMap: "np_random_map",
    transforms.FlatMap: "flat_map",
    transforms.Filter: "filter",
    transforms.Batch: "batch",
}
_BLIND_TO_METADATA = ("map", "flat_map", "filter", "batch")


def _method_of(operation: Any) -> str:
    for kind, method in _KINDS.items():
        if isinstance(operation, kind):
            return method
    if not callable(operation):
        raise TypeError(
            f"A DataLoader cannot apply {operation!r}. An operation is a Map, RandomMap, FlatMap, "
            "Filter or Batch, or a function from one iterator of records to another."
        )
    return "__call__"


def _is_native(operation: Any) -> bool:
    return _method_of(operation) == "map" and Step("map", operation).operator is not None


def _modern(operation: Any) -> Any:
    if type(operation) is BatchOperation:
        return transforms.Batch(operation.batch_size, operation.drop_remainder, operation.batch_fn)
    return operation


def build_pipeline(
    source: Any, order: Order, operations: Sequence[Any], read_options: ReadOptions
) -> IterDataset[Any]:
    operations = list(map(_modern, operations))
    unwrapped_from = max(
        (i + 1 for i, each in enumerate(operations) if _method_of(each) not in _BLIND_TO_METADATA),
        default=0,
    )
    if unwrapped_from:
        ds = _through_records(source, order, operations[:unwrapped_from], read_options)
    else:
        sampled: MapDataset[Any] = SampledMapDataset(MapDataset.source(source), order)
        ds = sampled.to_iter_dataset(read_options, allow_nones=True)
    for each in operations[unwrapped_from:]:
        ds = _MapAllIterDataset(ds, each) if _method_of(each) == "map" else ds.apply([each])
    return ds


class _MapAllStep(Step):
    @property
    def kind(self) -> _native.StepKind:
        return _native.StepKind.MAP_ALL


class _MapAllIterDataset(StepIterDataset[Any]):
    """To a loader, None is data like any other."""

    def __init__(self, parent: IterDataset[Any], transform: transforms.Map) -> None:
        super().__init__(parent, "map", transform)
        self._step = _MapAllStep("map", transform)


def _through_records(
    source: Any, order: Order, operations: list[Any], read_options: ReadOptions
) -> IterDataset[Any]:
    ds: IterDataset[Any]
    if order.is_native:
        leading = list(itertools.takewhile(_is_native, operations))
        operations = operations[len(leading) :]
        others = [each for each in operations if not is_packer(each)]
        methods = set(map(_method_of, others))
        indices = order.indices
        columns: list[MapDataset[Any]] = [
            SampledMapDataset(MapDataset.source(source), order).apply(leading),
            MapDataset.range(indices.start, indices.stop, indices.step),
        ]
        if "__call__" in methods:
            columns.append(SampledMapDataset(MapDataset.range(order.sampler._num_records), order))
        seed = order.sampler._seed if methods.difference(_BLIND_TO_METADATA) else None
        ds = ZipMapDataset(columns).to_iter_dataset(read_options).map(_MakeRecord(seed))
    else:
        read = functools.partial(_read_record, source, order)
        ds = MapDataset.range(len(order.indices)).map(read).to_iter_dataset(read_options)
    for each in operations:
        ds = _apply_to_records(ds, each)
    return ds.map(_named("data", lambda record: record.data))


def _read_record(source: Any, order: Order, position: int) -> Record[Any]:
    metadata = order.metadata(position)
    key: Any = metadata.record_key
    return Record(metadata, source[operator.index(key) % len(source)])


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = name
    return function


def _apply_to_records(ds: IterDataset[Any], operation: Any) -> IterDataset[Any]:
    method, name = _method_of(operation), name_of(operation)
    if method == "__call__":
        return CallableIterDataset(ds, operation)
    if method == "batch":
        collate = operation.batch_fn or (lambda elements: _native.stack(tuple(elements)))

        def batch(records: Sequence[Record[Any]]) -> Record[Any]:
            data = collate([record.data for record in records])
            return Record(records[-1].metadata.remove_record_key(), data)

        return ds.batch(
            operation.batch_size,
            drop_remainder=operation.drop_remainder,
            batch_fn=_named(name, batch),
        )

    function = getattr(operation, method)
    if method == "filter":
        return ds.filter(_named(name, lambda record: function(record.data)))
    if method == "flat_map":

        def expand(record: Record[Any]) -> list[Record[Any]]:
            outputs = enumerate(function(record.data), record.metadata.index * fan_out)
            return [Record(RecordMetadata(index), data) for index, data in outputs]

        fan_out = operation.max_fan_out
        return ds.flat_map(_named(name, expand))
    if method == "map":
        return ds.map(_named(name, lambda r: Record(r.metadata, function(r.data))))
    return ds.map(_named(name, lambda r: Record(r.metadata, function(r.data, r.metadata.rng))))


class _Generator:
    """A generator that can be given a new key, at a tenth of the cost of making one."""

    def __init__(self) -> None:
        self._bits = np.random.Philox(key=0)
        self._generator = np.random.Generator(self._bits)
        self._key = [0, 0]
        # NumPy reads lists several times faster than its own arrays.
        self._state: Any = {**self._bits.state, "buffer": [0, 0, 0, 0]}
        self._state["state"] = {"counter": [0, 0, 0, 0], "key": self._key}
        self._own_references = self._references()

    def _references(self) -> int:
        return sys.getrefcount(self._generator) + sys.getrefcount(self._bits)

    def lend(self, key: int) -> np.random.Generator | None:
        """None while anything still holds it: a record in a batch, say, or a user's element."""
        if self._references() > self._own_references:
            return None
        self._key[1], self._key[0] = divmod(key, 2**64)
        self._bits.state = self._state
        return self._generator


class _MakeRecord:
    """Turns `(data, index)` or `(data, index, key)` into a record."""

    __name__ = "Record"

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._lent: collections.deque[_Generator] = collections.deque(maxlen=4096)

    def __call__(self, row: tuple[Any, ...]) -> Record[Any]:
        rng = None if self._seed is None else self._generator(self._seed + row[1])
        return Record(RecordMetadata(row[1], row[2] if len(row) > 2 else None, rng), row[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._seed,)

    def _generator(self, key: int) -> np.random.Generator | None:
        # Iterators on several threads share the queue, so each takes its generator out first.
        try:
            oldest = self._lent.popleft()
        except IndexError:
            oldest = _Generator()
        if (rng := oldest.lend(key)) is None:
            self._lent.appendleft(oldest)
            oldest = _Generator()
            rng = oldest.lend(key)
        self._lent.append(oldest)
        return rng
