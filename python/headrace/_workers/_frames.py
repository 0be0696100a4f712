"""A message as one run of bytes: its pickle, then its buffers, each aligned."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace import _native

_ALIGNMENT = 64

# A buffer this large is lent in place, unless it would pin many times its own size.
_SMALLEST_LENT = 512 << 10
_MOST_SHARERS = 8


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def parts_of(message: Any, buffers: Sequence[Any]) -> list[Any]:
    """`buffers` are flat runs of bytes."""
    return [pickle.dumps((message, [len(buffer) for buffer in buffers]), 5), *buffers]


class Frame(NamedTuple):
    head_size: int
    body: np.ndarray

    def unpack(self) -> tuple[Any, list[Any]]:
        view = self.body.data
        message, sizes = pickle.loads(view[: self.head_size])
        smallest_lent = max(_SMALLEST_LENT, len(view) // _MOST_SHARERS)
        buffers = []
        start = aligned(self.head_size)
        for length in sizes:
            part = slice(start, start + length)
            is_lent = length >= smallest_lent
            buffers.append(self.body[part] if is_lent else _native.aligned_copy(view[part]))
            start += aligned(length)
        return message, buffers
