"""A record of a run that Perfetto can show."""

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator

from headrace import _native, _runtime, _watching

_MOST_BYTES = 256 << 20

# The file of the trace under way, for the processes that this one starts meanwhile.
_SHARED = "_HEADRACE_TRACING"


@contextlib.contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Records what all pipelines do within the `with` block, in a JSON file for Perfetto.

    Worker processes that start within the block add to the same file. It stops growing at 256 MiB.
    """
    location = os.path.abspath(os.fsdecode(path))
    if "\0" in location:
        raise ValueError(f"The path {location!r} holds a null character.")
    _record(location, joins=False)
    try:
        os.environ[_SHARED] = location
        with _watching.closely():
            yield
    finally:
        os.environ.pop(_SHARED, None)
        if trouble := _native.finish_trace():
            _runtime.log_notice(f"The trace in {location} ends early: {trouble}", None)


def _record(location: str, joins: bool) -> None:
    script = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
    name = "worker" if joins else script.removeprefix("-c") or "python"
    _native.start_trace(os.fsencode(location), os.fsencode(name), _MOST_BYTES, joins)


def _join() -> None:
    if location := os.environ.get(_SHARED):
        with contextlib.suppress(OSError):  # It may have been moved since.
            _record(location, joins=True)


def _follow_environment() -> None:
    path = os.environ.get("HEADRACE_TRACE")
    if _SHARED in os.environ:
        _join()
    elif path:
        whole_run = contextlib.ExitStack()
        try:
            whole_run.enter_context(trace(path.replace("{pid}", str(os.getpid()))))
        except OSError as error:
            _runtime.log_notice("No trace is recorded, since HEADRACE_TRACE cannot be used", error)
        atexit.register(whole_run.close)


atexit.register(_native.flush_trace)
os.register_at_fork(after_in_child=_join)
_follow_environment()
