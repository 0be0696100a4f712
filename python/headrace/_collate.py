"""The default batching, for the structures and leaves that the engine leaves to Python."""

import reprlib
from typing import Any

import numpy as np

from headrace import _tree


def _ends_in_nul(leaf: Any) -> bool:
    if isinstance(leaf, bytes):
        return leaf.endswith(b"\0")
    return isinstance(leaf, str) and leaf.endswith("\0")


def _is_masked_array(value: Any) -> bool:
    """Spares plain values the import of `numpy.ma`."""
    is_special = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_special and isinstance(value, np.ma.MaskedArray)


def _stack_leaves(*leaves: Any) -> Any:
    # An array of fixed-width strings would cut such a NUL off.
    if any(map(_ends_in_nul, leaves)):
        return np.fromiter(leaves, object, len(leaves))
    if len(leaves) == 1:
        return np.expand_dims(leaves[0], 0).copy()  # Unlike stacking, this keeps a mask.
    if all(type(leaf) is str for leaf in leaves):
        return np.array(leaves)
    if any(map(_is_masked_array, leaves)):
        return np.ma.stack(leaves)
    return np.stack(leaves)


def stack_trees(trees: list[Any]) -> Any:
    try:
        return _tree.map_leaves(_stack_leaves, *trees)
    except ValueError as error:
        shorten = reprlib.Repr()
        shorten.maxstring = 500
        kinds = list(dict.fromkeys(map(_tree.describe, trees)))
        raise ValueError(
            f"Expected all input elements to have the same structure but got {shorten.repr(kinds)}"
        ) from error
