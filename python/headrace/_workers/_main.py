"""Where a worker process begins."""

import contextlib
import io
import logging
import os
import resource
import signal
import socket
import sys
from typing import NoReturn

from headrace import _native
from headrace._workers._channel import Channel
from headrace._workers._worker import Worker, leave


class _ToClient(logging.Handler):
    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self._notices = worker.notices

    def emit(self, record: logging.LogRecord) -> None:
        self._notices.append(record.getMessage())


def _serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    _native.die_with_parent(descriptor)
    # The descriptors that all a user's processes have in flight count against the sender's limit.
    with contextlib.suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # A busy worker is killed at the end.
    channel = Channel(socket.socket(fileno=descriptor), reuses_memory=True)
    worker = Worker(channel)
    logger = logging.getLogger("headrace")
    logger.addHandler(_ToClient(worker))
    logger.propagate = False
    heritage, _ = channel.receive()
    heritage.take_over()
    worker.serve()


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    try:
        with contextlib.suppress(EOFError):
            _serve(int(sys.argv[1]))
    except BaseException as error:
        leave(error)
    leave(SystemExit())
