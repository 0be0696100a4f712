"""Takes a worker's replies apart, on the consumer's thread."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

from headrace._errors import unskippable
from headrace._workers._failures import unpack_error
from headrace._workers._protocol import Reply

# Whether it is an error; its pickle; the buffers of that; the state after it.
Slot = tuple[bool, bytes, Sequence[Any], Any]


def slots_of(reply: Reply) -> Iterator[Slot]:
    start = 0
    for is_error, data, count, state in reply.items:
        yield is_error, data, reply.buffers[start : start + count], state
        start += count


def open_slot(slot: Slot) -> Any:
    """Returns the element or raises the error."""
    is_error, data, buffers, _ = slot
    if is_error:
        raise unpack_error(data)
    try:
        return pickle.loads(data, buffers=buffers)
    except Exception as error:
        unskippable(error, "An element that a worker process made could not be unpickled.")
        raise
