"""The interfaces of transformations, for `map`, `random_map`, `filter` and `apply`."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

__all__ = [
    "Batch",
    "DatasetSelectionMap",
    "Filter",
    "FlatMap",
    "Map",
    "MapWithIndex",
    "RandomMap",
    "TfRandomMap",
    "Transformation",
    "Transformations",
]


class Map(abc.ABC):
    """Makes one element from each element."""

    @abc.abstractmethod
    def map(self, element: Any) -> Any: ...


class RandomMap(abc.ABC):
    """A map that draws from a generator, which depends on the seed and the position alone."""

    @abc.abstractmethod
    def random_map(self, element: Any, rng: np.random.Generator) -> Any: ...


class TfRandomMap(abc.ABC):
    """A random map in the spelling that only `DataLoader` takes."""

    @abc.abstractmethod
    def np_random_map(self, element: Any, rng: np.random.Generator) -> Any: ...


class FlatMap(abc.ABC):
    """Makes any number of elements from each; on a `MapDataset`, `max_fan_out` at most."""

    max_fan_out: int

    @abc.abstractmethod
    def flat_map(self, element: Any) -> Sequence[Any]: ...


class MapWithIndex(abc.ABC):
    """A map that is told each element's position."""

    @abc.abstractmethod
    def map_with_index(self, index: int, element: Any) -> Any: ...


class Filter(abc.ABC):
    """Keeps the elements for which it is true."""

    @abc.abstractmethod
    def filter(self, element: Any) -> bool: ...


@dataclasses.dataclass(frozen=True)
class Batch:
    """The arguments of `batch`, as a transformation."""

    batch_size: int
    drop_remainder: bool = False
    batch_fn: Callable[[Sequence[Any]], Any] | None = None


class DatasetSelectionMap(abc.ABC):
    """Gives each index of `select_from_datasets` a dataset's number and an index within it."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitem__(self, index: int) -> tuple[int, int]: ...


Transformation = Batch | Map | RandomMap | TfRandomMap | Filter | FlatMap | MapWithIndex
Transformations = Sequence[Transformation]
