"""`lanes`: a stream whose global batches do not depend on the number of hosts."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from headrace import _context, _native, _reweighting, _states
from headrace._built_in import BuiltInIterDataset, positive
from headrace._context import Lane
from headrace._dataset import IterDataset, MapDataset
from headrace._iterator import EngineIterator
from headrace._lowering import Demand, Lowering, ancestry
from headrace._reweighting import Place
from headrace.sharding import ShardOptions

T = TypeVar("T")

# Of `random_map`, `map_with_index` and `LimitIterDataset`, which hold no element back.
_PLAIN_COUNTERS = ("index_for_rng", "counter", "count_elements_read")


def lanes(
    make_lane: Callable[[int, int], IterDataset[T] | MapDataset[T]],
    count: int,
    shard_options: ShardOptions,
) -> IterDataset[T]:
    """One host's share of the stream that takes from `count` lanes in turn.

    Host i of n gets elements i, i + n, ... of that stream, and runs only the lanes that they come
    from. Given the list of all hosts' states, `set_state` resumes on any number of hosts.

    Args:
        make_lane: `make_lane(i, count)` gives lane i, which must not depend on the host.
        count: The number of lanes, on which the stream depends.
        shard_options: This host. The number of hosts must divide `count`.
    """
    count = positive("count", count)
    if not isinstance(shard_options, ShardOptions):
        raise TypeError(f"shard_options must be a ShardOptions, not {shard_options!r}")
    host, hosts = map(operator.index, (shard_options.shard_index, shard_options.shard_count))
    if count % hosts:
        raise ValueError(f"{count} lanes cannot be divided evenly among {hosts} hosts.")
    numbers = range(host, count, hosts)
    return LanesIterDataset([_lane(make_lane, number, count) for number in numbers], numbers)


def _lane(make_lane: Callable[[int, int], Any], number: int, count: int) -> IterDataset[Any]:
    lane = make_lane(number, count)
    if not isinstance(lane, IterDataset | MapDataset):
        raise TypeError(
            f"make_lane({number}, {count}) must return a dataset, not a {type(lane).__name__}."
        )
    return lane._in_order()


class LanesIterDataset(BuiltInIterDataset[T]):
    _hides_seeds = True  # Those within the lanes differ by host.

    def __init__(self, parents: Sequence[IterDataset[T]], numbers: range) -> None:
        super().__init__(parents)
        self._numbers = numbers
        self._mixtures_by_lane = list(map(_reweighting.records_of, parents))

    @property
    def _element_spec(self) -> Any:
        return self._parents[0]._element_spec

    def set_slice(self, sl: slice, sequential_slice: bool = False) -> None:
        raise ValueError(
            "Lanes cannot be sliced among workers, as their global batches would change. Use "
            "`distribute` in place of `mp_prefetch`, or put `mp_prefetch` inside `make_lane`."
        )

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        demand = demand.but(unit=1, history=True, lane=Lane())
        streams = [
            lowering.prefetch(lowering.stream(lane, demand), 1, is_least=True)
            for lane in self._parents
        ]
        numbers = self._numbers
        return _native.lanes(streams, self._mixtures_by_lane, numbers.start, numbers.step)


def lane_numbers(iterator: Any) -> range | None:
    """The lanes that an iterator runs, if its pipeline has any. The range stops at their count."""
    for upstream in ancestry(iterator):
        for dataset in ancestry(getattr(getattr(upstream, "_lowering", None), "dataset", None)):
            if isinstance(dataset, LanesIterDataset):
                return dataset._numbers
    return None


def restore(iterator: EngineIterator[Any], state: Any) -> None:
    """`set_state`, which for lanes takes all hosts' states too, and those of other weights."""
    # A list may also be the state of a user's iterator.
    numbers = lane_numbers(iterator) if isinstance(state, list | tuple) else None
    if numbers is not None and not isinstance(iterator.get_state(), list | tuple):
        state = share_of(state, numbers)
    upstream = _reweighting.places_from(Place(iterator))
    places = [place for place in upstream if isinstance(place.node, LanesIterDataset)]
    if any(any(place.node._mixtures_by_lane) for place in places):
        state = _reweighting.copy_of(state)
        merges = _reweighting.dicts_with({"lanes", "position"}, state)
        if held := [c for merge in merges for c in _reweigh(merge["lanes"], places, iterator)]:
            with _states.undoing_on_error(iterator):
                _reweighting.put_off(held, state, iterator)
                iterator._engine.restore(state)
            return
    iterator._engine.restore(state)


