"""The exceptions that are not built in.

array_record raises RuntimeError for every fault of a file, so ours are that as well.
"""

import functools
import os
from typing import Any


class DataError(ValueError, RuntimeError):
    """Damaged or unreadable data.

    Attributes:
        path: The file, if the data came from one.
        record: The record's number within the file, if the fault lies in one record.
    """

    __module__ = "headrace"

    def __init__(self, message: str, path: str | None = None, record: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.record = record


class RecordIndexError(IndexError, ValueError):
    """A sequence raises the first of these, and array_record the second."""


class Stalled(TimeoutError):
    """A wait was given up."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        interrupting(self)


@functools.cache
def _also_runtime_error(base: type) -> type[OSError]:
    def reduce(error: OSError) -> tuple[Any, ...]:
        return file_error, (error.errno, error.filename, error.strerror), vars(error)

    members = {"__module__": base.__module__, "__reduce__": reduce}
    return type(base.__name__, (base, RuntimeError), members)


def file_error(code: int, path: str, cause: str | None = None) -> OSError:
    """The OSError for an errno."""
    base: type = type(OSError(code, ""))
    return _also_runtime_error(base)(code, cause or os.strerror(code), path)


def add_note(error: BaseException, note: str) -> None:
    notes = vars(error).setdefault("__notes__", [])  # A frozen dataclass refuses add_note().
    if isinstance(notes, list) and note not in notes:
        notes.append(note)


def interrupting(error: BaseException) -> BaseException:
    """Marks an error that is no element's. Like Ctrl-C, it uses none up."""
    vars(error)["_is_interruption"] = True
    return error


def unskippable(error: BaseException, note: str | None = None) -> BaseException:
    """Marks a fault of the worker processes' own, which `skip_errors` must not hide."""
    vars(error)["_is_unskippable"] = True
    if note is not None:
        add_note(error, note)
    return error
