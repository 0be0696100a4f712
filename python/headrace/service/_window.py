"""One pass over a stream that several consumers read, and the part of it that is kept."""

from __future__ import annotations

import collections
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace import _native
from headrace._errors import unskippable
from headrace._workers._failures import pack_error
from headrace._workers._process_pool import ProcessPool
from headrace._workers._protocol import Connection, Reply, Settings
from headrace._workers._replies import Slot, slots_of
from headrace._workers._stream_job import StreamJob
from headrace.service._processes import Processes
from headrace.service._server import spawn

_SLOT_OVERHEAD = 512  # Bytes, for Python's objects.


class Plan(NamedTuple):
    exported: bytes
    settings: Settings
    consumers: int
    lost_after: float


class Round(NamedTuple):
    """An element for each consumer, or one error for all; and their state after it."""

    slots: list[Slot]
    state: bytes | None
    size: int


def size_of(slot: Slot) -> int:
    _, data, buffers, state = slot
    return len(data) + sum(map(len, buffers)) + len(state) + _SLOT_OVERHEAD


class _Failed(Exception):
    """Holds a packed error, whose class may be a job's, and so must not be loaded here."""


class _SealedJob(StreamJob):
    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise _Failed(self._failure)


class _OneProcess(ProcessPool):
    def __init__(self, processes: Processes, lost_after: float) -> None:
        super().__init__(_native.Resources(None, None), range(1))
        self._source, self._lost_after = processes, lost_after

    def _spawn(self) -> Connection:
        return self._source.take()

    def _is_lost(self, process: Connection) -> bool:
        return super()._is_lost(process) or process.stopped_seconds() > self._lost_after


class Window:
    """Positions count rounds from `start`. All but `close` is used under `lock`.

    Args:
        start: A state, or None for the beginning.
        is_wanted: Whether to make more now.
        on_block: Gets each block, for its notices and counters.
        on_growth: Is told when there is more for readers: rounds, an end or a failure.
    """

    def __init__(
        self,
        plan: Plan,
        start: bytes | None,
        processes: Processes,
        lock: threading.RLock,
        is_wanted: Callable[[Window], bool],
        on_block: Callable[[Window, Reply], None],
        on_growth: Callable[[Window], None],
    ) -> None:
        self.rounds: collections.deque[Round] = collections.deque()
        self.first = 0  # The position of the oldest round.
        self.size = 0
        self.first_state: bytes | None = None  # The stream's, known once `start` is accepted.
        self.end_state: bytes | None = None
        self.failure: bytes | None = None
        self.last_used = time.monotonic()
        self._consumers = plan.consumers
        self.demand = threading.Condition(lock)  # To notify when `is_wanted` may have changed.
        self._is_wanted, self._on_block, self._on_growth = is_wanted, on_block, on_growth
        # None for a state that has come twice, as it does from an iterator that keeps none.
        self._positions: dict[bytes | None, int | None] = {start: 0}
        self._states_before_first = [start]
        self._state = start  # After the last round.
        self._incomplete: list[Slot] = []
        self._pool = _OneProcess(processes, plan.lost_after)
        self._job = _SealedJob(self._pool, self._pool.seats[0], plan.settings)
        self._job.seek(start)
        self._job.is_wanted = True
        self._pool.add(self._job, plan.exported)
        self._thread = spawn("window", self._run)

    @property
    def end(self) -> int:
        return self.first + len(self.rounds)

    @property
    def is_finished(self) -> bool:
        return self.end_state is not None or self.failure is not None

    @property
    def obstacle(self) -> str | None:
        """What keeps its process from using the pool."""
        return None if self.is_finished else self._job.obstacle

    def position_after(self, state: bytes | None) -> int | None:
        return None if self.failure is not None else self._positions.get(state)

    def drop_oldest(self) -> None:
        oldest = self.rounds.popleft()
        for state in self._states_before_first:
            if self._positions.get(state) == self.first:
                del self._positions[state]
        self._states_before_first = [oldest.state]
        self.first += 1
        self.size -= oldest.size

    def close(self) -> None:
        self._pool.close()
        with self.demand:
            self.demand.notify()
        self._thread.join()

    def _run(self) -> None:
        try:
            self._pool.start()
            self._job.await_arrival()
            with self.demand:
                self._arrive(self._job.await_first_state())
                self._on_growth(self)
            while self._await_demand():
                block = self._job.take()
                with self.demand:
                    end = self.end
                    self._add(block)
                    self._on_block(self, block)
                    if self.end > end or self.is_finished:
                        self._on_growth(self)
                del block
        except (Exception, SystemExit) as error:
            packed = error.args[0] if isinstance(error, _Failed) else pack_error(unskippable(error))
            with self.demand:
                self.failure = packed
                self._on_growth(self)
        finally:
            self._pool.close()

    def _arrive(self, first_state: bytes) -> None:
        self.first_state = first_state
        if self._state is None:
            self._state = first_state
            self._positions[first_state] = 0
            self._states_before_first.append(first_state)

    def _await_demand(self) -> bool:
        with self.demand:
            while not self.is_finished and not self._pool.is_closed:
                if self._is_wanted(self):
                    return True
                self.demand.wait()
            return False

    def _add(self, block: Reply) -> None:
        for slot in slots_of(block):
            is_error, state = slot[0], slot[-1]
            if is_error:
                # In mid-round only the state before the round loses no element.
                self._append([slot], self._state if self._incomplete else state, is_error)
                continue
            self._incomplete.append(slot)
            if len(self._incomplete) == self._consumers:
                self._append(self._incomplete, state, is_error)
                self._incomplete = []
        self.end_state = block.state

    def _append(self, slots: list[Slot], state: Any, is_error: bool) -> None:
        self.rounds.append(Round(slots, state, sum(map(size_of, slots))))
        self.size += self.rounds[-1].size
        if not (is_error and state == self._state):
            self._positions[state] = None if state in self._positions else self.end
        self._state = state
