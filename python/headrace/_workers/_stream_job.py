"""A stream that runs whole in one worker: the client's half."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle

from headrace._workers._failures import unpack_error
from headrace._workers._pool import MOST_STRIKES, Job, Pool, PoolOwner, Seat, Task, killer_error
from headrace._workers._protocol import Reply, Settings
from headrace._workers._replies import Slot, open_slot, slots_of
from headrace._workers._stream_runner import Pull, Seek, StreamRunner, unpack_state

_MOST_BLOCKS_AHEAD = 12
_MOST_BYTES_AHEAD = 64 << 20
# A worker has this many requests in hand, so that it never waits for the next.
_MOST_REQUESTS = 4
_SLOW_BLOCK_SECONDS = 0.05


class StreamJob(Job):
    is_pinned = True

    def __init__(
        self,
        pool: Pool,
        seat: Seat | None,
        settings: Settings,
        sequential_slice: bool | None = None,
        least_ahead: int = 1,
    ) -> None:
        super().__init__(pool, StreamRunner, settings, sequential_slice)
        self.seat = seat
        self.is_wanted = False
        self.first_state: bytes | None = None
        self.obstacle: str | None = None
        self._can_seek = False
        self._least_ahead = least_ahead
        self._last_block: Reply | None = None  # Only its measures.
        self._go_to(None)

    def _go_to(self, state: bytes | None) -> None:
        self._state = state  # After all that has arrived.
        self._blocks: collections.deque[Reply] = collections.deque()
        self._requests: set[Task] = set()
        self._must_seek = True
        self._is_careful = False
        self._has_arrived = False
        self._has_ended = False
        self._strikes = 0
        self._failure: bytes | None = None

    # The consumer's side.

    def seek(self, state: bytes | None) -> None:
        with self.pool.lock:
            self._go_to(state)
        self.pool.wake()

    def await_arrival(self) -> None:
        """Raises if the worker refuses the state that it was sent to."""
        self.pool.wait_for(self, lambda: self._has_arrived or self._raise_failure())

    def await_first_state(self) -> bytes:
        return self.pool.wait_for(self, lambda: self.first_state or self._raise_failure())

    def take(self) -> Reply:
        block = self.pool.wait_for(
            self, lambda: self._blocks.popleft() if self._blocks else self._raise_failure()
        )
        if len(self._requests) < _MOST_REQUESTS and not self._is_well_stocked():
            self.pool.wake()
        return block

    def _is_well_stocked(self) -> bool:
        """A resting worker is woken for several blocks at once, since a cold core is slow."""
        with self.pool.lock:
            has_half = 2 * len(self._blocks) > _MOST_BLOCKS_AHEAD
            return has_half and self._elements_in_hand() >= self._least_ahead

    def _elements_in_hand(self) -> int:
        return sum(len(block.items) for block in self._blocks)

    def _raise_failure(self) -> Any:
        if self._failure is not None:
            raise unpack_error(self._failure)

    # The pool's side.

    def offer(self, seat: Seat) -> Task | None:
        share = min(_MOST_BYTES_AHEAD, self.pool.memory // len(self.pool.jobs))
        if self._failure is not None or self._has_ended:
            return None
        if self._must_seek:
            self._must_seek = False
            task = Task(self, Seek(self._state, self._is_careful))
        elif self.is_wanted and self._has_room(share):
            task = Task(self, Pull(max(1, share // _MOST_REQUESTS), len(self._blocks) <= 1))
        else:
            return None
        self._requests.add(task)
        return task

    def _has_room(self, share: int) -> bool:
        asked, last = len(self._requests), self._last_block
        if last is None:
            return asked + len(self._blocks) < 1 + (not self._has_arrived)
        if asked >= (2 if last.seconds > _SLOW_BLOCK_SECONDS else _MOST_REQUESTS):
            return False
        if asked + self._elements_in_hand() < self._least_ahead:
            return True
        size = (asked + 1) * last.size + sum(block.size for block in self._blocks)
        return asked + len(self._blocks) < _MOST_BLOCKS_AHEAD and size <= share

    def accept(self, task: Task, reply: Reply) -> None:
        self.obstacle = reply.obstacle
        if reply.is_partial and not reply.items:
            return
        is_seek = isinstance(task.request, Seek)
        if is_seek:
            self.first_state = self.first_state or reply.state
            self._can_seek = reply.can_seek
        if task not in self._requests or self._failure is not None or self._has_ended:
            return
        if not reply.is_partial:
            self._requests.remove(task)
        self._failure = reply.failure
        if is_seek:
            self._has_arrived = reply.failure is None
        elif reply.items or reply.has_ended:
            self._blocks.append(reply)
            self._last_block = Reply(None, size=reply.size, seconds=reply.seconds)
            self._state = reply.state if reply.has_ended else reply.items[-1][-1]
            self._has_ended = reply.has_ended
            self._strikes = 0

    def let_go(self) -> None:
        self._go_to(None)

    def can_move(self) -> bool:
        return self._can_seek and not self._has_ended

    def lose(self, tasks: list[Task], suspects: list[Task], ending: str) -> None:
        self._strikes += not self._requests.isdisjoint(suspects)
        self._requests = set()
        self._must_seek = True
        self._is_careful = self._is_careful or bool(suspects)
        if self._strikes >= MOST_STRIKES:
            self._failure = self._failure or killer_error(ending)


class StreamIterator:
    """Reads a `StreamJob`. Its states are deferred, as `Lowering.adopt` explains.

    Args:
        begin: Starts the pool and adds the job to it.
        make_here: Makes the same iterator in this process.
    """

    def __init__(
        self,
        owner: PoolOwner,
        job: StreamJob,
        begin: Callable[[], None],
        make_here: Callable[[], Any],
    ) -> None:
        self._owner = owner
        self._job = job
        self._begin = begin
        self._make_here = make_here
        self._state: bytes | None = None
        self._slots: collections.deque[Slot] = collections.deque()
        self._end_state: bytes | None = None

    def start_prefetch(self) -> None:
        if not self._job.is_wanted:
            self._begin()
            self._job.is_wanted = True
            self._job.pool.wake()

    def __next__(self) -> Any:
        while not self._slots:
            if self._end_state is not None:
                self._state = self._end_state
                raise StopIteration
            self.start_prefetch()
            block = self._job.take()
            self._slots.extend(slots_of(block))
            self._end_state = block.state
        slot = self._slots.popleft()
        self._state = slot[-1]
        return open_slot(slot)

    def get_state(self) -> Callable[[], Any]:
        if self._state is None:
            # The engine keeps this, out of the garbage collector's sight.
            return functools.partial(_first_state, self._job, weakref.ref(self))
        return functools.partial(unpack_state, self._state)

    def set_state(self, state: Any) -> None:
        packed = cloudpickle.dumps(state)
        self._begin()
        self._slots.clear()
        self._end_state = None
        self._job.seek(packed)
        try:
            self._job.await_arrival()
        except BaseException:
            self._job.seek(self._state)
            raise
        self._state = packed

    def close(self) -> None:
        self._slots.clear()
        self._job.pool.remove(self._job)

    __del__ = close


def _first_state(job: StreamJob, reader: weakref.ref[StreamIterator]) -> Any:
    if job.first_state is not None:
        return unpack_state(job.first_state)
    if (iterator := reader()) is None:
        raise ValueError("Trying to use a closed iterator.")
    if job.is_closed or not job.pool.is_usable:
        return iterator._make_here().get_state()
    iterator._begin()
    return unpack_state(job.await_first_state())
