"""Carries an exception out of a worker, with its type, frames, notes and causes."""

from __future__ import annotations

import contextlib
import pickle
import traceback
import types
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

from headrace._errors import add_note, unskippable
from headrace._workers._pickling import Packer

_MOST_CAUSES = 16

service_worker: str | None = None  # The one that this process belongs to.


class _Packed(NamedTuple):
    pickled: bytes | None
    description: str
    notes: list[str]
    frames: list[tuple[str, int, str]]
    cause: _Packed | None
    is_explicit_cause: bool
    is_unskippable: bool


def pack_error(error: BaseException) -> bytes:
    if service_worker is not None and isinstance(error, ImportError | FileNotFoundError):
        add_note(
            error,
            f"Raised on the service's worker {service_worker}. Every worker needs the pipeline's "
            "modules, and its files under the same paths.",
        )
    return pickle.dumps(_pack(error, _MOST_CAUSES))


def unpack_error(packed: bytes) -> BaseException:
    return _unpack(pickle.loads(packed))


def _pack(error: BaseException, causes: int) -> _Packed:
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return _Packed(
        _pickle_somehow(error),
        f"{type(error).__qualname__}: {_text_of(error)}",
        [str(note) for note in getattr(error, "__notes__", ())],
        [
            (frame.f_code.co_filename, line or 1, frame.f_code.co_name)
            for frame, line in traceback.walk_tb(error.__traceback__)
        ],
        _pack(cause, causes - 1) if cause is not None and causes > 0 else None,
        error.__cause__ is not None,
        vars(error).get("_is_unskippable", False),
    )


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<no message>"


def _pickle_somehow(error: BaseException) -> bytes | None:
    # Pickle and deepcopy call the class with `args`, but its `__init__` may take something else.
    with contextlib.suppress(Exception):
        copy = deepcopy(error)
        if type(copy) is type(error) and str(copy) == str(error):
            return Packer().pack(error)
    with contextlib.suppress(Exception):
        arguments = tuple(map(_itself_or_repr, error.args))
        attributes = {name: _itself_or_repr(value) for name, value in vars(error).items()}
        if isinstance(error, OSError):
            found = {name: getattr(error, name) for name in ("errno", "strerror", "filename")}
            attributes |= {name: value for name, value in found.items() if value is not None}
        return Packer().pack(_Parts(type(error), arguments, attributes))
    return None


def _itself_or_repr(value: Any) -> Any:
    try:
        Packer().pack(value)
    except Exception:
        return repr(value)
    return value


class _Parts(NamedTuple):
    kind: type[BaseException]
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]

    def assemble(self) -> BaseException:
        error = self.kind.__new__(self.kind, *self.arguments)
        for name, value in {"args": self.arguments, **self.attributes}.items():
            object.__setattr__(error, name, value)  # A frozen dataclass would refuse.
        return error


def _unpack(packed: _Packed) -> BaseException:
    try:
        found = pickle.loads(packed.pickled or b"")
        error: BaseException = found.assemble() if isinstance(found, _Parts) else found
    except Exception:
        text = f"A worker raised an exception that cannot be pickled: {packed.description}"
        error = unskippable(RuntimeError(text))
    for note in packed.notes:
        add_note(error, note)
    if packed.is_unskippable:
        unskippable(error)
    if packed.cause is not None:
        link = "__cause__" if packed.is_explicit_cause else "__context__"
        object.__setattr__(error, link, _unpack(packed.cause))
    return error.with_traceback(_traceback_of(packed.frames))


def _in_worker() -> Iterator[None]:
    yield


def _traceback_of(frames: list[tuple[str, int, str]]) -> types.TracebackType | None:
    """A generator that never runs has a frame, and one that refers to no caller's."""
    inner = None
    for file, line, name in reversed(frames):
        code = _in_worker.__code__.replace(co_filename=file, co_name=name, co_firstlineno=line)
        inner = types.TracebackType(inner, types.FunctionType(code, {})().gi_frame, -1, line)
    return inner
