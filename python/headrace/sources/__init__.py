"""Sources for `MapDataset.source`."""

from headrace._in_memory_sources import RangeDataSource, SharedMemoryDataSource
from headrace.sources._csv import CsvDataSource
from headrace.sources._image_folder import ImageFolderDataSource
from headrace.sources._parquet import ParquetDataSource
from headrace.sources._protocol import RandomAccessDataSource
from headrace.sources._records import ArrayRecordDataSource, TFRecordDataSource
from headrace.sources._tar import TarDataSource
from headrace.sources._text import JsonlDataSource, TextLineDataSource
from headrace.sources._tfds import TfdsDataSource

__all__ = [
    "ArrayRecordDataSource",
    "CsvDataSource",
    "ImageFolderDataSource",
    "JsonlDataSource",
    "ParquetDataSource",
    "RandomAccessDataSource",
    "RangeDataSource",
    "SharedMemoryDataSource",
    "TFRecordDataSource",
    "TarDataSource",
    "TextLineDataSource",
    "TfdsDataSource",
]
