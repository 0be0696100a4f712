"""What the doctor is given, as a dataset."""

import enum
import sys
from typing import Any

from headrace._dataset import IterDataset, MapDataset
from headrace._loader import DataLoader
from headrace._options import ReadOptions


class Kind(enum.Enum):
    """What the user wrote, and so how advice is spelled."""

    DATASET = enum.auto()
    LOADER = enum.auto()
    TORCH_LOADER = enum.auto()


def dataset_of(given: Any) -> tuple[Any, Kind]:
    if isinstance(given, MapDataset | IterDataset):
        return given, Kind.DATASET
    if isinstance(given, DataLoader):
        return given._dataset, Kind.LOADER
    adapter = sys.modules.get("headrace.torch")
    if adapter is not None and isinstance(given, adapter.DataLoader):
        return _of_torch_loader(given), Kind.TORCH_LOADER
    if (data := sys.modules.get("torch.utils.data")) and isinstance(given, data.DataLoader):
        raise TypeError(
            "The doctor cannot see into PyTorch's own DataLoader. Give it a "
            "`headrace.torch.DataLoader`, which takes the same arguments."
        )
    raise TypeError(
        "The doctor examines a MapDataset, an IterDataset or a DataLoader of Headrace's, not a "
        f"{type(given).__name__}. Wrap a source or a sequence in `MapDataset.source`."
    )


def _of_torch_loader(loader: Any) -> Any:
    """A dataset with the loader's work. Iterating the loader itself would move its epoch on."""
    from torch.utils import data

    from headrace.torch import _pipelines
    from headrace.torch._readers import Recipe

    ds = loader.dataset
    is_ours = isinstance(ds, MapDataset | IterDataset)
    if not is_ours and isinstance(ds, data.IterableDataset):
        name = type(ds).__name__
        ds = type(name, (IterDataset,), {"__iter__": lambda _: iter(loader.dataset)})()
    elif not is_ours:
        ds = MapDataset.source(ds)
    if isinstance(ds, MapDataset) and not isinstance(loader.sampler, data.SequentialSampler):
        ds = ds.shuffle(0)
    if isinstance(ds, MapDataset) and not is_ours:
        ds = ds.to_iter_dataset(ReadOptions(num_threads=0))
    size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
    recipe = Recipe(ds, loader.collate_fn, size is not None, size, loader.drop_last)
    # A stream of PyTorch's shards itself among the workers, which takes the loader's own.
    workers = 0 if isinstance(loader.dataset, data.IterableDataset) else loader.num_workers
    return _pipelines.batches(ds, recipe, workers, None)
