"""What a pipeline tells of its images, beyond their values."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from headrace import _iter_datasets, _map_datasets, _operations, ops, transforms
from headrace._dataset import IterDataset, MapDataset
from headrace._loader import DataLoader
from headrace._steps import Step
from headrace.checkpoint._description import _inputs_of
from headrace.ops._operator import WithMasks, key_list

_BATCHERS = (
    _map_datasets.BatchMapDataset,
    _iter_datasets.BatchIterDataset,
    _operations.BatchOperation,
    transforms.Batch,
)


@dataclasses.dataclass(frozen=True)
class Facts:
    classes: list[Any]
    normalizations: list[ops.Normalize]
    mask_keys: set[str]
    batchings: int | None  # How often an element is batched; None if the pipeline is not ours.


def _parts(ds: Any) -> Iterator[tuple[Any, int]]:
    """Every dataset, source and transform, with the number of batchings from there on."""
    pending, seen = [(ds, 0)], set()
    while pending:
        node, batchings = pending.pop()
        if id(node) in seen:
            continue
        seen.add(id(node))
        batchings += isinstance(node, _BATCHERS)
        yield node, batchings
        inputs = _inputs_of(node)
        if isinstance(node, DataLoader):
            inputs = [node._dataset, node._data_source, *node._operations]
        elif isinstance(node, _map_datasets.SourceMapDataset):
            inputs = [node._source]
        elif isinstance(step := getattr(node, "_step", None), Step):
            inputs = [*inputs, step.transform]
        elif hasattr(node, "dataset"):  # A loader of PyTorch's kind, or a subset.
            inputs = [node.dataset]
        pending += [(each, batchings) for each in inputs]


def facts_of(ds: Any) -> Facts:
    parts, batchings = zip(*_parts(ds), strict=True)
    named = [getattr(part, "classes", None) for part in parts]
    lists = [list(names) for names in named if isinstance(names, list | tuple)]
    masked = [part for part in parts if isinstance(part, WithMasks)]
    is_ours = any(isinstance(part, MapDataset | IterDataset) for part in parts)
    return Facts(
        # Where sources disagree, a number is better than a wrong name.
        classes=lists[0] if lists and all(names == lists[0] for names in lists) else [],
        normalizations=[part for part in parts if isinstance(part, ops.Normalize)],
        mask_keys={key for op in masked for key in key_list(op.masks) or ()},
        batchings=max(batchings) if is_ours else None,
    )
