"""Sources for `MapDataset.source`."""

from headrace.sources._protocol import RandomAccessDataSource
from headrace.sources._records import ArrayRecordDataSource, TFRecordDataSource

__all__ = ["ArrayRecordDataSource", "RandomAccessDataSource", "TFRecordDataSource"]
