"""Converting TFRecord to ArrayRecord, and reading shuffled batches of the records."""

import concurrent.futures
import functools
import itertools
import os
import pathlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import inputs
from contestants import CORES, SMALL_BATCH
from workload import Contestant, Start, Target, Workload

# Beam needs an older protobuf than the other peers, so `./dev` installs it apart.
BEAM_FOLDER = os.path.join(sys.prefix, "beam")

Convert = Callable[[list[str], str], object]


class _Stopwatch:
    """Runs only while a contestant converts, and not while its files are counted or removed."""

    seconds = 0.0


def _conversions(convert: Convert, paths: list[str]) -> Start:
    """Each element is the files of one whole conversion, into a new folder."""

    def start() -> Iterator[list[str]]:
        while True:
            with tempfile.TemporaryDirectory(dir=inputs.FOLDER) as folder:
                began = time.perf_counter()
                convert(paths, folder)
                _Stopwatch.seconds += time.perf_counter() - began
                yield sorted(map(str, pathlib.Path(folder).glob("*array*record*")))

    return start


def _headrace_convert(paths: list[str]) -> Start:
    from headrace import records

    return _conversions(records.convert, paths)


def _tf_data_convert(paths: list[str]) -> Start:
    import tensorflow as tf
    from array_record.python.array_record_module import ArrayRecordWriter

    def convert_shard(path: str, folder: str) -> None:
        name = os.path.basename(path).replace("tfrecord", "array_record")
        writer = ArrayRecordWriter(os.path.join(folder, name), "group_size:1,zstd:3")
        for batch in tf.data.TFRecordDataset(path).batch(1024).prefetch(2).as_numpy_iterator():
            for record in batch:
                writer.write(record)
        writer.close()

    def convert(paths: list[str], folder: str) -> None:
        with concurrent.futures.ThreadPoolExecutor(len(paths)) as pool:
            list(pool.map(convert_shard, paths, itertools.repeat(folder)))

    return _conversions(convert, paths)


def _beam_convert(paths: list[str], module: str, mode: str) -> Start:
    """The `mode` is threads for a pipeline that gives up the GIL, and else processes."""
    sys.path.insert(0, BEAM_FOLDER)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    pipelines = __import__(module, fromlist=["*"])
    from apache_beam.options.pipeline_options import PipelineOptions

    def convert(paths: list[str], folder: str) -> None:
        options = PipelineOptions(
            [], runner="FnApiRunner", direct_num_workers=CORES, direct_running_mode=mode
        )
        args = {"input": paths[0].replace("-00000-", "-*-"), "output": f"{folder}/examples"}
        # array_record's `match_shards` fails on this Beam, so both divide the records anew.
        pipelines.convert_tf_to_arrayrecord_disk(
            len(paths), args, options
        ).run().wait_until_finish()

    return lambda: itertools.islice(_conversions(convert, paths)(), 2)


def _stored_records(name: str) -> list[bytes]:
    from headrace import sources

    return list(sources.TFRecordDataSource(inputs.prepare(name)))


def _check_conversion(conversions: Iterator[list[str]], data: str) -> None:
    from array_record.python.array_record_module import ArrayRecordReader

    readers = list(map(ArrayRecordReader, next(conversions)))
    found = [record for reader in readers for record in reader.read_all()]
    options = {reader.writer_options_string().partition(",window")[0] for reader in readers}
    if options != {"group_size:1,transpose:false,pad_to_block_boundary:false,zstd:3"}:
        raise AssertionError(f"The files were written with {options}")
    # Beam's own sink keeps no order.
    if len(readers) != inputs.SHARDS or sorted(found) != sorted(_stored_records(data)):
        raise AssertionError("The files do not hold each record once")


def _records_in_files(paths: list[str]) -> int:
    from headrace import sources

    return len(sources.ArrayRecordDataSource(paths))


def _shuffled_keys(count: int) -> Iterator[list[int]]:
    order = np.random.default_rng(42).permutation(count).tolist()
    return itertools.cycle(order[at : at + SMALL_BATCH] for at in range(0, count, SMALL_BATCH))


def _source_batches(paths: list[str], module: str) -> Start:
    make = __import__(module, fromlist=["*"]).ArrayRecordDataSource

    def start() -> Iterator[list[bytes]]:
        source = make(paths)
        return map(source.__getitems__, _shuffled_keys(len(source)))

    return start


def _pipeline_batches(paths: list[str]) -> Start:
    import headrace as grain

    def start() -> Iterator[list[bytes]]:
        ds = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(paths))
        return iter(ds.shuffle(seed=42).repeat().batch(SMALL_BATCH, batch_fn=list))

    return start


def _reader_batches(paths: list[str], options: str) -> Start:
    """A batch from one file in one call, which spares array_record all its Python."""
    from array_record.python.array_record_module import ArrayRecordReader

    def start() -> Iterator[list[bytes]]:
        readers = [ArrayRecordReader(path, options, file_reader_buffer_size=1024) for path in paths]
        for reader in itertools.cycle(readers):
            count = reader.num_records()
            yield from map(reader.read, itertools.islice(keys[count], -(-count // SMALL_BATCH)))

    counts = {ArrayRecordReader(path).num_records() for path in paths}
    keys = {count: _shuffled_keys(count) for count in counts}
    return start


def _check_batches(batches: Iterator[list[bytes]], data: str) -> None:
    expected = _stored_records("examples.tfrecord")
    found = list(itertools.islice(itertools.chain.from_iterable(batches), len(expected)))
    if found == expected or sorted(found) != sorted(expected):
        raise AssertionError("The first epoch is not a shuffle of the records")


def _entry(data: str, prepare: Callable[..., Start], **options: Any) -> Contestant:
    return Contestant(f"examples.{data}", functools.partial(prepare, **options))


_READ_PEERS = {
    "array_record, __getitems__": _entry(
        "array_record", _source_batches, module="array_record.python.array_record_data_source"
    ),
    "array_record, read": _entry(
        "array_record", _reader_batches, options="readahead_buffer_size:0"
    ),
    "array_record, read, 1 thread": _entry(
        "array_record", _reader_batches, options="readahead_buffer_size:0,max_parallelism:0"
    ),
}

WORKLOADS = {
    "convert": Workload(
        {
            "Headrace": _entry("tfrecord", _headrace_convert),
            "tf.data into array_record": _entry("tfrecord", _tf_data_convert),
        },
        [Target("Headrace", "tf.data into array_record", 3)],
        _records_in_files,
        _check_conversion,
        clock=lambda: _Stopwatch.seconds,
        note="The first batch is a whole conversion. Only Headrace waits for the disk.",
    ),
    "convert-beam": Workload(
        {
            "Headrace on Beam": _entry(
                "tfrecord", _beam_convert, module="headrace.beam", mode="multi_threading"
            ),
            "array_record on Beam": _entry(
                "tfrecord",
                _beam_convert,
                module="array_record.beam.pipelines",
                mode="multi_processing",
            ),
        },
        [],
        _records_in_files,
        _check_conversion,
        note="The job of `convert`. The first batch is a whole conversion, and a second is timed.",
        is_one_pass=True,
    ),
    "read": Workload(
        {
            "Headrace": _entry("array_record", _source_batches, module="headrace.sources"),
            "Headrace, as a pipeline": _entry("array_record", _pipeline_batches),
            **_READ_PEERS,
        },
        [Target("Headrace", peer, 3) for peer in _READ_PEERS],
        len,
        _check_batches,
    ),
}
