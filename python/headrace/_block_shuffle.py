"""A shuffle for sources that are slow to read out of order."""

import itertools
from typing import Any, TypeVar

from headrace import _native
from headrace._built_in import Stepping, positive
from headrace._dataset import MapDataset
from headrace._lowering import Lowering
from headrace._map_datasets import ShuffleMapDataset, SliceMapDataset, SourceMapDataset

T = TypeVar("T")

_MOST_BLOCKS = 2**22


class BlockShuffleMapDataset(ShuffleMapDataset[T]):
    """Shuffles blocks of consecutive elements, and then the elements of a few blocks together.

    Each epoch is a new permutation, which reads from only `blocks_per_window` blocks at a time.

    Args:
        parent: A finite dataset.
        block_size: The elements in a block. None takes the row groups of a Parquet source.
        blocks_per_window: How many blocks are mixed with each other.
        seed: As for `MapDataset.shuffle`.
    """

    def __init__(
        self,
        parent: MapDataset[T],
        *,
        block_size: int | None = None,
        blocks_per_window: int = 8,
        seed: int | None = None,
    ) -> None:
        super().__init__(parent, seed)
        self._block_size = None if block_size is None else positive("block_size", block_size)
        self._window = min(positive("blocks_per_window", blocks_per_window), _MOST_BLOCKS)
        if self._block_size is None:
            _own_borders(parent)
        elif len(parent) > self._block_size * _MOST_BLOCKS:
            raise ValueError(
                f"A block shuffle takes {_MOST_BLOCKS:,} blocks at most. Raise `block_size`, and "
                "`repeat` after the shuffle rather than before it."
            )

    def _layout(self) -> tuple[int, int]:
        """The size of the largest block, and the blocks in a window."""
        if self._block_size is not None:
            return self._block_size, self._window
        blocks = itertools.pairwise(_own_borders(self._parent))
        return max((end - start for start, end in blocks), default=0), self._window

    def _lower(self, lowering: Lowering) -> _native.Plan:
        if self._block_size is None:
            borders = _own_borders(self._parent)
        else:
            borders = [*range(0, len(self), self._block_size), len(self)]
        plan = lowering.plan(self._parent)
        return _native.block_shuffle(plan, borders, self._window, self._seed)


def _own_borders(dataset: Any) -> list[int]:
    """Where each of the source's blocks begins among the dataset's elements, then the end."""
    if isinstance(dataset, Stepping):
        return _own_borders(dataset._chain()[0])
    if isinstance(dataset, SourceMapDataset):
        return _own_borders(dataset._source)
    if isinstance(dataset, SliceMapDataset) and (kept := dataset._indices).step > 0:
        borders = _own_borders(dataset._parent)
        return sorted({len(range(kept.start, min(at, kept.stop), kept.step)) for at in borders})
    if hasattr(dataset, "_block_borders"):
        return list(dataset._block_borders())
    raise ValueError(
        "`block_size` is needed, unless the parent is a Parquet source, perhaps mapped or sliced."
    )
