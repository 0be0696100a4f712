"""What to store: each cut is tried on a sample, as PRESTO does (Isenko et al., SIGMOD 2022).

A trial writes a real shard of a sample, and then runs the rest of the real pipeline on copies of
that shard. So it sees what a model would miss, such as a fusion that the cut undoes.
"""

import contextlib
import dataclasses
import itertools
import os
import shutil
import tempfile
import time
from typing import Any

import numpy as np

from headrace import _native
from headrace._dataset import MapDataset
from headrace._doctor import machine
from headrace._doctor.cuts import Cut, cuts_of
from headrace._options import ReadOptions
from headrace._snapshot import elements
from headrace._snapshot.dataset import Snapshot, SnapshotMapDataset, WholeFile
from headrace.sources import ArrayRecordDataSource, TFRecordDataSource

_COMPRESSIONS = (None, "zstd")
_SAMPLE_BYTES = 64 << 20
_SAMPLE_RECORDS = 1 << 17
_SHORTEST_TRIAL = 0.2
_SHARE_OF_WRITING = 0.3  # Of a trial's time.
_SHARE_OF_WARM_UP = 0.25  # Of the time that a rate is measured for.
_SHARE_OF_COUNTING = 0.25  # Of all the time, for the streams' lengths.
_COMPARED = 3  # The records that are read twice.
_MOST_COPIES = 64
_BLOCK = 64 << 10  # An ArrayRecord file ends with padding, and then one block of this size.
_ROOM_IN_MEMORY = 0.75  # What the programs leave to the page cache.
_WORTHWHILE = 1.15  # Over storing nothing.
_AS_GOOD = 0.9  # Of the best rate. Among such cuts the smallest wins.


@dataclasses.dataclass
class _Row:
    after: str | None
    compression: str | None
    build_seconds: float
    bytes: float
    rate: float
    code: str | None = None
    recommended: bool = False
    steps: int = 0  # The maps and filters that are stored.
    fits_in_memory: bool = True
    fits_on_disk: bool = True


