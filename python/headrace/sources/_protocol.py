from typing import Protocol, TypeVar, runtime_checkable

T_co = TypeVar("T_co", covariant=True)


@runtime_checkable
class RandomAccessDataSource(Protocol[T_co]):
    """What a source needs. One that also has `__getitems__(indices)` is read a block at a time."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> T_co: ...
