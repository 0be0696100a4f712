"""One spelling for equal values."""

import collections
import dataclasses
import enum
import hashlib
import os
import re
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.ops._operator import dtype_name
from headrace.ops._tokens import Tokenize

_LONGEST_SPELLED = 400
_DEEPEST = 200  # Operators nest 32 deep, at three levels each.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_SCALARS = (types.NoneType, bool, int, float, complex, str, bytes)
_CONTAINERS = (list, tuple, set, frozenset, dict, collections.OrderedDict)

# Their subclasses, such as masked arrays, hold more than their buffer.
ARRAYS = (np.ndarray, np.memmap)


def _hash(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest_of(value: Any) -> str:
    return _hash(Speller().spell(value).encode())


def qualified_name(code: Any) -> str:
    """Without the module, which is `__main__` or not by how a script was started."""
    return str(getattr(code, "__qualname__", type(code).__qualname__))


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("headrace.")


class Speller:
    """For arguments, where a list is as good as a tuple, and a path as its name.

    `is_exact` holds while all that it has spelled is plain data, or Headrace's own.
    """

    def __init__(self) -> None:
        self.is_exact = True
        self._open: set[int] = set()

    def spell(self, value: Any) -> str:
        """Long values stand as their digests."""
        if type(value) is bytes and len(value) > _LONGEST_SPELLED:
            text = f"bytes<{_hash(value)}>"
        elif type(value) in _SCALARS:
            text = hex(value) if type(value) is int and value.bit_length() > 1024 else ascii(value)
        elif id(value) in self._open or len(self._open) == _DEEPEST:
            self.is_exact, text = False, "..."
        else:
            self._open.add(id(value))
            text = self._in_full(value)
            self._open.remove(id(value))
        return text if len(text) <= _LONGEST_SPELLED else f"<{_hash(text.encode())}>"

    def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        listed = (f"{key}={self.spell(value)}" for key, value in arguments.items())
        return f"{name}({', '.join(listed)})"

    def _in_full(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, enum.Enum):
            self.is_exact &= is_ours(kind)
            return value.name
        if isinstance(value, np.generic):
            if type(item := value.item()) in _SCALARS and kind is value.dtype.type:
                return f"{value.dtype}({self.spell(item)})"
            return f"scalar {self._array(np.asarray(value))}"
        if isinstance(value, range):
            return f"range({value.start}, {value.stop}, {value.step})"
        if isinstance(value, os.PathLike):
            return self.spell(os.fspath(value))
        if isinstance(value, np.ndarray):
            self.is_exact &= kind in ARRAYS
            is_masked = kind not in ARRAYS and hasattr(value, "mask")
            mask = f" masked {self.spell(getattr(value, 'mask', None))}" if is_masked else ""
            return self._array(np.asarray(value)) + mask
        if isinstance(value, (*_CONTAINERS, Mapping)):
            self.is_exact &= kind in _CONTAINERS or is_ours(kind)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.spell, value))}]"
        if isinstance(value, set | frozenset):
            return f"[{', '.join(sorted(map(self.spell, value)))}]"
        if isinstance(value, Mapping):
            pairs = (f"{self.spell(key)}: {self.spell(each)}" for key, each in value.items())
            return f"{'ordered' * (kind is collections.OrderedDict)}{{{', '.join(pairs)}}}"
        if _is_dtype(value):
            is_named = np.dtype(value).isnative and np.dtype(value).kind not in "V"
            return ascii(dtype_name(value) if is_named else str(np.dtype(value)))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._dataclass(value)
        self.is_exact = False
        return ascii(_ADDRESS.sub("", repr(value)))

    def _array(self, array: np.ndarray) -> str:
        if array.dtype.hasobject:
            return f"{array.dtype}{list(array.shape)}{self.spell(array.ravel().tolist())}"
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return f"{array.dtype}{list(array.shape)}<{_hash(content.data)}>"

    def _dataclass(self, value: Any) -> str:
        """Leaves out the defaults, so that an operator may gain options."""
        kind = type(value)
        self.is_exact &= is_ours(kind)
        arguments = {}
        for field in dataclasses.fields(value):
            given = getattr(value, field.name)
            has_default = field.default is not dataclasses.MISSING
            if not (has_default and self.spell(given) == Speller().spell(field.default)):
                arguments[field.name] = given
        if isinstance(value, Tokenize):
            arguments |= {"tokenizer": value._model.summary, **value._marks}
        if hasattr(value, "_digest"):
            arguments["fitted"] = value._digest()
        return self.call(kind.__name__, dict(sorted(arguments.items())))


class ElementSpeller(Speller):
    """For a source's elements, which reach the user with their types."""

    def _in_full(self, value: Any) -> str:
        text = super()._in_full(value)
        is_plain = type(value) in (list, dict, range, *ARRAYS) or isinstance(value, np.generic)
        return text if is_plain else f"{type(value).__name__} {text}"


def _is_dtype(value: Any) -> bool:
    if isinstance(value, type):
        return value in (bool, int, float, str, bytes) or issubclass(value, np.generic)
    return isinstance(value, np.dtype)
