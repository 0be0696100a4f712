"""How often each value of a field occurs, before and after every stage."""

from __future__ import annotations

import collections
import copy
import dataclasses
import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace import _fitting, _iter_datasets, _map_datasets, _rare_maps, _streams
from headrace._apportion import hashable
from headrace._built_in import Stepping, runs_user_code
from headrace._endless import never_ends
from headrace._lowering import ancestry
from headrace._steps import name_of
from headrace.ops._statistics import exact_number

Tally = dict[Any, int]
Field = str | Callable[[Any], Any]

_MOST_LINES_FOR_A_STAGE = 20
_LONGEST_VALUE = 40


_REORDERING = (
    _map_datasets.ShuffleMapDataset,
    _rare_maps.WindowShuffleMapDataset,
    _streams.WindowShuffleIterDataset,
)
_SKIPPING = (_rare_maps.SkipErrorsMapDataset, _streams.SkipErrorsIterDataset)

# A pass over one of these reads each element of its parent once, in this process.
_READING_ALL = (
    *_REORDERING,
    *_SKIPPING,
    Stepping,
    _iter_datasets.BatchIterDataset,
    _iter_datasets.PrefetchIterDataset,
    _streams.FlatMapIterDataset,
    _streams.ThreadPrefetchIterDataset,
    _streams.WithOptionsIterDataset,
)


@dataclasses.dataclass(frozen=True)
class StageCounts:
    """Dicts from value to count, the most frequent first. A missing value is None.

    Either is None where the elements lack the field or never end, and `before` at a source.
    """

    name: str
    before: Tally | None
    after: Tally | None


@dataclasses.dataclass(frozen=True, repr=False)
class Counts:
    """Printed, it shows what each stage changes, beginning with the value that loses most."""

    stages: tuple[StageCounts, ...]

    def __repr__(self) -> str:
        rows = [("stage", "value", "before", "after", "kept")]
        for stage in self.stages:
            rows += _rows_of(stage)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map("{:{}{}}".format, row, "<<>>>", widths)).rstrip() for row in rows)
        return "\n".join(lines)


def _rows_of(stage: StageCounts) -> Iterator[tuple[str, str, str, str, str]]:
    before, after = stage.before, stage.after
    if after is None or after == before:
        yield stage.name, "(not counted)" if after is None else "(no change)", "", "", ""
        return
    values = list({**(before or {}), **after})
    if before is not None:
        values.sort(key=lambda value: after.get(value, 0) / before.get(value, 1e-30))
    groups = [(_shown(value), [value]) for value in values[:_MOST_LINES_FOR_A_STAGE]]
    if rest := values[_MOST_LINES_FOR_A_STAGE:]:
        groups.append((f"({len(rest):,} more)", rest))
    for line, (label, members) in enumerate([*groups, ("(all)", values)]):
        had, has = (
            sum((tally or {}).get(each, 0) for each in members) for tally in (before, after)
        )
        earlier, kept = "" if before is None else f"{had:,}", f"{has / had:.1%}" if had else ""
        yield "" if line else stage.name, label, earlier, f"{has:,}", kept


