"""The modules of Grain and array_record, and where Headrace keeps their names."""

import contextlib
import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

_GRAIN_VERSION = (0, 2, 19)

_PUBLIC = (
    "checkpoint constants experimental multiprocessing python python.experimental samplers "
    "sharding sources transforms"
)
# Libraries import from these too. Each offers every name that Headrace has.
_PRIVATE = {
    "core": "config constants sharding transforms",
    "python": "data_loader data_sources load operations options record samplers",
    "python.checkpoint": "handler",
    "python.dataset": "base dataset elastic_iterator",
    "python.dataset.sources": "hf_source parquet_dataset tfrecord_dataset",
    "python.dataset.transformations": "batch cache flatmap interleave limit packing "
    "packing_concat_then_split prefetch rebatch repeat shuffle zip",
    "python.ipc": "shared_memory_array",
}
_EVERYWHERE = [
    "headrace._readers.tfrecord",
    "headrace",
    *(f"headrace.{name}" for name in _PUBLIC.split()),
]

_HOMES: dict[str, list[str]] = {
    "grain": ["headrace"],
    **{f"grain.{name}": [f"headrace.{name}"] for name in _PUBLIC.split()},
    "grain._src": [],
    **{f"grain._src.{package}": [] for package in _PRIVATE},
    **{
        f"grain._src.{package}.{name}": _EVERYWHERE
        for package, names in _PRIVATE.items()
        for name in names.split()
    },
    "array_record": [],
    "array_record.beam": [],
    "array_record.beam.arrayrecordio": ["headrace.beam"],
    "array_record.beam.pipelines": ["headrace.beam"],
    "array_record.python": [],
    "array_record.python.array_record_module": ["headrace.records"],
    "array_record.python.array_record_data_source": ["headrace.sources", "headrace.sources._paths"],
}

# Launch scripts may pass these, though nothing here needs them.
_FLAGS = (
    "array_record_reader_pool_size grain_num_threads_computing_num_records "
    "grain_num_threads_fetching_records grain_py_dataset_visualization_output_dir "
    "grain_py_traceback_filtering"
)
_SWITCHES = "grain_py_debug_mode grain_py_permanently_disable_stats grain_reuse_gcs_readers"


def exists(name: str) -> bool:
    return name in _HOMES


def fill(module: ModuleType) -> None:
    """Makes the module look its names up in its homes, as they are asked for."""
    homes = _HOMES[module.__name__]

    def find(name: str) -> Any:
        if exists(inner := f"{module.__name__}.{name}"):
            return importlib.import_module(inner)
        for home in homes if name == "__all__" or not name.startswith("__") else ():
            with contextlib.suppress(AttributeError):
                return getattr(importlib.import_module(home), name)
        raise AttributeError(f"{module.__name__!r}, as Headrace provides it, has no {name!r}")

    def names() -> list[str]:
        return [name for home in homes for name in dir(importlib.import_module(home))]

    vars(module).update(__getattr__=find, __dir__=names, __file__=__file__)
    if module.__name__ == "grain":
        version = ".".join(map(str, _GRAIN_VERSION))
        vars(module).update(__version__=version, __version_info__=_GRAIN_VERSION)
    if "." not in module.__name__:
        _accept_flags()


def _accept_flags() -> None:
    if "absl" not in sys.modules and importlib.util.find_spec("absl") is None:
        return
    flags = importlib.import_module("absl.flags")
    for names, define in ((_FLAGS, flags.DEFINE_string), (_SWITCHES, flags.DEFINE_bool)):
        for name in names.split():
            if name not in flags.FLAGS:
                define(name, None, "Has no effect under Headrace.", module_name=__name__)
