"""The places where a snapshot could stand in a pipeline, and the pipeline that each would leave."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from headrace import _iter_datasets as iters
from headrace import _map_datasets as maps
from headrace import _partition, _rare_maps, _streams
from headrace._built_in import Stepping, runs_user_code
from headrace._dataset import MapDataset
from headrace._doctor import graph
from headrace._endless import never_ends
from headrace._steps import Step, name_of

# A map or a filter gives the same elements before these as after them.
_SELECTING: dict[Any, str] = {
    maps.SliceMapDataset: "slice",
    maps.ReindexMapDataset: "slice",
    _partition.SplitMapDataset: "split",
}
_MOVABLE: dict[Any, str] = {
    **_SELECTING,
    maps.ShuffleMapDataset: "shuffle",
    maps.RepeatMapDataset: "repeat",
    _rare_maps.WindowShuffleMapDataset: "the window shuffle",
    iters.PrefetchIterDataset: "to_iter_dataset",
    _streams.RepeatIterDataset: "repeat",
    _streams.WindowShuffleIterDataset: "the window shuffle",
    _streams.ThreadPrefetchIterDataset: "the prefetch",
}
# These are the same in every epoch if their inputs are, and can then be taken for a source.
_GATHERING = {
    maps.ConcatenateMapDataset: "concatenate",
    _rare_maps.ZipMapDataset: "zip",
    _rare_maps.FlatMapMapDataset: "flat_map",
    _streams.InterleaveIterDataset: "interleave",
}
_FIXED_STEPS = ("map", "filter")
_SKIPPING = (_rare_maps.SkipErrorsMapDataset, _streams.SkipErrorsIterDataset)


def _name_in(names: dict[Any, str], node: Any) -> str | None:
    return next((name for kind, name in names.items() if isinstance(node, kind)), None)


def _step_of(node: Any) -> Step | None:
    return node._step if isinstance(node, Stepping) else None


def _changes_nothing(node: Any) -> bool:
    is_stepless = isinstance(node, Stepping) and node._step is None
    return is_stepless or isinstance(node, _SKIPPING) or graph.is_cache(node)


def _is_fixed(node: Any) -> bool:
    """Whether it would be the same in every epoch, if its inputs were."""
    if (step := _step_of(node)) is not None:
        return step.method in _FIXED_STEPS
    keeps_order = isinstance(node, (*_SELECTING, *_GATHERING, iters.PrefetchIterDataset))
    return keeps_order or _changes_nothing(node) or not node.parents


def _is_source(node: Any) -> bool:
    if node.parents and not _name_in(_GATHERING, node):
        return False
    return not never_ends(node) and all(map(_is_fixed, graph.nodes_of(graph.opened(node))))


def _with_parent(node: Any, old: Any, new: Any) -> Any:
    """A copy, whose seed is settled already. A user's class may know its parent by other names."""
    node = copy.copy(node)
    vars(node).update({name: new for name, value in vars(node).items() if value is old})
    node._parents = tuple(new if parent is old else parent for parent in node._parents)
    return node


@dataclasses.dataclass(frozen=True)
class Cut:
    """A snapshot of the `base` and the steps `taken`. Both count along `route`, from its source."""

    route: Sequence[Any]
    base: int
    taken: tuple[int, ...]

    @property
    def records(self) -> Any:
        return self.route[self.base]

    @property
    def is_of_stream(self) -> bool:
        return not isinstance(self.records, MapDataset)

    @property
    def last(self) -> int:
        return max((self.base, *self.taken))

    @property
    def after(self) -> str:
        """The last stage that is stored, named as in `explain()`."""
        if not self.taken:
            source = getattr(self.route[0], "_source", self.route[0])
            return _name_in(_GATHERING, self.route[0]) or type(source).__name__
        step = self.route[self.last]._step
        return name_of(step.transform) if step.operator is not None else str(step.name)

    @property
    def moved(self) -> list[str]:
        """The stages before the cut that have to follow the snapshot, or it would fix the order."""
        names = (_name_in(_MOVABLE, node) for node in self.route[self.base + 1 : self.last])
        return list(filter(None, names))

    @property
    def error_fraction(self) -> float | None:
        """That of the `skip_errors` which would have met the stored stages' failures."""
        skipping = (node for node in self.route if isinstance(node, _SKIPPING))
        return next((float(node._max_fraction) for node in skipping), None)

    @property
    def runs_python(self) -> bool:
        steps = (self.route[place] for place in self.taken)
        return runs_user_code(self.records) or any(step._runs_user_code() for step in steps)

    def stored(self, records: MapDataset[Any]) -> MapDataset[Any]:
        """What the snapshot would hold of some of the records."""
        for step in (self.route[place]._step for place in self.taken):
            records = maps.StepMapDataset(records, step.method, step.transform)
        return records if self.error_fraction is None else records.skip_errors(max_fraction=1)

    def reading(self, snapshot: MapDataset[Any]) -> Any:
        """The whole pipeline, after the advice is taken."""
        ds = snapshot.to_iter_dataset() if self.is_of_stream else snapshot
        for place in range(self.base + 1, len(self.route)):
            if place not in self.taken and not graph.is_cache(self.route[place]):
                ds = _with_parent(self.route[place], self.route[place - 1], ds)
        return ds


def _routes(ds: Any) -> Iterator[list[Any]]:
    """From each finite source to `ds`."""
    seen = set()
    pending = [[ds]]
    while pending:
        route = pending.pop()
        if id(node := route[0]) not in seen:
            seen.add(id(node))
            if _is_source(node):
                yield route
            pending += [[parent, *route] for parent in reversed(node.parents)]


def _cuts_along(route: list[Any]) -> Iterator[Cut]:
    base, taken, has_moved = 0, tuple[int, ...](), False
    cuts = [(base, taken)]
    for place, node in enumerate(route[1:], 1):
        step = _step_of(node)
        if not node._is_built_in() or getattr(node, "_allow_nones", False):
            break
        if step is not None:
            if step.method not in _FIXED_STEPS:
                break
            taken += (place,)
            cuts.append((base, taken))
        elif _name_in(_SELECTING, node) and not (taken or has_moved):
            base = place  # Only what is read is worth storing.
            cuts = [(base, taken)]
        elif _name_in(_MOVABLE, node):
            has_moved = True
        elif not _changes_nothing(node):
            break
    if not isinstance(route[base], MapDataset) or len(route[base]) > 0:
        yield from (Cut(route, *each) for each in cuts)


def cuts_of(ds: Any) -> list[Cut]:
    """Those above which nothing depends on the epoch, the position or a generator."""
    routes = sorted(_routes(ds), key=len, reverse=True)
    return [cut for route in routes for cut in _cuts_along(route)]
