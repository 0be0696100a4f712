"""`ds.snapshot`: the first epoch of a dataset, written once and read natively."""

from typing import Any

from headrace._dataset import MapDataset
from headrace._storage.urls import Path, StorageOptions, as_path


def load_snapshot(path: Path, *, storage_options: StorageOptions = None) -> MapDataset[Any]:
    """Opens what `ds.snapshot(path)` has written, without its pipeline or sources.

    It writes nothing, and cannot tell whether the snapshot is stale. An unfinished or damaged one
    is a `DataError`.
    """
    from headrace._snapshot import dataset

    return dataset.load(as_path(path, storage_options))
