"""Digests of what Python stages do, which show most changes and prove nothing.

They cover a function's instructions, and the functions, classes and values that it refers to.
Installed packages are not entered, and large values count by their size and their start. Nothing is
pickled or called, so any pipeline has them.
"""

import argparse
import collections
import dataclasses
import dis
import enum
import functools
import hashlib
import itertools
import pathlib
import re
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from headrace._dataset_base import is_dataset
from headrace._lowering import ancestry
from headrace._steps import name_of
from headrace._user_modules import is_users

# Digests are comparable under one scheme alone. The number goes up with any change in this file,
# or in what `is_users` answers.
SCHEME = f"1-{sys.implementation.cache_tag}"

_MOST_VALUES = 20_000
_MOST_ITEMS = 1_000
_MOST_CHARACTERS = 100_000
_SPELLED = (type(None), float, complex, range, enum.Enum, pathlib.PurePath, np.generic, np.dtype)
_CODE = (type, types.FunctionType, types.CodeType)
_SETTINGS = (types.SimpleNamespace, argparse.Namespace)
_HOLD_CODE = ("_transform", "_batch_fn", "_selection", "_source", "_datasets")
_READS_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_READS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


def digests_of(ds: Any) -> list[tuple[str, str]]:
    """The name and digest of each stage that runs the user's code."""
    return [(_name_of(code), _digest(code)) for code in _user_code_in(ds)]


def _name_of(code: Any) -> str:
    return "<lambda>" if (name := name_of(code)).startswith("<lambda") else name


def _user_code_in(ds: Any) -> Iterator[Any]:
    for node in ancestry(ds):
        if not type(node).__module__.startswith("headrace."):
            yield node
        elif node._runs_user_code():
            step = getattr(node, "_step", None)
            for held in [step.transform] if step else map(vars(node).get, _HOLD_CODE):
                parts = held[:_MOST_ITEMS] if type(held) in (list, tuple) else [held]
                if all(map(is_dataset, parts)):
                    yield from itertools.chain.from_iterable(map(_user_code_in, parts))
                elif held is not None:
                    yield held


def _digest(code: Any) -> str:
    digest = hashlib.sha256()
    seen: dict[int, Any] = {}  # The value keeps its id taken.
    pending = collections.deque([code])
    room = _MOST_VALUES  # For data. There is only so much code, and all of it counts.
    while pending:
        value = pending.popleft()
        if (text := _spelling_of(value)) is None and id(value) not in seen:
            seen[id(value)] = value
            if issubclass(type(value), _CODE):
                pending += _parts_of(value)
            # Another dataset is another stage, and has a digest of its own.
            elif room > 0 and (value is code or not is_dataset(value)):
                pending += (parts := _parts_of(value))
                room -= len(parts)
        digest.update(f"{type(value).__qualname__} {text!a} ".encode())
    return digest.hexdigest()[:32]


def _spelling_of(value: Any) -> Any:
    """None for a value that has parts."""
    kind = type(value)
    if kind in (str, bytes):
        return len(value), value[:_MOST_CHARACTERS]
    if kind in (bool, int):
        return hex(value)
    if issubclass(kind, _SPELLED):
        return repr(value)
    if kind is re.Pattern:
        return value.pattern, value.flags
    if kind in (set, frozenset):  # Their order differs from one process to the next.
        small = value if len(value) <= _MOST_ITEMS else ()
        return len(value), sorted(ascii(_spelling_of(item)) for item in small)
    if kind in (types.BuiltinFunctionType, types.ModuleType, np.ufunc):
        return value.__name__
    return None


def _first(items: Iterable[Any]) -> list[Any]:
    return list(itertools.islice(items, _MOST_ITEMS))


def _parts_of(value: Any) -> list[Any]:
    kind = type(value)
    for sequence in (list, tuple):
        if issubclass(kind, sequence):
            return [sequence.__len__(value), *_first(sequence.__iter__(value))]
    if issubclass(kind, dict):
        return [dict.__len__(value), *_first(dict.keys(value)), *_first(dict.values(value))]
    if issubclass(kind, np.ndarray):
        start = np.asarray(value).flat[:_MOST_ITEMS]
        return [value.dtype, value.shape, list(start) if start.dtype.hasobject else start.tobytes()]
    if issubclass(kind, type):
        return [value.__qualname__, *_members_of(value)]
    if kind is types.FunctionType:
        return _definition_of(value)
    if kind is types.CodeType:
        return [part for each in dis.get_instructions(value) for part in (each.opname, each.argval)]
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget]
    # A library's other objects, such as loggers and clients, lead to much that differs by process.
    is_plain = callable(value) or dataclasses.is_dataclass(kind) or kind in _SETTINGS
    has_state = kind.__dictoffset__ and (is_plain or is_users(sys.modules.get(kind.__module__)))
    state = list(vars(value).items()) if has_state else []
    return [kind, *_first(pair for pair in state if pair[0] not in functools.WRAPPER_ASSIGNMENTS)]


def _members_of(kind: type) -> list[Any]:
    if not is_users(sys.modules.get(kind.__module__)):
        return []
    members = vars(kind).items()
    # Python and its decorators add members whose names look like these.
    own = [each for name, each in members if name[:2] != "__" or type(each) is types.FunctionType]
    return [*kind.__bases__, *own]


def _definition_of(function: types.FunctionType) -> list[Any]:
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        try:
            parts.append(cell.cell_contents)
        except ValueError:  # It is empty.
            parts.append(None)
    module = sys.modules.get(function.__module__)
    if module is None or is_users(module):
        parts += _globals_read(function.__code__, function.__globals__)
    return parts


def _globals_read(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """Also those of the user's other modules, as in `helpers.clean`."""
    last = None
    for each in dis.get_instructions(code):
        if each.opname in _READS_GLOBAL:
            yield (last := namespace.get(each.argval))
        elif each.opname in _READS_ATTRIBUTE and type(last) is types.ModuleType and is_users(last):
            yield (last := vars(last).get(each.argval))
        elif each.opname != "EXTENDED_ARG":
            last = None
        if isinstance(each.argval, types.CodeType):
            yield from _globals_read(each.argval, namespace)
