"""A stream that runs whole in one worker: that worker's half."""

from __future__ import annotations

import collections
import contextlib
import pickle
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace import _context, _lowering, _native
from headrace._dataset import IterDataset
from headrace._slicing import LaneIterDataset
from headrace._workers._failures import pack_error, unpack_error
from headrace._workers._outbox import BLOCK_BYTES, Outbox
from headrace._workers._pickling import Packer
from headrace._workers._protocol import Settings
from headrace._workers._stats import Reporter

_BLOCK_SECONDS = 0.008
_MOST_BLOCK_ELEMENTS = 512
_REPORT_SECONDS = 0.1

# How long a worker stays careful: whichever is reached first.
_CAREFUL_SECONDS = 1.0
_CAREFUL_ELEMENTS = 1000


class Seek(NamedTuple):
    """Goes to a state, or without one to the beginning. The reply has the state at the beginning.

    A worker that `is_careful` reads nothing ahead and sends each element at once, for a while. If
    it dies too, the next element is to blame.
    """

    state: bytes | None
    is_careful: bool


class Pull(NamedTuple):
    """Makes a block. Unless it `is_urgent`, it only tops up the client's queue."""

    most_bytes: int
    is_urgent: bool


class _NoState(NamedTuple):
    failure: bytes


def unpack_state(packed: bytes) -> Any:
    """An iterator that has no state to give is at fault only when one is needed."""
    state = pickle.loads(packed)
    if isinstance(state, _NoState):
        raise unpack_error(state.failure)
    return state


_CHANGED_BY_GRAIN = {dict, collections.OrderedDict, list, tuple, np.ndarray}
_PLAIN_LEAVES = {int, float, bool, str, bytes}


def _as_grain_delivers(node: Any) -> Any:
    """Grain's workers rebuild each element, which sorts its dicts and parts its arrays."""
    kind = type(node)
    if kind is np.ndarray:
        return node.view()  # Pickle would keep an array that is under two keys as one.
    if kind in _PLAIN_LEAVES:
        return node
    if kind is dict:
        try:
            keys = sorted(node)
        except TypeError:
            keys = node
        return {key: _as_grain_delivers(node[key]) for key in keys}
    if kind is collections.OrderedDict:
        return kind((key, _as_grain_delivers(value)) for key, value in node.items())
    if kind in (list, tuple):
        is_flat = _CHANGED_BY_GRAIN.isdisjoint(map(type, node))
        return node if is_flat else kind(map(_as_grain_delivers, node))
    if isinstance(node, tuple) and hasattr(node, "_make"):
        return node._make(map(_as_grain_delivers, node))
    return node


class StreamRunner:
    """With a `sequential_slice` that is not None, it runs one lane of `mp_prefetch`."""

    sends_partial_replies = True

    def __init__(
        self, dataset: IterDataset[Any], settings: Settings, sequential_slice: bool | None
    ) -> None:
        self._is_lane = sequential_slice is not None
        if sequential_slice is not None:
            lane = settings.context.mp_context
            dataset = LaneIterDataset(dataset, lane, sequential_slice, is_owned=True)
        self._dataset = dataset
        self._settings = settings
        self._packer = Packer()
        self._iterator: Any = None
        self._first_state = b""
        self._has_ended = True
        self._is_careful = False
        self._care_given = 0.0  # It is over at 1.
        self._last_report = 0.0
        self._reporter = Reporter()

    def run(self, request: Seek | Pull, outbox: Outbox) -> None:
        if isinstance(request, Seek):
            self._has_ended = True  # Until it has succeeded.
            self._seek(request)
            self._has_ended = False
            outbox.reply.state = self._first_state
            outbox.reply.can_seek = not isinstance(pickle.loads(self._first_state), _NoState)
        elif not self._has_ended:
            if self._is_careful and self._care_given >= 1:
                state = self._state()
                if not isinstance(pickle.loads(state), _NoState):
                    self._seek(Seek(state, is_careful=False))
            most_bytes = min(request.most_bytes, BLOCK_BYTES)
            with self._surroundings():
                _native.with_urgency(request.is_urgent, lambda: self._pull(outbox, most_bytes))
            self._report(outbox)

    def close(self) -> None:
        iterator, self._iterator = self._iterator, None
        if hasattr(iterator, "close"):
            iterator.close()

    @contextlib.contextmanager
    def _surroundings(self) -> Iterator[None]:
        _lowering.FIXED_BLOCK_SLOTS = 1 if self._is_careful else self._settings.fixed_block_slots
        _lowering.READS_AHEAD = not self._is_careful
        try:
            yield
        finally:
            _lowering.READS_AHEAD = True

    def _seek(self, request: Seek) -> None:
        if request.state is None or request.is_careful != self._is_careful:
            self.close()
        self._is_careful, self._care_given = request.is_careful, 0.0
        with self._surroundings():
            if self._iterator is None:
                with _context.within(self._settings.context):
                    self._iterator = iter(self._dataset)
                self._first_state, self._reporter = self._state(), Reporter()
            if request.state is not None:
                self._iterator.set_state(unpack_state(request.state))

    def _state(self) -> bytes:
        try:
            return self._packer.pack(self._iterator.get_state())
        except Exception as error:
            return self._packer.pack(_NoState(pack_error(error)))

    def _pull(self, outbox: Outbox, most_bytes: int) -> None:
        deadline = outbox.began + _BLOCK_SECONDS
        for _ in range(self._settings.fixed_block_slots or _MOST_BLOCK_ELEMENTS):
            try:
                element = next(self._iterator)
            except StopIteration:
                self._has_ended = outbox.reply.has_ended = True
                outbox.reply.state = self._state()
                return
            except BaseException as error:
                outbox.add_error(error, self._state())
            else:
                element = _as_grain_delivers(element) if self._is_lane else element
                outbox.add(element, self._state(), most_bytes)
            if self._is_careful:
                outbox.send_so_far()
                self._care_given += 1 / _CAREFUL_ELEMENTS
            if outbox.size >= most_bytes or time.perf_counter() > deadline:
                break
        self._care_given += (time.perf_counter() - outbox.began) / _CAREFUL_SECONDS

    def _report(self, outbox: Outbox) -> None:
        is_due = self._has_ended or outbox.began - self._last_report > _REPORT_SECONDS
        if is_due and hasattr(self._iterator, "stats"):
            stages = self._iterator.stats().stages
            self._reporter.report(stages, len(stages), outbox.reply)
            self._last_report = outbox.began
