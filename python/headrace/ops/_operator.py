"""What all operators share."""

import abc
import dataclasses
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from headrace import _native, transforms

Keys = str | Sequence[str] | None
Shape = int | Sequence[int | None]


def freeze(instance: object, **values: Any) -> None:
    """Gives fields of a frozen dataclass their normal form."""
    vars(instance).update(values)


def normal_keys(keys: Keys) -> str | tuple[str, ...] | None:
    if keys is None or isinstance(keys, str):
        return keys
    if not isinstance(keys, Sequence) or not all(isinstance(key, str) for key in keys):
        raise TypeError(f"Expected a key, a list of keys or None, not {keys!r}")
    if not keys:
        raise ValueError("The list of keys is empty")
    return tuple(keys)


def key_list(keys: Keys) -> list[str] | None:
    return None if keys is None else [keys] if isinstance(keys, str) else list(keys)


def normal_shape(shape: Shape) -> tuple[int | None, ...]:
    sizes = shape if isinstance(shape, Sequence | np.ndarray) else [shape]
    return tuple(None if size is None else operator.index(size) for size in sizes)


def shape_argument(shape: Shape) -> list[int]:
    return [-1 if size is None else size for size in normal_shape(shape)]


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    if dtype is None:
        raise TypeError("dtype cannot be None")
    return np.dtype(dtype)


def dtype_name(dtype: Any) -> str:
    parsed = numpy_dtype(dtype)
    return {"S": "bytes", "U": "str"}.get(parsed.kind, parsed.name)


@dataclasses.dataclass(frozen=True)
class NativeTransform(abc.ABC):
    """A class that defines `_arguments` stands for the native operator of its name, or `_NAME`."""

    _NAME: ClassVar[str]
    _function: ClassVar[_native.StageFunction]

    def __init_subclass__(cls) -> None:
        if "_arguments" in vars(cls) and "_NAME" not in vars(cls):
            cls._NAME = cls.__name__

    def __post_init__(self) -> None:
        self._normalize()
        freeze(self, _function=_native.stage_function(self._stage(), set(self._keys_read())))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_function"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        freeze(self, **state)
        NativeTransform.__post_init__(self)

    def _stage(self, seed: int | None = None) -> _native.Stage:
        """Without a seed, a random operator takes its positions for raw draws."""
        arguments = self._common_arguments() | self._arguments()
        if seed is not None:
            arguments["key"] = np.random.Philox(seed).state["state"]["key"].view("int64").tolist()
        return _native.operator(self._NAME, arguments)

    def _normalize(self) -> None:  # noqa: B027 (most have nothing to do)
        """Replaces the arguments with equal ones that cannot change."""

    def _keys_read(self) -> Sequence[str]:
        """The fields that have to be arrays."""
        return ()

    def _common_arguments(self) -> dict[str, Any]:
        """Those that a base class adds to `_arguments`."""
        return {}

    @abc.abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """What the native operator of the same name takes."""


@dataclasses.dataclass(frozen=True)
class Operator(NativeTransform, transforms.Map):
    def map(self, element: Any) -> Any:
        return self._function(element)

    def __call__(self, element: Any) -> Any:
        return self.map(element)


@dataclasses.dataclass(frozen=True)
class RandomOperator(NativeTransform, transforms.RandomMap):
    def random_map(self, element: Any, rng: "np.random.Generator") -> Any:
        """Takes one raw draw from `rng`."""
        return self._function(element, rng.bit_generator.random_raw())

    def __call__(self, element: Any, rng: "np.random.Generator") -> Any:
        return self.random_map(element, rng)


@dataclasses.dataclass(frozen=True)
class OnFields(NativeTransform):
    field: Keys
    to: Keys = dataclasses.field(default=None, kw_only=True)

    def _normalize(self) -> None:
        freeze(self, field=normal_keys(self.field), to=normal_keys(self.to))

    def _keys_read(self) -> Sequence[str]:
        return key_list(self.field) or ()

    def _common_arguments(self) -> dict[str, Any]:
        return {"field": key_list(self.field), "to": key_list(self.to)}


@dataclasses.dataclass(frozen=True)
class WithMasks(OnFields):
    masks: Keys = dataclasses.field(default=None, kw_only=True)

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, masks=normal_keys(self.masks) if self.masks else None)

    def _keys_read(self) -> Sequence[str]:
        return [*super()._keys_read(), *(key_list(self.masks) or ())]

    def _common_arguments(self) -> dict[str, Any]:
        return super()._common_arguments() | {"masks": key_list(self.masks)}


@dataclasses.dataclass(frozen=True)
class FieldOperator(OnFields, Operator):
    pass


@dataclasses.dataclass(frozen=True)
class RandomFieldOperator(OnFields, RandomOperator):
    pass
