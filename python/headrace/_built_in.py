"""What the datasets that the engine runs have in common."""

from __future__ import annotations

import operator
from typing import Any, TypeVar

from headrace import _native
from headrace._dataset import IterDataset, MapDataset
from headrace._iterator import DatasetIterator, EngineIterator
from headrace._lowering import Demand, Lowering, ancestry
from headrace._steps import Step

T = TypeVar("T")


class BuiltInMapDataset(MapDataset[T]):
    _indexed: tuple[_native.Plan, Lowering] | None = None

    def __len__(self) -> int:
        return len(self._parent)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.slice(index)
        indexed = self._indexed
        if indexed is None or not indexed[1].is_current():
            lowering = Lowering(self, is_for_indexing=True)
            indexed = self._indexed = (self._lower(lowering), lowering)
        return indexed[0].get(index, indexed[1].resources)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_indexed": None}

    def __str__(self) -> str:
        return type(self).__name__

    def _is_built_in(self) -> bool:
        return type(self).__getitem__ is BuiltInMapDataset.__getitem__


class BuiltInIterDataset(IterDataset[T]):
    def __iter__(self) -> DatasetIterator[T]:
        lowering = Lowering(self)
        return EngineIterator(self._lower_stream(lowering, Demand()), lowering)

    def __str__(self) -> str:
        return type(self).__name__

    def _is_built_in(self) -> bool:
        return type(self).__iter__ is BuiltInIterDataset.__iter__


class Stepping:
    """A dataset that is its parent after one step, or after none."""

    _step: Step | None = None
    _parent: Any

    def _runs_user_code(self) -> bool:
        return self._step is not None and self._step.operator is None

    def _chain(self) -> tuple[Any, list[Step]]:
        """The nearest dataset upstream that is of another sort, and the steps since."""
        steps: list[Step | None] = []
        dataset: Any = self
        kind = MapDataset if isinstance(self, MapDataset) else IterDataset
        while isinstance(dataset, Stepping) and isinstance(dataset, kind):
            steps.append(dataset._step)
            dataset = dataset._parent
        return dataset, [step for step in reversed(steps) if step is not None]


def runs_user_code(dataset: Any) -> bool:
    """Whether any stage of the pipeline does, so that worker processes can speed it up."""
    return any(not node._is_built_in() or node._runs_user_code() for node in ancestry(dataset))


def make_step(dataset: Any, method: str, transform: Any, seed: int | None) -> Step:
    if method == "random_map" and seed is None:
        seed = dataset._default_seed
    return Step(method, transform, seed)


def positive(name: str, value: int) -> int:
    value = operator.index(value)
    if value <= 0:
        raise ValueError(f"{name} must be positive, but got {value}.")
    return value
