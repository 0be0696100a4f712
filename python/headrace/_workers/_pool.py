"""The client's workers, and the thread that hands them tasks."""

from __future__ import annotations

import abc
import collections
import contextlib
import dataclasses
import itertools
import os
import select
import textwrap
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from headrace import _native
from headrace._errors import unskippable
from headrace._report import StageStats
from headrace._runtime import log_notice
from headrace._workers import _heritage, _pickling, _process
from headrace._workers._failures import pack_error, unpack_error
from headrace._workers._protocol import Begin, Close, Connection, Open, Reply, Run
from headrace._workers._stats import Totals

T = TypeVar("T")

MOST_STRIKES = 3

_PATIENCE_SECONDS = 0.3  # For a worker to leave on its own.
_POLL_SECONDS = 0.1
_CHECK_SECONDS = 1.0
_MOST_EXPLAINED = 8

_numbers = itertools.count()


@dataclasses.dataclass(eq=False)
class Task:
    job: Job
    request: Any
    in_parallel: bool = False


class Seat:
    """A worker's place, which a new one takes if it dies."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.connection: Connection | None = None
        self.is_ready = False
        self.failed_starts = 0
        self.tasks: dict[int, Task] = {}  # Not yet answered, oldest first.
        self.opened: set[int] = set()
        self.pinned: list[Job] = []


class Job(abc.ABC):
    """The client's half of something that workers make. The pool calls it under its lock."""

    seat: Seat | None = None  # Of the one worker that may run it.

    def __init__(self, pool: Pool, runner: type, *arguments: Any) -> None:
        self.pool = pool
        self.opening = Open(next(_numbers), runner, arguments)
        self.exported: bytes | None = None  # The dataset, once the job has begun.
        self.is_closed = False

    @abc.abstractmethod
    def offer(self, seat: Seat) -> Task | None:
        """A task for this worker, if there is one to do and room for its result."""

    @abc.abstractmethod
    def accept(self, task: Task, reply: Reply) -> None: ...

    @abc.abstractmethod
    def lose(self, tasks: list[Task], suspects: list[Task], ending: str) -> None:
        """A worker has died with `tasks` of this job, and was running `suspects`, of any job."""

    @abc.abstractmethod
    def let_go(self) -> None:
        """The job is over, and drops its tasks and their results."""

    def urgency(self) -> int:
        """Of the jobs that any worker may run, the lowest is served first."""
        return 0


def killer_error(ending: str) -> bytes:
    text = f"One element has killed {MOST_STRIKES} worker processes. The last {ending}."
    return pack_error(unskippable(RuntimeError(text)))


def _end_thread_at_exit() -> None:
    """Spares a daemon thread that still iterates a traceback."""
    main = threading.main_thread()
    if not main.is_alive() and threading.current_thread().daemon:
        raise SystemExit


