"""Operators that scale, fill in or bin numbers by what a dataset holds."""

import abc
import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.ops import _augment_rules as rules
from headrace.ops._fitted import Arrays, FittedOperator, expect
from headrace.ops._operator import freeze

_EPSILON = float(np.finfo(np.float64).eps)
_MOST_BINS = 2**16
_NARROWEST_BIN = 1e-8  # As in scikit-learn.
_STATISTICS = {"mean": "Moments", "median": "Quantiles", "most_frequent": "MostFrequent"}

# For each type of field, the type that the value to fill in is stored in.
_STORED_AS = (
    dict.fromkeys(("float16", "bfloat16", "float32", "float64"), "float64")
    | {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
    | {"bool": "bool", "str": "uint8", "bytes": "uint8"}
)


def exact_number(nearest: float, rest: float) -> int | float:
    """From the two parts that the accumulators keep a number in."""
    return int(nearest) + int(rest) if nearest.is_integer() else nearest


def _expect_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("the statistics are not finite: the values are too large")


@dataclasses.dataclass(frozen=True)
class _OnComponents(FittedOperator):
    axis: int | tuple[()] | None = dataclasses.field(default=None, kw_only=True)

    def _normalize(self) -> None:
        super()._normalize()
        axis: Any = self.axis
        if isinstance(axis, list | tuple) and not axis:
            freeze(self, axis=())
        elif isinstance(axis, numbers.Integral):
            freeze(self, axis=rules.integer("axis", axis, -64, 63))
        elif axis is not None:
            raise TypeError(f"`axis` must be an integer, () or None, not {axis!r}")

    def _fit_arguments(self) -> dict[str, Any]:
        return {"axis": [self.axis] if isinstance(self.axis, int) else self.axis}

    def _check_shapes(self, *arrays: np.ndarray) -> None:
        rank = arrays[0].ndim if self.axis is None else int(self.axis != ())
        if any(array.shape != arrays[0].shape or array.ndim != rank for array in arrays):
            raise ValueError("the statistics do not have the shape of the components")

    def _common_arguments(self) -> dict[str, Any]:
        axis = _OnComponents._fit_arguments(self)
        fitted = [axis | self._field_arguments(arrays) for arrays in self._values]
        return super()._common_arguments() | {"name": self._KIND, "fitted": fitted}

    @abc.abstractmethod
    def _field_arguments(self, arrays: Arrays) -> dict[str, Any]:
        """What the native operator takes for one field, with the shape of its components."""

    def _read(self, name: str) -> Any:
        return self._for_each_field(lambda arrays: arrays[name][()])


def _rescaling(shift: np.ndarray, scale: np.ndarray) -> dict[str, Any]:
    return {"shape": shift.shape, "shift": shift.ravel().tolist(), "scale": scale.ravel().tolist()}


@dataclasses.dataclass(frozen=True)
class Standardize(_OnComponents):
    """`(value - mean) / std`, as scikit-learn's `StandardScaler`, once it is `fit`.

    Args:
        field: A key, a list of keys, or None for the element itself.
        axis: Of an array, each item has its own statistics. With an integer each place along that
            axis has, as a channel does; with `()` all share them.
    """

    _NAME = "Rescale"
    _ACCUMULATOR = "Moments"

    @property
    def mean(self) -> Any:
        """For a list of fields, this and the other statistics are dicts."""
        return self._read("mean")

    @property
    def std(self) -> Any:
        """What values are divided by: 1 where they were constant."""
        return self._read("std")

    def _learn(self, sums: Arrays) -> Arrays:
        count, mean, variance = sums["count"], sums["mean"], sums["variance"]
        std = np.sqrt(variance)
        # The bound is scikit-learn's: rounding alone could have made so small a variance.
        is_constant = std * np.sqrt(1 - count * _EPSILON) <= count * _EPSILON * np.abs(mean)
        return {"mean": mean, "std": np.where(is_constant, 1.0, std)}

    def _check(self, arrays: Arrays) -> None:
        expect(arrays, mean=("float64", None), std=("float64", None))
        self._check_shapes(*arrays.values())
        _expect_finite(*arrays.values())
        if not (arrays["std"] > 0).all():
            raise ValueError("a standard deviation is not positive")

    def _field_arguments(self, arrays: Arrays) -> dict[str, Any]:
        return _rescaling(arrays["mean"], arrays["std"])

    def _arguments(self) -> dict[str, Any]:
        return {"low": 0, "high": 1, "clip": False}


@dataclasses.dataclass(frozen=True)
class MinMax(_OnComponents):
    """Moves the fitted least and greatest value to the ends of `range`, as `MinMaxScaler` does.

    With `clip`, values beyond them go no further. `axis` is as for `Standardize`.
    """

    _NAME = "Rescale"
    _ACCUMULATOR = "Moments"

    range: Sequence[float] = (0.0, 1.0)
    clip: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def min(self) -> Any:
        return self._read("min")

    @property
    def max(self) -> Any:
        return self._read("max")

    def _normalize(self) -> None:
        super()._normalize()
        low, high = rules.several("range", self.range, [2], -math.inf, math.inf)
        if not 0 < high - low < math.inf:
            raise ValueError(f"`range` must be finite and rising, not {self.range!r}")
        freeze(self, range=(low, high), clip=bool(self.clip))

    def _learn(self, sums: Arrays) -> Arrays:
        return {"min": sums["min"], "max": sums["max"]}

    def _check(self, arrays: Arrays) -> None:
        expect(arrays, min=("float64", None), max=("float64", None))
        self._check_shapes(*arrays.values())
        with np.errstate(all="ignore"):
            _expect_finite(arrays["max"] - arrays["min"])
        if (arrays["max"] < arrays["min"]).any():
            raise ValueError("a maximum lies below its minimum")

    def _field_arguments(self, arrays: Arrays) -> dict[str, Any]:
        width = arrays["max"] - arrays["min"]
        return _rescaling(arrays["min"], np.where(width < 10 * _EPSILON, 1.0, width))

    def _arguments(self) -> dict[str, Any]:
        return {"low": self.range[0], "high": self.range[1], "clip": self.clip}


def _type_of_field(arrays: Arrays) -> str:
    return arrays["dtype"].tobytes().decode() if "dtype" in arrays else ""


@dataclasses.dataclass(frozen=True)
class Impute(_OnComponents):
    """Replaces missing values and NaN, as `SimpleImputer` does.

    `strategy` is "mean", "median" or "most_frequent", which also takes strings. `axis` is as for
    `Standardize`.
    """

    strategy: str = "mean"

    @property
    def value(self) -> Any:
        """What is filled in."""
        return self._for_each_field(self._value_of)

    @staticmethod
    def _value_of(arrays: Arrays) -> Any:
        match _type_of_field(arrays):
            case "str":
                return arrays["value"].tobytes().decode()
            case "bytes":
                return arrays["value"].tobytes()
        return arrays["value"][()]

    def _normalize(self) -> None:
        super()._normalize()
        if not isinstance(self.strategy, str) or self.strategy not in _STATISTICS:
            raise ValueError(
                f"`strategy` must be one of {list(_STATISTICS)}, not {self.strategy!r}"
            )

    def _fit_arguments(self) -> dict[str, Any]:
        return super()._fit_arguments() | {"statistic": _STATISTICS[self.strategy], "shares": [0.5]}

    def _learn(self, sums: Arrays) -> Arrays:
        dtype = _type_of_field(sums)
        if self.strategy != "most_frequent":
            value = sums["mean"] if self.strategy == "mean" else sums["quantiles"][..., 0]
            dtype = dtype if "float" in dtype else "float64"
        elif "text" in sums:
            value = sums["text"]
        else:
            exact = map(exact_number, sums["nearest"].flat, sums["rest"].flat)
            value = np.array(list(exact), _STORED_AS[dtype]).reshape(sums["rest"].shape)
        return {"value": value, "dtype": np.frombuffer(dtype.encode(), np.uint8)}

    def _check(self, arrays: Arrays) -> None:
        dtype = _type_of_field(arrays)
        if dtype not in _STORED_AS:
            raise ValueError(f"there is no type {dtype!r}")
        expect(arrays, value=(_STORED_AS[dtype], None), dtype=("uint8", 1))
        if not isinstance(self._value_of(arrays), str | bytes):
            self._check_shapes(arrays["value"])
            _expect_finite(arrays["value"])

    def _field_arguments(self, arrays: Arrays) -> dict[str, Any]:
        dtype, value = _type_of_field(arrays), arrays["value"]
        components = {"shape": (), "axis": ()} if dtype in ("str", "bytes") else {}
        stored = {"stored": value.dtype.name, "value": value.tobytes()}
        return {"shape": value.shape, "dtype": dtype} | stored | components

    def _arguments(self) -> dict[str, Any]:
        return {}


def _boundaries_of(arrays: Arrays) -> list[np.ndarray]:
    """For each component, in C order."""
    return np.split(arrays["boundaries"], np.cumsum(arrays["counts"]))[:-1]


@dataclasses.dataclass(frozen=True)
class Bucketize(_OnComponents):
    """The number, from 0, of a value's bin among `bins` that are equally full.

    It is `KBinsDiscretizer` with quantiles: ties may leave fewer bins. A missing value or NaN gets
    the number `bins`. `axis` is as for `Standardize`.
    """

    _ACCUMULATOR = "Quantiles"

    bins: int = 5

    @property
    def boundaries(self) -> Any:
        """The least value of each bin but the first; with components, a list of such arrays."""
        return self._for_each_field(
            lambda arrays: _boundaries_of(arrays) if arrays["counts"].ndim else arrays["boundaries"]
        )

    def _normalize(self) -> None:
        super()._normalize()
        freeze(self, bins=rules.integer("bins", self.bins, 2, _MOST_BINS))

    def _fit_arguments(self) -> dict[str, Any]:
        shares = np.linspace(0, 100, self.bins + 1) / 100  # To the bit, those of scikit-learn.
        return super()._fit_arguments() | {"shares": shares.tolist()}

    def _learn(self, sums: Arrays) -> Arrays:
        edges = sums["quantiles"]
        with np.errstate(over="ignore"):
            ends_a_bin = np.diff(edges) > _NARROWEST_BIN
        later = ends_a_bin.sum(-1, keepdims=True) - ends_a_bin.cumsum(-1)
        is_boundary = ends_a_bin & (later > 0)
        return {"boundaries": edges[..., 1:][is_boundary], "counts": np.array(is_boundary.sum(-1))}

    def _check(self, arrays: Arrays) -> None:
        expect(arrays, boundaries=("float64", 1), counts=("int64", None))
        counts, boundaries = arrays["counts"], arrays["boundaries"]
        self._check_shapes(counts)
        _expect_finite(boundaries)
        if ((counts < 0) | (counts >= self.bins)).any() or counts.sum() != len(boundaries):
            raise ValueError("the counts do not match the boundaries and the bins")
        if any((each[1:] <= each[:-1]).any() for each in _boundaries_of(arrays)):
            raise ValueError("the boundaries do not rise")

    def _field_arguments(self, arrays: Arrays) -> dict[str, Any]:
        boundaries = [each.tolist() for each in _boundaries_of(arrays)]
        return {"shape": arrays["counts"].shape, "boundaries": boundaries}

    def _arguments(self) -> dict[str, Any]:
        return {"bins": self.bins}
