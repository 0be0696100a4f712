"""Records in an object store that takes 30 ms to answer."""

import concurrent.futures
import functools
import itertools
import pathlib
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import inputs
from workload import Contestant, Start, Workload

DELAY_SECONDS = 0.03
RECORD_BYTES = 100_000
RECORDS = 4096
SHARDS = 8
MANY_SHARDS = 1000
BATCH = 64
TARGET_RATE = 2000
PEER_THREADS = 16  # Grain's default.
BUCKET = inputs.FOLDER / "bucket"


def _record(number: int) -> bytes:
    return number.to_bytes(4, "little") + random.Random(number).randbytes(RECORD_BYTES - 4)


def _files(name: str) -> list[str]:
    """`few` shards, or `many`, which are links to the first of those."""
    from headrace import records

    count = SHARDS if name == "few" else MANY_SHARDS
    paths = [BUCKET / f"{name}-{shard:05d}-of-{count:05d}" for shard in range(count)]
    BUCKET.mkdir(parents=True, exist_ok=True)
    for shard, path in enumerate(paths):
        if path.exists():
            continue
        if name == "many":
            path.symlink_to(pathlib.Path(_files("few")[0]).name)
            continue
        with records.ArrayRecordWriter(path) as writer:
            for number in range(shard, RECORDS, SHARDS):
                writer.write(_record(number))
    return list(map(str, paths))


@functools.cache
def _server() -> tuple[str, object]:
    """Its address, and what keeps it running until this process ends."""
    script = pathlib.Path(__file__).with_name("slow_store.py")
    process = subprocess.Popen(
        [sys.executable, script, inputs.FOLDER, str(DELAY_SECONDS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert process.stdout is not None
    return f"http://127.0.0.1:{int(process.stdout.readline())}", process


def _opener(scheme: str, paths: list[str]) -> Callable[[], Any]:
    import headrace

    endpoint = _server()[0]
    root = f"{endpoint}/" if scheme == "http" else "s3://"
    urls = [f"{root}{BUCKET.name}/{pathlib.Path(path).name}" for path in paths]
    options = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    return lambda: headrace.sources.ArrayRecordDataSource(
        urls, storage_options=options if scheme == "s3" else None
    )


def _shuffled(scheme: str, paths: list[str]) -> Start:
    import headrace

    open_source = _opener(scheme, paths)
    return lambda: iter(headrace.MapDataset.source(open_source()).shuffle(1).repeat().batch(BATCH))


def _on_threads(paths: list[str]) -> Start:
    """A request for each record from a pool of threads, as Grain would make them."""
    open_source = _opener("http", paths)

    def batches() -> Iterator[list[bytes]]:
        source = open_source()
        order = random.Random(1).sample(range(RECORDS), RECORDS)
        with concurrent.futures.ThreadPoolExecutor(PEER_THREADS) as pool:
            for start in itertools.cycle(range(0, RECORDS, BATCH)):
                yield list(pool.map(source.__getitem__, order[start : start + BATCH]))

    return batches


def _check_records(batches: Iterator[Any], data: str) -> None:
    records = [bytes(record) for batch in itertools.islice(batches, 16) for record in batch]
    numbers = [int.from_bytes(record[:4], "little") for record in records]
    assert len(set(numbers)) == 16 * BATCH
    assert records == list(map(_record, numbers))


def _openings(scheme: str, paths: list[str]) -> Start:
    open_source = _opener(scheme, paths)
    return lambda: (open_source() for _ in itertools.count())


def _check_opened(sources: Iterator[Any], data: str) -> None:
    source = next(sources)
    assert len(source) == MANY_SHARDS * RECORDS // SHARDS
    assert source[len(source) - 1] == _record(RECORDS - SHARDS)


def _contestants(data: str, prepare: Callable[[str, list[str]], Start]) -> dict[str, Contestant]:
    return {
        "Headrace": Contestant(data, functools.partial(prepare, "s3")),
        "Headrace, HTTP": Contestant(data, functools.partial(prepare, "http")),
    }


WORKLOADS = {
    "remote-records": Workload(
        _contestants("few", _shuffled) | {"16 threads": Contestant("few", _on_threads)},
        [],
        records_in=len,
        check=_check_records,
        files=_files,
        least_rate=TARGET_RATE,
    ),
    "remote-open": Workload(
        _contestants("many", _openings),
        [],
        records_in=lambda source: len(source.paths),
        check=_check_opened,
        first_batch_seconds=10,
        files=_files,
        note=f"Shards opened; the first batch is the first opening of all {MANY_SHARDS:,}.",
    ),
}
