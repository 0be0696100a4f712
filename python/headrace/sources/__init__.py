"""Sources for `MapDataset.source`."""

from headrace._in_memory_sources import RangeDataSource, SharedMemoryDataSource
from headrace.sources._image_folder import ImageFolderDataSource
from headrace.sources._protocol import RandomAccessDataSource
from headrace.sources._records import ArrayRecordDataSource, TFRecordDataSource
from headrace.sources._text import JsonlDataSource, TextLineDataSource
from headrace.sources._tfds import TfdsDataSource

__all__ = [
    "ArrayRecordDataSource",
    "ImageFolderDataSource",
    "JsonlDataSource",
    "RandomAccessDataSource",
    "RangeDataSource",
    "SharedMemoryDataSource",
    "TFRecordDataSource",
    "TextLineDataSource",
    "TfdsDataSource",
]
