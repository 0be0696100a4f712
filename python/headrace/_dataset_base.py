"""What both kinds of dataset can do."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from headrace import _context, _native, _report, _seeds, transforms
from headrace._iterator import EngineIterator, pools_of
from headrace._lowering import Demand, Lowering
from headrace._options import MultiprocessingOptions

if TYPE_CHECKING:
    from headrace._counts import Counts
    from headrace._dataset import IterDataset, MapDataset
    from headrace._storage.urls import Path, StorageOptions
    from headrace.sharding import ShardOptions

S = TypeVar("S")
Caps = tuple[int | None, int | None]


def parse_caps(threads: int | None, memory: int | str | None) -> Caps:
    if isinstance(memory, str):
        memory = _native.parse_byte_size(memory)
    threads, memory = (None if cap is None else operator.index(cap) for cap in (threads, memory))
    for name, cap in (("threads", threads), ("memory", memory)):
        if cap is not None and not 0 < cap < 2**63:
            raise ValueError(f"{name} must be positive and below 2**63, got {cap}")
    return threads, memory


def parse_fraction(max_fraction: float) -> float:
    if not 0 <= max_fraction <= 1:
        raise ValueError(f"max_fraction must lie between 0 and 1, got {max_fraction}")
    return float(max_fraction)


def apply_transformations(
    ds: Any, transformations: transforms.Transformation | transforms.Transformations
) -> Any:
    """Applies each transformation by the method for its type."""
    for each in transformations if isinstance(transformations, Sequence) else [transformations]:
        match each:
            case transforms.Batch(size, drop_remainder, batch_fn):
                ds = ds.batch(size, drop_remainder=drop_remainder, batch_fn=batch_fn)
            case transforms.Map():
                ds = ds.map(each)
            case transforms.RandomMap():
                ds = ds.random_map(each)
            case transforms.MapWithIndex():
                ds = ds.map_with_index(each)
            case transforms.FlatMap():
                ds = ds.flat_map(each)
            case transforms.Filter():
                ds = ds.filter(each)
            case _:
                raise NotImplementedError(f"Transformation type: {each} is not supported.")
    return ds


class Dataset:
    _parents: tuple[Any, ...] = ()
    _stats = _context.NoRecorder()

    def __init__(self, parents: Any = ()) -> None:
        super().__init__()
        self._parents = (parents,) if isinstance(parents, Dataset) else tuple(parents)

    @property
    def parents(self) -> Sequence[Any]:
        """The datasets that this one reads."""
        return self._parents

    @property
    def _parent(self) -> Any:
        (parent,) = self._parents
        return parent

    @functools.cached_property
    def _default_seed(self) -> int | None:
        return _seeds.derive_seed(self)

    @property
    def _element_spec(self) -> Any:
        from headrace import _specs

        return _specs.infer(self)

    def pipe(self, func: Callable[..., S], /, *args: Any, **kwargs: Any) -> S:
        """Returns `func(self, *args, **kwargs)`."""
        return func(self, *args, **kwargs)

    def count_by(self, field: str | Callable[[Any], Any]) -> Counts:
        """How often each value of a field or function occurs, before and after every stage.

        The result is printable. It takes a pass over the dataset, or several.
        """
        from headrace import _counts

        return _counts.count_by(self, field)

    def explain(self) -> str:
        """The plan as it will run: its stages, what was fused, and what runs in Python."""
        lowering = Lowering(self)
        stream = lowering.stream(self, Demand())
        iterator: EngineIterator[Any] = EngineIterator(stream, lowering)
        elsewhere = "".join(pool._explain_workers() for pool in pools_of(iterator))
        return elsewhere + _report.explain(iterator._engine.outline)

    def fingerprint(self) -> str:
        """A hash of the stages, their seeds and the files' content. Raises on a Python stage."""
        from headrace import _fingerprint

        return _fingerprint.fingerprint(self)

    def mp_prefetch(
        self,
        options: MultiprocessingOptions | None = None,
        worker_init_fn: Callable[[int, int], None] | None = None,
        sequential_slice: bool = False,
    ) -> IterDataset[Any]:
        """Cuts the pipeline into lanes, and takes from them in turn, as Grain does.

        Each lane has a process, unless no stage runs the user's code. Without options there are 10.

        Args:
            options: The number of lanes, on which the order depends in general.
            worker_init_fn: Called in each process with its number and their count.
            sequential_slice: Gives each lane a contiguous block of every source, not a stride.
        """
        from headrace._workers import mp_prefetch

        options = options or MultiprocessingOptions(num_workers=10)
        return mp_prefetch(self._in_order(), options, worker_init_fn, sequential_slice)

    def distribute(
        self,
        address: str | None = None,
        *,
        processes: int | None = None,
        shard_options: ShardOptions | None = None,
        share: str | None = None,
        relaxed: bool = False,
        timeout: float | None = None,
    ) -> IterDataset[Any]:
        """The same elements, order and states, with the stages upstream in worker processes.

        This declares that their functions are pure.

        Args:
            address: A dispatcher's `HOST:PORT`. Without it the processes are this machine's.
            processes: How many; by default one for each core. On the service, the most to use.
            shard_options: Host i of n takes elements i, i + n, ... of the complete rounds.
            share: Jobs with this name and the same pipeline reuse each other's results.
            relaxed: Elements come as they are ready, and there is no state.
            timeout: The seconds after which `next` raises, if the service cannot make progress.
        """
        from headrace._workers import distribute

        return distribute(
            self._in_order(), processes, address, shard_options, share, relaxed, timeout
        )

    def snapshot(
        self, path: Path, *, compression: str | None = None, storage_options: StorageOptions = None
    ) -> MapDataset[Any]:
        """Writes the first epoch once, and returns it as a dataset that reads those files.

        A later call opens, finishes or repairs what is there, and refuses another pipeline's.

        Args:
            path: A folder of its own, at a path or a URL.
            compression: None or `"zstd"`, for what this call writes.
            storage_options: For fsspec, if `path` is a URL.
        """
        from headrace._snapshot.taking import snapshot

        return snapshot(self, path, compression, storage_options)

    def _in_order(self) -> Any:
        return self

    def _runs_user_code(self) -> bool:
        """Whether this built-in stage does, leaving its parents aside."""
        return False

    def _is_built_in(self) -> bool:
        """Whether the engine may stand in for this dataset's `__getitem__` or `__iter__`."""
        return False

    def _overrides_iter(self) -> bool:
        return not self._is_built_in()

    def _lower_stream(self, lowering: Lowering, demand: Demand) -> _native.Stream:
        raise NotImplementedError


def is_dataset(value: Any) -> bool:
    return isinstance(value, Dataset)
