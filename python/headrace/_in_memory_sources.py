"""Sources that have no files."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex


class RangeDataSource:
    """The integers of `range(start, stop, step)`."""

    def __init__(self, start: int, stop: int, step: int) -> None:
        self._range = range(start, stop, step)

    def __len__(self) -> int:
        return len(self._range)

    def __getitem__(self, record_key: SupportsIndex) -> int:
        if (index := record_key.__index__()) < 0:
            raise IndexError(f"Index {index} out of range for {len(self)}")
        return self._range[index]

    def __repr__(self) -> str:
        numbers = self._range
        return f"RangeDataSource(start={numbers.start}, stop={numbers.stop}, step={numbers.step})"


class SharedMemoryDataSource:
    """A list of ints, floats, bools, strings, bytes or Nones that worker processes need not copy.

    Whoever makes it must `unlink` it in the end.

    Args:
        elements: Those of a new list.
        name: That of the new list or, without elements, of an existing one.
    """

    def __init__(self, elements: Iterable[Any] | None = None, *, name: str | None = None) -> None:
        from multiprocessing import shared_memory

        if elements is None and name is None:
            raise ValueError("Elements or name must be provided.")
        items = None if elements is None else list(elements)
        for index, item in enumerate(items or ()):
            if type(item) not in (int, float, bool, str, bytes, type(None)):
                raise TypeError(f"Element {index} is a {type(item).__name__}, not a plain value.")
        self._list = shared_memory.ShareableList(items and [_pad(i) for i in items], name=name)
        self.shm = self._list.shm

    def __len__(self) -> int:
        return len(self._list)

    def __getitem__(self, record_key: SupportsIndex) -> Any:
        return _unpad(self._list[record_key.__index__()])

    def __setitem__(self, record_key: SupportsIndex, value: Any) -> None:
        self._list[record_key.__index__()] = _pad(value)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def count(self, value: Any) -> int:
        return list(self).count(value)

    def index(self, value: Any) -> int:
        return list(self).index(value)

    def close(self) -> None:
        """Ends this object's access."""
        self.shm.close()

    def unlink(self) -> None:
        """Frees the memory, once every process has closed it."""
        self.shm.unlink()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), name=self.shm.name), ()

    def __repr__(self) -> str:
        # The states of a DataLoader hold this text.
        return f"{type(self).__name__}({list(self)}, name={self.shm.name!r})"

    def __str__(self) -> str:
        return f"InMemoryDataSource(name={self.shm.name}, len={len(self)})"


# A ShareableList cuts trailing NULs off, and sizes a string by its characters rather than its
# bytes. So both are kept as bytes, with a last byte that tells them apart.
def _pad(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass") + b"s"
    return value + b"b" if isinstance(value, bytes) else value


def _unpad(value: Any) -> Any:
    if not isinstance(value, bytes):
        return value
    return value[:-1].decode(errors="surrogatepass") if value.endswith(b"s") else value[:-1]
