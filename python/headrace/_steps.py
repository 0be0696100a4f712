"""One call of `map`, `random_map`, `map_with_index` or `filter`, on either kind of dataset."""

import dataclasses
import functools
import itertools
import os
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace import _native, transforms
from headrace.ops._operator import NativeTransform, Operator, RandomOperator
from headrace.ops._tokens import Chunk

_KINDS = {
    "map": _native.StepKind.MAP,
    "map_with_index": _native.StepKind.MAP_WITH_INDEX,
    "random_map": _native.StepKind.RANDOM_MAP,
    "filter": _native.StepKind.FILTER,
}
_METHODS: dict[type, str] = {Operator: "map", RandomOperator: "random_map", Chunk: "flat_map"}
_INTERFACES: dict[str, type] = {
    "map": transforms.Map,
    "map_with_index": transforms.MapWithIndex,
    "random_map": transforms.RandomMap,
    "filter": transforms.Filter,
}


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    code = getattr(function, "__code__", None)
    return f"<lambda at {_place_of(code)}>" if name == "<lambda>" and code else name


def _place_of(code: types.CodeType) -> str:
    """The file, line and column where a lambda's body begins."""
    starts = [
        (line, column + 1)
        for line, _, column, end in code.co_positions()
        if line and column and end
    ]
    place = min(starts, default=(code.co_firstlineno,))
    return ":".join(map(str, (os.path.basename(code.co_filename), *place)))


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
        for kind, right in _METHODS.items():
            is_wrong = isinstance(self.transform, kind) and self.method != right
            if is_wrong and self.method in ("map", "random_map"):
                raise TypeError(f"{name_of(self.transform)} is for `{right}`, not `{self.method}`")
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
    def operator(self) -> NativeTransform | None:
        """The transform, if the engine can run it natively."""
        transform = self.transform
        if self.method == "map" and isinstance(transform, Operator):
            return transform if type(transform).map is Operator.map else None
        if self.method == "random_map" and isinstance(transform, RandomOperator):
            return transform if type(transform).random_map is RandomOperator.random_map else None
        return None


def positionless_start(steps: Sequence[Step]) -> list[Step]:
    """The first steps of a stream, as far as they can run before `to_iter_dataset` instead.

    Those that a random operator would be fused with stay beside it.
    """
    start = list(itertools.takewhile(lambda s: isinstance(s.operator, Operator), steps))
    while start and len(start) < len(steps) and _are_fused(start[-1], steps[len(start)]):
        start.pop()
    return start


def _are_fused(*steps: Step) -> bool:
    stages = [step.operator._stage(step.seed) for step in steps if step.operator is not None]
    return len(stages) == len(steps) and len(_native.rewrite(stages)) == 1
