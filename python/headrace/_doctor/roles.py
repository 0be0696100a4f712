"""Where each stage runs, which the graph of datasets tells and the statistics do not."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from headrace import _native, _streams
from headrace._dataset import MapDataset
from headrace._doctor import graph
from headrace._iter_datasets import BatchIterDataset, PrefetchIterDataset
from headrace._lanes import LanesIterDataset
from headrace._lowering import Lowering
from headrace._map_datasets import SourceMapDataset
from headrace._options import ReadOptions
from headrace._steps import name_of
from headrace._workers._distribute import _Distributed, _follows_to_iter_dataset
from headrace._workers._lanes import ProcessLanesIterDataset

# What they read runs ahead, on other threads.
_READING_AHEAD = (
    _streams.ThreadPrefetchIterDataset,
    _streams.ThreadLanesIterDataset,
    _streams.InterleaveIterDataset,
    LanesIterDataset,
)


@dataclasses.dataclass(frozen=True)
class Role:
    """One node of the graph.

    Attributes:
        name: Its stage's, unless that is fused with others or is nothing but native.
        threads: How many may be in it at once, if it runs Python.
        is_inline: If it runs Python, it does so on the consumer's thread.
        is_movable: `distribute` would run it in worker processes.
        processes: Those of the nearest workers downstream, if there are any.
    """

    node: Any
    name: str = ""
    function: Any = None
    threads: int = 1
    is_inline: bool = True
    is_movable: bool = False
    processes: int = 0

    @property
    def is_source(self) -> bool:
        return not graph.inputs_of(self.node) and not graph.hides_inputs(self.node)

    @property
    def code(self) -> Any:
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        return getattr(function, "__code__", None) or getattr(
            type(function).__call__, "__code__", None
        )


def _named(node: Any) -> tuple[str, Any]:
    """The name of the node's stage, and the function that the engine calls."""
    if (step := getattr(node, "_step", None)) is not None:
        return step.name if step.operator is None else name_of(step.transform), step.function
    if isinstance(node, SourceMapDataset):
        return type(node._source).__name__, node._source.__getitem__
    if (function := getattr(node, "_batch_fn", None)) is not None:
        return f"batch({name_of(function)})", function
    if (function := getattr(node, "_transform", None)) is not None:
        return f"flat_map({name_of(function)})", getattr(function, "flat_map", function)
    if (function := getattr(node, "_operation", None)) is not None:
        return name_of(function), function
    if isinstance(node, BatchIterDataset):
        return "batch", None
    return type(node).__name__, None if graph.is_ours(node) else getattr(node, "__getitem__", None)


def _read_with(role: Role, options: ReadOptions) -> Role:
    threads = min(options.num_threads, options.prefetch_buffer_size)
    is_inline = role.is_inline and threads == 0
    return dataclasses.replace(role, threads=max(1, threads), is_inline=is_inline, is_movable=True)


def _upstream_of(role: Role, parent: Any, cores: int) -> Role:
    node, above = role.node, dataclasses.replace(role, node=parent)
    if isinstance(node, PrefetchIterDataset):
        return _read_with(above, node._read_options)
    if isinstance(parent, MapDataset) and not isinstance(node, MapDataset):
        above = _read_with(above, ReadOptions())
    if isinstance(node, ProcessLanesIterDataset):
        return dataclasses.replace(above, processes=len(node._share), is_inline=False)
    if isinstance(node, _Distributed):
        return dataclasses.replace(above, processes=node._placement.processes or cores)
    if isinstance(node, _READING_AHEAD):
        is_movable = isinstance(node, _streams.InterleaveIterDataset) or role.is_movable
        return dataclasses.replace(above, is_inline=False, is_movable=is_movable)
    return above


def cores_for(ds: Any) -> int:
    return int(_native.limits_of(Lowering(ds).resources)[0])


def roles_in(ds: Any, cores: int) -> Iterator[Role]:
    """From the consumer to the sources."""
    pending = [_read_with(Role(ds), ReadOptions()) if isinstance(ds, MapDataset) else Role(ds)]
    while pending:
        role = pending.pop()
        name, function = _named(role.node)
        is_movable = role.is_movable or _follows_to_iter_dataset(role.node)
        yield dataclasses.replace(role, name=name, function=function, is_movable=is_movable)
        pending += (_upstream_of(role, parent, cores) for parent in graph.inputs_of(role.node))
