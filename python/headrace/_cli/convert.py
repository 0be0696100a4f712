"""`headrace convert`: exits with 1 if it could not finish."""

import argparse
import json
import os
import sys
import warnings
from typing import Any

from headrace import _storage
from headrace._cli import survey, targets
from headrace.sources._detect import Format, Input


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "After an interruption, the same command goes on from the finished shards."
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a file, pattern, name@N, folder or URL; or one pipeline file",
    )
    add("-o", "--output", required=True, metavar="DIR", help="the folder or URL to write to")
    add(
        "--format",
        choices=("array_record", "tfrecord"),
        default="array_record",
        help="what to write (default: %(default)s)",
    )
    add(
        "--options",
        default="",
        help="ArrayRecord's (default: group_size:1,zstd:3); for TFRecord, gzip or zlib",
    )
    add("--shards", type=int, metavar="N", help="divide the records evenly among N files")
    add("--input-format", metavar="FORMAT", help="such as text or jsonl (default: by content)")
    add("--overwrite", action="store_true", help="replace files that hold something else")
    add("--verify", action="store_true", help="read each file back, and compare it")
    add("--quiet", action="store_true", help="show no progress")
    add("--json", action="store_true", help="print the result as JSON")
    targets.add_arguments(parser)
    parser.set_defaults(action=_convert)


def _convert(arguments: argparse.Namespace) -> int:
    from headrace._convert import folders, jobs
    from headrace._convert.encoding import Encoding

    policy = jobs.Policy(arguments.overwrite, arguments.verify, not arguments.quiet)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place: _say(f"warning: {message}")
            encoding = Encoding.of(arguments.format, arguments.options)
            if (pipeline := targets.pipeline_among(arguments.inputs, arguments)) is not None:
                outcomes = _write(pipeline, encoding, arguments)
            else:
                outcomes = folders.convert(
                    arguments.inputs,
                    arguments.output,
                    encoding,
                    policy,
                    arguments.shards,
                    arguments.input_format,
                    None,
                )
    except (OSError, ValueError, TypeError, LookupError, ImportError) as error:
        _say("\n".join([str(error), *getattr(error, "__notes__", ())]))
        if arguments.json:
            print(json.dumps({"error": str(error)}))
        return 1
    records = sum(outcome.records for outcome in outcomes)
    kept = sum(outcome.was_kept for outcome in outcomes)
    if arguments.json:
        files = [{"path": o.path, "records": o.records, "kept": o.was_kept} for o in outcomes]
        print(json.dumps({"files": files, "records": records, "verified": arguments.verify}))
    else:
        remarks = f", {kept} of them kept from before" * bool(kept) + ", verified" * policy.verify
        total = f"{survey.counted(records, 'record')} in {survey.counted(len(outcomes), 'shard')}"
        print(f"{arguments.output}: {total}{remarks}")
    return 0


def _write(pipeline: Any, encoding: Any, arguments: argparse.Namespace) -> list[Any]:
    """The files take the name of the pipeline file or snapshot."""
    from headrace._convert import datasets, jobs

    if arguments.verify or arguments.input_format:
        raise ValueError("--verify and --input-format are not for a pipeline file or a snapshot")
    stem = os.path.splitext(os.path.basename(arguments.inputs[0].rstrip("/")))[0]
    shards = "" if arguments.shards is None else f"@{arguments.shards}"
    name = f"{stem}.{encoding.format}{encoding.ending}{shards}"
    path = _storage.as_path(os.path.join(arguments.output, name))
    try:
        paths = datasets.write(
            pipeline, path, encoding.format, arguments.options, arguments.overwrite
        )
    except FileExistsError as error:
        raise FileExistsError(f"{error.filename} exists; --overwrite replaces it") from error
    return [jobs.Outcome(each, _count(each, encoding), was_kept=False) for each in paths]


def _count(path: str, encoding: Any) -> int:
    if encoding.format == "tfrecord":
        return survey.scan_tfrecord(Input(path, Format.TFRECORD, None))[0]
    return len(encoding.read(path))


def _say(message: str) -> None:
    print(f"headrace convert: {message}", file=sys.stderr)
