"""Checks on the states of the iterators that are written in Python."""

import contextlib
import reprlib
from collections.abc import Collection, Iterator, Mapping
from numbers import Integral
from typing import Any


def expect_keys(state: Any, stage: str, *keys: str, optional: Collection[str] = ()) -> None:
    if not isinstance(state, Mapping) or state.keys() - optional != set(keys):
        raise ValueError(
            f"the state is not of this pipeline: {stage} expects a dict with the keys "
            f"{', '.join(map(repr, keys))}, not {reprlib.repr(state)}"
        )


def count_in(state: Mapping[str, Any], key: str) -> int:
    value = state[key]
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 0:
        raise ValueError(f"the state's {key!r} must be a count, not {value!r}")
    return int(value)


@contextlib.contextmanager
def undoing_on_error(iterator: Any) -> Iterator[None]:
    """Puts an iterator back where it was, should the block raise."""
    before = iterator.get_state()
    try:
        yield
    except Exception:
        iterator.set_state(before)
        raise
