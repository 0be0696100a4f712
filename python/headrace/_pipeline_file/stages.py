"""The stages of a pipeline file."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace import experimental, ops, transforms
from headrace._dataset import IterDataset, MapDataset
from headrace._lowering import ancestry
from headrace._pipeline_file import arguments, operators
from headrace._pipeline_file.nodes import Node, suggestion
from headrace.sharding import ShardOptions
from headrace.sources import TfdsDataSource

Stage = Callable[[Any], Any]

_PARTS_OF_A_FOLD = ("train", "test")


def _slice(
    ds: Any, stop: int | None = None, start: int | None = None, step: int | None = None
) -> Any:
    return ds[start:stop:step]


def _split(
    ds: Any,
    fractions: Sequence[float],
    part: int,
    seed: int,
    stratify: Any = None,
    groups: Any = None,
) -> Any:
    return _one_of(ds.split(fractions, seed=seed, stratify=stratify, groups=groups), "part", part)


def _folds(
    ds: Any, k: int, fold: int, part: str, seed: int, stratify: Any = None, groups: Any = None
) -> Any:
    if part not in _PARTS_OF_A_FOLD:
        raise ValueError(f"there is no part {part!r}. {suggestion(str(part), _PARTS_OF_A_FOLD)}")
    pair = _one_of(ds.folds(k, seed=seed, stratify=stratify, groups=groups), "fold", fold)
    return pair[_PARTS_OF_A_FOLD.index(part)]


def _one_of(choices: Sequence[Any], name: str, number: int) -> Any:
    if not 0 <= number < len(choices):
        raise ValueError(f"{name} counts from 0 to {len(choices) - 1}, so it cannot be {number}")
    return choices[number]


def _batch(ds: Any, batch_size: int, drop_remainder: bool = False) -> Any:
    if isinstance(ds, MapDataset) and any(
        getattr(n, "_drops_elements", False) for n in ancestry(ds)
    ):
        ds = ds.to_iter_dataset()
    return ds.batch(batch_size, drop_remainder=drop_remainder)


def _batch_sharded(ds: Any, batch_size: int, shard_index: int, shard_count: int) -> Any:
    return ds.batch_sharded(batch_size, ShardOptions(shard_index, shard_count))


def _repeat(ds: Any, num_epochs: int | None = None) -> Any:
    if isinstance(ds, MapDataset):
        return ds.repeat(num_epochs)
    return experimental.RepeatIterDataset(ds, num_epochs)


def _window_shuffle(ds: Any, window_size: int, seed: int) -> Any:
    if isinstance(ds, MapDataset):
        return experimental.WindowShuffleMapDataset(ds, window_size=window_size, seed=seed)
    return experimental.WindowShuffleIterDataset(ds, window_size=window_size, seed=seed)


def _seed(ds: Any, seed: int) -> Any:
    return ds.seed(seed)


def _skip_errors(ds: Any, max_fraction: float = 0.01) -> Any:
    return ds.skip_errors(max_fraction=max_fraction)


def _with_resources(ds: Any, threads: int | None = None, memory: int | str | None = None) -> Any:
    return ds.with_resources(threads=threads, memory=memory)


def _to_iter_dataset(ds: Any) -> Any:
    return ds.to_iter_dataset()


def _parse_tfds(ds: Any, decode_images: bool = True) -> Any:
    found = (getattr(node, "_source", None) for node in ancestry(ds))
    features = [source.features for source in found if isinstance(source, TfdsDataSource)]
    if not features:
        raise ValueError("this takes its features from a TfdsDataSource, and there is none above")
    if any(each != features[0] for each in features):
        raise ValueError("the sources above differ in their features; parse each before mixing")
    return ds.map(ops.ParseTfds(features[0], decode_images=decode_images))


# Each takes the dataset first.
_ON_EITHER: dict[str, Callable[..., Any]] = {
    "seed": _seed,
    "repeat": _repeat,
    "batch": _batch,
    "window_shuffle": _window_shuffle,
    "skip_errors": _skip_errors,
    "with_resources": _with_resources,
    "ParseTfds": _parse_tfds,
}
_BY_INDEX: dict[str, Callable[..., Any]] = {
    "shuffle": MapDataset.shuffle,
    "block_shuffle": experimental.BlockShuffleMapDataset,
    "slice": _slice,
    "split": _split,
    "folds": _folds,
    "balance": MapDataset.balance,
    "cache": MapDataset.cache,
    "batch_sharded": _batch_sharded,
    "to_iter_dataset": _to_iter_dataset,
}
_IN_ORDER: dict[str, Callable[..., Any]] = {
    "limit": experimental.LimitIterDataset,
    "bucket_by_length": IterDataset.bucket_by_length,
    "first_fit_pack": experimental.FirstFitPackIterDataset,
    "best_fit_pack": experimental.BestFitPackIterDataset,
    "concat_then_split": experimental.ConcatThenSplitIterDataset,
}
METHODS = _ON_EITHER | _BY_INDEX | _IN_ORDER
_FOR_IMPORTS = ("map", "random_map", "map_with_index", "filter", "flat_map")


def prepare(node: Node, allowed: Sequence[str]) -> Stage:
    """Checks all that it can without the data."""
    name, given = operators.name_and_arguments(node, "a stage")
    if name in METHODS:
        stage = _method(name, given)
    elif name in _FOR_IMPORTS:
        stage = _applying(name, operators.imported(given, allowed))
    elif name in operators.NAMES:
        stage = _operator(operators.built_in(name, given))
    else:
        known = [*METHODS, *_FOR_IMPORTS, *operators.NAMES]
        given.fail(f"there is no stage {name!r}. {suggestion(name, known)}")

    def apply(ds: Any) -> Any:
        with arguments.located(given, name):
            return stage(ds)

    return apply


def _method(name: str, given: Node) -> Stage:
    readers = {"bos_handling": _bos_handling}
    _, keywords = arguments.bind(name, METHODS[name], given, readers, skip=1)

    def stage(ds: Any) -> Any:
        if name in _BY_INDEX and not isinstance(ds, MapDataset):
            raise ValueError("this needs random access, and an earlier stage reads in order")
        return METHODS[name](ds._in_order() if name in _IN_ORDER else ds, **keywords)

    return stage


def _applying(method: str, transform: Any) -> Stage:
    return lambda ds: getattr(ds, method)(transform)


def _operator(operator: Any) -> Stage:
    if isinstance(operator, transforms.FlatMap):
        return _applying("flat_map", operator)
    return _applying(
        "random_map" if isinstance(operator, transforms.RandomMap) else "map", operator
    )


def _bos_handling(node: Node) -> experimental.BOSHandling:
    members = experimental.BOSHandling.__members__
    if (name := str(arguments.text(node)).upper()) not in members:
        node.fail(f"there is no bos_handling {name!r}. {suggestion(name, members)}")
    return members[name]
