"""What a worker process takes over from its parent, so that a program for Grain's workers runs."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import os
import pickle
import sys
from typing import Any

from headrace._runtime import log_notice
from headrace._workers import _failures

_is_importing_main = False
_flags: dict[str, bytes] | None = None


class _MainStartsWorkers(BaseException):
    """Stops the import of a script that would start workers without end."""


def refuse_during_import() -> None:
    if _is_importing_main:
        raise _MainStartsWorkers


@dataclasses.dataclass(frozen=True)
class Heritage:
    path: list[str]
    argv: list[str]
    main: dict[str, str]  # In the terms of `multiprocessing.spawn.prepare`.
    authkey: bytes | None
    descriptors: list[int]  # That of the tracker of named shared memory, if there is one.
    flags: dict[str, bytes] | None  # Those of absl that differ from their defaults, once parsed.
    service_worker: str | None = None  # Its name, if the parent is one.

    @classmethod
    def of_this_process(cls) -> Heritage:
        process = sys.modules.get("multiprocessing.process")
        tracker = sys.modules.get("multiprocessing.resource_tracker")
        descriptor = None if tracker is None else tracker._resource_tracker._fd
        return cls(
            [os.fspath(entry) for entry in sys.path],
            list(sys.argv),
            _main_to_import(),
            bytes(process.current_process().authkey) if process else None,
            [] if descriptor is None else [descriptor],
            changed_flags(),
        )

    def take_over(self) -> None:
        sys.argv = self.argv
        inherit_flags(self.flags)
        _failures.service_worker = self.service_worker
        if self.authkey is not None:
            import multiprocessing

            multiprocessing.current_process().authkey = self.authkey
        for descriptor in self.descriptors:
            from multiprocessing import resource_tracker

            # A tracker of this process's own would unlink the parent's memory when it ends.
            resource_tracker._resource_tracker._fd = descriptor  # type: ignore[attr-defined]
        if self.main:
            _import_main(self.main)


def _main_to_import() -> dict[str, str]:
    """A script's top level may set up modules that its functions use, as in `Image.MAX_... = 0`.

    Only a script with a `__main__` guard can be imported, and only such a one runs under Grain.
    """
    main = sys.modules.get("__main__")
    file = getattr(main, "__file__", None)
    name = getattr(getattr(main, "__spec__", None), "name", None)
    if file is None or os.environ.get("HEADRACE_IMPORT_MAIN") == "0" or not _has_guard(file):
        return {}
    sys.modules.setdefault("__mp_main__", sys.modules["__main__"])  # Its name in the workers.
    if name is None:
        return {"init_main_from_path": file}
    return {} if name.rpartition(".")[2] == "__main__" else {"init_main_from_name": name}


@functools.cache
def _has_guard(file: str) -> bool:
    try:
        with open(file, "rb") as source:
            statements = ast.parse(source.read()).body
    except (OSError, SyntaxError, ValueError):
        return False
    tests = [ast.unparse(each.test) for each in statements if isinstance(each, ast.If)]
    return any("__name__" in test and "'__main__'" in test for test in tests)


def _import_main(main: dict[str, str]) -> None:
    global _is_importing_main
    from multiprocessing import spawn

    _is_importing_main = True
    try:
        spawn.prepare(main)
    except _MainStartsWorkers:
        pass
    except (Exception, SystemExit) as error:
        # It may only have looked for an accelerator, and its functions travel by value anyway.
        log_notice("A worker process goes on although it could not import the main script", error)
    finally:
        _is_importing_main = False


def changed_flags() -> dict[str, bytes] | None:
    flags: Any = getattr(sys.modules.get("absl.flags"), "FLAGS", None)
    if flags is None or not flags.is_parsed():
        return None
    changed = {}
    for name in flags:
        with contextlib.suppress(Exception):  # The value cannot be compared, or not pickled.
            if flags[name].value != flags[name].default:
                changed[name] = pickle.dumps(flags[name].value)
    return changed


def inherit_flags(flags: dict[str, bytes] | None, *_: int) -> None:
    """It can stand in for a `worker_init_fn`."""
    global _flags
    _flags = flags


def set_flags() -> None:
    """Gives absl's flags the parent's values, unless the user's own code has parsed them."""
    flags: Any = getattr(sys.modules.get("absl.flags"), "FLAGS", None)
    if _flags is None or flags is None or flags.is_parsed():
        return
    for name, value in _flags.items():
        if name in flags:
            flags[name].value = pickle.loads(value)
    flags.mark_as_parsed()
