"""A pool of this machine's processes."""

from __future__ import annotations

import os
import select
import threading
import time
from typing import Any

from headrace import _native
from headrace._runtime import log_notice
from headrace._workers import _heritage, _pickling, _process
from headrace._workers._pool import MOST_STRIKES, PATIENCE_SECONDS, Pool, Seat
from headrace._workers._protocol import Begin, Connection

_CHECK_SECONDS = 1.0


def shares_of(resources: _native.Resources, workers: int) -> dict[str, str]:
    """The variables that give a worker its part. Half of the memory is for results."""
    threads, memory = _native.limits_of(resources)
    return {
        "HEADRACE_THREADS": str(max(1, threads // workers)),
        "HEADRACE_MEMORY": str(max(1, memory // 2 // workers)),
    }


class ProcessPool(Pool):
    """Each process first calls `initialise(its number, count)`. One that dies is replaced."""

    def __init__(
        self, resources: _native.Resources, numbers: range, initialise: Any = None, count: int = 0
    ) -> None:
        super().__init__(resources)
        self.seats = [Seat(f"Worker process {place}") for place in range(len(numbers))]
        self.heading = f"In {len(numbers)} worker processes"
        self._beginnings = {
            seat: Begin(number, count) for seat, number in zip(self.seats, numbers, strict=True)
        }
        self._initialise = initialise
        self._variables = shares_of(resources, len(numbers))
        self._processes: dict[int, tuple[Seat, Connection]] = {}  # By descriptor.
        self._alarm: int | None = None
        self._alarm_lock = threading.RLock()

    def wake(self) -> None:
        with self._alarm_lock:
            if self._alarm is not None:
                os.eventfd_write(self._alarm, 1)

    def _prepare(self) -> None:
        self._exported_initialise = _pickling.export(self._initialise)
        self._heritage = _heritage.Heritage.of_this_process()
        self._variables = {**os.environ, **self._variables}
        self._alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)

    def _dispatch(self) -> None:
        assert self._alarm is not None
        self._poller = select.poll()
        self._poller.register(self._alarm, select.POLLIN)
        last_check = time.monotonic()
        while self._is_working:
            for seat in self.seats:
                if seat.outlet is None and not self.is_closed:
                    self._hire(seat)
            self._assign()
            for descriptor, _ in self._poller.poll(_CHECK_SECONDS * 1000):
                if descriptor == self._alarm:
                    os.eventfd_read(descriptor)
                else:
                    self._listen_to(*self._processes[descriptor])
            if time.monotonic() - last_check > _CHECK_SECONDS:
                last_check = time.monotonic()
                for _, process in self._processes.values():
                    if self._is_lost(process):
                        process.hang_up()

    def _is_lost(self, process: Connection) -> bool:
        # A dead worker's socket stays open if a child of its own has inherited it.
        return not process.is_alive()

    def _spawn(self) -> Connection:
        return _process.WorkerProcess(self._heritage, self._variables)

    def _hire(self, seat: Seat) -> None:
        seat.outlet = process = self._spawn()
        self._processes[process.fileno()] = seat, process
        self._poller.register(process, select.POLLIN)
        process.send(self._beginnings[seat], [self._exported_initialise])

    def _listen_to(self, seat: Seat, process: Connection) -> None:
        try:
            reply, buffers = process.receive()
        except EOFError:
            self._bury(seat, process)
        else:
            self._accept(seat, reply, buffers)

    def _bury(self, seat: Seat, process: Connection) -> None:
        del self._processes[process.fileno()]
        self._poller.unregister(process)
        ending = process.finish(PATIENCE_SECONDS)
        seat.outlet = None
        if self.is_closed:
            return
        if not seat.is_ready:
            seat.failed_starts += 1
        if seat.failed_starts == MOST_STRIKES:
            raise RuntimeError(
                f"{MOST_STRIKES} worker processes in a row died as they started. The last {ending}."
            )
        log_notice(f"{seat.name} {ending}. Another takes its place.", None)
        self._lose(seat, ending, may_be_to_blame=seat.is_ready)

    def _dismiss_all(self) -> None:
        for _, process in self._processes.values():
            process.hang_up()
        deadline = time.monotonic() + PATIENCE_SECONDS
        for seat, process in self._processes.values():
            process.finish(max(0.0, deadline - time.monotonic()) * seat.is_ready)
        self._processes = {}
        with self._alarm_lock:
            alarm, self._alarm = self._alarm, None
        if alarm is not None:
            os.close(alarm)
