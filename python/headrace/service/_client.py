"""A pool whose processes are on the service's workers."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import os
import queue
import socket
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from headrace import _native
from headrace._errors import Stalled, unskippable
from headrace._runtime import log_notice
from headrace._workers import _heritage, _outbox, _pickling
from headrace._workers._failures import pack_error
from headrace._workers._pool import Pool, Seat
from headrace._workers._protocol import Begin
from headrace.service._link import Dialer, Json, describe
from headrace.service._messages import Ended, Leaving, Waiting
from headrace.service._processes import DISPATCHER_VARIABLE
from headrace.service._remote import RemoteSeat
from headrace.service._reporter import Reporter
from headrace.service._secret import Refused

if TYPE_CHECKING:
    from headrace._workers._distribute import Placement

_TIMEOUT_SECONDS = 300.0
_MOST_SEATS = 256
_TICK_SECONDS = 0.1
_REMINDER_SECONDS = 60.0
# For the news of all workers that have died together to come in. Otherwise a task would go from one
# of them to the next, and be blamed for each.
_PAUSE_AFTER_DEATH_SECONDS = 0.25
_NO_WARNING = ("", -math.inf)


def _default_timeout() -> float:
    text = os.environ.get("HEADRACE_SERVICE_TIMEOUT") or str(_TIMEOUT_SECONDS)
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise ValueError(f"HEADRACE_SERVICE_TIMEOUT must be a positive count of seconds, not {text!r}")


class ServicePool(Pool):
    """With a `key`, its one seat is at the hub of that stream.

    The dispatcher only offers seats. One is given up when its own connection fails.
    """

    is_remote = True
    seats: list[RemoteSeat]  # type: ignore[assignment]

    def __init__(
        self,
        resources: _native.Resources,
        place: Placement,
        key: str | None = None,
        files: Sequence[str] = (),
    ) -> None:
        super().__init__(resources)
        self._files = files
        assert place.address is not None
        self.heading = f"On the service at {place.address}"
        own = os.environ.get(DISPATCHER_VARIABLE) if place.is_hub else None
        self._address, self._place, self._key = own or place.address, place, key
        self._timeout = place.timeout or _default_timeout()
        self._most_seats = 1 if key else place.processes or _MOST_SEATS
        self._id = os.urandom(8).hex()
        self._events: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._failed_starts: collections.Counter[str] = collections.Counter()  # By worker.
        self._presumed_dead: set[str] = set()  # A worker that is seen again has not died.
        self._paused_until = 0.0
        self._knows_of_namesake = False
        self._totals = {"elements": 0, "bytes": 0, "waited": 0.0, "busy": 0.0}
        self._last_tick = self._last_wait = time.monotonic()
        # What stands in the way.
        self._has_been_answered = False
        self._dispatcher_trouble: str | None = None
        self._worker_trouble: str | None = None
        self._hub_trouble: str | None = None
        self._workers: int | None = None
        self._stalled_since: float | None = None
        self._last_warning = _NO_WARNING

    # The consumer's side.

    def wake(self) -> None:
        self._events.put(None)

    def _prepare(self) -> None:
        inherit = functools.partial(_heritage.inherit_flags, _heritage.changed_flags())
        self._initialise = _pickling.export(inherit)
        self._dialer = Dialer()
        heed = functools.partial(self._post, self._heed)
        self._reporter = Reporter(self._address, "job", self._dialer, self._report, heed)
        self._stalled_since = time.monotonic()

    def _wait(self, began: float) -> None:
        before = time.monotonic()
        if self._stalled_since is not None:
            self._complain(before - max(began, self._stalled_since))
        super()._wait(began)
        now = time.monotonic()
        # Time in which several threads wait counts once.
        self._totals["waited"] += now - max(before, self._last_wait)
        self._last_wait = now

    def _complain(self, seconds: float) -> None:
        why = self._obstacle()
        if seconds > self._timeout:
            raise Stalled(
                f"The service at {self._address} has made no progress for {self._timeout:g} "
                f"seconds: {why or 'no worker has started a process yet'}."
            )
        said, when = self._last_warning
        is_news = why != said or time.monotonic() - when > _REMINDER_SECONDS
        if not why or seconds <= min(2 * self._reporter.terms.beat, self._timeout / 2):
            return
        if self._place.is_hub:
            _outbox.obstacle = why
        elif is_news:
            self._last_warning = why, time.monotonic()
            log_notice(f"Waiting for the service at {self._address}: {why}.", None)

    def _obstacle(self) -> str | None:
        if self._hub_trouble or self._dispatcher_trouble:
            return self._hub_trouble or self._dispatcher_trouble
        if self._workers is None:
            return "the dispatcher has not answered"
        return "it has no workers" if self._workers == 0 else self._worker_trouble

    # Other threads.

    def _post(self, function: Callable[..., None], *arguments: Any) -> None:
        if not self.is_closed:
            self._events.put(functools.partial(function, *arguments))

    def _report(self, own_host: str) -> Json:
        shard = self._place.shard if self._key else None
        with self.lock:
            return {
                "id": self._id,
                "client": f"{socket.gethostname()}:{os.getpid()}",
                "key": self._key,
                "share": self._place.share,
                "shard": shard and [shard.shard_index, shard.shard_count],
                "most_seats": self._most_seats,
                "seats": collections.Counter(s.worker for s in self.seats if not s.is_leaving),
                "failed_starts": dict(self._failed_starts),
                "seconds": time.monotonic(),
                "totals": dict(self._totals),
                "stalled": None if self._stalled_since is None else self._obstacle(),
            }

    # The pool's thread.

    def _dispatch(self) -> None:
        self._reporter.start()
        while self._is_working:
            with contextlib.suppress(queue.Empty):
                self._handle(self._events.get(timeout=_TICK_SECONDS))
                for _ in range(self._events.qsize()):
                    self._handle(self._events.get())
            with self.lock:
                self._take_stock()
            if time.monotonic() >= self._paused_until:
                self._assign()

    def _handle(self, event: Callable[[], None] | None) -> None:
        self._count_busy_time()
        if event is not None:
            with self.lock:
                event()

    def _count_busy_time(self) -> None:
        before, self._last_tick = self._last_tick, time.monotonic()
        busy = sum(1 for seat in self.seats if seat.tasks and seat.is_ready)
        self._totals["busy"] += busy * (self._last_tick - before)

    def _take_stock(self) -> None:
        """Under the lock."""
        self._count_busy_time()
        if self._hub_trouble is None and any(s.is_ready or s.is_leaving for s in self.seats):
            self._stalled_since = None
            if self._place.is_hub:
                _outbox.obstacle = None
        elif self._stalled_since is None:
            self._stalled_since = time.monotonic()

    def _heed(self, answer: Json | OSError) -> None:
        if isinstance(answer, Refused) and not self._has_been_answered:
            self._failure = pack_error(unskippable(PermissionError(str(answer))))
        elif isinstance(answer, OSError):
            self._dispatcher_trouble = f"the dispatcher cannot be reached: {describe(answer)}"
        else:
            self._has_been_answered, self._dispatcher_trouble = True, None
            self._workers = answer["workers"]
            if self._most_seats > len(self.seats) + len(answer["seats"]):  # All were offered.
                known = {worker for worker, _ in answer["seats"]} | {s.worker for s in self.seats}
                for gone in self._failed_starts.keys() - known:
                    del self._failed_starts[gone]
            self._take_offers(answer["seats"], answer["is_hosted"])
            if answer.get("namesake") and not self._knows_of_namesake:
                self._knows_of_namesake = True
                log_notice(
                    f"A job of {answer['namesake']} has the share name {self._place.share!r} too, "
                    "but the two share nothing: their pipelines differ, if only in something that "
                    "a function refers to.",
                    None,
                )

    def _take_offers(self, offers: list[tuple[str, str]], is_hosted: bool) -> None:
        if is_hosted:  # Consumers that a change in the pool has parted come together again.
            for seat in [seat for seat in self.seats if seat.worker != offers[0][0]]:
                self._drop(seat)
        room = self._most_seats - sum(not seat.is_leaving for seat in self.seats)
        for worker, address in offers[:room]:
            seat = RemoteSeat(worker, address, functools.partial(self._post, self._hear))
            seat.failed_starts = self._failed_starts[worker]
            seat.has_come_back = worker in self._presumed_dead
            seat.send(Begin(0, 1), [self._initialise])
            self.seats.append(seat)
            seat.connect(self._dialer, self._hello(), self._reporter.terms.lost_after)
        self._balance()

    def _hello(self) -> Json:
        if self._key is None:
            return {"role": "seat"}
        shard = self._place.shard
        return {
            "role": "hub",
            "files": self._files,
            "key": self._key,
            "shard": [shard.shard_index, shard.shard_count] if shard else [0, 1],
            "may_skip": self._place.is_relaxed and shard is None,
        }

    def _hosts(self) -> list[Seat]:
        # A seat that is still connecting counts, or the quickest would get every stream.
        return [s for s in self.seats if not s.is_leaving and (self._key or not s.failed_starts)]

    def _balance(self) -> None:
        """Moves whole streams to workers that have joined since they began."""
        ready = [seat for seat in self.seats if seat.is_ready]
        even = math.ceil(sum(len(seat.pinned) for seat in ready) / max(1, len(ready)))
        for seat in ready:
            for job in [job for job in seat.pinned[even:] if job.can_move()]:
                self._unpin(seat, job)

    def _hear(self, seat: RemoteSeat, message: Any, buffers: Sequence[Any]) -> None:
        if seat.outlet is None:
            return
        if isinstance(message, Ended):
            self._bury(seat, message)
        elif isinstance(message, Waiting):
            self._hub_trouble = message.why
        elif isinstance(message, Leaving):
            seat.is_leaving = True
        else:
            self._totals["elements"] += len(message.items)
            self._totals["bytes"] += message.size
            if message.task is None:
                seat.has_started = True
                self._failed_starts.pop(seat.worker, None)
                self._worker_trouble = None
                self._last_warning = _NO_WARNING
            self._accept(seat, message, buffers)
        if seat.is_leaving and seat.outlet is not None:
            seat.is_ready = False
            if all(task.job.is_pinned for task in seat.tasks.values()):
                self._drop(seat)
                if seat.has_started:
                    self._reporter.report_now()

    def _bury(self, seat: RemoteSeat, ending: Ended) -> None:
        self._worker_trouble = f"{seat.name} {ending.how}"
        if not self._failed_starts[seat.worker]:
            log_notice(f"On the service at {self._address}, {self._worker_trouble}.", None)
        if seat.has_started:
            self._reporter.report_now()
        else:
            self._failed_starts[seat.worker] += 1
        # A worker that is cut off says nothing about its tasks, however often that happens.
        has_died = seat.was_hung_up_on and not (seat.has_come_back or seat.is_leaving)
        if has_died and seat.has_started:
            self._presumed_dead.add(seat.worker)
            self._paused_until = time.monotonic() + _PAUSE_AFTER_DEATH_SECONDS
        self._drop(seat, f"was on {seat.name}, which {ending.how}", ending.by_itself or has_died)

    def _drop(self, seat: RemoteSeat, ending: str = "", may_be_to_blame: bool = False) -> None:
        seat.hang_up()
        seat.outlet = None
        self._hub_trouble = None
        self._lose(seat, ending, may_be_to_blame and seat.has_started)
        for job in list(seat.pinned):
            self._unpin(seat, job)
        self.seats.remove(seat)

    def _dismiss_all(self) -> None:
        self.is_closed = True
        self._reporter.close()
        if self._place.is_hub:
            _outbox.obstacle = None
        for seat in self.seats:
            seat.hang_up()
        while not self._events.empty():
            self._events.get()
