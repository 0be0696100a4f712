"""Ranges whose positions go to the workers that have their records in a cache."""

from __future__ import annotations

import dataclasses
import hashlib
import time
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._lowering import Lowering, ancestry
from headrace._report import StageStats
from headrace._workers._outbox import Outbox
from headrace._workers._pool import MOST_STRIKES, Pool, Seat, Task, killer_error
from headrace._workers._protocol import Reply, Settings
from headrace._workers._range_job import TASK_BYTES, RangeJob, Shape, _RangeTask
from headrace._workers._range_runner import Range, RangeRunner, State, position_of

_MOST_RECORDS = 1 << 31  # Each takes two bytes in the client, once it has been seen.
_UNSEEN, _REFUSED = 0, 0xFFFF


class Picks(NamedTuple):
    positions: bytes  # Of int64.
    most_bytes: int


class PickRunner(RangeRunner):
    """The worker's half. A reply's states count the picks, and it says which are now held."""

    def run(self, request: Any, outbox: Outbox) -> None:
        positions = np.frombuffer(request.positions, np.int64)
        picked = Range({"next_index": 0}, len(positions), request.most_bytes)
        self._run_plan(self._plan.lookup(self._length, positions), picked, outbox)
        outbox.reply.held = _native.CachedRecords(self._plan).held(positions)

    def _reported(self, stages: list[StageStats], end: int) -> tuple[list[StageStats], int]:
        return stages[: end - 1] + stages[end:], end - 1  # Without the lookup.


def caches_of(dataset: Any) -> list[Any]:
    return [node for node in ancestry(dataset) if getattr(node, "_is_cache", False)]


def needs_routing(dataset: Any, pool: Pool) -> bool:
    """The processes of one machine share a cache on disk as it is."""
    return any(pool.is_remote or cache._directory is None for cache in caches_of(dataset))


class Holders:
    """Which worker holds each record. A wrong guess only costs making the record again."""

    def __init__(self, dataset: Any) -> None:
        self._lowering = Lowering(dataset)
        self._lowering.only_routes = True
        self._records = _native.CachedRecords(self._lowering.plan(dataset))
        # A cache on disk outlasts the job, and belongs to a worker rather than to a process.
        self._are_on_disk = all(cache._directory is not None for cache in caches_of(dataset))
        self._numbers: dict[Any, int] = {}
        self._full: set[int] = set()
        # The last entry stands for the positions that lead to no cache.
        size = len(self._records) + 1 if len(self._records) <= _MOST_RECORDS else 0
        self._table = np.zeros(size, np.uint16)

    def _number_of(self, seat: Seat) -> int:
        holder = seat.name if self._are_on_disk else seat.outlet
        return self._numbers.setdefault(holder, 1 + len(self._numbers) % (_REFUSED - 1))

    def _records_at(self, positions: np.ndarray) -> np.ndarray:
        return np.frombuffer(self._records.of(positions), np.int64)

    def divide(self, positions: np.ndarray, seats: list[Seat]) -> list[tuple[Seat, np.ndarray]]:
        records = self._records_at(positions)
        numbers = np.array([self._number_of(seat) for seat in seats])
        known = self._table[records] if len(self._table) else np.zeros(len(records), np.uint16)
        scores = _scores(np.where(records < 0, positions, records), seats)
        # A record goes to its holder, or else to a worker with room, or else to any. An earlier job
        # may have left it on the disk of its first choice, so that one is always asked once.
        has_room = np.array([number not in self._full for number in numbers])
        wants_room = (records >= 0) & ((known != _UNSEEN) | (not self._are_on_disk))
        scores += (wants_room[:, None] & has_room) << 40
        scores += (known[:, None] == numbers) << 41
        places = scores.argmax(axis=1)
        return [(seats[place], positions[places == place]) for place in np.unique(places)]

    def learn(self, seat: Seat, positions: np.ndarray, held: np.ndarray) -> None:
        records, number = self._records_at(positions), self._number_of(seat)
        if not len(self._table) or not (is_cached := records >= 0).any():
            return
        records, held = records[is_cached], held[is_cached]
        if len(new := held[self._table[records] != number]):
            (self._full.discard if new[-1] else self._full.add)(number)
        self._table[records] = np.where(held, number, _REFUSED)


def _scores(keys: np.ndarray, seats: list[Seat]) -> np.ndarray:
    """Rendezvous hashing: a key's best seat stays the same as others come and go."""
    salts = b"".join(hashlib.blake2b(seat.name.encode(), digest_size=8).digest() for seat in seats)
    mixed = keys.astype(np.uint64)[:, None] + np.frombuffer(salts, np.uint64)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(factor)
    return (mixed >> np.uint64(32)).astype(np.int64)


@dataclasses.dataclass(eq=False, kw_only=True)
class _Part(Task):
    """Some positions of a range. It waits for `seat`, or without one for any."""

    whole: _RangeTask
    positions: np.ndarray
    seat: Seat | None
    strikes: int = 0
    copies: int = 0
    sent_at: float | None = None
    made_at: float = dataclasses.field(default_factory=time.monotonic)


