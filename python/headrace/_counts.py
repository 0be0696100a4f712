"""How often each value of a field occurs, before and after every stage."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from headrace import _fitting, _iter_datasets, _map_datasets, _rare_maps, _streams
from headrace._built_in import Stepping
from headrace._lowering import ancestry
from headrace._steps import name_of
from headrace.ops._statistics import exact_number

Tally = dict[Any, int]

_MOST_LINES_FOR_A_STAGE = 20
_LONGEST_VALUE = 40
_KEY = "value"

_REORDERING = (
    _map_datasets.ShuffleMapDataset,
    _rare_maps.WindowShuffleMapDataset,
    _streams.WindowShuffleIterDataset,
)
_SKIPPING = (_rare_maps.SkipErrorsMapDataset, _streams.SkipErrorsIterDataset)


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
        return -tally[value], "" if isinstance(value, int | float) else type(value).__name__, value

    return {value: tally[value] for value in sorted(tally, key=place) if tally[value]}


def _count(ds: Any, key: str) -> Tally:
    [arrays] = _fitting.accumulate(ds, "Counts", {}, [key], "Counting")
    text = arrays["text"].tobytes()
    keys = (text[start:end] for start, end in itertools.pairwise([0, *arrays["ends"].tolist()]))
    values = [
        *itertools.starmap(exact_number, arrays["numbers"].tolist()),
        *(each[1:].decode() if each[:1] == b"s" else each[1:] for each in keys),
        None,
    ]
    return _by_frequency(dict(zip(values, arrays["counts"].tolist(), strict=True)))


class _Counter:
    def __init__(self, field: str | Callable[[Any], Any]) -> None:
        self._field = field
        self.refusal: Exception | None = None

    def tally(self, ds: Any) -> Tally | None:
        """The first element tells whether the field is there yet."""
        first = next((element for element in ds if element is not None), None)
        if first is None:
            return {}
        field = self._field
        if isinstance(field, str):
            return _count(ds, field) if isinstance(first, Mapping) and field in first else None
        try:
            field(first)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            self.refusal = error
            return None
        return _count(ds.map(lambda element: {_KEY: field(element)}), _KEY)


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


def count_by(ds: Any, field: str | Callable[[Any], Any]) -> Counts:
    if not (isinstance(field, str) or callable(field)):
        raise TypeError(f"Expected a field's name or a function of the element, not {field!r}.")
    nodes, counter = _upstream_first(ds), _Counter(field)
    forgiven = {
        id(n) for node in nodes if isinstance(node, _SKIPPING) for n in ancestry(node._parent)
    }
    tallies: dict[int, Tally | None] = {}
    stages = []
    for node in nodes:
        before = _sum([tallies[id(parent)] for parent in node.parents])
        if _is_no_stage(node) or isinstance(node, _REORDERING):
            after = before
        elif _fitting.never_ends(node):
            after = None
        else:
            after = counter.tally(
                node.skip_errors(max_fraction=1) if id(node) in forgiven else node
            )
        tallies[id(node)] = after
        if not _is_no_stage(node):
            stages.append(StageCounts(_name_of(node), before, after))
    if all(tally is None for tally in tallies.values()):
        raise ValueError(
            f"No finite stage's elements have the field {field!r}."
        ) from counter.refusal
    return Counts(tuple(stages))
