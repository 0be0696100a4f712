"""Makes the shards that are missing, several at a time."""

import collections
import dataclasses
import errno
import json
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import headrace
from headrace import _storage
from headrace._convert import copying, receipts
from headrace._convert.encoding import Encoding
from headrace._convert.inputs import Input
from headrace._convert.progress import Progress
from headrace._errors import DataError, file_error

T = TypeVar("T")
S = TypeVar("S")

# The pool does the compressing. These threads overlap what is serial in a shard: inflating its
# input, and waiting for storage.
_SHARDS_AT_ONCE = 8
_SECONDS_BETWEEN_SHOWINGS = 0.2
_SECONDS_TO_STOP = 2


@dataclasses.dataclass(frozen=True)
class Job:
    path: str
    inputs: tuple[Input, ...]
    encoding: Encoding


@dataclasses.dataclass(frozen=True)
class Policy:
    overwrite: bool = False
    verify: bool = False
    shows_progress: bool = False


@dataclasses.dataclass(frozen=True)
class Outcome:
    path: str
    records: int
    was_kept: bool


class _StoppedError(Exception):
    pass


def in_the_way(path: str, cause: str) -> OSError:
    advice = "`--overwrite`, or `overwrite=True`, replaces it"
    return file_error(errno.EEXIST, path, f"A file that {cause} is in the way; {advice}")


def in_threads(
    work: Callable[[T], S],
    items: Sequence[T],
    meanwhile: Callable[[], None] = lambda: None,
    stop: threading.Event | None = None,
) -> list[S]:
    """After a failure or Ctrl-C no more work starts, and `stop` is set."""
    stop = stop or threading.Event()
    waiting = collections.deque(enumerate(items))
    failures: list[BaseException] = []
    results: dict[int, S] = {}

    def serve() -> None:
        while not stop.is_set():
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = work(item)
            except BaseException as error:
                failures.append(error)
                stop.set()

    threads = []
    try:
        for _ in items[:_SHARDS_AT_ONCE]:
            thread = threading.Thread(target=serve, name="headrace-convert", daemon=True)
            thread.start()
            threads.append(thread)
        for thread in threads:
            while thread.is_alive():
                thread.join(_SECONDS_BETWEEN_SHOWINGS)
                meanwhile()
    except BaseException:
        stop.set()
        # One that is indexing a large input ends by itself, and publishes nothing.
        for thread in threads:
            thread.join(_SECONDS_TO_STOP / len(threads))
        raise
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]


def run(jobs: Sequence[Job], policy: Policy) -> list[Outcome]:
    """Writes nothing unless every file that is in the way may be kept or replaced."""
    runner = _Runner(policy, Progress(len(jobs), policy.shows_progress))
    try:
        surveys = runner.each(runner.survey, jobs)
        for folder in {_storage.parent(job.path) for job in jobs}:
            _storage.make_folders(folder)
        return runner.each(runner.make, surveys)
    finally:
        runner.progress.show(is_last=True)


@dataclasses.dataclass(frozen=True)
class _Survey:
    job: Job
    recipe: str | None
    finished_records: int | None


class _Runner:
    def __init__(self, policy: Policy, progress: Progress) -> None:
        self._policy, self.progress = policy, progress
        self._stop = threading.Event()

    def each(self, work: Callable[[T], S], items: Sequence[T]) -> list[S]:
        return in_threads(work, items, self.progress.show, self._stop)

    def survey(self, job: Job) -> _Survey:
        # Taken before any reading, so that an input that changes meanwhile is found stale later.
        identities = [each.identity() for each in job.inputs]
        parts = [headrace.__version__, job.encoding.format, job.encoding.options, identities]
        recipe = None if None in identities else json.dumps(parts)
        records = self._finished_records(job, recipe) if _storage.exists(job.path) else None
        self.progress.count(shards=int(records is not None))
        return _Survey(job, recipe, records)

    def make(self, survey: _Survey) -> Outcome:
        job = survey.job
        if survey.finished_records is not None:
            return Outcome(job.path, survey.finished_records, was_kept=True)
        with copying.writing(job.path, job.encoding, self._count) as copier:
            for each in job.inputs:
                each.copy_to(copier)
            if not self._policy.overwrite and _storage.exists(job.path):
                # It has appeared since the survey. This raises, unless it is the same.
                self._finished_records(job, None)
        if self._policy.verify and self._tally_of_output(job) != copier.tally:
            raise DataError(f"{job.path} does not hold the records that were written", job.path)
        receipts.keep(job.path, survey.recipe, copier.tally.records)
        self.progress.count(shards=1)
        return Outcome(job.path, copier.tally.records, was_kept=False)

    def _finished_records(self, job: Job, recipe: str | None) -> int | None:
        """None if the file that is there is to be replaced."""
        records = receipts.find(job.path, recipe)
        if self._policy.overwrite if records is None else not self._policy.verify:
            return records
        try:
            found = self._tally_of_output(job) if job.encoding.has_options(job.path) else None
            cause = "was written with other options" if found is None else "holds other records"
        except DataError:
            found, cause = None, "is damaged, or of another format"
        if found is not None and found == self._tally_of_inputs(job):
            receipts.keep(job.path, recipe, found.records)
            return found.records
        if self._policy.overwrite:
            return None
        raise in_the_way(job.path, cause)

    def _tally_of_inputs(self, job: Job) -> copying.Tally:
        copier = copying.measuring(self._check_stop)
        for each in job.inputs:
            each.copy_to(copier)
        return copier.tally

    def _tally_of_output(self, job: Job) -> copying.Tally:
        copier = copying.measuring(self._check_stop)
        copier.copy(job.encoding.read(job.path), job.path)
        return copier.tally

    def _check_stop(self, *counts: int) -> None:
        if self._stop.is_set():
            raise _StoppedError

    def _count(self, records: int, size: int) -> None:
        self._check_stop()
        self.progress.count(records, size)
