"""The name and arguments of each kind of dataset."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from headrace._block_shuffle import _own_borders
from headrace._dataset import IterDataset
from headrace._dataset_base import is_dataset
from headrace._fingerprint import files
from headrace._fingerprint.values import Speller, is_ours, qualified_name
from headrace._steps import name_of
from headrace.ops import ParseTfds

Arguments = dict[str, Any]
# None stands for a stage that leaves the stream as it is.
Rule = Callable[[Any], tuple[str, Arguments] | None]


def _name(function: Any) -> str:
    """Without a lambda's place, which moves whenever a line is added above it."""
    return "<lambda>" if (name := name_of(function)).startswith("<lambda") else name


def _stage(name: str, **attributes: str) -> Rule:
    return lambda node: (name, {key: getattr(node, each) for key, each in attributes.items()})


def _unseen(node: Any) -> None:
    return None


def _step(node: Any) -> tuple[str, Arguments]:
    step = node._step
    arguments = {"with": step.transform if _is_our_operator(step) else _name(step.transform)}
    if step.seed is not None:
        arguments["seed"] = int(step.seed) if isinstance(step.seed, Integral) else step.seed
    return step.method, arguments


def _is_our_operator(step: Any) -> bool:
    """`ParseTfds` is ours even where it finishes ragged features in Python."""
    is_parser = isinstance(step.transform, ParseTfds) and is_ours(type(step.transform))
    return is_parser or step.operator is not None


def _flat_map(node: Any) -> tuple[str, Arguments]:
    is_python = node._runs_user_code()
    return "flat_map", {"with": _name(node._transform) if is_python else node._transform}


def _batch(node: Any) -> tuple[str, Arguments]:
    function = {} if node._batch_fn is None else {"with": _name(node._batch_fn)}
    return "batch", {"size": node._size, "drop_remainder": bool(node._drop_remainder), **function}


def _source(node: Any) -> tuple[str, Arguments]:
    if _inputs_of(node):
        return "source", {} if is_dataset(node._source) else {"type": "datasets"}
    return "source", {"type": type(node._source).__name__, **files.options_of(node._source)}


def _interleave(node: Any) -> tuple[str, Arguments]:
    name = "interleave_elements" if is_dataset(node._datasets) else "interleave"
    return name, {"cycle_length": node._cycle_length}


def _block_shuffle(node: Any) -> tuple[str, Arguments]:
    blocks = node._block_size or _own_borders(node._parent)
    return "block_shuffle", {"seed": node._seed, "blocks": blocks, "window": node._window}


def _batch_sharded(node: Any) -> tuple[str, Arguments]:
    shard = {"index": node._shard.shard_index, "count": node._shard.shard_count}
    return "batch_sharded", {"size": node._size, **shard, "steps": node._members}


def _distribute(node: Any) -> tuple[str, Arguments] | None:
    shard = node._placement.shard
    return shard and ("shard", {"index": shard.shard_index, "count": shard.shard_count})


def _lanes(node: Any) -> tuple[str, Arguments] | None:
    arguments = {"count": node._lanes, "numbers": node._share, "sequential": bool(node._sequential)}
    return None if node._lanes == len(node._share) == 1 else ("lanes", arguments)


_PACKING = {
    "lengths": "_length_struct",
    "bins": "_bins",
    "seed": "_seed_words",
    "group_by": "_group_by",
    "meta_features": "_meta_features",
    "alignments": "_alignments",
    "paddings": "_paddings",
    "most_segments": "_most_segments",
}

