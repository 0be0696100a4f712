"""Works out the state some elements further on without making them, where the stages allow."""

from __future__ import annotations

import bisect
import copy
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace import _map_datasets as maps
from headrace import _native, _streams
from headrace._built_in import Stepping
from headrace._context import Lane
from headrace._dataset import MapDataset
from headrace._iter_datasets import BatchIterDataset, PrefetchIterDataset
from headrace._iterator import DatasetIterator, EngineIterator
from headrace._lanes import LanesIterDataset
from headrace._lowering import ancestry
from headrace._next_index import SEATS, counter_of, is_transparent
from headrace._slicing import LaneIterDataset

State = dict[str, Any]

# Gives the state after a positive number of further elements, or raises `_MustRead`.
Mover = Callable[[State, int], State]

# A jump restarts the reading ahead, so where only shorter ones are to be had, reading is quicker.
_WORTHWHILE_JUMP = 32


class _MustRead(Exception):
    """Something on the way ends, or decides by the elements themselves."""


def _require(condition: Any) -> None:
    if not condition:
        raise _MustRead


def _unmovable(state: State, count: int) -> State:
    raise _MustRead


def _may_drop(ds: Any) -> bool:
    """Whether a position may hold None, as any that passes through the user's code may."""
    return any(
        not node._is_built_in()
        or getattr(node, "_drops_elements", False)
        or (_has_none(node) if isinstance(node, maps.SourceMapDataset) else node._runs_user_code())
        for node in ancestry(ds)
    )


def _has_none(ds: maps.SourceMapDataset[Any]) -> bool:
    source = ds._source
    if isinstance(source, MapDataset):
        return _may_drop(source)
    if type(source) in (list, tuple) or (type(source) is np.ndarray and source.dtype == object):
        return any(map(operator.is_, source, itertools.repeat(None)))
    return ds._runs_user_code()


def _mover(ds: Any) -> Mover:
    if not hasattr(ds, "_overrides_iter") or ds._overrides_iter():
        return _unmovable
    if isinstance(ds, MapDataset):
        ds = ds.to_iter_dataset()
    if is_transparent(ds) or isinstance(ds, LaneIterDataset):
        return _mover(ds._parent)
    match ds:
        case PrefetchIterDataset() if ds._allow_nones or not _may_drop(ds._parent):
            return functools.partial(_move_index, len(ds._parent))
        case BatchIterDataset():
            parent = _mover(ds._parent)
            return lambda state, count: parent(state, count * ds._size)
        case Stepping() | _streams.LimitIterDataset() if counter_of(ds) is not None:
            return functools.partial(_move_counter, ds, _mover(ds._parent))
        case _streams.RepeatIterDataset():
            return functools.partial(_move_in_epoch, _mover(ds._parent))
        case _streams.WindowShuffleIterDataset():
            return functools.partial(_move_windows, ds._window_size, _mover(ds._parent))
        case _streams.MixedIterDataset():
            return functools.partial(_move_mixture, ds, list(map(_mover, ds._parents)))
        case _streams.ThreadLanesIterDataset() if all(n._is_built_in() for n in ancestry(ds)):
            lanes = [Lane(index, ds._lanes) for index in ds._share]
            return _turns([LaneIterDataset(ds._parent, lane, ds._sequential) for lane in lanes])
        case _streams.InterleaveIterDataset(_datasets=list() | tuple()):
            return _turns(ds._datasets)
        case LanesIterDataset():
            movers = dict(zip(ds._numbers, map(_mover, ds._parents), strict=True))
            return functools.partial(_move_lanes, movers, ds._numbers.step)
    return _unmovable


def _move_index(length: int, state: State, count: int) -> State:
    _require(state["next_index"] + count <= length)
    return {"next_index": state["next_index"] + count}


def _move_counter(ds: Any, parent: Mover, state: State, count: int) -> State:
    key = str(counter_of(ds))
    _require(not isinstance(ds, _streams.LimitIterDataset) or state[key] + count <= ds._count)
    return {"parent": parent(state["parent"], count), key: state[key] + count}


def _move_in_epoch(parent: Mover, state: State, count: int) -> State:
    return {**state, "parent": parent(state["parent"], count)}


