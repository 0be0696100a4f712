"""Sources for `MapDataset.source`."""

from headrace._in_memory_sources import RangeDataSource, SharedMemoryDataSource
from headrace.sources._protocol import RandomAccessDataSource
from headrace.sources._records import ArrayRecordDataSource, TFRecordDataSource

__all__ = [
    "ArrayRecordDataSource",
    "RandomAccessDataSource",
    "RangeDataSource",
    "SharedMemoryDataSource",
    "TFRecordDataSource",
]
