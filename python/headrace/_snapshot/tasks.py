"""What workers do for a snapshot, and how that reaches them."""

import contextlib
import dataclasses
import json
import threading
from typing import Any, NamedTuple

from headrace import _context, _storage
from headrace._convert.encoding import Encoding
from headrace._snapshot import elements
from headrace._snapshot.folder import Folder
from headrace._snapshot.manifest import Part
from headrace._workers._outbox import Outbox
from headrace._workers._pool import MOST_STRIKES, Job, Pool, Seat, Task
from headrace._workers._protocol import Reply, Settings
from headrace._workers._range_runner import stacked_on, taken_apart


class ObstacleError(Exception):
    """The workers cannot write the shards, but may well make the elements."""


class Write(NamedTuple):
    """Asks for a `Part` of these positions, or of the first of them that the limits allow."""

    start: int
    end: int
    first_index: int
    number: int
    limits: elements.Limits


def state_at(position: int) -> str:
    return json.dumps({"next_index": position})


class ShardRunner:
    """A worker's half. Given a `Part`, it returns that with the digest for its `first_index`."""

    sends_partial_replies = False

    def __init__(
        self, last: Any, settings: Settings, folder: Folder, encoding: Encoding, lease: str
    ) -> None:
        self._start, self._stages = taken_apart(last)
        self._context, self._folder, self._encoding = settings.context, folder, encoding
        self._lease = folder.file(lease)
        self._closed = threading.Event()
        self._obstacle = self._try_folder()

    def close(self) -> None:
        self._closed.set()

    def run(self, request: Write | Part, outbox: Outbox) -> None:
        if self._obstacle is not None:
            outbox.reply.state = self._obstacle
        elif isinstance(request, Write):
            outbox.reply.state = self._write(request)
        else:
            path, records = self._folder.file(request.shard.name), request.shard.records
            digest = elements.digest_of_shard(path, records, request.first_index)
            shard = dataclasses.replace(request.shard, digest=digest)
            outbox.reply.state = dataclasses.replace(request, shard=shard)

    def _try_folder(self) -> ObstacleError | None:
        try:
            # Another folder may have the same path, but not the caller's lease.
            if not _storage.exists(self._lease):
                return ObstacleError("a worker does not see the folder")
            _storage.write_bytes(self._folder.file(name := self._folder.new_shard_name(0)), b"")
            self._folder.remove(name)
        except Exception as error:  # Each store has its own.
            cause = _storage.urls.without_secrets(f"{type(error).__name__}: {error}")
            return ObstacleError(f"a worker cannot write in the folder ({cause})")
        return None

    def _write(self, request: Write) -> Part:
        start, end, first_index, number, limits = request
        # Each attempt has a file of its own, so one that was given up spoils nothing.
        path = self._folder.file(name := self._folder.new_shard_name(number))
        positions = self._start._parent
        with _context.within(self._context):
            stream = stacked_on(positions.slice(slice(end)), [self._start, *self._stages])
            iterator = iter(elements.stored(stream))
        with (
            contextlib.closing(iterator),
            elements.filling(path, self._encoding, first_index) as filler,
        ):
            iterator.set_state({"next_index": start})
            try:
                if elements.fill(filler, iterator, limits, self._closed.is_set):
                    end = iterator.get_state()["next_index"]
            except StopIteration:  # A user's function ends the whole stream so.
                end = len(positions)
            if self._closed.is_set() or not _storage.exists(self._lease):
                raise ObstacleError("a worker no longer sees the caller's lease")
        if self._closed.is_set():  # The caller may have tidied up already.
            self._folder.remove(name)
            raise ObstacleError("the job is over")
        first = elements.records_of(path, filler.records)[0] if filler.records else None
        shard = self._folder.shard(name, filler, state_at(start))
        return Part(shard, start, end, first_index, elements.digest_of(first) if first else None)


@dataclasses.dataclass(eq=False)
class _Task(Task):
    strikes: int = 0


class ShardJob(Job):
    """The caller's half: a queue, from which each worker has one shard to write at a time."""

    chooses_seats = True

    def __init__(self, pool: Pool, *arguments: Any) -> None:
        super().__init__(pool, ShardRunner, *arguments)
        self._waiting: list[Task] = []
        self._replies: list[tuple[Any, Reply]] = []

    @property
    def workers(self) -> int:
        return max(1, len(self.pool.seats))

    def submit(self, request: Write | Part) -> None:
        with self.pool.lock:
            # On a thread, so that the worker hears at once when the job is closed.
            self._waiting.append(_Task(self, request, in_parallel=True))
            self._waiting.sort(key=lambda task: task.request.start)
        self.pool.wake()

    def replies(self, workers: int) -> list[tuple[Any, Reply]]:
        """Waits for some, each with its request, or for more `workers` than these."""

        def pop() -> list[tuple[Any, Reply]] | None:
            replies, self._replies = self._replies, []
            return replies if replies or self.workers > workers else None

        return self.pool.wait_for(self, pop)

    def offer(self, seat: Seat) -> Task | None:
        kinds = {type(task.request) for task in seat.tasks.values()}
        task = next((each for each in self._waiting if type(each.request) not in kinds), None)
        if task is not None:
            self._waiting.remove(task)
        return task

    def accept(self, task: Task, reply: Reply) -> None:
        self._replies.append((task.request, reply))

    def lose(self, tasks: list[Task], suspects: list[Task], ending: str) -> None:
        for task in tasks:
            assert isinstance(task, _Task)
            task.strikes += task in suspects
            if task.strikes < MOST_STRIKES:
                self._waiting.insert(0, task)
            else:  # Element by element, bad luck can be told from a killer.
                obstacle = ObstacleError(f"{MOST_STRIKES} workers have died over one shard")
                self.accept(task, Reply(None, state=obstacle))

    def let_go(self) -> None:
        self._waiting = []
