"""A worker: it runs the tasks that arrive over a transport."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import os
import sys
import threading
import time
import traceback
from typing import Any, NoReturn, Protocol

from headrace._errors import unskippable
from headrace._workers import _heritage
from headrace._workers._failures import pack_error
from headrace._workers._outbox import Outbox
from headrace._workers._pickling import adopt
from headrace._workers._protocol import Begin, Close, Open, Run, Transport

# Elements that are made wait no longer than this for a slow one behind them.
_MOST_HOLDING_SECONDS = 0.1
_MOST_THREADS = 256


def leave(reason: BaseException) -> NoReturn:
    """Ends the process from any thread, with the status that Python would give."""
    code = reason.code if isinstance(reason, SystemExit) else reason
    status = 0 if code is None else code & 0xFF if isinstance(code, int) else 1
    with contextlib.suppress(Exception):
        if not isinstance(code, int | None):
            traceback.print_exception(reason)
        sys.stderr.flush()
        sys.stdout.flush()
    os._exit(status)  # As `multiprocessing` does: the user's threads are not waited for.


class Runner(Protocol):
    """The worker's half of a job."""

    sends_partial_replies: bool

    def run(self, request: Any, outbox: Outbox) -> None: ...

    def close(self) -> None: ...


class _Broken:
    """Stands in for a runner that could not be made."""

    sends_partial_replies = False

    def __init__(self, error: BaseException) -> None:
        self._failure = pack_error(unskippable(error))

    def run(self, request: Any, outbox: Outbox) -> None:
        outbox.reply.failure = self._failure

    def close(self) -> None:
        pass


class Worker:
    def __init__(self, transport: Transport) -> None:
        self.notices: collections.deque[str] = collections.deque()  # For the client's log.
        self._transport = transport
        self._runners: dict[int, Runner] = {}
        self._filling: Outbox | None = None
        self._began_filling = threading.Event()
        self._has_ended = threading.Event()

    def serve(self) -> None:
        """Returns when the client has gone."""
        threading.Thread(target=self._send_what_waits, name="headrace-send", daemon=True).start()
        threads = concurrent.futures.ThreadPoolExecutor(_MOST_THREADS, "grain-prefetch")
        with contextlib.suppress(EOFError):
            while True:
                message, buffers = self._transport.receive()
                if isinstance(message, Run) and message.in_parallel:
                    threads.submit(self._run, self._runners[message.job], message)
                elif isinstance(message, Run):
                    self._run(self._runners[message.job], message)
                elif isinstance(message, Open):
                    self._open(message, buffers.pop())
                elif isinstance(message, Close):
                    self._runners.pop(message.job).close()
                else:
                    self._begin(message, buffers.pop())
        self._has_ended.set()
        self._began_filling.set()
        threads.shutdown(wait=False)
        for runner in self._runners.values():
            runner.close()

    def _begin(self, message: Begin, exported: Any) -> None:
        outbox = Outbox(self._transport, None, self.notices)
        try:
            if (initialise := adopt(exported)) is not None:
                initialise(message.number, message.workers)
        except Exception as error:
            note = f"Raised by the worker_init_fn of worker {message.number}"
            outbox.reply.failure = pack_error(unskippable(error, note))
        outbox.send()

    def _open(self, message: Open, exported: Any) -> None:
        try:
            dataset = adopt(exported)
            _heritage.set_flags()
            self._runners[message.job] = message.kind(dataset, *message.arguments)
        except Exception as error:
            self._runners[message.job] = _Broken(error)

    def _run(self, runner: Runner, message: Run) -> None:
        outbox = Outbox(self._transport, message.task, self.notices)
        if runner.sends_partial_replies:
            self._filling = outbox
            self._began_filling.set()
        try:
            runner.run(message.request, outbox)
            outbox.send()
        except (SystemExit, KeyboardInterrupt) as error:
            leave(error)
        except BaseException as error:
            outbox = Outbox(self._transport, message.task, self.notices)
            outbox.reply.failure = pack_error(unskippable(error))
            self._filling = None
            outbox.send()
        if runner.sends_partial_replies:
            self._filling = None

    def _send_what_waits(self) -> None:
        while not self._has_ended.wait(_MOST_HOLDING_SECONDS / 2):
            self._began_filling.clear()
            outbox = self._filling
            if outbox is None:
                if not self._has_ended.is_set():
                    self._began_filling.wait()  # An idle worker never wakes.
            elif time.perf_counter() - outbox.began > _MOST_HOLDING_SECONDS / 2:
                with contextlib.suppress(OSError):  # The task's own `send` will report it.
                    outbox.send_so_far()
