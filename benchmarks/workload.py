"""What a workload is: contestants, what a right answer is, and targets."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import inputs

# Builds a pipeline, and starts to iterate it.
Start = Callable[[], Iterator[Any]]


@dataclasses.dataclass(frozen=True)
class Contestant:
    data: str
    prepare: Callable[[list[str]], Start]


@dataclasses.dataclass(frozen=True)
class Target:
    """That `contestant` has `ratio` times the rate of `peer`, and perhaps takes less memory."""

    contestant: str
    peer: str
    ratio: float
    in_less_memory: bool = False


@dataclasses.dataclass(frozen=True)
class Workload:
    contestants: dict[str, Contestant]
    targets: list[Target]
    records_in: Callable[[Any], int]
    check: Callable[[Iterator[Any], str], None]  # Takes a fresh stream, and the name of its data.
    first_batch_seconds: float | None = None  # A target for Headrace's contestants.
    least_rate: float | None = None  # A target for the contestant named Headrace.
    # Takes the name of a contestant's data, writes the files if they are missing, and lists them.
    files: Callable[[str], list[str]] = inputs.prepare
    # Rates are per second of this clock, which may count CPU time or simulated time.
    clock: Callable[[], float] = time.perf_counter
    warm_up_seconds: float = 0.0  # The least, where half of a measurement may not be enough.
    note: str = ""  # Printed above the figures, where they are not records per second.
    # The streams end, and are timed from their first batch to their last.
    is_one_pass: bool = False


@dataclasses.dataclass(frozen=True)
class Findings:
    header: list[str]
    rows: list[list[str]]
    verdicts: list[tuple[str, bool]]  # Each claim, and whether it holds.
    lead: float | None = None  # The least ratio of a rate to its peer's.


@dataclasses.dataclass(frozen=True)
class Study:
    """A benchmark that is no race. `run` takes the rounds, and the seconds of a measurement."""

    run: Callable[[int, float], Findings]
