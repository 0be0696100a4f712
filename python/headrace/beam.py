"""Conversion to ArrayRecord on Apache Beam.

Beam only hands out the shards. Their records never become Beam's elements, or Python's objects.
"""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from headrace import _storage, records
from headrace._convert import inputs, jobs, planning
from headrace._convert.encoding import Encoding
from headrace.sources import _detect

try:
    import apache_beam
    from apache_beam.io.filebasedsink import FileBasedSink
    from apache_beam.options.pipeline_options import PipelineOptions
except ImportError as error:
    raise ImportError("`headrace.beam` needs the package apache-beam") from error

__all__ = [
    "ConvertToArrayRecord",
    "WriteToArrayRecord",
    "convert_tf_to_arrayrecord_disk",
    "convert_tf_to_arrayrecord_disk_match_shards",
]


class ConvertToArrayRecord(apache_beam.PTransform):  # type: ignore[misc]
    """Converts files to `PREFIX-00000-of-0000N.arrayrecord` and so on, and gives those paths.

    It begins a pipeline. A shard that is tried twice, or a pipeline that is run twice, keeps what
    is finished.

    Args:
        file_pattern: The inputs, as for `records.convert`.
        file_path_prefix: A path or URL that every worker can write to.
        num_shards: None keeps each record in its shard. A number divides them evenly, in order.
        file_name_suffix: What follows the shard's numbers.
        options: array_record's writer options.
        overwrite: Whether to replace files that hold something else.
        verify: Whether to read each shard back, and compare it.
        storage_options: For fsspec. They travel with the pipeline, so they should hold no secret.
    """

    def __init__(
        self,
        file_pattern: _storage.Path | Sequence[_storage.Path],
        file_path_prefix: _storage.Path,
        *,
        num_shards: int | None = None,
        file_name_suffix: str = ".arrayrecord",
        options: str = "",
        overwrite: bool = False,
        verify: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._patterns = list(map(inputs.absolute, inputs.paths_of(file_pattern, storage_options)))
        self._prefix = inputs.absolute(_storage.as_path(file_path_prefix, storage_options))
        self._suffix = file_name_suffix
        self._shards = planning.checked_shards(num_shards)
        self._encoding = Encoding.of("array_record", options)
        self._policy = jobs.Policy(overwrite, verify)

    def expand(self, begin: Any) -> Any:
        files = begin | "Start" >> apache_beam.Create([self._patterns])
        files |= "List" >> apache_beam.FlatMap(_list)
        if self._shards is not None:
            files |= "Spread the files" >> apache_beam.Reshuffle()
            files |= "Count" >> apache_beam.MapTuple(lambda at, file: (at, file.counted()))
        naming = (self._prefix, self._suffix, self._shards, self._encoding)
        return (
            files
            | "Gather" >> apache_beam.combiners.ToList()
            | "Plan" >> apache_beam.FlatMap(_plan, *naming)
            | "Spread the shards" >> apache_beam.Reshuffle()
            | "Convert" >> apache_beam.Map(_convert, self._policy)
        )


def _list(patterns: list[str]) -> list[tuple[int, inputs.Input]]:
    return list(enumerate(inputs.of_files(_detect.detect(patterns))))


def _plan(
    files: list[tuple[int, inputs.Input]],
    prefix: str,
    suffix: str,
    shards: int | None,
    encoding: Encoding,
) -> list[jobs.Job]:
    ordered = [file for _, file in sorted(files, key=lambda numbered: numbered[0])]
    paths = planning.numbered(prefix, shards or len(ordered), suffix)
    return planning.plan(ordered, paths, encoding, reshards=shards is not None)


def _convert(job: jobs.Job, policy: jobs.Policy) -> str:
    return jobs.run([job], policy)[0].path


class _ArrayRecordSink(FileBasedSink):  # type: ignore[misc]
    def open(self, temp_path: str) -> records.ArrayRecordWriter:
        return records.ArrayRecordWriter(temp_path)

    def write_encoded_record(self, writer: records.ArrayRecordWriter, record: bytes) -> None:
        writer.write(record)


class WriteToArrayRecord(apache_beam.PTransform):  # type: ignore[misc]
    """Writes a PCollection, in no particular order, as array_record's transform of this name does.

    The arguments are those of Beam's own file sinks. `compression_type` has no effect.
    """

    def __init__(
        self,
        file_path_prefix: str,
        file_name_suffix: str = "",
        num_shards: int = 0,
        shard_name_template: str | None = None,
        coder: Any = None,
        compression_type: str = "auto",
    ) -> None:
        super().__init__()
        self._sink = _ArrayRecordSink(
            file_path_prefix,
            coder or apache_beam.coders.coders.ToBytesCoder(),
            file_name_suffix,
            num_shards,
            shard_name_template,
        )

    def expand(self, elements: Any) -> Any:
        return elements | apache_beam.io.Write(self._sink)


def convert_tf_to_arrayrecord_disk(
    num_shards: int = 1, args: Mapping[str, Any] | None = None, pipeline_options: Any = None
) -> Any:
    """An unrun pipeline that divides the records of TFRecord files, in order, among `num_shards`.

    Args:
        num_shards: Zero keeps the shards.
        args: `{"input": glob, "output": prefix}`. By default, from `--input` and `--output`.
        pipeline_options: Beam's. By default, from the rest of the command line.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--input")
    parser.add_argument("--output")
    if args is None or pipeline_options is None:
        ours, rest = parser.parse_known_args()
        args = vars(ours) if args is None else args
        pipeline_options = PipelineOptions(rest) if pipeline_options is None else pipeline_options
    for key in ("input", "output"):
        if not args.get(key):
            raise ValueError(f"Give `args` the key {key!r}, or the program the flag --{key}")
    pipeline = apache_beam.Pipeline(options=pipeline_options)
    _ = pipeline | ConvertToArrayRecord(
        args["input"], args["output"], num_shards=num_shards or None
    )
    return pipeline


def convert_tf_to_arrayrecord_disk_match_shards(
    args: Mapping[str, Any] | None = None, pipeline_options: Any = None
) -> Any:
    """As `convert_tf_to_arrayrecord_disk`, but each record stays in its shard."""
    return convert_tf_to_arrayrecord_disk(0, args, pipeline_options)
