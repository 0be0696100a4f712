"""The name of a cache's file, which changes whenever its content would."""

from __future__ import annotations

import functools
import os
import pathlib
import sys
import threading
import types
from typing import Any

import headrace
from headrace import _fingerprint
from headrace._errors import unskippable
from headrace._lowering import ancestry
from headrace.service import _identity

_IMPORT = {"IMPORT_NAME"}
_STATELESS = (type(threading.Lock()), type(threading.RLock()), threading.local)


def name_of_results(dataset: Any) -> str:
    description = _fingerprint.describe(dataset)
    digests = _CodeDigests()
    parts: list[Any] = [headrace.__version__, description.plan, description.files]
    for node in ancestry(dataset) if description.python_stages else ():
        if node._is_built_in() and not node._runs_user_code() and node._parents:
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


def _is_users(module: Any) -> bool:
    """Whether it is Python source that belongs to no installed library."""
    name, file = getattr(module, "__name__", ""), getattr(module, "__file__", None) or ""
    package = name.partition(".")[0]
    if package in ("__main__", "__mp_main__"):
        return True
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    is_standard = file.startswith(os.path.dirname(os.__file__) + "/")
    return file.endswith(".py") and not (is_installed or is_standard or package == "headrace")


def _version_of(module_name: str) -> str:
    package = sys.modules.get(module_name.partition(".")[0])
    return str(vars(package).get("__version__", "")) if package else ""


class _CodeDigests(_identity._Digests):
    """Looks into the user's modules too. An installed library is known by its version."""

    def _is_importable(self, value: Any) -> bool:
        return super()._is_importable(value) and not _is_users(sys.modules.get(value.__module__))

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
        if callable(value) and isinstance(getattr(value, "__wrapped__", None), types.FunctionType):
            return value.__wrapped__  # As under `functools.cache`, which pickles by name.
        return super()._stand_in(value)

    def _module(self, module: types.ModuleType) -> Any:
        file = getattr(module, "__file__", None)
        if file and _is_users(module) and pathlib.Path(file).is_file():
            return pathlib.Path(file).read_bytes()
        return module.__name__, _version_of(module.__name__)

    def _members_read(self, function: Any) -> list[Any]:
        """What it may reach as `module.name` in the user's modules, imported within it too."""
        if not isinstance(function, types.FunctionType):
            return []
        names = _all_names_in(function.__code__)
        found = [function.__globals__.get(name) for name in _identity._names_in(function.__code__)]
        found += [sys.modules.get(name) for name in _identity._names_in(function.__code__, _IMPORT)]
        seen, members = set(), []
        for module in found:  # It grows.
            if isinstance(module, types.ModuleType) and _is_users(module) and module not in seen:
                seen.add(module)
                reached = [vars(module)[name] for name in names if name in vars(module)]
                members += reached
                found += reached
        return members


def _all_names_in(code: types.CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _all_names_in(each))]
