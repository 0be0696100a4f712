"""Grain's API and files on a C++ engine: `import headrace as grain`."""

from headrace import ops, records, sources, transforms
from headrace._dataset import IterDataset, MapDataset
from headrace._errors import DataError
from headrace._iterator import DatasetIterator
from headrace._options import ReadOptions

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "DatasetIterator",
    "IterDataset",
    "MapDataset",
    "ReadOptions",
    "ops",
    "records",
    "sources",
    "transforms",
]


def __getattr__(name: str) -> object:
    import importlib

    for module in ("", "_options", "_loader", "_record", "_config"):
        try:
            if not module:
                return importlib.import_module(f"headrace.{name}")
            return getattr(importlib.import_module(f"headrace.{module}"), name)
        except (ModuleNotFoundError, AttributeError):
            pass
    raise AttributeError(name)
