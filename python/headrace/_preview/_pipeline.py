"""What a pipeline tells of its images, beyond their values."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from headrace import _iter_datasets, _map_datasets, _operations, ops, transforms
from headrace._loader import DataLoader
from headrace.checkpoint._description import _inputs_of
from headrace.ops._operator import key_list

_BATCHERS = (
    _map_datasets.BatchMapDataset,
    _iter_datasets.BatchIterDataset,
    _operations.BatchOperation,
    transforms.Batch,
)


@dataclasses.dataclass(frozen=True)
class Facts:
    classes: list[Any]
    normalizations: list[Any]
    mask_keys: set[str]
    batches: bool


def _parts(ds: Any) -> Iterator[Any]:
    """Every dataset, source and transform."""
    pending, seen = [ds], set()
    while pending:
        node = pending.pop()
        if id(node) in seen:
            continue
        seen.add(id(node))
        yield node
        if isinstance(node, DataLoader):
            pending += [node._data_source, *node._operations]
        elif isinstance(node, _map_datasets.SourceMapDataset):
            pending.append(node._source)
        elif isinstance(node, _map_datasets.StepMapDataset | _iter_datasets.StepIterDataset):
            pending.append(node._step.transform)
        elif hasattr(node, "dataset"):  # A loader of PyTorch's kind, or a subset.
            pending.append(node.dataset)
        pending += _inputs_of(node)


def facts_of(ds: Any) -> Facts:
    parts = list(_parts(ds))
    named = [
        part.classes for part in parts if isinstance(getattr(part, "classes", 0), list | tuple)
    ]
    normalizations = [part for part in parts if isinstance(part, ops.Normalize)]
    operators = [part for part in parts if isinstance(part, ops._operator.WithMasks)]
    return Facts(
        # Where sources disagree, a number is better than a wrong name.
        classes=list(named[0]) if named and all(names == named[0] for names in named) else [],
        normalizations=[op for i, op in enumerate(normalizations) if op not in normalizations[:i]],
        mask_keys={key for op in operators for key in key_list(op.masks) or ()},
        batches=any(isinstance(part, _BATCHERS) for part in parts),
    )
