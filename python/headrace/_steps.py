"""One call of `map`, `random_map`, `map_with_index` or `filter`, on either kind of dataset."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace import _native, transforms
from headrace.ops._operator import Operator

_KINDS = {
    "map": _native.StepKind.MAP,
    "map_with_index": _native.StepKind.MAP_WITH_INDEX,
    "random_map": _native.StepKind.RANDOM_MAP,
    "filter": _native.StepKind.FILTER,
}
_INTERFACES: dict[str, type] = {
    "map": transforms.Map,
    "map_with_index": transforms.MapWithIndex,
    "random_map": transforms.RandomMap,
    "filter": transforms.Filter,
}


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


@dataclasses.dataclass(frozen=True)
class Step:
    method: str
    transform: Any
    seed: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(
                f"`{self.method}` needs a function, or an object with a `{self.method}` method, "
                f"not {self.transform!r}"
            )
        if self.method == "random_map":
            if self.seed is None:
                raise ValueError("`random_map` requires a seed: pass one, or call `ds.seed(seed)`.")
            np.random.SeedSequence(self.seed)  # Refuses what is no seed.

    @property
    def kind(self) -> _native.StepKind:
        return _KINDS[self.method]

    @property
    def name(self) -> str:
        return f"{self.method}({name_of(self.transform)})"

    @property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.transform
        if isinstance(function, _INTERFACES[self.method]) or not callable(function):
            function = getattr(function, self.method, function)
        return function

    @property
    def operator(self) -> Operator | None:
        """The transform, if the engine can run it natively."""
        transform = self.transform
        if self.method == "map" and isinstance(transform, Operator):
            return transform if type(transform).map is Operator.map else None
        return None
