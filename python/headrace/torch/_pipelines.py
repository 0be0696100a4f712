"""Batches of Headrace's own datasets, which the engine makes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import default_collate, default_convert

from headrace._built_in import runs_user_code
from headrace._dataset import IterDataset, MapDataset
from headrace._lowering import Demand, Lowering
from headrace._map_datasets import is_endless
from headrace._streams import ThreadPrefetchIterDataset
from headrace.torch import _tensors
from headrace.torch._readers import Recipe


def in_epoch(ds: MapDataset[Any], epoch: int) -> MapDataset[Any]:
    """The shuffles and random maps within `ds` differ from one epoch to the next."""
    return ds if epoch == 0 or is_endless(len(ds)) else ds.repeat(epoch + 1)[epoch * len(ds) :]


def checked(indices: Any, length: int) -> Any:
    """To a MapDataset, an index past the end would mean a later epoch."""
    table = np.asarray(indices)
    if table.size == 0:
        return table.astype(np.int64)
    if table.dtype.kind not in "iu":
        raise TypeError(f"The sampler must give integers, not {table.dtype}.")
    for index in (int(table.min()), int(table.max())):
        if not -length <= index < length:
            raise IndexError(f"The sampler gave {index}, but the dataset has length {length}.")
    return table.astype(np.int64) % length


class Indexed:
    """A MapDataset for `Recipe`. A key is the number of an epoch and what the sampler gave."""

    def __init__(self, ds: MapDataset[Any]) -> None:
        self._ds = ds

    def __getitem__(self, key: tuple[int, Any]) -> Any:
        return self.__getitems__((key[0], [key[1]]))[0]

    def __getitems__(self, key: tuple[int, Any]) -> list[Any]:
        epoch, indices = key
        first = 0 if is_endless(len(self._ds)) else epoch * len(self._ds)
        return [self._ds[first + index] for index in checked(indices, len(self._ds)).tolist()]


def batches(
    ds: MapDataset[Any] | IterDataset[Any],
    recipe: Recipe,
    processes: int,
    pin: Callable[[Any], Any] | None,
) -> IterDataset[Any]:
    stream: IterDataset[Any] = ds._in_order()
    sample = _native_sample(stream) if recipe.collate is default_collate else None
    if processes and runs_user_code(stream):
        stream = stream.distribute(processes=processes)
    if recipe.batch_size is None:
        stream = stream.map(converter(recipe.collate))
    elif sample is None:
        stream = stream.batch(
            recipe.batch_size, drop_remainder=recipe.drop_last, batch_fn=recipe.collate
        )
    else:
        stream = stream.batch(recipe.batch_size, drop_remainder=recipe.drop_last)
        stream = stream.map(functools.partial(_tensors.as_collated, sample))
    if pin is None:
        return stream
    return ThreadPrefetchIterDataset(stream.map(pin), prefetch_buffer_size=2 if processes else 0)


def converter(collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return _tensors.convert if collate is default_convert else collate


def _native_sample(ds: IterDataset[Any]) -> Any:
    """The first element, if the engine can stack such elements to the result that PyTorch gives."""
    if runs_user_code(ds):
        return None
    lowering = Lowering(ds)
    if not lowering.stream(ds, Demand()).is_native:
        return None
    iterator = ds.__iter__()
    try:
        sample = next(iterator)
    except Exception:  # The loader meets the same error, or the same end, in its turn.
        return None
    finally:
        iterator.close()
    return sample if _tensors.stacks_alike(sample) else None
