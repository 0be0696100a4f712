"""Batches elements of like length."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace import _native, _tree
from headrace._built_in import BuiltInIterDataset
from headrace._dataset import IterDataset
from headrace._lowering import Demand, Lowering
from headrace.ops._operator import key_list, normal_keys

# By default an element waits for the reading of this many fillings of all the buckets.
_PATIENT_FILLINGS = 32
_LEAST_PATIENCE = 10_000


def _integer(number: int) -> int:
    """Within 64 bits, so that the engine can say what is wrong with it."""
    return max(-1, min(operator.index(number), sys.maxsize))


def _pad_number(value: Any) -> int | float:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | float):
        raise TypeError(f"pad_value must be a number, or a dict of them by field, not {value!r}")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"pad_value must fit in 64 bits with a sign, got {value}")
    return value if isinstance(value, float) else int(value)


def cut_batch(batch: Any, sizes: Sequence[int]) -> list[Any]:
    """For the engine, which cannot cut a batch of Python's objects itself."""
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [_tree.map_leaves(operator.itemgetter(slice(*bound)), batch) for bound in bounds]


class BucketIterDataset(BuiltInIterDataset[Any]):
    def __init__(
        self,
        parent: IterDataset[Any],
        field: str | Sequence[str] | None,
        boundaries: Iterable[int],
        batch_sizes: Iterable[int],
        consumers: int,
        pad_value: float | Mapping[str, float],
        patience: int | None,
    ) -> None:
        super().__init__(parent)
        self._keys = list(map(str, key_list(normal_keys(field)) or ()))
        self._boundaries = list(map(_integer, boundaries))
        self._batch_sizes = list(map(_integer, batch_sizes))
        self._consumers = _integer(consumers)
        if patience is None:
            room = self._consumers * sum(self._batch_sizes)
            patience = max(_LEAST_PATIENCE, _PATIENT_FILLINGS * room)
        self._patience = _integer(patience)
        self._settings()  # Refuses what is out of range.
        self._pad_value, self._pad_values = 0.0, {}
        if not isinstance(pad_value, Mapping):
            self._pad_value = _pad_number(pad_value)
        elif field is None:
            raise TypeError("pad_value can name fields only if `field` names one.")
        else:
            self._pad_values = {str(key): _pad_number(each) for key, each in pad_value.items()}

    def _settings(self) -> _native.BucketSettings:
        return _native.BucketSettings(
            self._boundaries, self._batch_sizes, self._consumers, self._patience
        )

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        stream = lowering.stream(self._parent, demand.but(unit=1, history=True))
        if not stream.is_native:
            stream = _native.apply_to_stream(
                stream, [_native.importer(set(self._keys))], lowering.resources, 0, 1
            )
        return _native.bucket_by_length(
            stream,
            self._settings(),
            self._keys,
            self._pad_value,
            self._pad_values,
            lowering.resources,
        )
