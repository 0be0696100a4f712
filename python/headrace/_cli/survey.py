"""What `inspect`, `head` and `verify` share."""

import argparse
import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from headrace import _native, _storage, ops
from headrace._errors import DataError
from headrace.sources._detect import Format, Input, is_snapshot
from headrace.sources._tfds import readable_format
from headrace.sources._tfds_folder import TfdsFolder

Report = dict[str, Any]


def add_command(
    parser: argparse.ArgumentParser,
    examine: Callable[[argparse.Namespace], Report],
    render: Callable[[Report], Iterable[str]],
) -> None:
    """Exits with 1 for damaged data, and with 2 for an input that it cannot get at."""
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="a file, pattern, folder or URL")
    parser.add_argument(
        "--format", type=Format, choices=list(Format), help="by default, known by the content"
    )
    parser.add_argument("--split", help="of a TFDS folder, such as 'train[:10%%]'; by default all")
    parser.add_argument("--json", action="store_true", help="print one JSON object")

    def run(arguments: argparse.Namespace) -> int:
        try:
            with _ended_by_ctrl_c():
                report = examine(arguments)
        except (OSError, ValueError, TypeError, KeyError, ImportError) as error:
            print(printable(f"{parser.prog}: {message_of(error)}"), file=sys.stderr)
            if arguments.json:
                print_lines([json.dumps({"error": message_of(error)})])
            return 1 if isinstance(error, DataError) else 2
        print_lines([json.dumps(report)] if arguments.json else map(printable, render(report)))
        return 1 if report.get("damage") else 0

    parser.set_defaults(action=run)


@contextlib.contextmanager
def _ended_by_ctrl_c() -> Iterator[None]:
    """These commands have nothing to clean up, and must not wait for a thread's huge file."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def print_lines(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        for line in lines:
            print(line.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def printable(line: str) -> str:
    """With escapes for the characters that a terminal would obey."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def message_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        message = f"{error.strerror}: {error.filename}"
    else:
        message = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    return ". ".join([message, *getattr(error, "__notes__", ())])


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.0f} {unit}" if unit == "B" or size >= 100 else f"{size:.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def columns(rows: Sequence[Sequence[str]], indent: str = "  ") -> Iterator[str]:
    """Rows of equal length, aligned."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    for row in cells:
        yield (indent + "  ".join(map(str.ljust, row, widths))).rstrip()


def data_inputs(inputs: Sequence[str]) -> list[str]:
    """A snapshot stands for its shards. One that is not whole is a DataError."""
    from headrace._snapshot.dataset import shard_paths

    files = (shard_paths(each) if is_snapshot(each) else [each] for each in inputs)
    return [file for some in files for file in some]


def refuse_split(each: Input, split: str | None) -> None:
    if split is not None and each.format is not Format.TFDS:
        raise ValueError(f"--split is for a TFDS folder, and {each.path} is {each.format}")


def is_whole_tfrecord(each: Input) -> bool:
    """Such a file can be read in order, with no index and no inflated copy."""
    return each.format is Format.TFRECORD and each.skip == 0 and each.take is None


def scan_tfrecord(each: Input, first: int | None = None) -> tuple[int, list[bytes]]:
    """Checks and counts every record; or, given `first`, only so many, which it returns."""
    located = _storage.name_and_location(each.path)
    count, _, records = _native.scan_tfrecord(*located, first or 0, first)
    return count, records


def first_elements(each: Input, count: int) -> list[Any]:
    if is_whole_tfrecord(each):
        return scan_tfrecord(each, count)[1]
    source = each.open()
    return list(source.__getitems__(range(min(count, len(source)))))


def shard_format(folder: TfdsFolder) -> Format:
    return Format(readable_format(folder))


def as_example(element: Any) -> Any:
    """A serialized Example as a dict, and anything else as it is."""
    if isinstance(element, bytes):
        with contextlib.suppress(DataError):
            return ops.ParseExample()(element) or element
    return element


def image_format(content: bytes) -> str | None:
    marks = {"JPEG": (b"\xff\xd8\xff", 0), "PNG": (b"\x89PNG\r\n", 0), "WebP": (b"WEBPVP8", 8)}
    return next((name for name, mark in marks.items() if content.startswith(*mark)), None)
