"""Restores a mixture under other weights, without losing what later stages held back.

A packer, a window or a bucket reads its elements again on a restore, so the mixture has to give
those under the saved weights. Its state is told to keep them until some position, which is found
by trial: in a trial the mixture fails there, and so does a restore that needs more.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import reprlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headrace import _states, _streams
from headrace._built_in import Stepping
from headrace._dataset import IterDataset, MapDataset
from headrace._iter_datasets import BatchIterDataset
from headrace._iterator import EngineIterator
from headrace._next_index import is_transparent

State = dict[str, Any]
Shares = dict[str, int]  # Of the sources that are drawn from.
Schedule = dict[int, Shares]  # By the position from which they hold.
Path = tuple[Any, ...]  # Of keys and indices, into a state.

_TRIAL_FAILURE = "the trial of a mixture's former weights"  # As the engine words it.
_LEAST_MARGIN = 16
_MOST_TRIAL_ELEMENTS = 4096

_HOLDING_NOTHING = (
    EngineIterator,
    Stepping,
    BatchIterDataset,
    _streams.InterleaveIterDataset,
    _streams.LimitIterDataset,
    _streams.MixedIterDataset,
    _streams.RepeatIterDataset,
    _streams.SkipErrorsIterDataset,
    _streams.ThreadLanesIterDataset,
)


@dataclasses.dataclass(frozen=True)
class Place:
    """A stream, and what stands between it and the consumer."""

    node: Any
    is_held: bool = False  # A stage that may hold elements back.
    is_lazy: bool = False  # One that may read them again only at the next element.
    is_repeated: bool = False  # A repeat, before such a stage.
    survives_errors: bool = False


def places_from(start: Place) -> Iterator[Place]:
    """The streams upstream, at each of their uses. Lanes keep their own weights, so are leaves."""
    pending = [start]
    while pending:
        yield (place := pending.pop())
        node, inputs = place.node, getattr(place.node, "_parents", ())
        if hasattr(node, "_mixtures_by_lane"):
            continue
        if isinstance(node, EngineIterator) and node._lowering.dataset is not None:
            inputs = [node._lowering.dataset]
        elif isinstance(node, _streams.InterleaveIterDataset):
            inputs = node._datasets if isinstance(node._datasets, list | tuple) else ()
        is_python = not isinstance(node, EngineIterator) and not (
            isinstance(node, IterDataset) and not node._overrides_iter()
        )
        holds = is_python or not (isinstance(node, _HOLDING_NOTHING) or is_transparent(node))
        after = (
            place.is_held or holds,
            place.is_lazy or is_python or isinstance(node, _streams.FlatMapIterDataset),
            place.is_repeated or (place.is_held and isinstance(node, _streams.RepeatIterDataset)),
            place.survives_errors or isinstance(node, _streams.SkipErrorsIterDataset),
        )
        pending += [Place(n, *after) for n in reversed(inputs) if not isinstance(n, MapDataset)]


def _mixtures_from(start: Place) -> list[Place]:
    return [p for p in places_from(start) if isinstance(p.node, _streams.MixedIterDataset)]


def _record_of(mixture: _streams.MixedIterDataset[Any]) -> State:
    sources = list(map(str, mixture._names or range(len(mixture._parents))))
    return {"sources": sources, "phases": [[at, list(shares)] for at, shares in mixture._phases]}


def records_of(root: Any) -> list[State]:
    """The weights of each mixture of streams, as they are stored: see docs/mixtures.md."""
    return [_record_of(place.node) for place in _mixtures_from(Place(root))]


def copy_of(state: Any) -> Any:
    """One whose dicts may be changed."""
    if isinstance(state, Mapping):
        return {key: copy_of(value) for key, value in state.items()}
    return type(state)(map(copy_of, state)) if type(state) in (list, tuple) else state


def dicts_with(keys: set[str], state: Any) -> Iterator[State]:
    """Those within a state that have these keys. It does not look into the states of lanes."""
    if isinstance(state, dict):
        if state.keys() >= keys:
            yield state
        state = [] if state.keys() >= {"lanes", "position"} else list(state.values())
    for part in state if isinstance(state, list | tuple) else ():
        yield from dicts_with(keys, part)


def _shares_at(schedule: Schedule, position: int) -> Shares:
    return schedule[max(at for at in schedule if at <= position)]


def _since(schedule: Schedule, position: int) -> Schedule:
    later = {at: shares for at, shares in schedule.items() if at > position}
    return {position: _shares_at(schedule, position)} | later


def _schedule_of(record: State) -> Schedule:
    return {
        int(at): {name: int(n) for name, n in zip(record["sources"], shares, strict=True) if n}
        for at, shares in record["phases"]
    }


@dataclasses.dataclass(frozen=True)
class Change:
    """One state of a mixture whose weights have changed."""

    state: State
    former: Schedule
    start: int  # Where the former and the present weights first differ.
    is_lazy: bool

    def put_off(self, margin: int, is_trial: bool) -> None:
        until = max(self.start, self.state["index"] + margin)
        self.state.pop("former", None)
        if is_trial or until > self.start:
            phases = [[at, shares] for at, shares in sorted(self.former.items())]
            self.state["former"] = {"version": 1, "until": until, "phases": phases}
        if is_trial:
            self.state["former"]["is_trial"] = True


def _change_of(state: State, saved: State, place: Place) -> Change | None:
    index, present = _states.count_in(state, "index"), _record_of(place.node)
    former, schedule = _since(_schedule_of(saved), index), _schedule_of(present)
    if (earlier := state.pop("former", None)) is not None:  # The last change is still put off.
        phases = _since(dict(map(tuple, earlier["phases"])), index)
        former = {at: shares for at, shares in phases.items() if at < earlier["until"]} | _since(
            former, earlier["until"]
        )
    drawn = [name for name in saved["sources"] if any(name in each for each in former.values())]
    if drawn != [name for name in present["sources"] if name in drawn] or any(
        each.keys() - drawn for each in former.values()
    ):
        warn(f"the sources {reprlib.repr(drawn)} are no longer all there, in that order")
        return None
    turns = sorted({*former, *_since(schedule, index)})
    differing = (at for at in turns if _shares_at(former, at) != _shares_at(schedule, at))
    start = next(differing, None)
    if start is None:
        return None
    if place.is_repeated:
        warn("under a repeat the old ones last only to the end of the epoch")
    return Change(state, former, start, place.is_lazy)


def _sources_in(state: State) -> set[str]:
    parents = state["parents"]
    return set(map(str, parents if isinstance(parents, dict) else range(len(parents))))


def changes_in(state: Any, saved: Any, start: Place) -> list[Change]:
    """What `put_off` has to see to. Warns of the rest; a ValueError if `saved` is malformed."""
    places = _mixtures_from(start)
    present = [_record_of(place.node) for place in places]
    if saved == present or not any(place.is_held for place in places):
        return []
    try:
        if len(saved) != len(present):
            if any(record not in present for record in saved):
                warn("the number of mixtures has changed too")
            return []
        states = list(dicts_with({"parents", "index", "stop"}, state))
        changes: list[Change] = []
        for old, new, place in zip(saved, present, places, strict=True):
            if old == new or not place.is_held:
                continue
            # A state is matched with its mixture by the names of the sources.
            names = set(old["sources"])
            own = [each for each in states if _sources_in(each) == names]
            pairs = zip(saved, present, strict=True)
            if any(set(a["sources"]) == names and (a, b) != (old, new) for a, b in pairs):
                warn("several mixtures have the same names for their sources")
                continue
            states = [each for each in states if _sources_in(each) != names]
            changes += filter(None, (_change_of(each, old, place) for each in own))
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"the saved weights of a mixture are malformed ({error!r})") from error
    return changes


def warn(obstacle: str) -> None:
    warnings.warn(
        "The pipeline is not the one that was saved: a mixture's weights have changed, and "
        f"{obstacle}. Elements that a later stage held back may be repeated or lost. To avoid "
        "that, keep the old sources and weights, and give the new weights as `changes`.",
        stacklevel=2,
    )


def _branch_to(target: State, state: Any, path: Path = (), branch: Path = ()) -> Path | None:
    """The path to the state of the nearest input of a merge that has `target` within it."""
    if state is target:
        return branch
    if not isinstance(state, dict | list | tuple):
        return None
    is_merge = not isinstance(state, dict) or path[-1:] in (("parents",), ("lanes",))
    for key, part in state.items() if isinstance(state, dict) else enumerate(state):
        found = _branch_to(target, part, (*path, key), (*path, key) if is_merge else branch)
        if found is not None:
            return found
    return None


def _text_at(path: Path, state: Any) -> str | None:
    try:
        return repr(functools.reduce(operator.getitem, path, state))
    except (LookupError, TypeError):
        return None


def _read_from_each(branches: set[Path], iterator: Any) -> None:
    """Completes a restore that stages on these branches have put off."""
    state = iterator.get_state()
    unread = {branch: _text_at(branch, state) for branch in branches}
    for _ in range(_MOST_TRIAL_ELEMENTS):
        if not unread:
            return
        try:
            next(iterator)
        except StopIteration:
            return
        except Exception as error:  # An element's own fault is raised again in its turn.
            if _TRIAL_FAILURE in str(error):
                raise
        state = iterator.get_state()
        unread = {path: text for path, text in unread.items() if _text_at(path, state) == text}
    warn("it is too rarely drawn from for the change to be tried")


def put_off(changes: Sequence[Change], state: Any, iterator: Any) -> None:
    """Edits the mixtures' states within `state`. The iterator is left anywhere."""
    lazy = [change.state for change in changes if change.is_lazy and not change.state["stop"]]
    margin, branches = 0, {_branch_to(each, state) or () for each in lazy}
    while True:
        for change in changes:
            change.put_off(margin, is_trial=True)
        try:
            iterator.set_state(state)
            _read_from_each(branches, iterator)
            break
        except OSError as error:
            if _TRIAL_FAILURE not in str(error):
                raise
        margin = max(_LEAST_MARGIN, 2 * margin)
    for change in changes:
        change.put_off(margin, is_trial=False)


def restore(iterator: Any, state: Any, saved: Any) -> None:
    """`set_state`, given the `records_of` the pipeline that the state is from."""
    changes = changes_in(edited := copy_of(state), saved, Place(iterator))
    with _states.undoing_on_error(iterator) if changes else contextlib.nullcontext():
        if changes:
            put_off(changes, edited, iterator)
        iterator.set_state(edited)
