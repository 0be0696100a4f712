"""The `headrace` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from headrace import __version__, _alias
from headrace._cli import compare, convert, doctor, head, inspect, service, status, verify

_COMMANDS = [
    (
        "compare",
        compare.add_arguments,
        "check that a pipeline gives the same stream under Grain and Headrace",
    ),
    (
        "convert",
        convert.add_arguments,
        "convert files or a TFDS folder to ArrayRecord, or back to TFRecord",
    ),
    (
        "inspect",
        inspect.add_arguments,
        "show the format, size and features of files or dataset folders",
    ),
    ("doctor", doctor.add_arguments, "find a pipeline's bottleneck, and what to do about it"),
    ("head", head.add_arguments, "show the first records"),
    ("verify", verify.add_arguments, "read every record, and exit with 1 if any is damaged"),
    (
        "dispatcher",
        service.add_dispatcher,
        "run the data service's dispatcher, which tells jobs where the workers are",
    ),
    ("worker", service.add_worker, "run a worker of the data service"),
    ("status", status.add_arguments, "show the data service's workers, jobs and rates"),
]


def _run(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        arguments.parser.error("name a command, as in: headrace run python train.py")
    for inherited in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(inherited, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | {"PYTHONPATH": _alias.search_path(True)})
    except OSError as error:
        hint = "; a script needs `headrace run python ...`" * command[0].endswith(".py")
        print(f"headrace run: {command[0]}: {error.strerror}{hint}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("headrace", description="Grain's API on a C++ engine.")
    parser.add_argument("--version", action="version", version=f"headrace {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "run a command in which `grain` and `array_record` are Headrace"
    run = commands.add_parser("run", help=summary, description=summary)
    run.add_argument("command", nargs=argparse.REMAINDER, help="the command and its arguments")
    run.set_defaults(action=_run, parser=run)

    for name, add_arguments, summary in _COMMANDS:
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser()
    if not (sys.argv[1:] if argv is None else argv):
        parser.exit(2, parser.format_help())
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.action(arguments))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
