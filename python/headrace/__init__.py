"""Grain's API and files on a C++ engine: `import headrace as grain`."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

# `_dataset` comes first, since it imports the modules of its own subclasses.
from headrace import (
    _dataset,  # noqa: F401
    checkpoint,
    constants,
    ops,
    records,
    samplers,
    sharding,
    sources,
    transforms,
)
from headrace._alias import install_as_grain
from headrace._config import config
from headrace._dataset import IterDataset, MapDataset
from headrace._doctor import doctor
from headrace._errors import DataError
from headrace._iterator import DatasetIterator
from headrace._lanes import lanes
from headrace._loader import DataLoader, DataLoaderIterator, load
from headrace._options import MultiprocessingOptions, ReadOptions
from headrace._pipeline_file import load_pipeline
from headrace._preview import preview
from headrace._record import Record, RecordMetadata
from headrace._snapshot import load_snapshot
from headrace._tracing import trace

if TYPE_CHECKING:
    from headrace import experimental, multiprocessing, python, service

__all__ = [
    "DataError",
    "DataLoader",
    "DataLoaderIterator",
    "DatasetIterator",
    "IterDataset",
    "MapDataset",
    "MultiprocessingOptions",
    "ReadOptions",
    "Record",
    "RecordMetadata",
    "checkpoint",
    "config",
    "constants",
    "doctor",
    "experimental",
    "install_as_grain",
    "lanes",
    "load",
    "load_pipeline",
    "load_snapshot",
    "multiprocessing",
    "ops",
    "preview",
    "python",
    "records",
    "samplers",
    "service",
    "sharding",
    "sources",
    "trace",
    "transforms",
]

__version__ = "0.1.0"
__version_info__ = (0, 1, 0)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        """The larger submodules load on first use. `beam` and `torch` need those packages."""
        if name in ("beam", "experimental", "multiprocessing", "python", "service", "torch"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
