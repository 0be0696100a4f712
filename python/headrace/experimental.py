"""The names of `grain.experimental`."""

from headrace._block_shuffle import BlockShuffleMapDataset
from headrace._dataset_base import apply_transformations
from headrace._device import device_put
from headrace._elastic import ElasticIterator
from headrace._operations import PackAndBatchOperation
from headrace._options import DatasetOptions, ExecutionTrackingMode
from headrace._packing import (
    BestFitPackIterDataset,
    BOSHandling,
    ConcatThenSplitIterDataset,
    FirstFitPackIterDataset,
    batch_and_pad,
)
from headrace._performance import PerformanceConfig, pick_performance_config
from headrace._rare_iterators import CacheIterDataset, RebatchIterDataset, ZipIterDataset
from headrace._rare_maps import (
    FlatMapMapDataset,
    WindowShuffleMapDataset,
    ZipMapDataset,
    index_shuffle,
)
from headrace._readers import (
    HFIterableDatasetProtocol,
    HFIterDataset,
    ParquetIterDataset,
    TFRecordIterDataset,
)
from headrace._specs import (
    ShapeDtypeStruct,
    ShapeDtypeStructProtocol,
    get_element_spec,
    get_next_index,
    set_next_index,
)
from headrace._streams import (
    FlatMapIterDataset,
    InterleaveIterDataset,
    LimitIterDataset,
    RepeatIterDataset,
    ThreadPrefetchDatasetIterator,
    ThreadPrefetchIterDataset,
    WindowShuffleIterDataset,
    WithOptionsIterDataset,
    multithread_prefetch,
)
from headrace._testing import RngPool, assert_equal_output_after_checkpoint
from headrace.transforms import FlatMap as FlatMapTransform
from headrace.transforms import MapWithIndex as MapWithIndexTransform

__all__ = [
    "BOSHandling",
    "BestFitPackIterDataset",
    "BlockShuffleMapDataset",
    "CacheIterDataset",
    "ConcatThenSplitIterDataset",
    "DatasetOptions",
    "ElasticIterator",
    "ExecutionTrackingMode",
    "FirstFitPackIterDataset",
    "FlatMapIterDataset",
    "FlatMapMapDataset",
    "FlatMapTransform",
    "HFIterDataset",
    "HFIterableDatasetProtocol",
    "InterleaveIterDataset",
    "LimitIterDataset",
    "MapWithIndexTransform",
    "PackAndBatchOperation",
    "ParquetIterDataset",
    "PerformanceConfig",
    "RebatchIterDataset",
    "RepeatIterDataset",
    "RngPool",
    "ShapeDtypeStruct",
    "ShapeDtypeStructProtocol",
    "TFRecordIterDataset",
    "ThreadPrefetchDatasetIterator",
    "ThreadPrefetchIterDataset",
    "WindowShuffleIterDataset",
    "WindowShuffleMapDataset",
    "WithOptionsIterDataset",
    "ZipIterDataset",
    "ZipMapDataset",
    "apply_transformations",
    "assert_equal_output_after_checkpoint",
    "batch_and_pad",
    "device_put",
    "get_element_spec",
    "get_next_index",
    "index_shuffle",
    "multithread_prefetch",
    "pick_performance_config",
    "set_next_index",
]
