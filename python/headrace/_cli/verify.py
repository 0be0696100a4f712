"""`headrace verify`: reads every record, and reports the damage."""

import argparse
import concurrent.futures
import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace import _native, _storage, ops
from headrace._cli import survey
from headrace._cli.survey import Report, counted
from headrace._errors import DataError
from headrace.sources._detect import Format, Input, expand, recognise
from headrace.sources._paths import Shard
from headrace.sources._tfds_folder import read_folder

_MOST_LISTED = 10  # Of one file's records; a damaged group can hold thousands.
_PIECE_BYTES = 4 << 20
_PIECE_RECORDS = 4096
_PIECE_IMAGES = 16


@dataclasses.dataclass(frozen=True)
class _Job:
    """A file or an image folder; for a shard of a TFDS folder, with the records it must have."""

    target: Input | Shard
    expected: int | None = None


@dataclasses.dataclass
class _Outcome:
    files: int = 1
    records: int = 0
    damage: list[Report] = dataclasses.field(default_factory=list)
    is_cut: bool = False  # Whether there is more damage than is listed.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    survey.add_command(parser, _verify, _render)


def _verify(arguments: argparse.Namespace) -> Report:
    jobs = [
        job
        for found in expand(survey.data_inputs(arguments.inputs), arguments.format)
        for job in _jobs(found, arguments.split)
    ]
    threads = len(os.sched_getaffinity(0))
    # The pieces of one large file go to all cores, as many small files do.
    with (
        concurrent.futures.ThreadPoolExecutor(threads) as pieces,
        concurrent.futures.ThreadPoolExecutor(max(threads, 8)) as files,
    ):
        outcomes = list(files.map(lambda job: _check(job, arguments.format, pieces), jobs))
    return {
        "files": sum(outcome.files for outcome in outcomes),
        "records": sum(outcome.records for outcome in outcomes),
        "damage": [fault for outcome in outcomes for fault in outcome.damage],
        "more_damage_in": [outcome.damage[0]["path"] for outcome in outcomes if outcome.is_cut],
    }


def _jobs(found: Input | Shard, split: str | None) -> list[_Job]:
    if isinstance(found, Shard) or found.format is not Format.TFDS:
        if split is not None:
            survey.refuse_split(recognise(found), split)
        return [_Job(found)]
    folder = read_folder(found.path)
    folder.features  # noqa: B018 (raises if features.json is damaged)
    format = survey.shard_format(folder)
    parts = folder.instructions(split or "all", format)
    return list(dict.fromkeys(_Job(Input(p.filename, format), p.examples_in_shard) for p in parts))


def _fault(error: Exception, path: str, record: int | None = None) -> Report:
    """The error's own place wins, and is taken off the front of its message."""
    if isinstance(error, OSError):
        cause = error.strerror or str(error)
    else:
        cause = re.sub(rf"^{re.escape(path)}(, record \d+)?: ", "", str(error))
    own = getattr(error, "record", None)
    return {"path": path, "record": record if own is None else own, "cause": cause.strip()}


def _check(job: _Job, format: Format | None, pool: concurrent.futures.Executor) -> _Outcome:
    path = job.target.name if isinstance(job.target, Shard) else job.target.path
    try:
        outcome = _check_input(recognise(job.target, format), pool)
    except (DataError, FileNotFoundError) as error:
        if isinstance(error, OSError) and job.expected is None:
            raise
        return _Outcome(damage=[_fault(error, path)])
    if job.expected not in (None, outcome.records):
        cause = f"it holds {outcome.records} records, and dataset_info.json says {job.expected}"
        outcome.damage.append({"path": path, "record": None, "cause": cause})
    return outcome


def _check_input(each: Input, pool: concurrent.futures.Executor) -> _Outcome:
    if each.format is Format.PARQUET:
        return _check_parquet(each, pool)
    if each.format is Format.IMAGE_FOLDER:
        return _check_images(each.open(), pool)
    # The source would read a compressed file's copy in the cache folder.
    if each.compression and survey.is_whole_tfrecord(each):
        return _Outcome(records=survey.scan_tfrecord(each)[0])
    source = each.open()
    if each.compression and each.format is not Format.TFRECORD:
        _native.check_compression(*_storage.name_and_location(each.path))

    def read(records: range) -> None:
        _native.check_records(source._records, records.start, records.stop)

    failed: list[Report] = []

    def check(records: range) -> list[Report]:
        # Pieces begin in order, so those that are left out come after all that is listed.
        wanted = _MOST_LISTED + 1 if len(failed) <= _MOST_LISTED else 0
        found = itertools.islice(_failures(read, records), wanted)
        faults = [_fault(error, each.path, each.skip + record) for record, error in found]
        failed.extend(faults)
        return faults

    count = len(source)
    size = _PIECE_BYTES * count // max(_storage.size(each.path), 1)
    damage = _gathered(pool, check, _pieces(count, min(max(size, 1), _PIECE_RECORDS)))
    return _Outcome(1, count, damage[:_MOST_LISTED], len(damage) > _MOST_LISTED)


def _pieces(count: int, size: int) -> list[range]:
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def _gathered(
    pool: concurrent.futures.Executor, check: Callable[[Any], list[Report]], pieces: Sequence[Any]
) -> list[Report]:
    return [fault for faults in pool.map(check, pieces) for fault in faults]


def _failures(read: Callable[[range], None], records: range) -> Iterator[tuple[int, DataError]]:
    """The records that fail when read alone, found by halving."""
    try:
        read(records)
    except DataError as error:
        if len(records) == 1:
            yield records[0], error
        else:
            yield from _failures(read, records[: len(records) // 2])
            yield from _failures(read, records[len(records) // 2 :])


def _check_parquet(each: Input, pool: concurrent.futures.Executor) -> _Outcome:
    from headrace.sources._parquet_files import ParquetFiles

    files = ParquetFiles([Shard(each.path, each.skip, each.take)], None)

    def check(index: int) -> list[Report]:
        if isinstance(cause := files.decode(index, files.columns), str):
            return [_fault(DataError(cause), each.path, files.groups[index].first)]
        return []

    damage = _gathered(pool, check, range(len(files.groups)))
    rows = sum(group.rows for group in files.groups)
    return _Outcome(1, rows, damage[:_MOST_LISTED], len(damage) > _MOST_LISTED)


def _check_images(source: Any, pool: concurrent.futures.Executor) -> _Outcome:
    """Image files have no checksum, so each is decoded."""
    decode, paths = ops.DecodeImage(None), source.paths

    def check(indices: range) -> list[Report]:
        faults = []
        for index in indices:
            try:
                decode(source[index]["image"])
            except (DataError, OSError) as error:
                faults.append(_fault(error, paths[index]) | {"record": index})
        return faults

    damage = _gathered(pool, check, _pieces(len(paths), _PIECE_IMAGES))
    return _Outcome(len(paths), len(paths), damage)


def _render(report: Report) -> Iterator[str]:
    for fault in report["damage"]:
        record = "" if fault["record"] is None else f", record {fault['record']}"
        yield f"{fault['path']}{record}: {fault['cause']}"
    for path in report["more_damage_in"]:
        yield f"{path}: more records are damaged"
    files = counted(report["files"], "file")
    if damaged := {fault["path"] for fault in report["damage"]}:
        yield f"Damage in {len(damaged):,} of {files}."
    else:
        yield f"No damage in {counted(report['records'], 'record')} of {files}."
