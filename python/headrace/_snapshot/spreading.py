"""Has the workers of `distribute` write the shards, each from a range of positions."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Callable, Generator
from typing import Any

from headrace import _native
from headrace._built_in import runs_user_code
from headrace._convert.encoding import Encoding
from headrace._lowering import Demand, Lowering, ancestry
from headrace._rare_maps import SkipErrorsMapDataset
from headrace._snapshot.elements import Limits
from headrace._snapshot.folder import Folder
from headrace._snapshot.manifest import Manifest, Part, Sequel
from headrace._snapshot.tasks import ObstacleError, ShardJob, Write, state_at
from headrace._workers import _pickling
from headrace._workers._distribute import DistributedIterDataset, _follows_to_iter_dataset
from headrace._workers._failures import unpack_error
from headrace._workers._pool import Pool, PoolOwner
from headrace._workers._process_pool import ProcessPool
from headrace._workers._protocol import Reply, Settings
from headrace._workers._range_runner import taken_apart
from headrace._workers._spread import _movable_by_position

# A range is planned to stay this far within the limits, as one that is cut leaves a small rest.
_MARGIN = 0.75
_MOST_OVERTIME = 4


def _position_of(sequel: Sequel | None) -> int | None:
    if sequel is None:
        return 0
    with contextlib.suppress(LookupError, TypeError, ValueError):
        return int(json.loads(sequel.state or "")["next_index"])
    return None


def can_spread(ds: Any, sequel: Sequel | None) -> bool:
    """Whether there are workers, and each position makes its element without the others."""
    if not isinstance(ds, DistributedIterDataset) or not _follows_to_iter_dataset(ds._parent):
        return False
    start, stages = taken_apart(ds._parent)
    position = _position_of(sequel)
    return (
        ds._placement.share is None
        and (ds._placement.address is not None or runs_user_code(ds._parent))
        and _movable_by_position(start, stages) == stages
        # Its limit is on the whole stream.
        and not any(isinstance(node, SkipErrorsMapDataset) for node in ancestry(start))
        and position is not None
        and 0 <= position < len(start._parent)
    )


def _pool_for(ds: Any, resources: _native.Resources) -> Pool:
    if ds._placement.address is not None:
        from headrace.service._client import ServicePool

        return ServicePool(resources, ds._placement)
    return ProcessPool(resources, range(ds._placement.processes or _native.limits_of(resources)[0]))


class Spread:
    """The first shard is written alone, until a limit ends it. What it costs sizes the next ones.

    A shard's digest depends on the count of records before it, which is guessed as if nothing were
    dropped. Where that proves wrong, a worker reads the shard through again.
    """

    def __init__(
        self, ds: Any, folder: Folder, so_far: Manifest, limits_after: Callable[[int], Limits]
    ) -> None:
        self.first: str | None = None  # A digest of the first element of that shard.
        self._ds, self._folder, self._limits_after = ds, folder, limits_after
        self._length = len(taken_apart(ds._parent)[0]._parent)
        self._so_far, self._shards, self._sequel = so_far, list(so_far.shards), so_far.sequel
        self._position = _position_of(so_far.sequel) or 0  # Where the shards end.
        parts = so_far.sequel.parts if so_far.sequel else []
        # All by their first position.
        self._parts = {part.start: part for part in parts if folder.is_untouched(part.shard)}
        self._asked: dict[int, Write | Part] = {}
        self._failures: dict[int, BaseException] = {}
        self._number = len(so_far.all_shards)
        self._cost: tuple[float, float] | None = None  # The seconds and bytes of one position.

    def steps(self, encoding: Encoding, lease: str) -> Generator[Manifest, None, None]:
        """The manifests to publish. No shard is being written during the first and the last."""
        lowering = Lowering(self._ds)
        owner = PoolOwner(_pool_for(self._ds, lowering.resources))
        settings = Settings.of(lowering, Demand())
        job = ShardJob(owner.pool, settings, self._folder, encoding, lease)
        with contextlib.closing(owner):
            owner.pool.start()
            owner.pool.add(job, _pickling.export(self._ds._parent))
            while not self._settle():
                workers = job.workers
                self._ask_for_digests(job)
                self._ask_for_shards(job, workers)
                replies = job.replies(workers)
                for request, reply in replies:
                    self._accept(request, reply)
                if replies and not self._settle() and self._cost and self._sequel:
                    yield self._unfinished(self._sequel)
                self._raise_what_is_due()
        yield dataclasses.replace(self._so_far, shards=self._shards, sequel=None)

    def _unfinished(self, sequel: Sequel) -> Manifest:
        sequel = dataclasses.replace(sequel, parts=list(self._parts.values()))
        return dataclasses.replace(self._so_far, shards=list(self._shards), sequel=sequel)

    def _in_a_row(self) -> tuple[list[tuple[Part, int]], int]:
        """The parts that follow the shards without a gap, their first indices, and their end."""
        row, position = [], self._position
        index = sum(shard.records for shard in self._shards)
        while position < self._length and (part := self._parts.get(position)):
            row.append((part, index))
            position, index = part.end, index + part.shard.records
        return row, position

    def _settle(self) -> bool:
        """Lists parts as shards, up to one that can stand in the sequel. True once all are."""
        row, end = self._in_a_row()
        filled = [(part, index) for part, index in row if part.first is not None]
        for count, (part, index) in enumerate(filled, 1):
            self._position = part.start
            self._sequel = Sequel(state_at(part.start), str(part.first))
            self._parts = {at: each for at, each in self._parts.items() if at >= part.start}
            if part.first_index != index or (count == len(filled) and end < self._length):
                return False
            self._shards.append(part.shard)
        if end < self._length:
            return False
        self._shards = self._shards or [row[0][0].shard]  # A snapshot has one, even if empty.
        self._position = self._length
        return True

    def _ask_for_digests(self, job: ShardJob) -> None:
        for part, index in self._in_a_row()[0]:
            if part.first and part.first_index != index and part.start not in self._asked:
                self._ask(job, dataclasses.replace(part, first_index=index))

    def _ask_for_shards(self, job: ShardJob, workers: int) -> None:
        # One more than there are workers, so that none waits for the manifest to be written.
        room = workers + 1 if self._cost else 1
        room -= sum(isinstance(each, Write) for each in self._asked.values())
        taken = {start: each.end for start, each in (self._asked | self._parts).items()}
        row, start = self._in_a_row()
        index = sum(shard.records for shard in self._shards + [part.shard for part, _ in row])
        lag, last = start - index, min(self._failures, default=self._length)
        while room > 0 and start < last:
            if start not in taken:
                limits = self._limits_after(self._number // workers)
                end = min(self._length, start + limits.records, *(at for at in taken if at > start))
                if self._cost is not None:
                    end = min(end, start + self._size(start, workers, limits, *self._cost))
                    limits = limits._replace(seconds=_MOST_OVERTIME * limits.seconds)
                else:
                    limits = self._limits_after(0)
                self._ask(job, Write(start, end, start - lag, self._number, limits))
                taken[start], self._number, room = end, self._number + 1, room - 1
            start = taken[start]

    def _size(self, start: int, workers: int, limits: Limits, seconds: float, size: float) -> int:
        """Ranges shrink towards the end, so that the workers finish together."""
        least = self._limits_after(0).seconds / _MOST_OVERTIME / seconds
        share = max((self._length - start) / workers, least)
        most = min(limits.seconds / seconds, _MARGIN * limits.bytes / size)
        return math.ceil(min(share, most))

    def _ask(self, job: ShardJob, request: Write | Part) -> None:
        self._asked[request.start] = request
        job.submit(request)

    def _accept(self, request: Write | Part, reply: Reply) -> None:
        del self._asked[request.start]
        part = reply.state if reply.failure is None else unpack_error(reply.failure)
        if isinstance(part, ObstacleError) or (reply.failure and isinstance(request, Part)):
            raise part
        if isinstance(part, BaseException):
            self._failures[request.start] = part
            return
        if isinstance(request, Write):
            if self._folder.size_of(part.shard.name) != part.shard.size:
                raise ObstacleError("it does not see what a worker has written")
            # Hosts may differ in what they say of one file.
            stamp = self._folder.stamp_of(part.shard.name) or ""
            part = dataclasses.replace(part, shard=dataclasses.replace(part.shard, stamp=stamp))
            self.first = self.first if self._cost else part.first
            positions = part.end - part.start
            if part.first:
                self._cost = reply.seconds / positions, part.shard.size / positions
        self._parts[part.start] = part

    def _raise_what_is_due(self) -> None:
        """An error waits for all before it, which are then kept, and may end the stream."""
        if (error := self._failures.get(self._in_a_row()[1])) is not None:
            raise error
