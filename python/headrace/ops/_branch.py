"""Operators that decide, for each element, which other operators run."""

import abc
import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from headrace.ops import _augment_rules as rules
from headrace.ops._operator import NativeTransform, Operator, RandomOperator, freeze

# One operator, several in a row, or None for no change.
Steps = NativeTransform | Sequence[NativeTransform] | None
Chain = tuple[NativeTransform, ...]

_DEEPEST = 32
_MOST_OPERATORS = 10_000


def _chain(steps: Any) -> Chain:
    chain = () if steps is None else tuple(steps) if isinstance(steps, list | tuple) else (steps,)
    for step in chain:
        kind = type(step)
        if (
            getattr(kind, "map", None) is not Operator.map
            and getattr(kind, "random_map", None) is not RandomOperator.random_map
        ):
            raise TypeError(f"Expected one of the native operators in `ops`, not {step!r}")
        if kind._stage is not NativeTransform._stage:
            raise TypeError(f"{kind.__name__} cannot run inside another operator; `map` it alone")
    return chain


def _chains(choices: Any) -> tuple[Chain, ...]:
    if not isinstance(choices, list | tuple):
        raise TypeError(f"Expected a list of operators to choose from, not {choices!r}")
    if not choices:
        raise ValueError("There are no operators to choose from")
    return tuple(map(_chain, choices))


@dataclasses.dataclass(frozen=True)
class _Branch(RandomOperator):
    @abc.abstractmethod
    def _chains(self) -> Sequence[Chain]: ...

    def _size(self) -> tuple[int, int]:
        """The depth of nesting, and the number of operators within."""
        sizes = [
            step._size() if isinstance(step, _Branch) else (0, 0)
            for chain in self._chains()
            for step in chain
        ]
        return 1 + max((depth for depth, _ in sizes), default=0), sum(1 + n for _, n in sizes)

    def __post_init__(self) -> None:
        self._normalize()
        depth, count = self._size()
        if depth > _DEEPEST or count > _MOST_OPERATORS:
            raise ValueError(
                f"Operators may nest {_DEEPEST} deep and hold {_MOST_OPERATORS:,} others, "
                f"not {depth} deep with {count:,}"
            )
        super().__post_init__()

    def _keys_read(self) -> Sequence[str]:
        return [key for chain in self._chains() for step in chain for key in step._keys_read()]

    def _common_arguments(self) -> dict[str, Any]:
        chains = [
            [{"name": s._NAME, "arguments": s._common_arguments() | s._arguments()} for s in chain]
            for chain in self._chains()
        ]
        return {"name": type(self).__name__, "chains": chains}


@dataclasses.dataclass(frozen=True)
class RandomApply(_Branch):
    """With probability `p`, applies an operator, or a list of them in turn."""

    _NAME = "RandomChoice"

    transforms: Steps
    p: float = 0.5

    def _normalize(self) -> None:
        if not (chain := _chain(self.transforms)):
            raise ValueError("There are no operators to apply")
        freeze(self, transforms=chain, p=rules.number("p", self.p, 0, 1))

    def _chains(self) -> Sequence[Chain]:
        return [_chain(self.transforms), ()]

    def _arguments(self) -> dict[str, Any]:
        return {"weights": [self.p, 1 - self.p]}


@dataclasses.dataclass(frozen=True)
class RandomChoice(_Branch):
    """Applies one of `transforms`, drawn with the weights `p`: an operator, a list or None."""

    transforms: Sequence[Steps]
    p: Sequence[float] | None = None

    def _normalize(self) -> None:
        freeze(self, transforms=_chains(self.transforms))
        if self.p is not None:
            weights = rules.several("p", self.p, [len(self.transforms)], 0, math.inf)
            if not 0 < sum(weights) < math.inf:
                raise ValueError(f"`p` must have a positive, finite sum, not {self.p!r}")
            freeze(self, p=weights)

    def _chains(self) -> Sequence[Chain]:
        return _chains(self.transforms)

    def _arguments(self) -> dict[str, Any]:
        return {"weights": self.p or [1] * len(self.transforms)}


class _Table(dict[int | str, Chain]):
    """An operator's own copy of a mapping, so that the operator can be hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _choice(value: Any) -> int | str:
    if isinstance(value, str):
        return value
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"Operators are chosen by integers or strings, not by {value!r}")
    return rules.integer("transforms", value, -(2**63), 2**63 - 1)


@dataclasses.dataclass(frozen=True)
class Choose(_Branch):
    """Applies `transforms[element[field]]`: an operator, a list of them or None.

    `transforms` is a list, or a dict with integers or strings for keys.
    """

    field: str
    transforms: Sequence[Steps] | Mapping[Any, Steps]

    def _normalize(self) -> None:
        if not isinstance(self.field, str):
            raise TypeError(f"`field` must be one key, not {self.field!r}")
        if isinstance(self.transforms, Mapping):
            table = _Table(zip(map(_choice, self.transforms), self._chains(), strict=True))
            freeze(self, transforms=table)
        else:
            freeze(self, transforms=self._chains())

    def _chains(self) -> Sequence[Chain]:
        choices = self.transforms
        return _chains(list(choices.values()) if isinstance(choices, Mapping) else choices)

    def _keys_read(self) -> Sequence[str]:
        return [self.field, *super()._keys_read()]

    def _arguments(self) -> dict[str, Any]:
        choices = self.transforms
        values = choices if isinstance(choices, Mapping) else range(len(choices))
        return {"field": self.field, "values": list(values)}
