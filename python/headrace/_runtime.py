"""What the engine asks of Python: threads, a log, and an end when the interpreter exits."""

import atexit
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from headrace import _native

# A thread that is still in a user's function after this long is left behind.
_EXIT_PATIENCE_SECONDS = 0.5

_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_is_exiting = threading.Event()
_engines: dict[int, weakref.ref[_native.Iterator]] = {}


def spawn(name: str, body: Callable[[], None]) -> None:
    thread = threading.Thread(target=body, name=name, daemon=True)
    thread.start()
    _threads.add(thread)


class Failures:
    """The exceptions that wait in an engine, kept where the garbage collector can see them."""

    def __init__(self) -> None:
        self.by_ticket: dict[int, BaseException] = {}


class Ticket:
    """What the engine holds in place of the exception that a held function has raised."""

    def __init__(self, function: Any, error: BaseException) -> None:
        self._failures: weakref.ref[Failures] = weakref.ref(function.headrace_failures)
        self._text = f"{type(error).__name__}, in a pipeline that is gone"
        function.headrace_failures.by_ticket[id(self)] = error

    def __call__(self) -> BaseException:
        failures = self._failures()
        return failures.by_ticket[id(self)] if failures else RuntimeError(self._text)

    def __del__(self) -> None:
        if failures := self._failures():
            failures.by_ticket.pop(id(self), None)


def reported_bytes(element: Any) -> int:
    try:
        if hasattr(element, "getbands"):
            return int(element.width * element.height * len(element.getbands()))
        return max(0, min(int(element.nbytes), 2**48))
    except Exception:  # It was only an estimate.
        return 0


def leave_if_exiting() -> None:
    """Ends a daemon thread quietly, if it is the exit that has closed its iterator."""
    if _is_exiting.is_set() and threading.current_thread() is not threading.main_thread():
        raise SystemExit


def is_skippable(error: BaseException) -> bool:
    """Whether `skip_errors` may drop it. Decoders such as Pillow raise OSError without an errno."""
    if vars(error).get("_is_unskippable"):  # A fault of the worker processes' own.
        return False
    seen = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        if isinstance(cause, MemoryError | ConnectionError | TimeoutError):
            return False
        if isinstance(cause, OSError) and (cause.errno is not None or _is_of_storage(cause)):
            return False
        seen.add(id(cause))
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return isinstance(error, Exception)


def _is_of_storage(error: OSError) -> bool:
    return type(error) is not OSError and type(error).__module__ == "builtins"


def log_notice(text: str, error: BaseException | None) -> None:
    import logging

    if error is not None:
        text = ". ".join([f"{text}: {error!r}", *getattr(error, "__notes__", ())])
    logging.getLogger("headrace").warning("%s", text)


def close_at_exit(engine: _native.Iterator) -> None:
    key, engines = id(engine), _engines
    engines[key] = weakref.ref(engine, lambda _: engines.pop(key, None))


@atexit.register
def _stop() -> None:
    _is_exiting.set()
    for reference in list(_engines.values()):
        if (engine := reference()) is not None:
            engine.close()
    deadline = time.monotonic() + _EXIT_PATIENCE_SECONDS
    for thread in list(_threads):
        thread.join(max(0.0, deadline - time.monotonic()))
    _native.drop_discarded()
