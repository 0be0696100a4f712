"""Datasets that read files, or another library's streams, in order."""

from headrace._readers.hugging_face import HFIterableDatasetProtocol, HFIterDataset
from headrace._readers.parquet import ParquetIterDataset
from headrace._readers.tfrecord import TFRecordIterDataset

__all__ = [
    "HFIterDataset",
    "HFIterableDatasetProtocol",
    "ParquetIterDataset",
    "TFRecordIterDataset",
]
