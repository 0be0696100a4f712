"""The facts about a pipeline that its state does not hold, though its meaning depends on them.

docs/frameworks.md gives the format. Saved descriptions are compared with fresh ones, so a change
to which facts are listed, or to their order, needs a new version and a way to read the old one.
"""

import json
import numbers
from collections.abc import Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from headrace import (
    _iter_datasets,
    _map_datasets,
    _packing,
    _partition,
    _rare_maps,
    _reweighting,
    _streams,
)
from headrace._block_shuffle import BlockShuffleMapDataset
from headrace._dataset import MapDataset
from headrace._elastic import ElasticIterator
from headrace._iterator import EngineIterator
from headrace._lanes import LanesIterDataset
from headrace._loader import DataLoaderIterator
from headrace._rare_iterators import RebatchIterDataset

VERSION = 1

_SEEDS, _LENGTHS, _BATCH_SIZES = _KINDS = ("seeds", "lengths", "batch_sizes")
_WEIGHTS, _WINDOWS = _RARE_KINDS = ("weights", "windows")  # Listed only if there are any.
_MOST_SHOWN = 4


class _Fact(NamedTuple):
    kind: str
    stage: str
    value: Any
    lane: int | None = None


# For each class: the kind of fact, the stage's name in the file, and the attribute with the value.
_ATTRIBUTES: dict[type, tuple[str, str, str]] = {
    _map_datasets.SeededMapDataset: (_SEEDS, "seed", "_seed_rng_seed"),
    _iter_datasets.SeededIterDataset: (_SEEDS, "seed", "_seed_rng_seed"),
    _map_datasets.ShuffleMapDataset: (_SEEDS, "shuffle", "_seed"),
    _rare_maps.WindowShuffleMapDataset: (_SEEDS, "window_shuffle", "_seed"),
    _streams.WindowShuffleIterDataset: (_SEEDS, "window_shuffle", "_seed"),
    _partition.SplitMapDataset: (_SEEDS, "split", "_seed"),
    _partition.BalanceMapDataset: (_SEEDS, "balance", "_seed"),
    _map_datasets.MixedMapDataset: (_WEIGHTS, "mix", "_shares"),
    _map_datasets.BatchMapDataset: (_BATCH_SIZES, "batch", "_size"),
    _iter_datasets.BatchIterDataset: (_BATCH_SIZES, "batch", "_size"),
    _partition.ShardedBatchMapDataset: (_BATCH_SIZES, "batch_sharded", "_size"),
    RebatchIterDataset: (_BATCH_SIZES, "rebatch", "_batch_size"),
    ElasticIterator: (_BATCH_SIZES, "elastic", "_global_batch_size"),
}
_MEASURED: dict[type, str] = {
    _map_datasets.SliceMapDataset: "slice",
    _map_datasets.ReindexMapDataset: "slice",
    _partition.SplitMapDataset: "split",
    _partition.BalanceMapDataset: "balance",
}


def _inputs_of(node: Any) -> list[Any]:
    """Unlike `parents`, these lead from an iterator to its dataset, and into interleaves."""
    if isinstance(node, EngineIterator) and node._lowering.dataset is not None:
        return [node._lowering.dataset]
    if isinstance(node, DataLoaderIterator | ElasticIterator):
        return [node._dataset]
    if isinstance(node, _streams.InterleaveIterDataset):
        datasets = node._datasets
        return list(datasets) if isinstance(datasets, list | tuple) else [datasets]
    if isinstance(node, _map_datasets.SourceMapDataset) and isinstance(node._source, MapDataset):
        return [node._source]
    return list(getattr(node, "_parents", ()))


def _own_facts(node: Any) -> Iterator[_Fact]:
    for cls, (kind, stage, attribute) in _ATTRIBUTES.items():
        if isinstance(node, cls):
            yield _Fact(kind, stage, getattr(node, attribute))
    for cls, stage in _MEASURED.items():
        if isinstance(node, cls) and isinstance(node, Sized):
            yield _Fact(_LENGTHS, stage, len(node))
    if isinstance(node, _map_datasets.StepMapDataset | _iter_datasets.StepIterDataset):
        if node._step is not None and node._step.seed is not None:
            yield _Fact(_SEEDS, "random_map", node._step.seed)
    elif isinstance(node, _packing._BinPackIterDataset) and node._seed_words is not None:
        yield _Fact(_SEEDS, "pack", sum(word << 32 * i for i, word in enumerate(node._seed_words)))
    elif isinstance(node, BlockShuffleMapDataset):
        yield _Fact(_WINDOWS, "block_shuffle", node._layout())
    elif isinstance(node, _rare_maps.WindowShuffleMapDataset | _streams.WindowShuffleIterDataset):
        yield _Fact(_WINDOWS, "window_shuffle", node._window_size)
    elif isinstance(node, ElasticIterator):  # It cannot put a change off.
        for record in _reweighting.records_of(node._dataset):
            yield _Fact(_WEIGHTS, "mix", record["phases"][0][1])
    elif isinstance(node, MapDataset) and not _inputs_of(node):
        yield _Fact(_LENGTHS, "source", len(node))


