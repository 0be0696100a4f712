"""The pass that feeds a dataset's fields to native accumulators."""

import dataclasses
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace import _native
from headrace._dataset import IterDataset, MapDataset
from headrace._dataset_base import is_dataset
from headrace._endless import never_ends
from headrace._lowering import Demand, Lowering
from headrace.ops._operator import Operator

_SECONDS_BETWEEN_DRAWINGS = 0.2
_BAR_WIDTH = 24


def _check_finite(ds: Any) -> None:
    if not is_dataset(ds):
        raise TypeError(
            f"`fit` takes a MapDataset or an IterDataset, not {type(ds).__name__}. "
            "`MapDataset.source(...)` makes one of any sequence."
        )
    if never_ends(ds):
        raise ValueError(
            "Cannot fit on an endless dataset. Use the dataset before `repeat`, or a slice of it."
        )


class ProgressBar:
    """Drawn only on a terminal, and only while a pass lasts."""

    def __init__(self, title: str, total: int | None) -> None:
        self._title, self._total = title, total
        self._done = 0
        self._began = self._drawn = time.monotonic()
        self._is_shown = sys.stderr is not None and sys.stderr.isatty()

    def advance(self, count: int) -> None:
        self._done += count
        now = time.monotonic()
        if not self._is_shown or now - self._drawn < _SECONDS_BETWEEN_DRAWINGS:
            return
        self._drawn = now
        bar = ""
        if self._total:
            share = self._done / self._total
            bar = f"[{'#' * int(share * _BAR_WIDTH):<{_BAR_WIDTH}}] {share:4.0%} "
        rate = self._done / (now - self._began)
        self._draw(f"{self._title} {bar}{self._done:,} elements, {rate:,.0f}/s")

    def erase(self) -> None:
        if self._drawn > self._began:
            self._draw("")

    def _draw(self, line: str) -> None:
        print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


@dataclasses.dataclass(frozen=True)
class _Prepare(Operator):
    fitting: _native.Fitting
    keys: Sequence[str]

    def _stage(self, seed: int | None = None) -> _native.Stage:
        return self.fitting.stage()

    def _keys_read(self) -> Sequence[str]:
        return self.keys

    def _arguments(self) -> dict[str, Any]:
        return {}


def _rows_at_once(fields: int) -> int:
    """Each field adds a fixed cost to a block, so a table is read as if in large batches."""
    if fields < 2:
        return 1
    most_rows, most_cells = 2048, 2**18
    return min(128 * (fields - 1), most_rows, max(32, most_cells // fields))


def accumulate(
    ds: MapDataset[Any] | IterDataset[Any],
    name: str,
    arguments: dict[str, Any],
    keys: Sequence[str],
    title: str,
) -> list[dict[str, np.ndarray]]:
    """What an accumulator of that name makes of each field or, without keys, of the element."""
    _check_finite(ds)
    fitting = _native.Fitting(name, arguments, list(keys))
    prepared: Any = ds.map(_Prepare(fitting, keys))
    total = None
    if isinstance(prepared, MapDataset):
        total, prepared = len(prepared), prepared.to_iter_dataset(allow_nones=True)
    lowering, bar = Lowering(prepared), ProgressBar(title, total)
    try:
        demand = Demand(unit=_rows_at_once(len(keys)))
        stream = lowering.ahead(lowering.stream(prepared, demand))
        return list(fitting.run(stream, lowering.resources, bar.advance))
    finally:
        bar.erase()
        for iterator in lowering.iterators:
            if hasattr(iterator, "close"):
                iterator.close()
