"""The flat namespace of `grain.python`."""

from typing import Any

from headrace._config import config
from headrace._dataset import IterDataset, MapDataset
from headrace._iterator import DatasetIterator
from headrace._loader import DataLoader, load
from headrace._loader import DataLoaderIterator as PyGrainDatasetIterator
from headrace._operations import (
    BatchOperation,
    FilterOperation,
    MapOperation,
    Operation,
    RandomMapOperation,
)
from headrace._options import MultiprocessingOptions, ReadOptions
from headrace._record import Record, RecordMetadata
from headrace.constants import DATASET_INDEX, EPOCH, INDEX, META_FEATURES, RECORD, RECORD_KEY, SEED
from headrace.multiprocessing import SharedMemoryArray
from headrace.python import experimental
from headrace.samplers import IndexSampler, Sampler, SequentialSampler
from headrace.sharding import NoSharding, ShardByJaxProcess, ShardOptions
from headrace.sources import (
    ArrayRecordDataSource,
    RandomAccessDataSource,
    RangeDataSource,
)
from headrace.sources import SharedMemoryDataSource as InMemoryDataSource
from headrace.transforms import (
    Batch,
    DatasetSelectionMap,
    Transformation,
    Transformations,
)
from headrace.transforms import Filter as FilterTransform
from headrace.transforms import Map as MapTransform
from headrace.transforms import MapWithIndex as MapWithIndexTransform
from headrace.transforms import RandomMap as RandomMapTransform

__all__ = [
    "DATASET_INDEX",
    "EPOCH",
    "INDEX",
    "META_FEATURES",
    "RECORD",
    "RECORD_KEY",
    "SEED",
    "ArrayRecordDataSource",
    "Batch",
    "BatchOperation",
    "DataLoader",
    "DatasetIterator",
    "DatasetSelectionMap",
    "FilterOperation",
    "FilterTransform",
    "InMemoryDataSource",
    "IndexSampler",
    "IterDataset",
    "MapDataset",
    "MapOperation",
    "MapTransform",
    "MapWithIndexTransform",
    "MultiprocessingOptions",
    "NoSharding",
    "Operation",
    "PyGrainDatasetIterator",
    "RandomAccessDataSource",
    "RandomMapOperation",
    "RandomMapTransform",
    "RangeDataSource",
    "ReadOptions",
    "Record",
    "RecordMetadata",
    "Sampler",
    "SequentialSampler",
    "ShardByJaxProcess",
    "ShardOptions",
    "SharedMemoryArray",
    "Transformation",
    "Transformations",
    "config",
    "experimental",
    "load",
]


def __getattr__(name: str) -> Any:
    """The names for Orbax, which is imported only for them."""
    if name not in (
        "PyGrainCheckpointHandler",
        "PyGrainCheckpointSave",
        "PyGrainCheckpointRestore",
    ):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from headrace import checkpoint

    return getattr(checkpoint, name.removeprefix("PyGrain"))
