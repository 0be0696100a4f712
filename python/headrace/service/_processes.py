"""The processes in which a worker runs jobs' code. Each serves one job, and ends with it."""

from __future__ import annotations

import dataclasses
import os
import threading

from headrace import _native
from headrace._workers import _process
from headrace._workers._heritage import Heritage
from headrace._workers._process_pool import shares_of
from headrace._workers._protocol import Connection
from headrace.service._secret import VARIABLE, Secret

# For a hub. The address that its consumers have may mean nothing on its machine.
DISPATCHER_VARIABLE = "HEADRACE_DISPATCHER_OF_WORKER"


class Processes:
    """Keeps one started, so that a job need not wait for Python. Not for the user's threads."""

    def __init__(self, count: int, dispatcher: str, secret: Secret) -> None:
        self.name = ""  # The worker's, for errors.
        self._heritage = dataclasses.replace(
            Heritage.of_this_process(), main={}, descriptors=[], flags=None
        )
        self._variables = {**os.environ, **shares_of(_native.Resources(None, None), count)}
        self._variables[DISPATCHER_VARIABLE] = dispatcher
        self._secret = secret
        self._lock = threading.Lock()
        self._spare: Connection | None = None
        self._is_closed = False

    def take(self) -> Connection:
        with self._lock:
            spare, self._spare = self._spare, None
        if spare is not None and spare.is_alive() and not spare.stopped_seconds():
            return spare
        if spare is not None:
            spare.finish(0)
        return self._start()

    def keep_spare(self) -> None:
        with self._lock:
            if self._spare is None and not self._is_closed:
                self._spare = self._start()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            spare, self._spare = self._spare, None
        if spare is not None:
            spare.finish(0)

    def _start(self) -> Connection:
        heritage = dataclasses.replace(self._heritage, service_worker=self.name)
        # A hub is a job of the service itself.
        return _process.WorkerProcess(heritage, {**self._variables, VARIABLE: self._secret.text()})
