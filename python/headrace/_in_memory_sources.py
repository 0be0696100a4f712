"""Sources that have no files."""

from typing import SupportsIndex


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