# By class name, which spares importing them all.
RULES: dict[str, Rule] = {
    "BalanceMapDataset": _stage(
        "balance", indices="_indices", sizes="_sizes", size="_quota", seed="_seed", kept="_members"
    ),
    "BatchIterDataset": _batch,
    "BatchMapDataset": _batch,
    "BestFitPackIterDataset": _stage("best_fit", **_PACKING),
    "BlockShuffleMapDataset": _block_shuffle,
    "BucketIterDataset": _stage(
        "bucket_by_length",
        field="_keys",
        boundaries="_boundaries",
        batch_sizes="_batch_sizes",
        consumers="_consumers",
        patience="_patience",
        pad_value="_pad_value",
        pad_values="_pad_values",
    ),
    "CacheIterDataset": _unseen,
    "CacheMapDataset": _unseen,
    "CappedIterDataset": _unseen,
    "CappedMapDataset": _unseen,
    "ConcatThenSplitIterDataset": _stage(
        "concat_then_split", features="_features", split_full_rows="_splits_full_rows"
    ),
    "ConcatenateMapDataset": _stage("concatenate"),
    "DistributedIterDataset": _distribute,
    "FirstFitPackIterDataset": _stage("first_fit", **_PACKING),
    "FlatMapIterDataset": _flat_map,
    "FlatMapMapDataset": _flat_map,
    "InterleaveIterDataset": _interleave,
    "LanesIterDataset": _stage("global_lanes", numbers="_numbers"),
    "LimitIterDataset": _stage("limit", count="_count"),
    "MarkErrorsMapDataset": _stage("skip_errors"),
    "MixedIterDataset": _stage("mix", names="_names", shares="_phases"),
    "MixedMapDataset": _stage("mix", shares="_shares"),
    "ParquetIterDataset": _stage("parquet", options="_read_kwargs"),
    "PrefetchIterDataset": lambda node: ("keep_nones", {}) if node._allow_nones else None,
    "ProcessLanesIterDataset": _lanes,
    "RebatchIterDataset": _stage("rebatch", size="_batch_size", drop_remainder="_drop_remainder"),
    "ReindexMapDataset": _stage("slice", indices="_indices"),
    "RepeatIterDataset": _stage("repeat", epochs="_epochs"),
    "RepeatMapDataset": _stage("repeat", epochs="_epochs", reseed="_reseed"),
    "SeededIterDataset": _unseen,  # The stages that use a seed have theirs.
    "SeededMapDataset": _unseen,
    "SelectMapDataset": lambda node: ("select", {"with": _name(node._selection)}),
    "ShardedBatchMapDataset": _batch_sharded,
    "ShuffleMapDataset": _stage("shuffle", seed="_seed"),
    "SkipErrorsIterDataset": _stage("skip_errors"),
    "SkipErrorsMapDataset": _stage("skip_errors"),
    "SliceMapDataset": _stage("slice", indices="_indices", wrap_around="_wrap_around"),
    "SnapshotMapDataset": _stage("snapshot"),
    "SourceMapDataset": _source,
    "SplitMapDataset": _stage("split", members="_members", seed="_seed"),
    "StepIterDataset": _step,
    "StepMapDataset": _step,
    "TFRecordIterDataset": _stage("tfrecord"),
    "ThreadLanesIterDataset": _lanes,
    "ThreadPrefetchIterDataset": _unseen,
    "WindowShuffleIterDataset": _stage(
        "window_shuffle", size="_window_size", seed="_seed", reverse="_reverse"
    ),
    "WindowShuffleMapDataset": _stage("window_shuffle", size="_window_size", seed="_seed"),
    "WithOptionsIterDataset": _unseen,
    "ZipIterDataset": _stage("zip", strict="_strict"),
    "ZipMapDataset": _stage("zip"),
    "_Distributed": _distribute,
}


def _rule_of(node: Any) -> Rule | None:
    kind = type(node)
    return RULES.get(kind.__name__) if is_ours(kind) else None


def _inputs_of(node: Any) -> Sequence[Any]:
    """Its parents, or the datasets that a source or an interleave holds."""
    held = getattr(node, "_source", getattr(node, "_datasets", None)) if _rule_of(node) else None
    if is_dataset(held):
        return [held]
    if type(held) in (list, tuple) and held and all(map(is_dataset, held)):
        return held
    return list(node._parents)


def _data_of(node: Any) -> Any:
    """Of a node without inputs."""
    return getattr(node, "_source", getattr(node, "_datasets", node)) if _rule_of(node) else node


def _runs_python(node: Any, arguments: Arguments) -> bool:
    """Whether the user's code has a say in this node's own elements."""
    if not _inputs_of(node):
        return not files.is_known(_data_of(node))
    return isinstance(arguments.get("with"), str)


class Listing:
    """A pipeline's stages, each after its inputs.

    Attributes:
        lines: The stages. One whose input is not the line before gives its inputs' line numbers.
        python_stages: The lines whose effect they cannot vouch for.
        sources: What holds the data, for each line without inputs.
        is_relaxed: Whether the stream depends on timing.
    """

    def __init__(self, dataset: Any) -> None:
        self.lines: list[str] = []
        self.python_stages: list[str] = []
        self.sources: list[Any] = []
        self.is_relaxed = False
        numbers: dict[int, int] = {}
        pending = [dataset]
        while pending:
            node = pending[-1]
            if id(node) in numbers:
                pending.pop()
            elif unlisted := [each for each in _inputs_of(node) if id(each) not in numbers]:
                pending += reversed(unlisted)
            else:
                numbers[id(node)] = self._add(
                    node, [numbers[id(each)] for each in _inputs_of(node)]
                )

    def _add(self, node: Any, inputs: list[int]) -> int:
        rule, speller = _rule_of(node), Speller()
        self.is_relaxed |= bool(rule) and hasattr(node, "_placement") and node._placement.is_relaxed
        stage = rule(node) if rule else (qualified_name(type(node)), {})
        if stage is None:
            return inputs[0]
        name, arguments = stage
        line = ("iter." if isinstance(node, IterDataset) else "") + speller.call(name, arguments)
        if not (rule and speller.is_exact) or _runs_python(node, arguments):
            self.python_stages.append(line)
        if not inputs:
            self.sources.append(_data_of(node))
        elif inputs != [len(self.lines)]:
            line += f" of {inputs}"
        self.lines.append(line)
        return len(self.lines)