@dataclasses.dataclass(frozen=True)
class _Sample:
    path: str
    records: int
    holes: int
    has_objects: bool
    bytes_each: float
    seconds_each: float

    def as_dataset(self, length: int) -> MapDataset[Any]:
        """Each copy counts as a file of its own, or neighbours in a block would share reads."""
        copies = min(_MOST_COPIES, -(-length // self.records))
        source = Snapshot([WholeFile(self.path, self.records)] * copies, 0)
        return SnapshotMapDataset(source, self.has_objects, self.holes > 0).repeat()[:length]


@dataclasses.dataclass(frozen=True)
class _Records:
    """What a cut's steps are applied to. For a stream, copies of its start stand in."""

    dataset: MapDataset[Any]
    seconds_to_read: float = 0.0  # Beyond what reading `dataset` takes.
    is_whole: bool = True


def _some_of(cut: Cut, records: _Records) -> MapDataset[Any]:
    """Short runs from all over the data, in a random order."""
    length = len(records.dataset)
    has_row_groups = hasattr(getattr(cut.route[0], "_source", None), "_block_borders")
    run = 1024 if has_row_groups else 4
    runs = -(-length // run)
    chosen = np.random.default_rng(0).choice(runs, min(runs, _SAMPLE_RECORDS // run), replace=False)
    indices: Any = (run * chosen[:, None] + np.arange(run)).ravel()
    return cut.stored(records.dataset.slice(indices[indices < length]))


def _bytes_in_use(path: str) -> int:
    with open(path, "rb") as file:
        start = file.seek(-2 * _BLOCK, os.SEEK_END)
        return start + len(file.read(_BLOCK).rstrip(b"\0"))


def _write_sample(ds: Any, compression: str | None, path: str, seconds: float) -> _Sample:
    began = time.perf_counter()
    with (
        elements.filling(path, elements.encoding_for(compression), 0) as filler,
        contextlib.closing(iter(elements.stored(ds))) as iterator,
    ):
        while filler.take_some(iterator._engine, _SAMPLE_RECORDS):
            is_full = filler.bytes >= _SAMPLE_BYTES or filler.records >= _SAMPLE_RECORDS
            if is_full or time.perf_counter() > began + seconds:
                break
    if not filler.records:
        raise ValueError("no element comes out")
    each = [_bytes_in_use(path) / filler.records, (time.perf_counter() - began) / filler.records]
    return _Sample(path, filler.records, filler.holes, filler.has_objects, *each)


def _records_of_stream(stream: Any, path: str, seconds: float) -> _Records:
    """Reads it as far as the time allows, to learn its length."""
    sample = _write_sample(stream, None, path, _SHARE_OF_WRITING * seconds)
    counter, began = _native.ShardFiller(None, 0), time.perf_counter()
    deadline, goes_on = began + (1 - _SHARE_OF_WRITING) * seconds, True
    with contextlib.closing(iter(elements.stored(stream))) as iterator:
        while goes_on and (time.perf_counter() < deadline or counter.records < sample.records):
            goes_on = counter.take_some(iterator._engine, _SAMPLE_RECORDS)
    return _Records(sample.as_dataset(counter.records), time.perf_counter() - began, not goes_on)


def _rate_of(ds: Any, seconds: float) -> tuple[float, float]:
    """Elements a second, and the records read from a snapshot for each."""
    start = time.perf_counter()
    warm, end = start + _SHARE_OF_WARM_UP * seconds, start + seconds
    count = made = read = 0
    began = now = None
    while now is None or now < end:
        # The engine's iterator, even if the last stage is the user's.
        with contextlib.closing(iter(ds.with_resources())) as iterator:
            made_before = made
            for _ in iterator:
                now, made, count = time.perf_counter(), made + 1, count + 1
                if began is None and now >= warm:
                    began, count = now, 0
                    end = max(end, now + (1 - _SHARE_OF_WARM_UP) * seconds)
                if now >= end:
                    break
            read += sum(s.elements for s in iterator.stats().stages if s.name == Snapshot.__name__)
        if made == made_before:
            raise ValueError("no element comes out")
    assert began is not None
    return count / (now - began), read / made


def _code_for(cut: Cut, compression: str | None) -> str:
    fraction = cut.error_fraction
    skips = "" if fraction is None else f".skip_errors(max_fraction={fraction})"
    option = f', compression="{compression}"' if compression else ""
    remark = f"  # Move {', '.join(cut.moved)} below this line." if cut.moved else ""
    stream = ".to_iter_dataset()" if cut.is_of_stream else ""
    return f'ds = ds{skips}.snapshot("snapshot"{option}){stream}{remark}'


def _try(cut: Cut, records: _Records, compression: str | None, folder: str, seconds: float) -> _Row:
    path, length = os.path.join(folder, "sample"), len(records.dataset)
    some: Any = _some_of(cut, records)
    if cut.is_of_stream:  # Its functions are called from one thread.
        some = some.to_iter_dataset(ReadOptions(num_threads=1), allow_nones=True)
    sample = _write_sample(some, compression, path, _SHARE_OF_WRITING * seconds)
    reading = cut.reading(sample.as_dataset(length))
    rate, records_each = _rate_of(reading, (1 - _SHARE_OF_WRITING) * seconds)
    size = length * sample.bytes_each
    misses = max(0.0, 1 - _ROOM_IN_MEMORY * machine.memory_bytes() / size)
    files = machine.Files.sample([path]) if misses and records_each else None
    if files and (speed := files.uncached_bytes_per_second(sample.bytes_each, seconds / 5)):
        rate = min(rate, speed / (misses * records_each * sample.bytes_each))
    return _Row(
        cut.after,
        compression,
        length * sample.seconds_each + records.seconds_to_read,
        size,
        rate,
        _code_for(cut, compression),
        steps=len(cut.taken),
        fits_in_memory=not misses,
        fits_on_disk=size < shutil.disk_usage(folder).free,
    )


def _is_stored_already(cut: Cut) -> bool:
    source: Any = getattr(cut.route[0], "_source", None)
    is_records = isinstance(source, ArrayRecordDataSource | TFRecordDataSource)
    return not cut.taken and is_records and all(map(os.path.exists, source.paths[:1]))


def _start_of(stream: Any) -> list[bytes]:
    with contextlib.closing(iter(elements.stored(stream))) as iterator:
        return list(itertools.islice(iterator, _COMPARED))


def _is_repeatable(cut: Cut, records: _Records) -> bool:
    """A snapshot would freeze what the user's code takes from the epoch, or from a generator."""
    if cut.is_of_stream and _start_of(cut.records) != _start_of(cut.records):
        return False
    sample = _some_of(cut, records)
    epoch = 0 if cut.is_of_stream else len(sample)
    return all(
        elements.store(sample[i]) == elements.store(sample[i + epoch])
        for i in range(min(_COMPARED, len(sample)))
    )


def _recommend(plain: _Row, rows: list[_Row]) -> None:
    gains = [row for row in rows if row.fits_on_disk and row.rate >= _WORTHWHILE * plain.rate]
    best = max((row.rate for row in gains), default=0.0)
    good = [row for row in gains if row.rate >= _AS_GOOD * best]
    min(good, key=lambda row: row.bytes, default=plain).recommended = True


def compare_cuts(ds: Any, seconds: float) -> dict[str, Any]:
    """The cost and gain of a snapshot at each cut, as JSON. It takes about `seconds`."""
    deadline = time.perf_counter() + seconds
    cuts = [cut for cut in cuts_of(ds) if not _is_stored_already(cut)]
    if not cuts:
        note = "No map or filter follows a finite source before the first random stage."
        return {"cuts": [], "note": note}
    try:
        plain = _Row(None, None, 0, 0, _rate_of(ds, seconds / (1 + 2 * len(cuts)))[0])
    except ValueError as error:
        return {"cuts": [], "note": f"The pipeline cannot be measured: {error}."}
    rows: list[_Row] = []
    notes: list[str] = []
    streams = {id(cut.records) for cut in cuts if cut.is_of_stream}
    counted: dict[int, _Records] = {}

    def records_of(cut: Cut, folder: str) -> _Records:
        if not cut.is_of_stream:
            return _Records(cut.records)
        if (key := id(cut.records)) not in counted:
            path = os.path.join(folder, f"stream-{len(counted)}")
            share = _SHARE_OF_COUNTING * seconds / len(streams)
            counted[key] = _records_of_stream(cut.records, path, share)
        return counted[key]

    with tempfile.TemporaryDirectory(prefix="headrace-storing-") as folder:
        # The last cuts spare the most work, so they are tried first.
        for left in range(len(cuts), 0, -1):
            cut = cuts[left - 1]
            if time.perf_counter() >= deadline and left < len(cuts):
                notes.append(f"There was no time for the first {left} of {len(cuts)} cuts.")
                break
            try:
                records = records_of(cut, folder)
                time_left = deadline - time.perf_counter()
                share = max(_SHORTEST_TRIAL, time_left / (left * len(_COMPRESSIONS)))
                if _is_repeatable(cut, records):
                    rows[:0] = [_try(cut, records, each, folder, share) for each in _COMPRESSIONS]
                else:
                    notes.append(f"After {cut.after} a record differs each time that it is read.")
            except Exception as error:  # The user's code may raise anything.
                notes.append(f"No snapshot after {cut.after}: {str(error).partition('. ')[0]}.")
    _recommend(plain, rows)
    notes += [
        f"A stream was not read to its end: its costs and sizes are those of its first "
        f"{len(records.dataset):,} elements, and the whole may not fit in memory or on the disk."
        for records in counted.values()
        if not records.is_whole
    ]
    if any(cut.runs_python for cut in cuts):
        notes.append("A snapshot is right only if the Python functions before it are pure.")
    if not all(row.fits_in_memory for row in rows):
        notes.append(f"What exceeds the memory is rated by the disk of {tempfile.gettempdir()}.")
    return {"cuts": list(map(dataclasses.asdict, [plain, *rows])), "note": " ".join(notes) or None}
