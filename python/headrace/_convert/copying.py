"""Moves elements into a file, or only takes their digest."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from headrace import _native
from headrace._convert.elements import UnfitError, to_record
from headrace._convert.encoding import Encoding
from headrace._dataset import IterDataset, MapDataset
from headrace._iterator import EngineIterator

# Is told of further records and their bytes, every moment or so. It may raise, to stop the work.
Watcher = Callable[[int, int], None]


@dataclasses.dataclass(frozen=True)
class Tally:
    records: int
    digest: int


class Copier:
    def __init__(self, native: _native.Copier, watcher: Watcher | None) -> None:
        self._native, self._watcher = native, watcher

    @property
    def tally(self) -> Tally:
        return Tally(self._native.records, self._native.digest)

    def copy(self, elements: Iterable[Any], name: str, first: int = 0) -> int:
        """Returns their number. `name`, and the number of the `first`, are for messages."""
        before = self._native.records
        iterator = iter(elements)
        try:
            if type(iterator) is EngineIterator:
                self._copy_natively(iterator._engine)
            else:
                for element in iterator:
                    self._native.add(to_record(element))
        except UnfitError as error:
            number = first + self._native.records - before
            raise TypeError(f"{name}, element {number} cannot become a record: {error}") from None
        finally:
            if isinstance(elements, MapDataset | IterDataset):
                iterator.close()  # type: ignore[attr-defined]
        return self._native.records - before

    def _copy_natively(self, engine: _native.Iterator) -> None:
        goes_on = True
        while goes_on:
            records, size = self._native.records, self._native.bytes
            goes_on = self._native.copy_some(engine, to_record)
            if self._watcher is not None:
                self._watcher(self._native.records - records, self._native.bytes - size)


def measuring(watcher: Watcher | None = None) -> Copier:
    return Copier(_native.Copier(), watcher)


@contextlib.contextmanager
def writing(path: str, encoding: Encoding, watcher: Watcher | None = None) -> Iterator[Copier]:
    """The file appears if the block ends well."""
    writer = encoding.writer(path)
    native = _native.Copier(writer)
    try:
        yield Copier(native, watcher)
        writer.close()
    finally:
        native.let_go()
        writer.abandon()
