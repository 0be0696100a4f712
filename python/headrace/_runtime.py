"""The engine's Python threads, and their end when the interpreter exits."""

import atexit
import threading
import time
import weakref
from collections.abc import Callable

from headrace import _native

# A thread that is still in a user's function after this long is left behind.
_EXIT_PATIENCE_SECONDS = 0.5

_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_engines: dict[int, weakref.ref[_native.Iterator]] = {}


def spawn(name: str, body: Callable[[], None]) -> None:
    thread = threading.Thread(target=body, name=name, daemon=True)
    thread.start()
    _threads.add(thread)


def close_at_exit(engine: _native.Iterator) -> None:
    key, engines = id(engine), _engines
    engines[key] = weakref.ref(engine, lambda _: engines.pop(key, None))


@atexit.register
def _stop() -> None:
    for reference in list(_engines.values()):
        if (engine := reference()) is not None:
            engine.close()
    deadline = time.monotonic() + _EXIT_PATIENCE_SECONDS
    for thread in list(_threads):
        thread.join(max(0.0, deadline - time.monotonic()))
    _native.drop_discarded()