class Pool:
    """Only its own thread touches the workers, so Ctrl-C can never tear a message."""

    def __init__(self, workers: int, resources: _native.Resources) -> None:
        threads, memory = _native.limits_of(resources)
        # The other half is for the stages within the workers.
        self.memory: int = memory // 2
        self._variables = {
            "HEADRACE_THREADS": str(max(1, threads // workers)),
            "HEADRACE_MEMORY": str(max(1, self.memory // workers)),
        }
        self.seats = [Seat(number) for number in range(workers)]
        self.lock = threading.RLock()
        self.jobs: list[Job] = []
        self.totals = Totals()
        self.is_closed = False
        self._changed = threading.Condition(self.lock)
        self._shared: list[Job] = []
        self._closed_jobs: collections.deque[Job] = collections.deque()
        self._failure: bytes | None = None
        self._process_id = os.getpid()
        self._thread: threading.Thread | None = None
        self._alarm: int | None = None
        self._alarm_lock = threading.RLock()

    # The consumer's side.

    @property
    def is_usable(self) -> bool:
        return not self.is_closed and self._process_id == os.getpid()

    def start(self, initialise: Any = None, numbers: range | None = None, count: int = 0) -> None:
        """Starts all workers, unless they have been. Each calls `initialise(its number, count)`."""
        _heritage.refuse_during_import()
        with self.lock:
            if self._thread is not None or self.is_closed:
                return
            self._initialise = _pickling.export(initialise)
            self._beginnings = [Begin(n, count) for n in numbers or range(len(self.seats))]
            self._heritage = _heritage.Heritage.of_this_process()
            self._variables = {**os.environ, **self._variables}
            self._alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            self._thread = threading.Thread(target=self._run, name="headrace-workers", daemon=True)
            self._thread.start()

    def add(self, job: Job, exported: bytes) -> None:
        with self.lock:
            if job.exported is None:
                job.exported = exported
                self.jobs.append(job)
                (job.seat.pinned if job.seat else self._shared).append(job)
        self.wake()

    def remove(self, job: Job) -> None:
        """Does without the pool's lock, as the garbage collector may call it anywhere."""
        if not job.is_closed and self.is_usable:
            job.is_closed = True
            self._closed_jobs.append(job)
            self.wake()

    def wake(self) -> None:
        with self._alarm_lock:
            if self._alarm is not None:
                os.eventfd_write(self._alarm, 1)

    def wait_for(self, job: Job, ready: Callable[[], T | None]) -> T:
        """The first result of `ready` that is not None. It is called under the lock."""
        with self.lock:
            while (result := ready()) is None:
                if self._failure is not None:
                    raise unpack_error(self._failure)
                if self.is_closed or job.is_closed:
                    _end_thread_at_exit()
                    raise ValueError("Trying to advance a closed iterator.")
                self._changed.wait(_POLL_SECONDS)
            return result

    def close(self) -> None:
        if self._process_id != os.getpid():
            return
        self.is_closed = True
        self.wake()
        if self._thread is not None and self._thread is not threading.current_thread():
            with contextlib.suppress(RuntimeError):  # Ctrl-C came before it had started.
                self._thread.join(10 * _PATIENCE_SECONDS)

    # The pool's thread.

    def _run(self) -> None:
        try:
            self._dispatch()
        except BaseException as error:
            self._failure = pack_error(unskippable(error))
        finally:
            with self.lock:
                self._changed.notify_all()
            self._dismiss_all()

    def _dispatch(self) -> None:
        assert self._alarm is not None
        self._poller = select.poll()
        self._poller.register(self._alarm, select.POLLIN)
        self._listening: dict[int, Seat] = {}
        last_check = time.monotonic()
        while not self.is_closed and self._failure is None:
            for seat in self.seats:
                if seat.connection is None and not self.is_closed:
                    self._hire(seat)
            with self.lock:
                self._forget_closed_jobs()
                self._hand_out_tasks()
            for descriptor, _ in self._poller.poll(_CHECK_SECONDS * 1000):
                if descriptor == self._alarm:
                    os.eventfd_read(descriptor)
                else:
                    self._listen_to(self._listening[descriptor])
            if time.monotonic() - last_check > _CHECK_SECONDS:
                last_check = time.monotonic()
                # A dead worker's socket stays open if a child of its own has inherited it.
                for seat in self.seats:
                    if seat.connection is not None and not seat.connection.is_alive():
                        seat.connection.hang_up()

    def _hire(self, seat: Seat) -> None:
        seat.connection = _process.WorkerProcess(self._heritage, self._variables)
        self._listening[seat.connection.fileno()] = seat
        self._poller.register(seat.connection, select.POLLIN)
        seat.connection.send(self._beginnings[seat.number], [self._initialise])

    def _forget_closed_jobs(self) -> None:
        while self._closed_jobs:
            job = self._closed_jobs.popleft()
            if job.exported is None:
                continue
            job.exported = b""
            job.let_go()
            self.jobs.remove(job)
            (job.seat.pinned if job.seat else self._shared).remove(job)
            for seat in self.seats:
                if job.opening.job in seat.opened and seat.connection is not None:
                    seat.opened.remove(job.opening.job)
                    seat.connection.send(Close(job.opening.job))

    def _hand_out_tasks(self) -> None:
        for seat in self.seats:
            for job in seat.pinned:
                while task := job.offer(seat):
                    self._send(seat, task)
        ready = [seat for seat in self.seats if seat.is_ready]
        jobs = list(self._shared) if ready else []
        while jobs:
            job = min(jobs, key=lambda job: job.urgency())
            seat = min(ready, key=lambda seat: len(seat.tasks))
            if task := job.offer(seat):
                self._send(seat, task)
            else:
                jobs.remove(job)

    def _send(self, seat: Seat, task: Task) -> None:
        assert seat.connection is not None
        opening = task.job.opening
        if opening.job not in seat.opened:
            seat.opened.add(opening.job)
            seat.connection.send(opening, [task.job.exported])
        seat.tasks[number := next(_numbers)] = task
        seat.connection.send(Run(opening.job, number, task.request, task.in_parallel))

    def _listen_to(self, seat: Seat) -> None:
        assert seat.connection is not None
        try:
            reply, buffers = seat.connection.receive()
        except EOFError:
            self._bury(seat)
            return
        reply.buffers = buffers
        for notice in reply.notices:
            log_notice(notice, None)
        self.totals.add(reply)
        with self.lock:
            if reply.task is None:
                seat.is_ready, seat.failed_starts = True, 0
                self._failure = self._failure or reply.failure
            else:
                task = seat.tasks[reply.task] if reply.is_partial else seat.tasks.pop(reply.task)
                task.job.accept(task, reply)
            self._changed.notify_all()

    def _bury(self, seat: Seat) -> None:
        assert seat.connection is not None
        del self._listening[seat.connection.fileno()]
        self._poller.unregister(seat.connection)
        ending = seat.connection.finish(_PATIENCE_SECONDS)
        seat.connection = None
        if self.is_closed:
            return
        if not seat.is_ready:
            seat.failed_starts += 1
        if seat.failed_starts == MOST_STRIKES:
            raise RuntimeError(
                f"{MOST_STRIKES} worker processes in a row died as they started. The last {ending}."
            )
        log_notice(f"Worker process {seat.number} {ending}. Another takes its place.", None)
        with self.lock:
            tasks = list(seat.tasks.values())
            in_order = [task for task in tasks if not task.in_parallel]
            running = in_order[:1] + [task for task in tasks if task.in_parallel]
            for job in self.jobs:
                if job.seat in (None, seat):
                    lost = [task for task in tasks if task.job is job]
                    job.lose(lost, running if seat.is_ready else [], ending)
            seat.tasks, seat.opened, seat.is_ready = {}, set(), False
            self._changed.notify_all()

    def _dismiss_all(self) -> None:
        for seat in self.seats:
            if seat.connection is not None:
                seat.connection.hang_up()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for seat in self.seats:
            if seat.connection is not None:
                seat.connection.finish(max(0.0, deadline - time.monotonic()) * seat.is_ready)
            seat.connection, seat.tasks, seat.pinned = None, {}, []
        with self.lock:
            for job in self.jobs:
                job.exported = b""
                job.let_go()
            self.jobs, self._shared = [], []
            self._closed_jobs.clear()
        with self._alarm_lock:
            alarm, self._alarm = self._alarm, None
        if alarm is not None:
            os.close(alarm)


class PoolOwner:
    """The workers end when this is closed or dropped, or the program exits."""

    def __init__(self, workers: int, resources: _native.Resources) -> None:
        self.pool = Pool(workers, resources)
        self.close = weakref.finalize(self, self.pool.close)
        self._explained: list[Any] = []  # The first few datasets that the workers run.

    def describe(self, dataset: Any) -> None:
        if len(self._explained) < _MOST_EXPLAINED:
            self._explained.append(dataset)

    def __deepcopy__(self, memo: Any) -> PoolOwner:
        return self

    def _stages_in_workers(self) -> list[StageStats]:
        return self.pool.totals.stages()

    def _explain_workers(self) -> str:
        heading = f"In {len(self.pool.seats)} worker processes:"
        plans = dict.fromkeys(textwrap.indent(each.explain(), "  ") for each in self._explained)
        return "".join(f"{heading}\n{plan}\n" for plan in plans)
