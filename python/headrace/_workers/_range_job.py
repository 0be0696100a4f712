"""Ranges of a MapDataset's positions, and the stages after it: the client's half."""

from __future__ import annotations

import collections
import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any

from headrace._errors import interrupting
from headrace._workers._failures import unpack_error
from headrace._workers._pool import MOST_STRIKES, Job, Pool, Seat, Task, killer_error
from headrace._workers._protocol import Reply, Settings
from headrace._workers._range_runner import Range, RangeRunner, State, position_of

_TASK_SECONDS = 0.015
TASK_BYTES = 2 << 20
_MOST_TASK_UNITS = 2048
_GROWTH = 4
_SPARE_TASKS_AHEAD = 4  # For each worker, beyond those that it runs.

# With many remote workers tasks grow, since the client spends time on each.
_MOST_TASKS_A_SECOND = 400
_LONGEST_TASK_SECONDS = 0.5

# A remote task is run a second time once it has taken this long, and this many times the usual.
_LEAST_OVERDUE_SECONDS = 0.5
_OVERDUE_FACTOR = 4
_FIRST_GUESS_SECONDS = 1.0
_MOST_COPIES = 3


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
    sent_at: float = 0.0
    copies: int = 0

    @property
    def positions(self) -> int:
        return self.request.end - position_of(self.request.state)


