"""What the tests of worker processes share."""

import contextlib
import os
import signal
import threading
from unittest import mock

import psutil

import headrace
from headrace._workers import _channel, _process, _worker


class WorkerThread(_channel.Channel):
    """The real worker behind the real channel, without the wait for a process to start."""

    def __init__(self, heritage, variables):
        ours, theirs = _channel.socket_pair()
        super().__init__(ours, reuses_memory=False)
        self._theirs_end = _channel.Channel(theirs, reuses_memory=True)
        self._thread = threading.Thread(target=_worker.Worker(self._theirs_end).serve, daemon=True)
        self._thread.start()

    def is_alive(self):
        return self._thread.is_alive()

    def finish(self, patience):
        self.hang_up()
        self._thread.join()
        self.close()
        self._theirs_end.close()
        return "left"


def workers_on_threads():
    return mock.patch.object(_process, "WorkerProcess", WorkerThread)


def lanes(ds, count=2, **arguments):
    return ds.mp_prefetch(headrace.MultiprocessingOptions(count), **arguments)


def spread(ds, count=2):
    return ds.distribute(processes=count)


def watch_workers():
    """A function that lists the workers which have started since, and are still there."""
    earlier = set(workers_of(None))
    return lambda: [worker for worker in workers_of(None) if worker not in earlier]


def workers_of(parent):
    found = []
    for child in psutil.Process(parent).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "headrace._workers" in " ".join(child.cmdline()):
                found.append(child)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_once(marker):
    with contextlib.suppress(FileExistsError):
        marker.touch(exist_ok=False)
        die()


def outcomes(iterator, limit=10_000):
    """Each element or error's type, with the state after it; then the last state."""
    seen = []
    for _ in range(limit):
        try:
            outcome = next(iterator)
        except StopIteration:
            break
        except Exception as error:
            outcome = type(error)
        seen.append((outcome, iterator.get_state()))
    return seen, iterator.get_state()
