"""`headrace doctor`: what limits a pipeline."""

import argparse
import contextlib
import json
import math
import os
import pathlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from headrace._cli import targets
from headrace._cli.survey import message_of, print_lines, printable
from headrace._doctor import doctor

_TRACED_SHARE = 0.2


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 1e-9 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")


def _output(text: str) -> pathlib.Path:
    """Refused now, rather than after the examination."""
    path = pathlib.Path(text).absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file's name in an existing folder")
    return path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="FILE[:NAME]", help="a pipeline file, or a Python file and a name in it")
    add("--step-time", type=_seconds, metavar="SECONDS", help="the trainer's time for one element")
    add("--seconds", type=_seconds, default=10.0, help="how long to take at most; 10 by default")
    add("--storage", action="store_true", help="compare the places where the data could be stored")
    add("--json", action="store_true", help="print one JSON object")
    add("--html", type=_output, metavar="PATH", help="write a page with charts")
    add("--trace", type=_output, metavar="PATH", help="write the trace of a run, for Perfetto")
    targets.add_arguments(parser)
    parser.set_defaults(action=_run)


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """What the pipeline prints, in worker processes too, must not get into the JSON."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def _examine(arguments: argparse.Namespace) -> Any:
    ds = targets.dataset_at(arguments.target, arguments)
    seconds = arguments.seconds
    report = doctor(ds, step_time=arguments.step_time, seconds=seconds, storage=arguments.storage)
    if arguments.html:
        arguments.html.write_text(report.to_html(), "utf-8", "backslashreplace")
    if arguments.trace:
        from headrace._doctor.examination import write_trace

        write_trace(ds, arguments.trace, _TRACED_SHARE * seconds, seconds)
    return report


def _run(arguments: argparse.Namespace) -> int:
    try:
        with _printing_to_stderr():
            report = _examine(arguments)
    except Exception as error:
        file = os.path.realpath(arguments.target.rpartition(":")[0] or arguments.target)
        frames = traceback.extract_tb(error.__traceback__)
        is_users = hasattr(error, "__notes__") or any(frame.filename == file for frame in frames)
        if targets.is_pipeline_file(arguments.target) and not arguments.allow:
            is_users = False  # Its notes give the line, and it runs no code.
        if is_users or not isinstance(error, OSError | ValueError | ImportError):
            traceback.print_exception(error)
        print(printable(f"headrace doctor: {message_of(error)}"), file=sys.stderr)
        if arguments.json:
            print_lines([json.dumps({"error": message_of(error)})])
        return 2
    print_lines([json.dumps(report.to_json())] if arguments.json else str(report).splitlines())
    return 0