def _facts(root: Any) -> Iterator[_Fact]:
    """Those of each input in turn, then the stage's own. A shared input counts at each use."""
    pending: list[Any] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, _Fact):
            yield node
        elif isinstance(node, DataLoaderIterator):
            yield from _loader_facts(node)
        elif isinstance(node, LanesIterDataset):
            for number, lane in zip(node._numbers, node._parents, strict=True):
                yield from (fact._replace(lane=number) for fact in _facts(lane))
        else:
            pending += reversed([*_inputs_of(node), *_own_facts(node)])


def _loader_facts(iterator: DataLoaderIterator[Any]) -> Iterator[_Fact]:
    """From what the user gave, since the stages built from that may change between releases."""
    loader = iterator._data_loader
    if isinstance(loader._data_source, MapDataset):
        yield from _facts(loader._data_source)
    elif isinstance(loader._data_source, Sized):
        yield _Fact(_LENGTHS, "source", len(loader._data_source))
    if isinstance(seed := getattr(loader._sampler, "_seed", None), numbers.Integral):
        yield _Fact(_SEEDS, "sampler", seed)
    for operation in loader._operations:
        if isinstance(size := getattr(operation, "batch_size", None), numbers.Integral):
            yield _Fact(_BATCH_SIZES, "batch", size)


def describe(iterator: Any) -> str:
    description: dict[str, Any] = {"version": VERSION} | {kind: [] for kind in _KINDS}
    for kind, stage, value, lane in _facts(iterator):
        fact = {"stage": stage, "value": np.asarray(value).tolist()}
        description.setdefault(kind, []).append(fact if lane is None else fact | {"lane": lane})
    if mixtures := _reweighting.records_of(iterator):
        description["mixtures"] = mixtures
    return json.dumps(description, indent=4, default=str)


def mixtures_in(saved_text: str) -> Any:
    """The weights of the mixtures of streams; None if it has none, or cannot be read."""
    try:
        saved = json.loads(saved_text)
        return saved.get("mixtures") if saved["version"] <= VERSION else None
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def changes(saved_texts: list[str], iterator: Any, lanes: range | None = None) -> list[str]:
    """A phrase for each kind of fact that differs; a ValueError if a text is no description.

    With `lanes` the texts are those of all former hosts, and only these lanes are compared.
    """
    hosts, present = list(map(json.loads, saved_texts)), json.loads(describe(iterator))
    try:
        saved = hosts[0]
        if saved["version"] > VERSION:
            return []
        kinds = (*_KINDS, *(kind for kind in _RARE_KINDS if kind in saved and kind in present))
        if lanes is not None:
            saved, present = _within(lanes, hosts, kinds), _within(lanes, [present], kinds)
        phrases = {kind: _difference(saved[kind], present[kind]) for kind in kinds}
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"a field is missing or of the wrong type ({error!r})") from error
    return [f"{kind.replace('_', ' ')} changed ({text})" for kind, text in phrases.items() if text]


def _within(lanes: range, hosts: list[dict[str, Any]], kinds: Sequence[str]) -> dict[str, Any]:
    def facts(kind: str) -> list[dict[str, Any]]:
        found = [f for host in hosts for f in host.get(kind, ()) if f.get("lane", -1) in lanes]
        return sorted(found, key=lambda fact: fact["lane"])

    return {kind: facts(kind) for kind in kinds}


def _difference(saved: list[dict[str, Any]], present: list[dict[str, Any]]) -> str:
    if len(saved) != len(present):
        then, now = ([f"{f['stage']} {f['value']}" for f in facts] for facts in (saved, present))
        return f"saved: {_listed(then) or 'none'}; now: {_listed(now) or 'none'}"
    return _listed(
        [
            f"{new['stage']} from {old['value']} to {new['value']}"
            for old, new in zip(saved, present, strict=True)
            if old["value"] != new["value"]
        ]
    )


def _listed(items: list[str]) -> str:
    rest = len(items) - _MOST_SHOWN
    return ", ".join(items[:_MOST_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
