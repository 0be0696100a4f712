"""Ranges of a MapDataset's positions, and the stages after it: the client's half."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Sequence

from headrace._workers._failures import unpack_error
from headrace._workers._pool import MOST_STRIKES, Job, PoolOwner, Seat, Task, killer_error
from headrace._workers._protocol import Reply, Settings
from headrace._workers._range_runner import Range, RangeRunner, State, position_of

_TASK_SECONDS = 0.015
_TASK_BYTES = 2 << 20
_MOST_TASK_UNITS = 2048
_GROWTH = 4
_SPARE_TASKS_AHEAD = 4  # For each worker, beyond those that it runs.


@dataclasses.dataclass(frozen=True)
class Shape:
    """How positions become outputs and states, provided that no element is dropped or fails.

    Attributes:
        length: The positions of the MapDataset.
        unit: The positions that one output takes.
        counters: The key of each stage that counts its inputs, from the last stage to the first,
            with the positions that one such input takes.
    """

    length: int
    unit: int = 1
    counters: Sequence[tuple[str, int]] = ()

    def first_state(self) -> State:
        state: State = {"next_index": 0}
        for key, _ in reversed(self.counters):
            state = {"parent": state, key: 0}
        return state

    def advanced(self, state: State, positions: int, depth: int = 0) -> State:
        if depth == len(self.counters):
            return {"next_index": state["next_index"] + positions}
        key, unit = self.counters[depth]
        parent = self.advanced(state["parent"], positions, depth + 1)
        return {"parent": parent, key: state[key] - (-positions // unit)}


@dataclasses.dataclass(eq=False)
class _RangeTask(Task):
    is_sent: bool = False
    is_abandoned: bool = False
    strikes: int = 0
    reply: Reply | None = None

    @property
    def positions(self) -> int:
        return self.request.end - position_of(self.request.state)


class RangeJob(Job):
    """Each task begins at the state that the one before it is expected to reach."""

    def __init__(
        self, owner: PoolOwner, settings: Settings, shape: Shape, allow_nones: bool, threads: int
    ) -> None:
        super().__init__(owner.pool, RangeRunner, settings, allow_nones, shape.unit)
        self.is_wanted = False
        self._shape = shape
        self._most_threads = max(1, threads)
        self._threads = 1
        self._fixed_units = settings.fixed_block_slots
        self._units = self._fixed_units or 1
        self._unit_bytes: float | None = None
        self._window: collections.deque[_RangeTask] = collections.deque()
        self._go_to(shape.first_state())

    def _go_to(self, state: State) -> None:
        for task in self._window:
            task.is_abandoned = True
        self._window.clear()
        self._delivered = self._planned = state
        self._is_damaged = False  # The window has tasks to send again, or a killer.

    # The consumer's side.

    def seek(self, state: State, is_wanted: bool) -> None:
        with self.pool.lock:
            self._go_to(state)
            self.is_wanted = is_wanted
        self.pool.wake()

    def take(self) -> Reply | None:
        """The next range's. None if the last did not reach the state that was expected of it."""
        reply = self.pool.wait_for(self, self._pop)
        self.pool.wake()
        return reply or None

    def _pop(self) -> Reply | tuple[()] | None:
        if position_of(self._delivered) == self._shape.length:
            return Reply(None, state=self._delivered, has_ended=True)
        if self._delivered != (self._window[0].request.state if self._window else self._planned):
            return ()
        if not self._window or (reply := self._window[0].reply) is None:
            return None
        if reply.failure is not None:
            raise unpack_error(reply.failure)
        self._window.popleft()
        self._delivered = reply.state
        return reply

    # The pool's side.

    def urgency(self) -> int:
        return len(self._window)

    def offer(self, seat: Seat) -> Task | None:
        if self._threads > 1 or any(task.in_parallel for task in seat.tasks.values()):
            most_in_hand = self._threads
        else:
            most_in_hand = 2 if self._units == 1 else 3  # So that it never waits for the next.
        if not self.is_wanted or len(seat.tasks) >= most_in_hand:
            return None
        # A suspect runs alone, so that a death is its fault.
        if any(isinstance(task, _RangeTask) and task.strikes for task in seat.tasks.values()):
            return None
        if self._is_damaged:
            for task in self._window:
                if task.strikes >= MOST_STRIKES:
                    return None  # All that follow might be killers too.
                if not task.is_sent:
                    task.is_sent = not (task.strikes and seat.tasks)
                    return task if task.is_sent else None
            self._is_damaged = False
        return self._plan_task() if self._has_room() else None

    @property
    def _share(self) -> int:
        return self.pool.memory // len(self.pool.jobs)

    def _has_room(self) -> bool:
        workers = len(self.pool.seats)
        if position_of(self._planned) == self._shape.length:
            return False
        if self._unit_bytes is None or not self._window:
            return len(self._window) < workers
        ahead = position_of(self._planned) - position_of(self._window[0].request.state)
        size = (ahead / self._shape.unit + self._units) * self._unit_bytes
        most_tasks = workers * (self._threads + _SPARE_TASKS_AHEAD)
        return size <= self._share and len(self._window) < most_tasks

    def _plan_task(self) -> _RangeTask:
        left = self._shape.length - position_of(self._planned)
        positions = min(self._units * self._shape.unit, left)
        task = self._task(self._planned, positions)
        task.is_sent, task.in_parallel = True, self._threads > 1
        self._planned = self._shape.advanced(self._planned, positions)
        self._window.append(task)
        return task

    def _task(self, state: State, positions: int, strikes: int = 0) -> _RangeTask:
        request = Range(state, position_of(state) + positions, 2 * _TASK_BYTES)
        if positions <= self._shape.unit:
            request = request._replace(most_bytes=1)  # Spares a copy, as nothing follows.
        return _RangeTask(self, request, strikes=strikes)

    def accept(self, task: Task, reply: Reply) -> None:
        assert isinstance(task, _RangeTask)
        if task.is_abandoned:
            return
        task.reply, task.strikes = reply, 0
        if reply.failure is not None:
            return
        if reply.is_cut:
            rest = self._task(reply.state, task.request.end - position_of(reply.state))
            self._window.insert(self._window.index(task) + 1, rest)
            self._is_damaged = True
        if positions := position_of(reply.state) - position_of(task.request.state):
            self._measure(reply, math.ceil(positions / self._shape.unit))

    def _measure(self, reply: Reply, units: int) -> None:
        size = reply.size / units
        self._unit_bytes = max(size, 0.75 * (self._unit_bytes or 0) + 0.25 * size, 1)
        most_bytes = min(_TASK_BYTES, self._share / len(self.pool.seats) / _SPARE_TASKS_AHEAD)
        best = min(_TASK_SECONDS * units / reply.seconds, most_bytes / self._unit_bytes)
        most = min(_GROWTH * max(units, self._units // _GROWTH), _MOST_TASK_UNITS)
        self._units = self._fixed_units or max(1, int(min(best, most)))
        # Threads help only a function that waits.
        busy = reply.cpu_seconds / reply.seconds
        self._threads += (busy < 0.3) - (busy > 0.8)
        self._threads = max(1, min(self._threads, self._most_threads))

    def let_go(self) -> None:
        self._go_to(self._delivered)

    def lose(self, tasks: list[Task], suspects: list[Task], ending: str) -> None:
        window: collections.deque[_RangeTask] = collections.deque()
        for task in self._window:
            if task in tasks:
                task.is_sent = False
            window += self._accuse(task, ending) if task in suspects else [task]
        self._window = window
        self._is_damaged = True

    def _accuse(self, task: _RangeTask, ending: str) -> list[_RangeTask]:
        """The tasks that take its place: one for each output."""
        shape, state = self._shape, task.request.state
        parts = [
            self._task(
                shape.advanced(state, done),
                min(shape.unit, task.positions - done),
                task.strikes + 1,
            )
            for done in range(0, task.positions, shape.unit)
        ]
        if task.strikes + 1 >= MOST_STRIKES:
            after = shape.advanced(state, task.positions)
            parts[0].reply = Reply(None, [(True, killer_error(ending), 0, after)], state=after)
        return parts
