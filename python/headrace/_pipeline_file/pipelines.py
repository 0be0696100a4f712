"""The top of a pipeline file, and its sources."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace import sources
from headrace._dataset import IterDataset, MapDataset
from headrace._pipeline_file import arguments, nodes, operators, stages
from headrace._pipeline_file.nodes import Node, suggestion
from headrace._pipeline_file.variables import Variables
from headrace._snapshot import load_snapshot

VERSION = 1

# Opens the files. That may take long, so all names are checked before.
Build = Callable[[], Any]

_NOT_OF_FILES = ("RandomAccessDataSource", "SharedMemoryDataSource", "RangeDataSource")
_SOURCES = [name for name in sources.__all__ if name not in _NOT_OF_FILES]


def load(path: str, given: Mapping[str, Any], allowed: Sequence[str]) -> Any:
    root = nodes.read(path)
    _check_version(root)
    top = root.as_mapping("a pipeline file", ("version", "variables", "source", "stages"))
    top.pop("version", None)
    declared = top.pop("variables").as_mapping("`variables`") if "variables" in top else {}
    return _pipeline(Variables(declared, given, path).filled_in(root.holding(top)), allowed)()


def _check_version(root: Node) -> None:
    """A file that does not say is of version 1."""
    version = root.as_mapping("a pipeline file").get("version")
    if version and version.content != str(VERSION):
        version.fail(f"this release reads version {VERSION}, not {arguments.text(version)}")


def _pipeline(node: Node, allowed: Sequence[str]) -> Build:
    entries = node.as_mapping("a pipeline", ("source", "stages"))
    if "source" not in entries:
        node.fail("a pipeline needs a `source`")
    source = _source(entries["source"], allowed)
    listed = entries["stages"].as_list("`stages`") if "stages" in entries else []
    steps = [stages.prepare(each, allowed) for each in listed]
    return lambda: functools.reduce(lambda ds, step: step(ds), steps, source())


def _range(stop: int, start: int = 0, step: int = 1) -> Any:
    return MapDataset.range(start, stop, step)


def _mix(datasets: Sequence[Any], weights: Sequence[float] | None = None) -> Any:
    if all(isinstance(ds, MapDataset) for ds in datasets):
        return MapDataset.mix(datasets, weights)
    return IterDataset.mix([ds._in_order() for ds in datasets], weights)


def _concatenate(datasets: Sequence[Any]) -> Any:
    if not all(isinstance(ds, MapDataset) for ds in datasets):
        raise ValueError("this needs random access, and one of its datasets is read in order")
    return MapDataset.concatenate(datasets)


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "range": _range,
    "mix": _mix,
    "concatenate": _concatenate,
    "load_snapshot": load_snapshot,
}


def _source(node: Node, allowed: Sequence[str]) -> Build:
    name, given = operators.name_and_arguments(node, "a source")
    if name == "import":
        return functools.partial(_as_dataset, operators.imported(given, allowed))
    if name not in (known := [*_SOURCES, *_CONSTRUCTORS, "import"]):
        given.fail(f"there is no source {name!r}. {suggestion(name, known)}")
    make = _CONSTRUCTORS.get(name) or getattr(sources, name)

    def parts(listed: Node) -> list[Build]:
        return [_pipeline(each, allowed) for each in listed.as_list("`datasets`")]

    readers = {"datasets": parts, "storage_options": _refuse_storage_options}
    _, keywords = arguments.bind(name, make, given, readers)

    def build() -> Any:
        built = (
            {"datasets": [part() for part in keywords["datasets"]]}
            if "datasets" in keywords
            else {}
        )
        with arguments.located(given, name):
            return _as_dataset(make(**keywords | built))

    return build


def _refuse_storage_options(node: Node) -> Any:
    """They can name classes to import, and hosts to send credentials to."""
    if not isinstance(node.content, nodes.Given):
        node.fail("`storage_options` must come from the caller, through a variable")
    return node.content.value


def _as_dataset(source: Any) -> Any:
    return source if isinstance(source, MapDataset | IterDataset) else MapDataset.source(source)
