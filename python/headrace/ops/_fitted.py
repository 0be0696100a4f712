"""What the operators share that learn their values from a dataset."""

from __future__ import annotations

import abc
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar

import numpy as np

from headrace.ops._operator import FieldOperator, freeze, key_list

if TYPE_CHECKING:
    from headrace._dataset import IterDataset, MapDataset

Arrays = Mapping[str, np.ndarray]
F = TypeVar("F", bound="FittedOperator")

_KINDS: dict[str, type[FittedOperator]] = {}
_KEYS_IN_A_REPR = 4


def expect(arrays: Arrays, **expected: tuple[str, int | None]) -> None:
    """Checks that there are just these arrays, each of a dtype and, unless None, a rank."""
    if set(arrays) != set(expected):
        raise ValueError(f"expected the arrays {sorted(expected)}, not {sorted(arrays)}")
    for name, (dtype, rank) in expected.items():
        if arrays[name].dtype != dtype or rank not in (None, arrays[name].ndim):
            raise ValueError(f"the array {name!r} has the wrong type or rank")


class _Values:
    """Each field's arrays, which nothing can change."""

    def __init__(self, fields: Sequence[Arrays]) -> None:
        self.fields = tuple({name: _sealed(a) for name, a in each.items()} for each in fields)
        self.cache: dict[str, Any] = {}  # For what an operator builds from them.

    @functools.cached_property
    def digest(self) -> str:
        from headrace.ops import _fitted_file

        return _fitted_file.digest(self.fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Values, (self.fields,)


def _sealed(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclasses.dataclass(frozen=True)
class FittedOperator(FieldOperator):
    """A class that defines `_check` is fitted by the native accumulator of its name, or
    `_ACCUMULATOR`.
    """

    _KIND: ClassVar[str]
    _ACCUMULATOR: ClassVar[str | None] = None
    _fitted: ClassVar[_Values | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in ("__repr__", "__eq__", "__hash__"):
            setattr(cls, name, getattr(cls, name))  # Or `dataclass` would write its own.
        if "_check" in vars(cls) and cls.__module__.startswith("headrace.ops."):
            cls._KIND = cls.__name__
            _KINDS[cls._KIND] = cls

    def __post_init__(self) -> None:
        if self._fitted is not None:
            super().__post_init__()
            return
        self._normalize()
        targets = key_list(self.to) or self._keys_read()
        if self.to is not None and len(targets) != max(1, len(self._keys_read())):
            raise ValueError("`to` must have one key for each field")
        if len(set(targets)) != len(targets):
            raise ValueError("two results cannot be stored under one key")

    def __setstate__(self, state: dict[str, Any]) -> None:
        freeze(self, **state)
        FittedOperator.__post_init__(self)

    def _identity(self) -> tuple[Any, ...]:
        arguments = (getattr(self, each.name) for each in dataclasses.fields(self))
        return type(self), self._fitted and self._fitted.digest, *arguments

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FittedOperator) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        keys = self._keys_read()
        first = ", ".join(map(repr, keys[:_KEYS_IN_A_REPR]))
        more = len(keys) - _KEYS_IN_A_REPR
        parts = [f"[{first}, and {more} more]" if more > 0 else repr(self.field)]
        for each in dataclasses.fields(self)[1:]:
            if each.repr and (value := getattr(self, each.name)) != each.default:
                parts.append(f"{each.name}={value!r}")
        state = "fitted" if self.is_fitted else "not fitted"
        return f"<{type(self).__name__}({', '.join(parts)}), {state}>"

    @property
    def is_fitted(self) -> bool:
        return self._fitted is not None

    def fit(self: F, ds: MapDataset[Any] | IterDataset[Any]) -> F:
        """A fitted copy of this operator, from one pass over a finite dataset."""
        from headrace import _fitting

        name, title = self._ACCUMULATOR or self._KIND, f"Fitting {self._KIND}"
        fields = _fitting.accumulate(ds, name, self._fit_arguments(), self._keys_read(), title)
        return self._with(list(map(self._learn, fields)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for `ops.load`, whole or not at all."""
        from headrace import _storage
        from headrace.ops import _fitted_file

        names = [each.name for each in dataclasses.fields(_KINDS[self._KIND]) if each.init]
        arguments = {name: getattr(self, name) for name in names}
        content = _fitted_file.Content(self._KIND, arguments, self._values)
        _storage.write_bytes(os.fspath(path), _fitted_file.encode(content))

    def _with(self: F, fields: Sequence[Arrays]) -> F:
        if len(fields) != max(1, len(self._keys_read())):
            raise ValueError(f"there are values for {len(fields)} fields, not for each")
        for key, arrays in zip(self._keys_read() or [""], fields, strict=True):
            try:
                self._check(arrays)
            except ValueError as error:
                raise ValueError(f"field {key!r}: {error}" if key else str(error)) from None
        fitted = object.__new__(type(self))
        fitted.__setstate__(self.__getstate__() | {"_fitted": _Values(fields)})
        return fitted

    def _refuse_unfitted(self, *_: Any) -> NoReturn:
        name = type(self).__name__
        raise ValueError(
            f"This {name} is not fitted. `fit` returns a fitted copy: use the result of "
            f"`{name}(...).fit(ds)`, or of `ops.load(path)`."
        )

    _function: ClassVar[Any] = _refuse_unfitted

    @property
    def _values(self) -> Sequence[Arrays]:
        return (self._fitted or self._refuse_unfitted()).fields

    def _digest(self) -> str:
        """Of the fitted values alone."""
        return (self._fitted or self._refuse_unfitted()).digest

    def _for_each_field(self, read: Callable[[Arrays], Any]) -> Any:
        """What `read` gives for a single field; for a list of fields, a dict of that."""
        values = [read(arrays) for arrays in self._values]
        is_list = isinstance(self.field, tuple)
        return dict(zip(self._keys_read(), values, strict=True)) if is_list else values[0]

    def _fit_arguments(self) -> dict[str, Any]:
        """What the accumulator takes."""
        return {}

    def _learn(self, sums: Arrays) -> Arrays:
        """What to keep of the accumulator's arrays for one field."""
        return sums

    @abc.abstractmethod
    def _check(self, arrays: Arrays) -> None:
        """Raises a ValueError unless `fit` could have given these for one field."""


def load(path: str | os.PathLike[str]) -> FittedOperator:
    """The fitted operator that was saved at `path`. Nothing in the file is run."""
    from headrace import _storage
    from headrace._errors import DataError
    from headrace.ops import _fitted_file

    path = os.fspath(path)
    file = _storage.open_binary(path)
    start = file.read_at(0, len(_fitted_file.MAGIC))
    stored = file.read() if start == _fitted_file.MAGIC else start
    try:
        name, arguments, fields = _fitted_file.decode(stored)
        if name not in _KINDS:
            raise ValueError(f"there is no fitted operator named {name!r}")
        return _KINDS[name](**arguments)._with(fields)
    except (ValueError, TypeError, OverflowError) as error:
        raise DataError(f"{path}: cannot load a fitted operator: {error}", path) from None