class RangeJob(Job):
    """Each task begins at the state that the one before it is expected to reach."""

    _runner: type = RangeRunner

    def __init__(
        self, pool: Pool, settings: Settings, shape: Shape, allow_nones: bool, threads: int
    ) -> None:
        super().__init__(pool, self._runner, settings, allow_nones, shape.unit)
        self.is_wanted = False
        # Ranges that lie beyond `delivered`, but were delivered: each start and its end.
        self.overtaken: dict[int, int] = {}
        self.may_overtake = False
        self._shape = shape
        self._usual_seconds: float | None = None  # From sending a task to its reply.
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
        self.overtaken = {}
        self.delivered = self._planned = state
        self._is_damaged = False  # The window has tasks to send again, or a killer.

    # The consumer's side.

    def seek(self, state: State, is_wanted: bool) -> None:
        with self.pool.lock:
            self._go_to(state)
            self.is_wanted = is_wanted
        self.pool.wake()

    def take(self) -> Reply | None:
        """The next range's. None if the last did not reach the state that was expected of it."""
        try:
            reply = self.pool.wait_for(self, self._pop)
        except Exception as error:  # The job's as a whole.
            interrupting(error)
            raise
        if not (reply and self._is_well_stocked()):
            self.pool.wake()
        return reply or None

    def _is_well_stocked(self) -> bool:
        """Resting workers are woken for several tasks at once, since a cold core is slow."""
        with self.pool.lock:
            is_done = all(task.reply is not None for task in self._window)
            return is_done and 2 * len(self._window) > self._most_tasks

    def _pop(self) -> Reply | tuple[()] | None:
        while (position := position_of(self.delivered)) in self.overtaken:
            positions = self.overtaken.pop(position) - position
            self.delivered = self._shape.advanced(self.delivered, positions)
        if position_of(self.delivered) == self._shape.length:
            return Reply(None, state=self.delivered, has_ended=True)
        if self.delivered != (self._window[0].request.state if self._window else self._planned):
            return ()
        if not self._window or (reply := self._window[0].reply) is None:
            return self._overtake() if self.may_overtake else None
        if reply.failure is not None:
            raise unpack_error(reply.failure)
        self._window.popleft()
        self.delivered = reply.state
        return reply

    def _overtake(self) -> Reply | None:
        """The last range stays last, as it may end in a short batch."""
        for task in self._window:
            reply, end = task.reply, task.request.end
            if reply is None or reply.failure is not None or end == self._shape.length:
                continue
            if position_of(reply.state) == end:
                self._window.remove(task)
                self.overtaken[reply.start] = end
                return reply
        return None

    # The pool's side.

    def urgency(self) -> int:
        return len(self._window)

    def offer(self, seat: Seat) -> Task | None:
        if (task := self._choose_task(seat)) is not None:
            task.is_sent, task.sent_at = True, time.monotonic()
        return task

    def _may_take_more(self, seat: Seat) -> bool:
        if self._threads > 1 or any(task.in_parallel for task in seat.tasks.values()):
            most_in_hand = self._threads
        else:
            most_in_hand = 2 if self._units == 1 else 3  # So that it never waits for the next.
        if not self.is_wanted or len(seat.tasks) >= most_in_hand:
            return False
        # A suspect runs alone, so that a death is its fault.
        return not any(getattr(task, "strikes", 0) for task in seat.tasks.values())

    def _choose_task(self, seat: Seat) -> _RangeTask | None:
        if not self._may_take_more(seat):
            return None
        if self._is_damaged:
            for task in self._window:
                if task.strikes >= MOST_STRIKES:
                    return None  # All that follow might be killers too.
                if not task.is_sent:
                    return None if task.strikes and seat.tasks else task
            self._is_damaged = False
        if self._has_room(seat):
            return self._plan_task()
        return self._overdue_task() if self.pool.is_remote and not seat.tasks else None

    def _is_overdue(self, task: Any, seconds: float) -> bool:
        usual = _FIRST_GUESS_SECONDS if self._usual_seconds is None else self._usual_seconds
        patience = max(_LEAST_OVERDUE_SECONDS, _OVERDUE_FACTOR * usual) * 2**task.copies
        return bool(seconds > patience and not task.strikes and task.copies < _MOST_COPIES)

    def _note_delay(self, seconds: float) -> None:
        self._usual_seconds = 0.8 * (self._usual_seconds or seconds) + 0.2 * seconds

    def _overdue_task(self) -> _RangeTask | None:
        now = time.monotonic()
        for task in self._window:
            if task.reply is None and self._is_overdue(task, now - task.sent_at):
                task.copies += 1
                return task
        return None

    @property
    def _share(self) -> int:
        return self.pool.memory // len(self.pool.jobs)

    @property
    def _workers(self) -> int:
        return max(1, len(self.pool.seats))

    @property
    def _most_tasks(self) -> int:
        return self._workers * (self._threads + _SPARE_TASKS_AHEAD)

    def _has_room(self, seat: Seat) -> bool:
        workers = self._workers
        if position_of(self._planned) == self._shape.length:
            return False
        if self._unit_bytes is None or not self._window:
            # The first worker that is ready may have taken the others' first tasks.
            return len(self._window) < workers or (not seat.tasks and self._is_starting())
        ahead = position_of(self._planned) - position_of(self._window[0].request.state)
        if self.overtaken:
            ahead = sum(task.positions for task in self._window)
        size = (ahead / self._shape.unit + self._units) * self._unit_bytes
        return size <= self._share and len(self._window) < self._most_tasks

    def _is_starting(self) -> bool:
        return all(task.reply is None for task in self._window)

    def _plan_task(self) -> _RangeTask:
        left = self._shape.length - position_of(self._planned)
        positions = min(self._units * self._shape.unit, left)
        task = self._task(self._planned, positions)
        task.in_parallel = self._threads > 1
        self._planned = self._shape.advanced(self._planned, positions)
        self._window.append(task)
        return task

    def _task(self, state: State, positions: int, strikes: int = 0) -> _RangeTask:
        request = Range(state, position_of(state) + positions, 2 * TASK_BYTES)
        if positions <= self._shape.unit:
            request = request._replace(most_bytes=1)  # Spares a copy, as nothing follows.
        return _RangeTask(self, request, strikes=strikes)

    def accept(self, task: Task, reply: Reply) -> None:
        assert isinstance(task, _RangeTask)
        if task.is_abandoned or task.reply is not None:
            return
        task.reply, task.strikes, task.is_sent = reply, 0, True
        reply.start = position_of(task.request.state)
        if reply.failure is not None:
            return
        if not task.copies:
            self._note_delay(time.monotonic() - task.sent_at)
        if reply.is_cut:
            rest = self._task(reply.state, task.request.end - position_of(reply.state))
            self._window.insert(self._window.index(task) + 1, rest)
            self._is_damaged = True
        if positions := position_of(reply.state) - reply.start:
            self._measure(reply, math.ceil(positions / self._shape.unit))

    def _measure(self, reply: Reply, units: int) -> None:
        size = reply.size / units
        self._unit_bytes = max(size, 0.75 * (self._unit_bytes or 0) + 0.25 * size, 1)
        most_bytes = min(TASK_BYTES, self._share / self._workers / _SPARE_TASKS_AHEAD)
        best = min(self._task_seconds() * units / reply.seconds, most_bytes / self._unit_bytes)
        most = min(_GROWTH * max(units, self._units // _GROWTH), _MOST_TASK_UNITS)
        self._units = self._fixed_units or max(1, int(min(best, most)))
        # Threads help only a function that waits.
        busy = reply.cpu_seconds / reply.seconds
        self._threads += (busy < 0.3) - (busy > 0.8)
        self._threads = max(1, min(self._threads, self._most_threads))

    def _task_seconds(self) -> float:
        at_once = self._workers * self._threads if self.pool.is_remote else 0
        return min(max(_TASK_SECONDS, at_once / _MOST_TASKS_A_SECOND), _LONGEST_TASK_SECONDS)

    def let_go(self) -> None:
        self._go_to(self.delivered)

    def lose(self, tasks: list[Task], suspects: list[Task], ending: str) -> None:
        window: collections.deque[_RangeTask] = collections.deque()
        for task in self._window:
            is_lost = task.reply is None and task in tasks
            task.is_sent &= not is_lost
            window += self._accuse(task, ending) if is_lost and task in suspects else [task]
        self._window = window
        self._is_damaged = True

    def _accuse(self, task: _RangeTask, ending: str) -> list[_RangeTask]:
        """The tasks that take its place: one for each output."""
        shape, state = self._shape, task.request.state
        task.is_abandoned = True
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
            items = [(True, killer_error(ending), 0, after)]
            parts[0].reply = Reply(None, items, state=after, start=position_of(state))
        return parts
