"""How many workers should run on Ray, and the actors that do."""

from __future__ import annotations

import collections
import dataclasses
import time
from collections.abc import Callable
from typing import Any

from headrace.service._link import Json
from headrace.service._ray_worker import Setup
from headrace.service._server import log

_DRAIN_SECONDS = 20.0  # What `Worker.drain` allows.
_SILENCES = 3  # Of `lost_after`. Jobs have long left such a worker, and it may yet come back.
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 1.0, 60.0


class Demand:
    """Follows the wanted count up at once, and down once it has stayed there for `patience`."""

    def __init__(
        self, least: int, most: int, patience: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._least, self._most, self._patience, self._clock = least, most, patience, clock
        self._peaks: collections.deque[tuple[int, float]] = collections.deque()  # Falling.

    def count_for(self, wanted: int) -> int:
        count, now = min(max(wanted, self._least), self._most), self._clock()
        while self._peaks and self._peaks[-1][0] <= count:
            self._peaks.pop()
        self._peaks.append((count, now))
        while now - self._peaks[0][1] > self._patience:
            self._peaks.popleft()
        return self._peaks[0][0]


@dataclasses.dataclass(eq=False)
class _Member:
    """It always has one call under way, whose failure tells of its death."""

    actor: Any
    call: Any
    deadline: float | None = None  # One that has yet to start may wait for a new node.
    status: Json | None = None
    is_draining: bool = False

    def worth(self) -> tuple[bool, int, int]:
        """What is lost if it goes: a hub's window has to be computed again."""
        if self.status is None:
            return False, 0, 0
        return True, len(self.status["hubs"]), self.status["connections"]


class Fleet:
    """For one thread. No method waits for an actor."""

    def __init__(self, actors: Any, setup: Setup, lost_after: float) -> None:
        import ray

        self._ray: Any = ray
        self._session = self._current_session()
        self._actors, self._setup = actors, setup
        self._patience = _SILENCES * lost_after
        self._members: list[_Member] = []
        self._pause, self._next_start = _FIRST_RETRY_SECONDS, 0.0

    def is_connected(self) -> bool:
        """After `ray.shutdown()`, any other call would start a new Ray."""
        return bool(self._ray.is_initialized()) and self._current_session() == self._session

    def _current_session(self) -> str:
        return self._ray.get_runtime_context().get_worker_id()

    def resize(self, count: int) -> None:
        self._hear_all()
        active = [member for member in self._members if not member.is_draining]
        for member in sorted(active, key=_Member.worth)[: max(0, len(active) - count)]:
            self._retire(member)
        if time.monotonic() >= self._next_start:
            for _ in range(count - len(active)):
                actor = self._actors.remote()
                self._members.append(_Member(actor, actor.start.remote(self._setup)))

    def close(self) -> None:
        while self._members and self.is_connected():
            self._remove(self._members[-1])

    def _hear_all(self) -> None:
        calls = [member.call for member in self._members]
        answered = set(self._ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else ())
        for member in list(self._members):
            if member.call in answered:
                self._hear(member)
            elif member.deadline is not None and time.monotonic() > member.deadline:
                self._bury(member, "It has fallen silent.")

    def _hear(self, member: _Member) -> None:
        try:
            status = self._ray.get(member.call)
        except self._ray.exceptions.RayError as error:
            self._bury(member, str(getattr(error, "cause", None) or error))
            return
        if member.is_draining:
            self._remove(member)
            return
        if member.status is None:
            self._pause = _FIRST_RETRY_SECONDS
        member.status, member.call = status, member.actor.status.remote()
        member.deadline = time.monotonic() + self._patience

    def _retire(self, member: _Member) -> None:
        if member.status is None:
            self._remove(member)
        else:
            member.is_draining, member.call = True, member.actor.drain.remote()
            member.deadline = time.monotonic() + _DRAIN_SECONDS + self._patience

    def _bury(self, member: _Member, why: str) -> None:
        self._remove(member)
        if member.status is not None:
            log.warning("The worker on Ray at %s is lost. %s", member.status["address"], why)
        elif time.monotonic() >= self._next_start:  # Those that fail together count once.
            log.warning("A worker cannot start on Ray; next try in %g s. %s", self._pause, why)
            self._next_start = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LAST_RETRY_SECONDS)

    def _remove(self, member: _Member) -> None:
        self._members.remove(member)
        self._ray.kill(member.actor)