class RoutedJob(RangeJob):
    """By position only. A range is never sent itself: its parts' replies are gathered into one."""

    chooses_seats = True
    _runner = PickRunner

    def __init__(
        self, pool: Pool, settings: Settings, dataset: Any, allow_nones: bool, threads: int
    ) -> None:
        super().__init__(pool, settings, Shape(len(dataset)), allow_nones, threads)
        self._holders = Holders(dataset)

    def _go_to(self, state: State) -> None:
        super()._go_to(state)
        self._parts: dict[_RangeTask, list[_Part]] = {}  # Those that are unanswered, by range.
        self._gathered: dict[_RangeTask, Reply] = {}

    def _part(
        self, whole: _RangeTask, positions: np.ndarray, seat: Seat | None, strikes: int = 0
    ) -> _Part:
        request = Picks(positions.tobytes(), 2 * TASK_BYTES)
        in_parallel = self._threads > 1 and not strikes
        return _Part(
            self, request, in_parallel, whole=whole, positions=positions, seat=seat, strikes=strikes
        )

    def _divided(self, whole: _RangeTask, positions: np.ndarray) -> list[_Part]:
        seats = [seat for seat in self.pool.seats if seat.is_ready]
        shares = self._holders.divide(positions, seats)
        return [self._part(whole, share, seat) for seat, share in shares]

    def offer(self, seat: Seat) -> Task | None:
        if not self._may_take_more(seat):
            return None
        while (part := self._next_part(seat)) is None and self._may_plan(seat):
            whole = self._plan_task()
            positions = np.arange(position_of(whole.request.state), whole.request.end)
            self._parts[whole] = self._divided(whole, positions)
            self._gathered[whole] = Reply(None, buffers=[])
        if part is None and self.pool.is_remote and not seat.tasks:
            part = self._overdue_part()
        if part is not None:
            part.sent_at = time.monotonic()
        return part

    def _may_plan(self, seat: Seat) -> bool:
        has_suspects = any(part.strikes for parts in self._parts.values() for part in parts)
        is_measured = self._unit_bytes is not None or not self._window
        return is_measured and not has_suspects and self._has_room(seat)

    def _plan_task(self) -> _RangeTask:
        """Each worker's part is about as large as a task of a `RangeJob`."""
        units, self._units = self._units, self._units * self._workers
        try:
            return super()._plan_task()
        finally:
            self._units = units

    @property
    def _most_tasks(self) -> int:
        return super()._most_tasks // self._workers

    def _next_part(self, seat: Seat) -> _Part | None:
        for whole, parts in self._parts.items():
            for part in [part for part in parts if part.sent_at is None and not part.strikes]:
                if part.seat is None or not part.seat.is_ready:
                    parts.remove(part)
                    parts += self._divided(whole, part.positions)
            for part in parts:
                if part.sent_at is None and part.seat in (seat, None):
                    return None if part.strikes and seat.tasks else part
        return None

    def _overdue_part(self) -> _Part | None:
        now = time.monotonic()
        for parts in self._parts.values():
            for part in parts:
                if self._is_overdue(part, now - (part.sent_at or part.made_at)):
                    part.copies += 1
                    return part
        return None

    def accept(self, task: Task, reply: Reply) -> None:
        assert isinstance(task, _Part)
        if task not in (parts := self._parts.get(task.whole, [])):
            return
        if reply.failure is not None:
            task.whole.reply = reply
            del self._parts[task.whole], self._gathered[task.whole]
            return
        done = position_of(reply.state)
        if done < len(task.positions):
            parts.append(self._part(task.whole, task.positions[done:], task.seat))
        if not task.copies and task.sent_at is not None:
            self._note_delay(time.monotonic() - task.sent_at)
        if done:
            self._measure(reply, done)
        if not task.copies and task.seat is not None and task.seat.is_ready:
            # A failure is never kept, which says nothing about room.
            telling = np.arange(len(task.positions)) < done
            telling[[position_of(item[3]) - 1 for item in reply.items if item[0]]] = False
            held = np.frombuffer(reply.held, np.bool_)
            self._holders.learn(task.seat, task.positions[telling], held[telling])
        self._gather(task, reply)

    def _gather(self, part: _Part, reply: Reply) -> None:
        whole, after = part.whole, (part.positions + 1).tolist()
        gathered = self._gathered[whole]
        gathered.items += [
            (is_error, data, count, {"next_index": after[state["next_index"] - 1]})
            for is_error, data, count, state in reply.items
        ]
        gathered.buffers = [*gathered.buffers, *reply.buffers]
        self._parts[whole].remove(part)
        if not self._parts[whole]:
            gathered.start = position_of(whole.request.state)
            gathered.state = {"next_index": whole.request.end}
            whole.reply = gathered
            del self._parts[whole], self._gathered[whole]

    def lose(self, tasks: list[Task], suspects: list[Task], ending: str) -> None:
        for part in tasks:
            assert isinstance(part, _Part)
            if part not in (parts := self._parts.get(part.whole, [])):
                continue
            if part not in suspects:
                part.sent_at = part.seat = None
            elif part.strikes + 1 >= MOST_STRIKES:
                error = (True, killer_error(ending), 0, {"next_index": 1})
                self._gather(part, Reply(None, [error]))
            else:
                parts.remove(part)
                parts += [
                    self._part(part.whole, one, None, part.strikes + 1)
                    for one in part.positions.reshape(-1, 1)
                ]