def _reweigh(
    lanes: Any, places: Sequence[Place], iterator: EngineIterator[Any]
) -> list[_reweighting.Change]:
    """Puts off the changes of weights in each lane alone, so that the hosts do not matter.

    Returns those that it cannot, as a stage after `lanes` holds elements back.
    """
    places = [p for p in places if isinstance(lanes, dict) and set(map(str, lanes)) == _keys_of(p)]
    if not places or not all(isinstance(lane, dict) for lane in lanes.values()):
        return []  # The engine says what is wrong.
    in_order = [lanes[key] for key in sorted(lanes, key=int)]
    saved = [lane.get("mixtures", []) for lane in in_order]
    if not any(saved) or any(saved == place.node._mixtures_by_lane for place in places):
        return []
    if len(places) > 1:
        _reweighting.warn("the pipeline has `lanes` more than once")
        return []
    (place,), held = places, []
    for lane, records, dataset in zip(in_order, saved, place.node._parents, strict=True):
        start = dataclasses.replace(place, node=dataset)
        changes = _reweighting.changes_in(lane.get("state"), records, start)
        lane["mixtures"] = _reweighting.records_of(dataset)
        if place.is_held:
            held += changes
        elif changes:
            with _context.within(iterator._lowering.context(Lane(), place.survives_errors)):
                probe = iter(dataset)
            with contextlib.closing(probe):
                _reweighting.put_off(changes, lane["state"], probe)
    return held


def _keys_of(place: Place) -> set[str]:
    return set(map(str, place.node._numbers))


def share_of(states: Sequence[Any], numbers: range) -> dict[str, Any]:
    """The state of the host that runs the lanes `numbers`, from the states of all former hosts."""
    hosts = [_HostState.parse(state, numbers.stop) for state in states]
    by_number = _each_lane_once(hosts, numbers.stop)
    furthest = _furthest(hosts)
    state = {**furthest.merge, "lanes": {str(n): by_number[str(n)] for n in numbers}}
    for key, count in reversed(furthest.counters):
        state = {"parent": state, key: count}
    return state


@dataclasses.dataclass(frozen=True)
class _HostState:
    counters: list[tuple[str, int]]  # Of the stages after `lanes`, from the last to the first.
    merge: Mapping[str, Any]  # The state of `lanes` itself.

    @classmethod
    def parse(cls, state: Any, count: int) -> _HostState:
        counters = []
        while key := _counter_of(state):
            counters.append((key, _states.count_in(state, key)))
            state = state["parent"]
        if not isinstance(state, Mapping) or "lanes" not in state:
            raise ValueError(
                f"{reprlib.repr(state)} is not a state of lanes. If it is that of a later stage "
                "which holds elements back, such as a packer or a window shuffle, only its own "
                "host can resume from it; move that stage into `make_lane`."
            )
        if state.get("version") != 1:
            raise ValueError(
                f"the state of lanes has version {state.get('version')!r}, but this release reads "
                "version 1"
            )
        _states.expect_keys(state, "lanes", "version", "count", "position", "lanes")
        if _states.count_in(state, "count") != count:
            raise ValueError(
                f"the state is of {state['count']} lanes, but this pipeline has {count}"
            )
        _states.count_in(state, "position")
        if not isinstance(state["lanes"], Mapping) or not state["lanes"]:
            raise ValueError(f"the state's 'lanes' cannot be {reprlib.repr(state['lanes'])}")
        for lane in state["lanes"].values():
            _states.expect_keys(lane, "a lane", "taken", "ended", "state", optional=["mixtures"])
        return cls(counters, state)

    @property
    def has_ended(self) -> bool:
        return all(lane["ended"] for lane in self.merge["lanes"].values())


def _counter_of(state: Any) -> str | None:
    keys = set(state) if isinstance(state, Mapping) else None
    return next((key for key in _PLAIN_COUNTERS if keys == {"parent", key}), None)


def _each_lane_once(hosts: Sequence[_HostState], count: int) -> dict[str, Any]:
    by_number = {}
    for host in hosts:
        for number, lane in host.merge["lanes"].items():
            if str(number) in by_number:
                raise ValueError(f"lane {number} is in more than one of the states")
            by_number[str(number)] = lane
    if missing := [number for number in range(count) if str(number) not in by_number]:
        raise ValueError(
            f"the states lack the lanes {reprlib.repr(missing)}; give the state of every host"
        )
    if len(by_number) > count:
        raise ValueError(f"the states hold {len(by_number)} lanes, but this pipeline has {count}")
    return by_number


def _furthest(hosts: Sequence[_HostState]) -> _HostState:
    """All must have got as far as it has, but for those that have run out."""
    furthest = max(hosts, key=lambda host: (host.merge["position"], not host.has_ended))
    for host in hosts:
        if host.has_ended:
            continue
        if host.merge["position"] != furthest.merge["position"]:
            raise ValueError(
                "the states are from different steps: one host is at element "
                f"{host.merge['position']} of the global stream, and another at "
                f"{furthest.merge['position']}. (A stage that drops elements has this effect too, "
                "unless it is inside `make_lane`.)"
            )
        if host.counters != furthest.counters:
            raise ValueError(
                f"the states are from different steps or pipelines: one has the counters "
                f"{host.counters}, and another {furthest.counters}"
            )
    return furthest
