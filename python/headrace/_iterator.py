"""Iterators: the interface, and the one that the engine serves."""

from __future__ import annotations

import abc
import contextlib
import operator
import sys
from collections.abc import Awaitable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from headrace import _context, _native, _report, _runtime, _tuning
from headrace._lowering import Lowering, ancestry

T = TypeVar("T")


class DatasetIterator(Iterator[T], abc.ABC):
    """An iterator whose place can be saved and restored."""

    _parents: tuple[DatasetIterator[Any], ...] = ()
    _closed = False
    _stats = _context.NoRecorder()

    def __init__(self, parents: DatasetIterator[Any] | Sequence[DatasetIterator[Any]] = ()) -> None:
        super().__init__()
        self._parents = tuple(parents) if isinstance(parents, Sequence) else (parents,)
        self._ctx = _context.current()

    @property
    def _parent(self) -> DatasetIterator[Any]:
        if len(self._parents) != 1:
            # So that `hasattr` works, which MaxText calls when it closes an iterator.
            raise AttributeError(f"the iterator has {len(self._parents)} parents, not one")
        return self._parents[0]

    def __iter__(self) -> DatasetIterator[T]:
        return self

    @abc.abstractmethod
    def get_state(self) -> dict[str, Any]:
        """The place after the elements delivered so far. It is small, and passes through JSON."""

    @abc.abstractmethod
    def set_state(self, state: dict[str, Any]) -> None:
        """Goes on from a state of this pipeline's, or of the same pipeline under Grain."""

    def state_dict(self) -> dict[str, Any]:
        """PyTorch's spelling of `get_state`."""
        return self.get_state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """PyTorch's spelling of `set_state`."""
        self.set_state(state)

    async def save(self, directory: Any) -> Awaitable[None]:
        """For Orbax's v1 API: takes the state now, and returns the step that writes it."""
        from headrace.checkpoint import _storage

        return _storage.save_later(self, directory)

    async def load(self, directory: Any) -> Awaitable[None]:
        """For Orbax's v1 API: returns the step that reads the state and sets it."""
        from headrace.checkpoint import _storage

        return _storage.load_later(self, directory)

    def skip(self, count: int) -> int:
        """Goes past `count` elements, as that many calls of `next` would.

        Where the pipeline allows, they are never made. Returns how many there were, which is fewer
        only at the end of the data. No other thread may use the iterator meanwhile.
        """
        from headrace import _skip

        if operator.index(count) < 0:
            raise ValueError(f"Cannot skip {count} elements; `set_state` goes back.")
        return _skip.skip(self, min(operator.index(count), sys.maxsize))

    def start_prefetch(self) -> None:
        """Begins reading ahead now, rather than at the first `next`."""
        for parent in self._parents:
            parent.start_prefetch()

    def close(self) -> None:
        """Stops all work. An iterator that is dropped closes itself."""
        if not self._closed:
            self._closed = True
            for parent in self._parents:
                with contextlib.suppress(AttributeError):  # A plain iterator has no close().
                    parent.close()

    def stats(self) -> _report.Stats:
        """What each stage has done, and how long the consumer waited."""
        engines = _nearest_engines(self)
        here = _report.stats(outlines_of(self), sum(e.waited_nanoseconds for e in engines))
        elsewhere = [stage for pool in pools_of(self) for stage in pool._stages_in_workers()]
        return _report.Stats((*elsewhere, *here.stages), here.wait_seconds)

    def _assert_not_closed(self) -> None:
        if self._closed:
            raise ValueError("Trying to advance a closed iterator.")

    def __del__(self) -> None:
        self.close()


class EngineIterator(DatasetIterator[T]):
    """The iterator of every built-in dataset. Its parents are the users' iterators within it."""

    def __init__(self, stream: _native.Stream, lowering: Lowering) -> None:
        self._engine = _native.Iterator(lowering.ahead(stream))
        _tuning.watch(self._engine)
        self._lowering = lowering
        super().__init__(lowering.iterators)
        _runtime.close_at_exit(self._engine)

    if TYPE_CHECKING:

        def __next__(self) -> T: ...

    else:
        # In a frame of Python's, a signal could raise after the engine has given up the element.
        __next__ = _native.Iterator.next_of_owner

    def get_state(self) -> dict[str, Any]:
        return self._engine.state()

    def set_state(self, state: dict[str, Any] | Sequence[dict[str, Any]]) -> None:
        from headrace import _lanes

        _lanes.restore(self, state)

    def start_prefetch(self) -> None:
        self._engine.start()

    def close(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()
        super().close()

    def __reduce__(self) -> Any:
        raise TypeError("An iterator cannot be copied or pickled; use `get_state` and `set_state`.")


def _nearest_engines(iterator: Any) -> list[_native.Iterator]:
    if isinstance(iterator, EngineIterator):
        return [iterator._engine]
    parents = getattr(iterator, "_parents", ())
    return [engine for parent in parents for engine in _nearest_engines(parent)]


def pools_of(iterator: Any) -> list[Any]:
    """The owners of the worker processes upstream."""
    return [node for node in ancestry(iterator) if hasattr(node, "_stages_in_workers")]


def outlines_of(iterator: Any) -> list[_native.Outline]:
    return [engine.outline for engine in _nearest_engines(iterator)]
