"""What a pipeline tells the iterators within it."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any

from headrace import _native
from headrace._options import DatasetOptions


@dataclasses.dataclass(frozen=True)
class Lane:
    """One of the streams that `mp_prefetch` merges. The names are those of Grain's context."""

    process_index: int = 0
    process_count: int = 1


@dataclasses.dataclass(frozen=True)
class Context:
    mp_context: Lane = dataclasses.field(default_factory=Lane)
    dataset_options: DatasetOptions = dataclasses.field(default_factory=DatasetOptions)
    resources: _native.Resources | None = None
    survives_errors: bool = False  # A `skip_errors` follows.


_OUTERMOST = Context()
_current: contextvars.ContextVar[Context] = contextvars.ContextVar("headrace_context")


def current() -> Context:
    return _current.get(_OUTERMOST)


@contextlib.contextmanager
def within(context: Context) -> Iterator[None]:
    """For the time that a user's `__iter__` runs, and makes iterators of its parents."""
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)


class NoRecorder:
    """Grain's `_stats`, which subclasses written for it report to. The engine measures instead."""

    def record_self_time(self, *args: Any, **kwargs: Any) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def record_output_spec(self, element: Any) -> Any:
        return element

    record_output_spec_for_batch = record_bytes_produced = record_bytes_consumed = (
        record_output_spec
    )
