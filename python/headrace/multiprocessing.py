"""Options of worker processes, and arrays in named shared memory."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._options import MultiprocessingOptions

if TYPE_CHECKING:
    from multiprocessing.shared_memory import SharedMemory

    import numpy.typing as npt

__all__ = ["MultiprocessingOptions", "SharedMemoryArray", "SharedMemoryArrayMetadata"]


def _shared_memory(name: str | None = None, size: int = 0) -> SharedMemory:
    from multiprocessing.shared_memory import SharedMemory

    return SharedMemory(name, create=name is None, size=size)


@dataclasses.dataclass(frozen=True, slots=True)
class SharedMemoryArrayMetadata:
    """What another process needs in order to open a `SharedMemoryArray`."""

    name: str
    shape: Iterable[int]
    dtype: npt.DTypeLike

    def close_and_unlink_shm(self) -> None:
        """Removes the name. The memory goes once no array uses it."""
        with contextlib.closing(_shared_memory(self.name)) as memory:
            memory.unlink()


class _Lease:
    """The base of an array and so of all its views, which keeps the memory mapped for them."""

    def __init__(self, memory: SharedMemory) -> None:
        self.memory = memory
        self.made_by: int | None = None
        self.unlinked_by: int | None = None
        self.__array_interface__ = np.asarray(memory.buf).__array_interface__

    def __del__(self) -> None:
        if self.unlinked_by == os.getpid():
            with contextlib.suppress(FileNotFoundError):
                self.memory.unlink()


class SharedMemoryArray(np.ndarray):
    """An array in named shared memory. Its pickle holds the name, not the data.

    Headrace's own workers need no such memory, and deliver plain arrays.
    """

    _lease: _Lease | None

    def __new__(cls, shape: Iterable[int], dtype: npt.DTypeLike = float) -> SharedMemoryArray:
        shape, dtype = tuple(shape), np.dtype(dtype)
        if dtype.hasobject:
            raise TypeError("Python's objects cannot be put in shared memory.")
        memory = _shared_memory(size=max(1, math.prod(shape) * dtype.itemsize))
        array = cls.from_shared_memory(memory, shape, dtype)
        array._held_lease().made_by = os.getpid()
        return array

    @classmethod
    def from_shared_memory(
        cls, shm: SharedMemory, shape: Any, dtype: npt.DTypeLike
    ) -> SharedMemoryArray:
        """An array on the beginning of `shm`, which must stay open."""
        lease = _Lease(shm)
        array = np.ndarray.__new__(cls, shape, dtype, np.asarray(lease))
        array._lease = lease
        return array

    @classmethod
    def from_metadata(cls, metadata: SharedMemoryArrayMetadata) -> SharedMemoryArray:
        """Opens an array that this process or another has made."""
        return cls.from_shared_memory(_shared_memory(metadata.name), metadata.shape, metadata.dtype)

    @classmethod
    def enable_async_del(cls, num_threads: int = 1, max_outstanding_requests: int = 50) -> None:
        """Accepted for Grain's sake: the memory is closed as its last array goes."""

    @property
    def shm(self) -> SharedMemory | None:
        """The memory. None for a copy, which is an ordinary array in all but its type."""
        return None if self._lease is None else self._lease.memory

    @property
    def metadata(self) -> SharedMemoryArrayMetadata:
        """The name, shape and dtype."""
        if not self._begins_its_memory():
            raise ValueError("This copy or view of a SharedMemoryArray cannot be opened by name.")
        return SharedMemoryArrayMetadata(self._held_lease().memory.name, self.shape, self.dtype)

    def unlink_on_del(self) -> None:
        """Removes the name once this array and all its views have gone."""
        self._held_lease().unlinked_by = os.getpid()

    def _unlink_if_made_here(self) -> None:
        if self._lease is not None and self._lease.made_by == os.getpid():
            self.unlink_on_del()

    def _held_lease(self) -> _Lease:
        if self._lease is None:
            raise ValueError("This copy of a SharedMemoryArray is not in shared memory.")
        return self._lease

    def _begins_its_memory(self) -> bool:
        if self._lease is None or not self.flags.c_contiguous:
            return False
        return bool(self.ctypes.data == self._lease.__array_interface__["data"][0])

    def __array_finalize__(self, source: Any) -> None:
        lease = getattr(source, "_lease", None)
        self._lease = lease if lease is not None and np.may_share_memory(self, source) else None

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if result is self:
            return self
        return result[()] if return_scalar else result.view(np.ndarray)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._begins_its_memory():
            return type(self).from_metadata, (self.metadata,)
        return self.view(np.ndarray).__reduce_ex__(protocol)
