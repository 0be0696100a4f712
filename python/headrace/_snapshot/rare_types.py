"""Plain data that the stored form of an element has no mark for, as values that it has.

Only the types listed here are ever made, so stored bytes cannot name code to run.
"""

import collections
import dataclasses
import datetime
import decimal
import math
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from headrace._errors import DataError


@dataclasses.dataclass(frozen=True)
class _Way:
    name: str  # This is stored.
    parts: Callable[[Any], tuple[Any, ...]]
    make: Callable[..., Any]


def _refusal(what: str) -> TypeError:
    return TypeError(
        f"Cannot store {what}. Only plain data is stored: numbers, strings, arrays, None, dates, "
        "and dicts, lists, tuples and sets of them. Turn it into such data first, and back after."
    )


def _array_parts(array: np.ndarray) -> tuple[Any, ...]:
    if array.dtype.kind == "O":
        return "O", array.shape, list(array.flat)
    if array.dtype.hasobject or (array.dtype.isbuiltin == 2):  # Another package's type.
        raise _refusal(f"an array of {array.dtype}")
    return dtype_to_descr(array.dtype), array.shape, array.tobytes()


def _make_array(descr: Any, shape: tuple[int, ...], content: Any) -> np.ndarray:
    if descr == "O":
        return np.fromiter(content, object, len(content)).reshape(shape)
    dtype = descr_to_dtype(descr)
    if dtype.hasobject or len(content) != math.prod(shape) * dtype.itemsize:
        raise ValueError("the bytes do not fit the type and shape")
    return np.ndarray(shape, dtype, bytearray(_of_type(bytes, content)))


def _of_type(kind: type, value: Any) -> Any:
    """Several types would take a number for a size, and allocate it."""
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}")
    return value


def _clock(value: datetime.time | datetime.datetime) -> tuple[Any, ...]:
    return value.hour, value.minute, value.second, value.microsecond, value.tzinfo


def _zone_parts(zone: datetime.timezone) -> tuple[Any, ...]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return (offset,) if name == datetime.timezone(offset).tzname(None) else (offset, name)


def _zone_key(zone: zoneinfo.ZoneInfo) -> tuple[str]:
    if zone.key is None:
        raise _refusal("a time zone that has no name")
    return (zone.key,)


def _items(values: Any) -> tuple[Any, ...]:
    return (list(values),)


_SCALAR = _Way("scalar", lambda x: (np.asarray(x),), lambda array: _of_type(np.ndarray, array)[()])
_WAYS: dict[type, _Way] = {
    int: _Way(
        "int",
        lambda n: (n.to_bytes(n.bit_length() // 8 + 1, "little", signed=True),),
        lambda digits: int.from_bytes(digits, "little", signed=True),
    ),
    str: _Way(
        "str",
        lambda text: (text.encode("utf-8", "surrogatepass"),),
        lambda encoded: str(encoded, "utf-8", "surrogatepass"),
    ),
    complex: _Way("complex", lambda z: (z.real, z.imag), complex),
    bytearray: _Way("bytearray", lambda b: (bytes(b),), lambda b: bytearray(_of_type(bytes, b))),
    set: _Way("set", _items, set),
    frozenset: _Way("frozenset", _items, frozenset),
    collections.OrderedDict: _Way("OrderedDict", lambda d: (dict(d),), collections.OrderedDict),
    decimal.Decimal: _Way("Decimal", lambda number: (str(number),), decimal.Decimal),
    datetime.date: _Way("date", lambda day: (day.year, day.month, day.day), datetime.date),
    datetime.time: _Way(
        "time", lambda t: (t.fold, *_clock(t)), lambda fold, *rest: datetime.time(*rest, fold=fold)
    ),
    datetime.datetime: _Way(
        "datetime",
        lambda t: (t.fold, t.year, t.month, t.day, *_clock(t)),
        lambda fold, *rest: datetime.datetime(*rest, fold=fold),
    ),
    datetime.timedelta: _Way(
        "timedelta", lambda span: (span.days, span.seconds, span.microseconds), datetime.timedelta
    ),
    datetime.timezone: _Way("timezone", _zone_parts, datetime.timezone),
    zoneinfo.ZoneInfo: _Way("ZoneInfo", _zone_key, zoneinfo.ZoneInfo),
    np.ndarray: _Way("array", _array_parts, _make_array),
    np.ma.MaskedArray: _Way(
        "masked",
        lambda array: (np.asarray(array.data), np.ma.getmask(array), array.fill_value),
        lambda data, mask, fill: np.ma.MaskedArray(data, mask, fill_value=fill),
    ),
    type(np.ma.masked): _Way("missing", lambda _: (), lambda: np.ma.masked),
    # An array would cut off their last NULs.
    np.str_: _Way("str_", lambda text: (str.__str__(text)[:],), np.str_),
    np.bytes_: _Way(
        "bytes_", lambda b: (b"".join([b, b""]),), lambda b: np.bytes_(_of_type(bytes, b))
    ),
}
_BY_NAME = {way.name: way for way in (*_WAYS.values(), _SCALAR)}


def take_apart(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    way = _WAYS.get(kind)
    if way is None and isinstance(value, np.generic) and kind is value.dtype.type:
        way = _SCALAR
    if way is None:
        raise _refusal(f"an object of the type {kind.__module__}.{kind.__qualname__}")
    return way.name, *way.parts(value)


def put_together(parts: list[Any]) -> Any:
    try:
        return _BY_NAME[parts[0]].make(*parts[1:])
    except (ArithmeticError, LookupError, TypeError, ValueError, np.ma.MAError) as error:
        raise DataError(f"a stored object is malformed: {error!r}") from error
