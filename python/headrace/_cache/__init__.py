"""`MapDataset.cache`."""

from __future__ import annotations

import errno
import operator
import os
import weakref
from typing import Any, TypeVar

from headrace import _native, _periodic
from headrace._built_in import BuiltInMapDataset
from headrace._dataset import MapDataset
from headrace._lowering import Lowering, ancestry
from headrace._map_datasets import MixedMapDataset, is_endless
from headrace._runtime import log_notice
from headrace._slicing import slice_parents
from headrace._storage.urls import is_url

T = TypeVar("T")

_SLOT_BYTES = 32  # In a file, for each record.

_Cuts = tuple[tuple[int, int, bool], ...]  # Each lane, of how many, and whether it is a block.


class _Shelf:
    """The stores of one call of `cache`. Its copies within a process are the same shelf."""

    def __init__(self, token: bytes) -> None:
        self.token = token
        # For each lane of `mp_prefetch`, what its store was made for, and the store.
        self.stores: dict[_Cuts, tuple[Any, _native.RecordStore]] = {}

    def __reduce__(self) -> Any:
        return _shelf_of, (self.token,)


_shelves: weakref.WeakValueDictionary[bytes, _Shelf] = weakref.WeakValueDictionary()


def _shelf_of(token: bytes) -> _Shelf:
    return _shelves.setdefault(token, _Shelf(token))


class CacheMapDataset(BuiltInMapDataset[T]):
    _seed_depth = 0
    _is_periodic = _is_cache = True

    def __init__(self, parent: MapDataset[T], limit: int | str | None, directory: Any) -> None:
        super().__init__(parent)
        self._limit = _parse_limit(limit)
        self._directory = _parse_directory(directory)
        _check_epochs(parent)
        self._shelf = _shelf_of(os.urandom(16))
        self._cuts: _Cuts = ()

    @property
    def _element_spec(self) -> Any:
        return self._parent._element_spec

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        slice_parents(self, sl, sequential_slice)
        self._cuts += ((sl.start or 0, sl.step or 1, sequential_slice),)
        self._indexed = None

    def _lower(self, lowering: Lowering) -> _native.Plan:
        plan = lowering.plan(self._parent)
        if len(self) == 0:
            return plan
        if not _periodic.is_alike_in_every_epoch(self._parent):
            log_notice("A lane's share of a mixture differs by epoch, and is not cached.", None)
            return plan
        records = _periodic.period_of(self._parent)
        if lowering.only_routes:
            return _native.cache(plan, _native.memory_store(records, 1), "")
        if self._directory is None:
            store, place = self._in_memory(records), "in memory"
        else:
            store, place = self._on_disk(records, self._directory), f"in {self._directory!r}"
        limit = "" if self._limit is None else f", up to {self._limit:,} bytes"
        return _native.cache(plan, store, place + limit)

    def _in_memory(self, records: int) -> _native.RecordStore:
        lengths = [len(node) for node in ancestry(self)]
        known, store = self._shelf.stores.get(self._cuts, (None, None))
        if store is None or known != lengths:
            limit = self._limit
            for _, lanes, _ in self._cuts:
                limit = limit and max(1, limit // lanes)
            store = _native.memory_store(records, limit)
            self._shelf.stores[self._cuts] = lengths, store
        return store

    def _on_disk(self, records: int, directory: str) -> _native.RecordStore:
        from headrace._cache.naming import name_of_results

        if self._limit is not None and self._limit <= _SLOT_BYTES * records:
            log_notice(
                f"The cache in {directory!r} keeps nothing: the index of {records:,} records takes "
                f"{_SLOT_BYTES * records:,} bytes, and the limit is {self._limit:,}.",
                None,
            )
        name = name_of_results(self._parent)
        try:
            os.makedirs(directory, exist_ok=True)
            store = _native.disk_store(records, self._limit, os.fsencode(directory), name)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            log_notice(f"There is no room for a cache in {directory!r}", error)
            return _native.memory_store(records, 1)
        self._shelf.stores[self._cuts] = name, store  # Other jobs leave an open file alone.
        return store


def _parse_limit(limit: int | str | None) -> int | None:
    if limit is None:
        return None
    return int(
        _native.parse_cache_limit(limit if isinstance(limit, str) else str(operator.index(limit)))
    )


def _parse_directory(directory: Any) -> str | None:
    if directory is None:
        return None
    path = os.fsdecode(directory)
    if not path or is_url(path):
        raise ValueError(f"A cache's directory must be on a local disk, not {path!r}.")
    return os.path.abspath(path)


def _check_epochs(dataset: MapDataset[Any]) -> None:
    if is_endless(len(dataset)):
        raise ValueError("Cannot cache an endless dataset. Call `cache` before `repeat`.")
    if len(dataset) == 0 or (culprit := _periodic.first_to_vary(dataset)) is None:
        return
    if step := getattr(culprit, "_step", None):
        name = step.name
    else:
        from headrace._fingerprint.stages import _rule_of

        rule = _rule_of(culprit)
        name = ((rule and rule(culprit)) or [type(culprit).__name__])[0]
    fix = "each dataset that it mixes" if isinstance(culprit, MixedMapDataset) else "before it"
    raise ValueError(
        f"Cannot cache after `{name}`, whose elements may change with the epoch. Cache {fix}, or "
        "put `repeat(1, reseed_each_epoch=False)` before `cache` to keep the first epoch for good."
    )
