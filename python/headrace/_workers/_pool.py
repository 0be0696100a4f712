"""The client's workers, and the thread that hands them tasks."""

from __future__ import annotations

import abc
import collections
import contextlib
import dataclasses
import itertools
import os
import textwrap
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from headrace import _native
from headrace._errors import unskippable
from headrace._report import StageStats
from headrace._runtime import log_notice
from headrace._workers import _heritage
from headrace._workers._failures import pack_error, unpack_error
from headrace._workers._protocol import Close, Open, Outlet, Reply, Run
from headrace._workers._stats import Totals

T = TypeVar("T")

MOST_STRIKES = 3
PATIENCE_SECONDS = 0.3  # For a worker to leave on its own.

_POLL_SECONDS = 0.1
_MOST_EXPLAINED = 8

_numbers = itertools.count()


@dataclasses.dataclass(eq=False)
class Task:
    job: Job
    request: Any
    in_parallel: bool = False


class Seat:
    """A worker's place, which a new one takes if it dies."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.outlet: Outlet | None = None
        self.is_ready = False  # For new tasks.
        self.failed_starts = 0
        self.tasks: dict[int, Task] = {}  # Not yet answered, oldest first.
        self.opened: set[int] = set()
        self.pinned: list[Job] = []


class Job(abc.ABC):
    """The client's half of something that workers make. The pool calls it under its lock."""

    is_pinned = False  # One worker runs all its tasks.
    chooses_seats = False  # It may have a task for one worker though none for another.
    seat: Seat | None = None  # That worker's. The pool chooses it, unless the job has.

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
        """A worker has gone with `tasks` of this job. `suspects`, of any job, may be why."""

    @abc.abstractmethod
    def let_go(self) -> None:
        """The job is over, and drops its tasks and their results."""

    def urgency(self) -> int:
        """Of the jobs that any worker may run, the lowest is served first."""
        return 0

    def can_move(self) -> bool:
        """Whether a pinned job could go on in another worker."""
        return False


def killer_error(ending: str) -> bytes:
    text = f"One element has killed {MOST_STRIKES} worker processes. The last {ending}."
    return pack_error(unskippable(RuntimeError(text)))


def _end_thread_at_exit() -> None:
    """Spares a daemon thread that still iterates a traceback."""
    main = threading.main_thread()
    if not main.is_alive() and threading.current_thread().daemon:
        raise SystemExit