def _move_windows(size: int, parent: Mover, state: State, count: int) -> State:
    _require("reverse" in state)  # Grain 0.2.18 counts windows otherwise.
    start = state["parent_window_start_state"]
    windows, place = divmod(state["pos_in_window"] + count, size)
    if place > 0:
        parent(start, (windows + 1) * size)  # The last window may be too short.
    return {
        **state,
        "parent_window_start_state": parent(start, windows * size) if windows else start,
        "window_index": state["window_index"] + windows,
        "pos_in_window": place,
    }


def _move_mixture(
    ds: _streams.MixedIterDataset[Any], parents: list[Mover], state: State, count: int
) -> State:
    end = state["index"] + count
    _require(not state["stop"] and "former" not in state and end <= maps.INFINITE)
    keys: Any = range(len(parents)) if ds._names is None else list(map(str, ds._names))
    # A worker hands back the state that it was last given, which may be of other datasets.
    _require(ds._names is None or state["parents"].keys() == set(keys))
    places = copy.copy(state["parents"])
    draws = _native.mixture_draws(ds._phases, state["index"], end)
    for key, parent, drawn in zip(keys, parents, draws, strict=True):
        if drawn > 0:
            places[key] = parent(places[key], drawn)
    return {**state, "parents": places, "index": end}


def _dealt(count: int, takers: list[int]) -> Iterator[tuple[int, int]]:
    """Those that get any of `count` elements in turn, each with how many."""
    _require(takers and count <= maps.INFINITE)
    return (
        (taker, len(range(turn, count, len(takers)))) for turn, taker in enumerate(takers[:count])
    )


def _move_lanes(movers: dict[int, Mover], hosts: int, state: State, count: int) -> State:
    lanes = dict(state["lanes"])
    _require(lanes.keys() == set(map(str, movers)))
    taken = {n: lanes[str(n)]["taken"] for n in movers if not lanes[str(n)]["ended"]}
    # They take plain turns as long as those that are a step ahead come first.
    steps = list(taken.values())
    _require(steps and steps == sorted(steps, reverse=True) and steps[0] - steps[-1] <= 1)
    for number, share in _dealt(count, sorted(taken, key=taken.__getitem__)):
        lane = lanes[str(number)]
        moved = movers[number](lane["state"], share)
        lanes[str(number)] = {**lane, "taken": lane["taken"] + share, "state": moved}
    return {**state, "position": state["position"] + count * hosts, "lanes": lanes}


def _turns(datasets: Any) -> Mover:
    """For an interleave, until one of its open datasets ends."""
    mover_of = functools.cache(lambda index: _mover(datasets[index]))

    def move(state: State, count: int) -> State:
        places, first = list(state[SEATS]), state["next_index_in_cycle"]
        order = [*range(first, len(places)), *range(first)]
        seats = [seat for seat in order if not state["exhausted"][seat]]
        is_refilled = seats != order and state["next_index_in_datasets"] < len(datasets)
        _require(not is_refilled and all(places[seat] for seat in seats))
        for seat, share in _dealt(count, seats):
            places[seat] = mover_of(state["iterators_in_use_indices"][seat])(places[seat], share)
        last = seats[(count - 1) % len(seats)]
        return {**state, SEATS: places, "next_index_in_cycle": (last + 1) % len(places)}

    return move


def _jump(iterator: DatasetIterator[Any], move: Mover, most: int) -> int:
    """Goes as far as it can without reading, and returns how far that is."""
    state = iterator.get_state()

    def is_too_far(count: int) -> bool:
        try:
            move(state, count)
        except _MustRead:
            return True
        return False

    if is_too_far(1):
        return 0
    if is_too_far(most):
        most = bisect.bisect_left(range(1, most), True, key=is_too_far)
    iterator.set_state(move(state, most))
    return most


def _read_past(iterator: Iterator[Any], count: int) -> int:
    return sum(1 for _ in itertools.islice(iterator, count))


def skip(iterator: DatasetIterator[Any], count: int) -> int:
    move = _mover(iterator._lowering.dataset) if type(iterator) is EngineIterator else _unmovable
    if move is _unmovable:
        return _read_past(iterator, count)
    left, stretch = count, 1
    while left > 0:
        jumped = _jump(iterator, move, left)
        # Reading gets past the end of an epoch, a lane or the data.
        stretch = 1 if jumped >= _WORTHWHILE_JUMP else 2 * stretch
        wanted = min(stretch, left - jumped)
        read = _read_past(iterator, wanted)
        left -= jumped + read
        if read < wanted:
            break
    return count - left