def _shown(value: Any) -> str:
    text = "(missing)" if value is None else repr(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def _by_frequency(tally: Mapping[Any, int]) -> Tally:
    def place(value: Any) -> tuple[Any, ...]:
        if isinstance(value, int | float):
            return -tally[value], "", value
        is_text = isinstance(value, str | bytes)
        return -tally[value], type(value).__name__, value if is_text else repr(value)

    return {value: tally[value] for value in sorted(tally, key=place) if tally[value]}


def _count_natively(ds: Any, key: str) -> Tally | None:
    """The first element tells whether the field is there yet."""
    first = next((element for element in ds if element is not None), None)
    if first is None:
        return {}
    if not isinstance(first, Mapping) or key not in first:
        return None
    [arrays] = _fitting.accumulate(ds, "Counts", {}, [key], "Counting")
    text = arrays["text"].tobytes()
    keys = (text[start:end] for start, end in itertools.pairwise([0, *arrays["ends"].tolist()]))
    values = [
        *itertools.starmap(exact_number, arrays["numbers"].tolist()),
        *(each[1:].decode() if each[:1] == b"s" else each[1:] for each in keys),
        None,
    ]
    return _by_frequency(dict(zip(values, arrays["counts"].tolist(), strict=True)))


def _items_of(value: Any) -> Iterable[tuple[Any, int]]:
    """Each item with how often it occurs."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        items, counts = np.unique(value, return_counts=True)
        return zip(map(hashable, items.tolist()), counts.tolist(), strict=True)
    value = hashable(value)
    return itertools.chain(*map(_items_of, value)) if type(value) is tuple else [(value, 1)]


class _Tap:
    """A map that counts what passes through it, and never fails."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._counts: dict[Any, int] = collections.defaultdict(int)
        self._lacking = 0
        self._lock = threading.Lock()
        self.refusal: Exception | None = None

    def __call__(self, element: Any) -> Any:
        with self._lock:
            if self.refusal is None:
                try:
                    self._count(element)
                except Exception as error:
                    self.refusal = error
        return element

    def _count(self, element: Any) -> None:
        field = self._field
        if not isinstance(field, str):
            value = field(element)
        elif (type(element) is dict or isinstance(element, Mapping)) and field in element:
            value = element[field]
        else:
            self._lacking += 1
            return
        if type(value) in (int, str):
            self._counts[value] += 1
            return
        for item, count in _items_of(value):
            self._counts[item] += count

    def tally(self) -> Tally | None:
        if self.refusal is not None or (self._lacking and not self._counts):
            return None
        self._counts[None] += self._lacking
        return _by_frequency({_plain(value): count for value, count in self._counts.items()})


def _plain(value: Any) -> Any:
    """One spelling of equal numbers, whichever came first."""
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole else value


def _reads_all(node: Any) -> bool:
    if type(node) is _map_datasets.BatchMapDataset:
        return len(node) * node._size >= len(node._parent)
    return node._is_built_in() and isinstance(node, _READING_ALL)


def _changes_counts(node: Any) -> bool:
    return not (_is_no_stage(node) or isinstance(node, _REORDERING))


class _Counter:
    """Finds what comes out of each stage. Python code runs as seldom as it can: it may be slow,
    or give other results a second time."""

    def __init__(self, field: Field, nodes: Sequence[Any]) -> None:
        self._field = field
        skipping = [node for node in nodes if isinstance(node, _SKIPPING)]
        self._forgiven = {id(each) for node in skipping for each in ancestry(node._parent)}
        self.tallies: dict[int, Tally | None] = {}
        self.refusal: Exception | None = None

    def count(self, node: Any) -> None:
        """Its readers must have been counted, since a pass may count stages upstream too."""
        if id(node) in self.tallies or not _changes_counts(node):
            return
        if never_ends(node):
            self.tallies[id(node)] = None
            return
        if self._is_native(node):
            try:
                self.tallies[id(node)] = _count_natively(
                    self._lenient(node, node), str(self._field)
                )
                return
            except (KeyError, TypeError):
                pass  # Some elements lack the field, or only Python knows its type.
        self._count_with_taps(node)

    def _is_native(self, node: Any) -> bool:
        return isinstance(self._field, str) and not runs_user_code(node)

    def _lenient(self, ds: Any, node: Any) -> Any:
        return ds.skip_errors(max_fraction=1) if id(node) in self._forgiven else ds

    def _count_with_taps(self, last: Any) -> None:
        chain = [last]
        while _reads_all(chain[-1]) and not self._is_native(chain[-1]._parent):
            chain.append(chain[-1]._parent)
        taps, ds = {}, None
        for node in reversed(chain):
            if ds is None:
                ds = node
            else:
                parent, ds = ds, copy.copy(node)
                ds._parents = (parent,)
            if _changes_counts(node) and id(node) not in self.tallies:
                taps[id(node)] = tap = _Tap(self._field)
                ds = ds.map(tap)
        collections.deque(self._lenient(ds, last), maxlen=0)
        for key, tap in taps.items():
            self.tallies[key] = tap.tally()
            self.refusal = tap.refusal or self.refusal


def _upstream_first(ds: Any) -> list[Any]:
    ordered: dict[int, Any] = {}
    pending = [ds]
    while pending:
        if waiting := [each for each in pending[-1].parents if id(each) not in ordered]:
            pending += reversed(waiting)
        else:
            ordered[id(pending[-1])] = pending[-1]
            pending.pop()
    return list(ordered.values())


def _is_no_stage(node: Any) -> bool:
    if isinstance(node, Stepping):
        return node._step is None
    return isinstance(node, _iter_datasets.PrefetchIterDataset)


def _name_of(node: Any) -> str:
    if isinstance(node, Stepping) and node._step is not None:
        return node._step.name
    if not node._is_built_in():
        return name_of(node)
    words = re.findall("[A-Z][a-z]*", re.sub("(Map|Iter)Dataset$", "", type(node).__name__))
    return "_".join(words).lower()


def _sum(tallies: Sequence[Tally | None]) -> Tally | None:
    total: collections.Counter[Any] = collections.Counter()
    for tally in tallies:
        if tally is None:
            return None
        total.update(tally)
    return _by_frequency(total) if tallies else None


def count_by(ds: Any, field: Field) -> Counts:
    if not (isinstance(field, str) or callable(field)):
        raise TypeError(f"Expected a field's name or a function of the element, not {field!r}.")
    nodes = _upstream_first(ds)
    counter = _Counter(field, nodes)
    for node in reversed(nodes):
        counter.count(node)
    tallies, stages = counter.tallies, []
    for node in nodes:
        before = _sum([tallies[id(parent)] for parent in node.parents])
        after = tallies.setdefault(id(node), before)
        if not _is_no_stage(node):
            stages.append(StageCounts(_name_of(node), before, after))
    if all(tally is None for tally in tallies.values()):
        raise ValueError(
            f"No finite stage's elements have the field {field!r}."
        ) from counter.refusal
    return Counts(tuple(stages))