class Pool(abc.ABC):
    """Only its own thread touches the workers, so Ctrl-C can never tear a message."""

    heading: str  # For `explain`.

    # Workers on other machines take native stages too, and a slow one's tasks are run twice.
    is_remote = False

    def __init__(self, resources: _native.Resources) -> None:
        self.memory: int = _native.limits_of(resources)[1] // 2  # For results that wait.
        self.seats: list[Seat] = []
        self.lock = threading.RLock()
        self.jobs: list[Job] = []
        self.totals = Totals()
        self.is_closed = False
        self._changed = threading.Condition(self.lock)
        self._shared: list[Job] = []
        self._homeless: list[Job] = []
        self._closed_jobs: collections.deque[Job] = collections.deque()
        self._failure: bytes | None = None
        self._process_id = os.getpid()
        self._thread: threading.Thread | None = None

    # The consumer's side.

    @property
    def is_usable(self) -> bool:
        return not self.is_closed and self._process_id == os.getpid()

    def start(self) -> None:
        """Starts all workers, unless they have been."""
        _heritage.refuse_during_import()
        with self.lock:
            if self._thread is not None or self.is_closed:
                return
            self._prepare()
            self._thread = threading.Thread(target=self._run, name="headrace-workers", daemon=True)
            self._thread.start()

    def add(self, job: Job, exported: bytes) -> None:
        with self.lock:
            if job.exported is None:
                job.exported = exported
                self.jobs.append(job)
                self._list_of(job).append(job)
        self.wake()

    def remove(self, job: Job) -> None:
        """Does without the pool's lock, as the garbage collector may call it anywhere."""
        if not job.is_closed and self.is_usable:
            job.is_closed = True
            self._closed_jobs.append(job)
            self.wake()

    @abc.abstractmethod
    def wake(self) -> None:
        """Makes the pool's thread look at the jobs again. It may be called anywhere."""

    def wait_for(self, job: Job, ready: Callable[[], T | None]) -> T:
        """The first result of `ready` that is not None. It is called under the lock."""
        began = time.monotonic()
        with self.lock:
            while (result := ready()) is None:
                if self._failure is not None:
                    raise unpack_error(self._failure)
                if self.is_closed or job.is_closed:
                    _end_thread_at_exit()
                    raise ValueError("Trying to advance a closed iterator.")
                self._wait(began)
            return result

    def _wait(self, began: float) -> None:
        self._changed.wait(_POLL_SECONDS)

    def close(self) -> None:
        if self._process_id != os.getpid():
            return
        self.is_closed = True
        self.wake()
        if self._thread is not None and self._thread is not threading.current_thread():
            with contextlib.suppress(RuntimeError):  # Ctrl-C came before it had started.
                self._thread.join(10 * PATIENCE_SECONDS)

    @abc.abstractmethod
    def _prepare(self) -> None:
        """Comes just before the pool's thread starts."""

    # The pool's thread.

    @abc.abstractmethod
    def _dispatch(self) -> None:
        """Fills the seats, and calls `_assign`, `_accept` and `_lose`, while `_is_working`."""

    @abc.abstractmethod
    def _dismiss_all(self) -> None: ...

    @property
    def _is_working(self) -> bool:
        return not self.is_closed and self._failure is None

    def _run(self) -> None:
        try:
            self._dispatch()
        except BaseException as error:
            self._failure = pack_error(unskippable(error))
        finally:
            with self.lock:
                self._changed.notify_all()
            self._dismiss_all()
            self._forget_everything()

    def _list_of(self, job: Job) -> list[Job]:
        if job.seat is not None:
            return job.seat.pinned
        return self._homeless if job.is_pinned else self._shared

    def _hosts(self) -> list[Seat]:
        """The seats that a job may be pinned to."""
        return self.seats

    def _assign(self) -> None:
        with self.lock:
            self._forget_closed_jobs()
            while self._homeless and (hosts := self._hosts()):
                job = self._homeless.pop(0)
                job.seat = min(hosts, key=lambda seat: len(seat.pinned))
                job.seat.pinned.append(job)
            self._hand_out_tasks()

    def _forget_closed_jobs(self) -> None:
        while self._closed_jobs:
            job = self._closed_jobs.popleft()
            if job.exported is None:
                continue
            job.exported = b""
            job.let_go()
            self.jobs.remove(job)
            self._list_of(job).remove(job)
            for seat in self.seats:
                self._close_on(seat, job)

    def _close_on(self, seat: Seat, job: Job) -> None:
        if job.opening.job in seat.opened and seat.outlet is not None:
            seat.opened.remove(job.opening.job)
            seat.outlet.send(Close(job.opening.job))

    def _unpin(self, seat: Seat, job: Job) -> None:
        """The job goes on in another worker, from the last that has arrived."""
        job.lose([], [], "")
        self._close_on(seat, job)
        seat.pinned.remove(job)
        job.seat = None
        self._homeless.append(job)

    def _hand_out_tasks(self) -> None:
        for seat in self.seats:
            for job in seat.pinned:
                while task := job.offer(seat):
                    self._send(seat, task)
        ready = [seat for seat in self.seats if seat.is_ready]
        jobs = list(self._shared) if ready else []
        while jobs:
            job = min(jobs, key=lambda job: job.urgency())
            by_load = sorted(ready, key=lambda seat: len(seat.tasks))
            for seat in by_load if job.chooses_seats else by_load[:1]:
                if task := job.offer(seat):
                    self._send(seat, task)
                    break
            else:
                jobs.remove(job)

    def _send(self, seat: Seat, task: Task) -> None:
        assert seat.outlet is not None
        opening = task.job.opening
        if opening.job not in seat.opened:
            seat.opened.add(opening.job)
            seat.outlet.send(opening, [task.job.exported])
        seat.tasks[number := next(_numbers)] = task
        seat.outlet.send(Run(opening.job, number, task.request, task.in_parallel))

    def _accept(self, seat: Seat, reply: Reply, buffers: Sequence[Any]) -> None:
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

    def _lose(self, seat: Seat, ending: str, may_be_to_blame: bool) -> None:
        """The worker has gone. Unless its tasks `may_be_to_blame`, it costs them no strike."""
        with self.lock:
            tasks = list(seat.tasks.values())
            in_order = [task for task in tasks if not task.in_parallel]
            running = in_order[:1] + [task for task in tasks if task.in_parallel]
            for job in (*seat.pinned, *self._shared):
                lost = [task for task in tasks if task.job is job]
                job.lose(lost, running if may_be_to_blame else [], ending)
            seat.tasks, seat.opened, seat.is_ready = {}, set(), False
            self._changed.notify_all()

    def _forget_everything(self) -> None:
        with self.lock:
            for seat in self.seats:
                seat.outlet, seat.tasks, seat.pinned = None, {}, []
            for job in self.jobs:
                job.exported = b""
                job.let_go()
            self.jobs, self._shared, self._homeless = [], [], []
            self._closed_jobs.clear()


class PoolOwner:
    """The workers end when this is closed or dropped, or the program exits."""

    def __init__(self, pool: Pool, is_relaxed: bool = False) -> None:
        self.pool = pool
        self.is_relaxed = is_relaxed  # Results may overtake one another.
        self.close = weakref.finalize(self, pool.close)
        self._explained: list[Any] = []  # The first few datasets that the workers run.

    def describe(self, dataset: Any) -> None:
        if len(self._explained) < _MOST_EXPLAINED:
            self._explained.append(dataset)

    def __deepcopy__(self, memo: Any) -> PoolOwner:
        return self

    def _stages_in_workers(self) -> list[StageStats]:
        return self.pool.totals.stages()

    def _explain_workers(self) -> str:
        plans = dict.fromkeys(textwrap.indent(each.explain(), "  ") for each in self._explained)
        return "".join(f"{self.pool.heading}:\n{plan}\n" for plan in plans)
