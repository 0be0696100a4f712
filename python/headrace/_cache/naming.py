"""The name of a cache's file, which changes whenever its content would."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib.util
import os
import pathlib
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import headrace
from headrace import _fingerprint
from headrace._errors import unskippable
from headrace._fingerprint.files import _IN_MEMORY
from headrace._fingerprint.stages import _inputs_of
from headrace._lowering import ancestry
from headrace._user_modules import is_users, is_users_place
from headrace.service import _identity
from headrace.sources._records import RecordDataSource

_SIMPLE = (bool, int, float, str, bytes, tuple)
_STATELESS = (type(threading.Lock()), type(threading.RLock()), threading.local)


def name_of_results(dataset: Any) -> str:
    description = _fingerprint.describe(dataset)
    digests = _CodeDigests()
    parts: list[Any] = [headrace.__version__, description.plan, description.files]
    knows_elements = not any(stage.startswith("source(") for stage in description.python_stages)
    for node in ancestry(dataset):
        # A source of files counts with their paths, and with the versions that it has opened.
        is_in_memory = knows_elements and type(getattr(node, "_source", None)) in _IN_MEMORY
        is_described = node._parents or (is_in_memory and not _inputs_of(node))
        if node._is_built_in() and not node._runs_user_code() and is_described:
            continue
        try:
            parts.append(digests.of(_own_part(node)))
        except Exception as error:
            stage = getattr(getattr(node, "_step", None), "name", type(node).__name__)
            refusal = ValueError(
                f"A cache on disk cannot tell whether `{stage}` has changed, since something that "
                f"it refers to cannot be pickled ({error}). Cache in memory, or before that stage."
            )
            raise unskippable(refusal) from error
    return digests.of(parts).hex()


def _own_part(node: Any) -> Any:
    kind = type(node)
    attributes = vars(node)
    return kind, {
        key: attributes[key]
        for key in sorted(attributes)
        if key not in ("_parents", "_indexed") and not _identity._is_cached(kind, key)
    }


def _date_of(file: str | None) -> str:
    try:
        status = os.stat(file or "")
    except OSError:
        return ""
    return f"{status.st_size}-{status.st_mtime_ns}"


def _version_of(module_name: str) -> str:
    """Without a version, or in a package of the user's, the date of the module's file."""
    package = sys.modules.get(module_name.partition(".")[0])
    if package and not is_users(package) and (version := vars(package).get("__version__")):
        return str(version)
    return _date_of(getattr(sys.modules.get(module_name), "__file__", None))


class _CodeDigests(_identity._Digests):
    """Looks into the user's modules too. An installed library is known by its version."""

    def _is_importable(self, value: Any) -> bool:
        return super()._is_importable(value) and not is_users(sys.modules.get(value.__module__))

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, _STATELESS):
            return None
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if isinstance(value, types.FunctionType | type):
            if self._is_importable(value):
                return _identity._name_of(value), _version_of(value.__module__)
            # Without the module's name, which differs for a script in a worker process.
            return value.__qualname__, _identity._definition_of(value), self._members_read(value)
        if isinstance(value, functools.cached_property):
            return value.func
        if isinstance(value, types.BuiltinFunctionType) and value.__module__:
            return super()._stand_in(value), _version_of(value.__module__)
        if isinstance(value, RecordDataSource):
            return super()._stand_in(value), value._replaced_files()
        if _is_library_wrapper(value):
            settings = getattr(value, "__dict__", {}).items()
            return value.__wrapped__, [each for each in settings if type(each[1]) in _SIMPLE]
        return super()._stand_in(value)

    def _module(self, module: types.ModuleType) -> Any:
        file = getattr(module, "__file__", None)
        if file and is_users(module) and pathlib.Path(file).is_file():
            return pathlib.Path(file).read_bytes()
        return module.__name__, _version_of(module.__name__)

    def _members_read(self, function: Any) -> list[Any]:
        """What it may reach as `module.name` in the user's modules, imported within it too."""
        if not isinstance(function, types.FunctionType):
            return []
        names = _all_names_in(function.__code__)
        found = [function.__globals__.get(name) for name in _identity._names_in(function.__code__)]
        members = list(_imported_by(function.__code__, function.__globals__))
        found += members
        seen = set()
        for module in found:  # It grows.
            if isinstance(module, types.ModuleType) and is_users(module) and module not in seen:
                seen.add(module)
                reached = [vars(module)[name] for name in names if name in vars(module)]
                members += reached
                found += reached
        return members


def _is_library_wrapper(value: Any) -> bool:
    """As from `functools.cache` or a compiler, whose pickles hold a name or a passing state."""
    if isinstance(value, types.MethodType | functools.partial) or not callable(value):
        return False
    is_wrapper = isinstance(getattr(value, "__wrapped__", None), types.FunctionType)
    return is_wrapper and not is_users(sys.modules.get(type(value).__module__))


def _imported_by(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """The user's modules, imported now, and the libraries' dates, whether or not it has run."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with contextlib.suppress(Exception):  # The function meets it again, if it gets there.
                spec = None if level.argval else importlib.util.find_spec(step.argval.split(".")[0])
                if spec and not is_users_place(
                    spec.name, spec.origin, spec.submodule_search_locations
                ):
                    yield _date_of(spec.origin)
                else:
                    yield __import__(step.argval, namespace, None, members.argval, level.argval)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _imported_by(inner, namespace)


def _all_names_in(code: types.CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _all_names_in(each))]
