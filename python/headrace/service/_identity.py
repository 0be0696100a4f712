"""Tells whether two processes mean the same stream. Their pickles may differ even if they do."""

from __future__ import annotations

import dis
import functools
import hashlib
import io
import marshal
import os
import pickle
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from headrace._context import Context
from headrace._dataset import IterDataset, MapDataset
from headrace._lowering import ancestry
from headrace._storage.urls import is_url
from headrace._workers import _pickling
from headrace.sharding import ShardOptions

_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_MADE_BY_PYTHON = {"__dict__", "__weakref__", "__doc__", "__module__", "__slotnames__", "_abc_impl"}
_READS_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME"}
_MARSHAL_WITHOUT_REFERENCES = 2
_READERS_OF_FILES = ("headrace.sources.", "headrace._readers.")
_MOST_FILES = 1000


class Identity(NamedTuple):
    key: str
    # Some that its sources read. Only the hub can date them: each host may have copies of its own.
    files: list[str]


def dates_of(files: list[str]) -> int:
    """Within one process, a number that changes when one of them does."""

    def date_of(file: str) -> tuple[int, int, int] | None:
        try:
            status = os.stat(file)
        except (OSError, ValueError):
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    return hash(tuple(map(date_of, files)))


def identify(
    dataset: Any, context: Context, share: str | None, shard: ShardOptions | None
) -> Identity:
    """All that would travel to a worker counts: functions' code too, and what they refer to."""
    digests = _Digests()
    try:
        for node in reversed(list(ancestry(dataset))):  # Keeps the recursion shallow.
            digests.of(node)
    except Exception:
        _pickling.export(dataset)  # Its error names the stage.
        raise
    key = digests.of((dataset, context, share, shard.shard_count if shard else 1)).hex()
    files = sorted(digests.files)
    return Identity(key, files[:: 1 + len(files) // _MOST_FILES])


class _Digests:
    def __init__(self) -> None:
        self.files: set[str] = set()
        self._depth = 0
        self._pickler = cloudpickle.Pickler(io.BytesIO())
        self._known: dict[int, tuple[Any, bytes]] = {}  # The value keeps its id taken.

    def of(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return _digest(marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES))
        if id(value) not in self._known:
            # What a cycle finds. It tells the values on one path apart.
            self._known[id(value)] = value, _digest(b"cycle to %d" % self._depth)
            self._depth += 1
            digest = _digest(_name_of(type(value)).encode(), *self._parts(value))
            self._depth -= 1
            self._known[id(value)] = value, digest
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (list, tuple):
            if _PLAIN.issuperset(map(type, value)):
                return [marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES)]
            return map(self.of, value)
        if kind is dict:
            return self.of(list(value)), self.of(list(value.values()))
        if kind in (set, frozenset):
            return sorted(map(self.of, value))
        if kind is np.ndarray and not value.dtype.hasobject:
            content = np.frombuffer(value.tobytes(), np.uint8) if value.ndim == 0 else value.ravel()
            return self.of((value.dtype, value.shape)), _digest(content.view(np.uint8))
        if kind in (bytearray, pickle.PickleBuffer):
            return [_digest(value)]
        return [self.of(self._stand_in(value))]

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, types.CodeType):
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return (
                value.co_code,
                value.co_consts,
                value.co_names,
                value.co_exceptiontable,
                arguments,
            )
        if isinstance(value, types.FunctionType | type):
            return _name_of(value), None if self._is_importable(value) else _definition_of(value)
        return self._reduced(value)

    def _is_importable(self, value: Any) -> bool:
        is_built_in = isinstance(value, type) and value.__module__ == "builtins"
        return is_built_in or self._pickler.reducer_override(value) is NotImplemented

    def _reduced(self, value: Any) -> Any:
        if _pickling.is_absl_flags(value):
            return None
        self.files.update(_local_files_of(value))
        reduce = self._pickler.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return getattr(value, "__module__", None), reduced
        make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if isinstance(value, MapDataset | IterDataset) and type(state) is dict:
            state = {key: state[key] for key in sorted(state) if not _is_cached(type(value), key)}
            state.pop("_shelf", None)  # Which cache in memory is the process's own affair.
        return make, arguments, state, list(items or ()), list(pairs or ())


def _digest(*parts: Any) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        digest.update(part)
    return digest.digest()


def _name_of(value: Any) -> str:
    named = value if isinstance(value, types.FunctionType | type) else type(value)
    return f"{named.__module__}.{named.__qualname__} "


def _local_files_of(value: Any) -> list[str]:
    if not any(kind.__module__.startswith(_READERS_OF_FILES) for kind in type(value).__mro__):
        return []
    attributes = getattr(value, "__dict__", {})
    paths = attributes.get("_paths") or [attributes.get("_path")]
    return [os.path.abspath(path) for path in paths if isinstance(path, str) and not is_url(path)]


def _is_cached(kind: type, attribute: str) -> bool:
    return isinstance(getattr(kind, attribute, None), functools.cached_property)


def _definition_of(value: Any) -> Any:
    if isinstance(value, type):
        members = {key: each for key, each in vars(value).items() if key not in _MADE_BY_PYTHON}
        return value.__bases__, members
    used = {
        name: value.__globals__[name]
        for name in _names_in(value.__code__)
        if name in value.__globals__
    }
    defaults = value.__defaults__, value.__kwdefaults__
    return (
        value.__code__,
        used,
        defaults,
        list(map(_content_of, value.__closure__ or ())),
        vars(value),
    )


def _names_in(code: types.CodeType) -> list[str]:
    """The globals that it reads."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname in _READS_GLOBAL]
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*names, *(name for each in inner for name in _names_in(each))]


def _content_of(cell: types.CellType) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:  # It is empty.
        return ()
