"""What a client and a worker say to each other, whatever carries it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from headrace import _lowering
from headrace._context import Context
from headrace._lowering import Demand, Lowering
from headrace._workers._frames import Frame

# Whether it is an error; its pickle; how many of the reply's buffers that refers to; the state
# after it. A plain tuple, as there is one for each element.
Item = tuple[bool, bytes, int, Any]


class Outlet(Protocol):
    """Carries messages in order, each with buffers beside it."""

    def send(self, message: Any, buffers: Sequence[Any] = ()) -> None:
        """A peer that has gone shows only in what is received."""


class Transport(Outlet, Protocol):
    """One end of a connection. Its `send` copies the buffers."""

    def fileno(self) -> int:
        """Readable when `receive` need not wait."""

    def receive(self) -> tuple[Any, list[Any]]:
        """The buffers are writable, aligned and the caller's. An EOFError if the peer has gone."""


class Connection(Transport, Protocol):
    """The end of whoever has started the worker."""

    def receive_frame(self) -> Frame:
        """The next message, still packed."""

    def is_alive(self) -> bool: ...

    def stopped_seconds(self) -> float: ...

    def hang_up(self) -> None:
        """Asks the worker to leave."""

    def finish(self, patience: float) -> str:
        """Ends the worker, by force after `patience` seconds, and says how it ended."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the stages in a worker have to know of the pipeline around them."""

    context: Context
    fixed_block_slots: int

    @classmethod
    def of(cls, lowering: Lowering, demand: Demand) -> Settings:
        # A worker's share of the resources is that of its whole process.
        context = Context(demand.lane, lowering.options, None, demand.survives_errors)
        return cls(context, _lowering.FIXED_BLOCK_SLOTS)


class Begin(NamedTuple):
    """The first message, which a reply answers. The buffer is the pickled `worker_init_fn`."""

    number: int
    workers: int


class Open(NamedTuple):
    """Introduces a job. Its runner is `kind(dataset, *arguments)`; the buffer is the dataset."""

    job: int
    kind: type
    arguments: tuple[Any, ...]


class Close(NamedTuple):
    job: int


class Run(NamedTuple):
    """One task. A worker runs them in order, except those that are `in_parallel`."""

    job: int
    task: int
    request: Any
    in_parallel: bool


# By a stage's place, the quantity and, for one of `StageStats.counts`, its subject.
Counts = dict[tuple[int, str, str | None], float]


@dataclasses.dataclass(slots=True)
class Reply:
    """A task's result, or the beginning of it."""

    task: int | None
    items: list[Item] = dataclasses.field(default_factory=list)
    size: int = 0  # The bytes of the items and their buffers.
    is_partial: bool = False
    failure: bytes | None = None  # The task as a whole has failed.
    state: Any = None  # Where the task has left off.
    has_ended: bool = False  # The stream has.
    can_seek: bool = False  # The stream has states to give, and takes them back.
    is_cut: bool = False  # The range was too large for one reply.
    held: bytes = b""  # For each position that was picked, whether a cache now has its record.
    seconds: float = 0.0
    cpu_seconds: float = 0.0  # Of the whole worker meanwhile.
    notices: Sequence[str] = ()
    obstacle: str | None = None  # What holds the worker up, if it is a job of the service itself.
    stages: tuple[str, ...] = ()
    counts: Counts = dataclasses.field(default_factory=dict)  # Those since the last report.
    buffers: Sequence[Any] = ()  # Filled in on arrival.
    start: int = 0  # The range's first position; filled in on arrival.
