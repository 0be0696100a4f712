"""The dataset that a command line names: a pipeline file, or a name in a Python file."""

import argparse
import importlib.machinery
import importlib.util
import os
import pathlib
import sys
import types
from typing import Any

from headrace._dataset import IterDataset, MapDataset
from headrace._loader import DataLoader
from headrace._snapshot import load_snapshot
from headrace.sources._detect import is_snapshot

_DATASETS = (MapDataset, IterDataset, DataLoader)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a pipeline file")
    group.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="set one of its variables"
    )
    group.add_argument(
        "--allow", action="append", default=[], metavar="MODULE:NAME", help="let it import this"
    )


def is_pipeline_file(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def pipeline_among(inputs: list[str], arguments: argparse.Namespace) -> Any:
    """The dataset, if the one input is a pipeline file or a snapshot; None if all are data."""
    if not any(map(is_pipeline_file, inputs)):
        if arguments.set or arguments.allow:
            raise ValueError("--set and --allow are for a pipeline file, which ends in .yaml")
        return load_snapshot(inputs[0]) if len(inputs) == 1 and is_snapshot(inputs[0]) else None
    if len(inputs) > 1:
        raise ValueError("a pipeline file must be the only input")
    return dataset_at(inputs[0], arguments)


def dataset_at(target: str, arguments: argparse.Namespace | None = None) -> Any:
    """`target` is `FILE.yaml`, `FILE.py:NAME`, or a `FILE.py` that makes one pipeline."""
    settings, allowed = getattr(arguments, "set", []), getattr(arguments, "allow", [])
    if is_pipeline_file(target):
        from headrace._pipeline_file import load_pipeline

        if allowed:
            sys.path.append(os.getcwd())
        return load_pipeline(target, variables=dict(map(_variable, settings)), allow=allowed)
    if settings or allowed:
        raise ValueError("--set and --allow are for a pipeline file, which ends in .yaml")
    file, name = (target, "") if os.path.isfile(target) else target.rpartition(":")[::2]
    module = import_file(file or target)
    found = _named(module, file, name) if name else _only_pipeline(module, file)
    if not isinstance(found, _DATASETS):
        if type(found).__module__.startswith("grain."):
            raise ValueError(f"{target} uses Grain itself; put `headrace run` before this command")
        raise ValueError(f"{target} gives a {type(found).__name__}, not a dataset")
    return found


def _variable(setting: str) -> tuple[str, Any]:
    """A value is a word as in the file, or a list in brackets."""
    from headrace._pipeline_file import nodes

    name, equals, text = setting.partition("=")
    if not equals:
        raise ValueError(f"--set takes NAME=VALUE, not {setting!r}")
    if text.startswith("[") and text.endswith("]"):
        return name, nodes.parse(text, f"--set {name}")
    return name, nodes.Node(text, f"--set {name}", 1, is_plain=bool(text))


def import_file(file: str) -> types.ModuleType:
    """As if it were imported from its own folder, and had no arguments."""
    path = pathlib.Path(file).resolve()
    sys.path.insert(0, str(path.parent))  # Workers import the file by its name.
    sys.argv[:] = [file]
    loader = importlib.machinery.SourceFileLoader(path.stem, str(path))
    spec = importlib.util.spec_from_loader(path.stem, loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    loader.exec_module(module)
    return module


def _named(module: types.ModuleType, file: str, name: str) -> Any:
    """A function is called."""
    if not hasattr(module, name):
        from headrace._pipeline_file.nodes import suggestion

        own = [
            key
            for key, each in vars(module).items()
            if callable(each) or isinstance(each, _DATASETS)
        ]
        raise ValueError(f"{file} has no {name!r}. {suggestion(name, own)}")
    found = getattr(module, name)
    return found() if callable(found) and not isinstance(found, _DATASETS) else found


def _only_pipeline(module: types.ModuleType, file: str) -> Any:
    from headrace._lowering import ancestry

    named = {key: each for key, each in vars(module).items() if isinstance(each, _DATASETS)}
    inner = {id(node) for each in named.values() for node in ancestry(each) if node is not each}
    last = [key for key, each in named.items() if id(each) not in inner]
    if len(last) != 1:
        has = f"has the datasets {', '.join(last)}" if last else "has no dataset at its top level"
        raise ValueError(f"{file} {has}; name one, or a function that makes one, as {file}:NAME")
    return named[last[0]]
