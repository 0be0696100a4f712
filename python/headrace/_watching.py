"""Measures that cost too much to take always: who holds the GIL, and who waits for a core."""

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

from headrace import _native

# It tells the processes that this one starts meanwhile to watch too.
_VARIABLE = "_HEADRACE_WATCHING"

_watchers: set[object] = set()
_changing = threading.RLock()


class GilTimes(NamedTuple):
    """This process's running totals, in seconds."""

    watched: float  # The time spent within `closely`.
    held: float  # The part of it in which a pipeline's thread or a consumer held the GIL.
    waited: float  # Over all threads, at any time, where the engine itself asked for the GIL.


def gil_times() -> GilTimes:
    return GilTimes(*(nanoseconds / 1e9 for nanoseconds in _native.gil_nanoseconds()))


@contextlib.contextmanager
def closely() -> Iterator[None]:
    """Takes the measures within it, in all threads and in the processes started meanwhile."""
    watcher = object()
    try:
        with _changing:
            _watchers.add(watcher)
            _apply()
        yield
    finally:
        with _changing:
            _watchers.discard(watcher)
            _apply()


def _apply() -> None:
    _native.set_metering(_native.Metering.CLOSE if _watchers else _native.Metering.ON)
    if _watchers:
        os.environ[_VARIABLE] = "1"
    else:
        os.environ.pop(_VARIABLE, None)


def _after_fork() -> None:
    global _changing
    _changing = threading.RLock()
    if _watchers:
        _apply()


@atexit.register
def _stop() -> None:
    _watchers.clear()
    _apply()


os.register_at_fork(after_in_child=_after_fork)
if os.environ.get(_VARIABLE):
    _watchers.add(_VARIABLE)
    _apply()
