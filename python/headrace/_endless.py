"""Whether a pass over a dataset of either kind would end."""

from typing import Any

from headrace import _streams
from headrace._dataset import MapDataset
from headrace._dataset_base import is_dataset
from headrace._map_datasets import is_endless


def never_ends(ds: Any) -> bool:
    """False where it cannot be told, as of a user's own iterator."""
    if isinstance(ds, MapDataset):
        return is_endless(len(ds))
    if isinstance(ds, _streams.LimitIterDataset) or not ds._is_built_in():
        return False
    if isinstance(ds, _streams.RepeatIterDataset) and ds._epochs is None:
        return True
    if isinstance(ds, _streams.InterleaveIterDataset):
        inputs = ds._datasets
        if isinstance(inputs, MapDataset):
            return never_ends(inputs)
        return isinstance(inputs, list | tuple) and any(map(never_ends, filter(is_dataset, inputs)))
    return bool(ds.parents) and all(map(never_ends, ds.parents))
