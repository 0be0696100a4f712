"""One spelling for equal values."""

import dataclasses
import enum
import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.ops._operator import dtype_name
from headrace.ops._tokens import Tokenize

_LONGEST_SPELLED = 400
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def _hash(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest_of(value: Any) -> str:
    return _hash(Speller().spell(value).encode())


def qualified_name(code: Any) -> str:
    """Without the module, which is `__main__` or not by how a script was started."""
    return str(getattr(code, "__qualname__", type(code).__qualname__))


class Speller:
    """`is_exact` holds while all that it has spelled is plain data, or Headrace's own."""

    def __init__(self) -> None:
        self.is_exact = True

    def spell(self, value: Any) -> str:
        """Long values stand as their digests."""
        text = self._in_full(value)
        return text if len(text) <= _LONGEST_SPELLED else f"<{_hash(text.encode())}>"

    def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        listed = (f"{key}={self.spell(value)}" for key, value in arguments.items())
        return f"{name}({', '.join(listed)})"

    def _in_full(self, value: Any) -> str:
        if isinstance(value, enum.Enum):
            return value.name
        if isinstance(value, np.generic):
            return f"{value.dtype.name}({self.spell(value.item())})"
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return ascii(value)
        if isinstance(value, range):
            return f"range({value.start}, {value.stop}, {value.step})"
        if isinstance(value, os.PathLike):
            return self.spell(os.fspath(value))
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.spell, value))}]"
        if isinstance(value, set | frozenset):
            return f"[{', '.join(sorted(map(self.spell, value)))}]"
        if isinstance(value, Mapping):
            pairs = (f"{self.spell(key)}: {self.spell(each)}" for key, each in value.items())
            return f"{{{', '.join(pairs)}}}"
        if _is_dtype(value):
            return ascii(dtype_name(value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._dataclass(value)
        self.is_exact = False
        return ascii(_ADDRESS.sub("", repr(value)))

    def _array(self, array: np.ndarray) -> str:
        if array.dtype.hasobject:
            return f"object{list(array.shape)}{self.spell(array.ravel().tolist())}"
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return f"{array.dtype}{list(array.shape)}<{_hash(content.data)}>"

    def _dataclass(self, value: Any) -> str:
        """Leaves out the defaults, so that an operator may gain options."""
        kind = type(value)
        self.is_exact &= kind.__module__.startswith("headrace.")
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


def _is_dtype(value: Any) -> bool:
    if isinstance(value, type):
        return value in (bool, int, float, str, bytes) or issubclass(value, np.generic)
    return isinstance(value, np.dtype)
