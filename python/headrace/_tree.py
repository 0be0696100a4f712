"""Nested containers, as JAX sees them, without importing JAX."""

import collections
import sys
from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    """Calls `function` on the matching leaves; a ValueError if the structures differ."""
    # Only a program that has imported JAX can have registered containers of its own.
    if (jax := sys.modules.get("jax.tree_util")) is not None:
        return jax.tree_map(function, *trees)
    return _map(function, trees)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def with_leaves(tree: Any, values: Iterable[Any]) -> Any:
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)


def _is_named_tuple(node: Any) -> bool:
    return isinstance(node, tuple) and hasattr(node, "_fields")


def _child_keys(node: Any) -> list[Any] | None:
    """None for a leaf."""
    kind = type(node)
    if kind in (dict, collections.defaultdict):
        return sorted(node)
    if kind is collections.OrderedDict:
        return list(node)
    if kind in (list, tuple) or _is_named_tuple(node):
        return list(range(len(node)))
    return [] if node is None else None


def _map(function: Callable[..., Any], nodes: tuple[Any, ...]) -> Any:
    first = nodes[0]
    keys = _child_keys(first)
    if keys is None:
        return function(*nodes)
    for other in nodes[1:]:
        if type(other) is not type(first) or _child_keys(other) != keys:
            raise ValueError(f"{describe(other)} does not match {describe(first)}")
    children = [_map(function, tuple(node[key] for node in nodes)) for key in keys]
    if isinstance(first, collections.defaultdict):
        return collections.defaultdict(first.default_factory, zip(keys, children, strict=True))
    if isinstance(first, dict):
        return type(first)(zip(keys, children, strict=True))
    if _is_named_tuple(first):
        return type(first)(*children)
    return None if first is None else type(first)(children)


def describe(tree: Any) -> str:
    """The structure, with each leaf's type and shape."""

    class Label(str):
        __repr__ = str.__str__

    def label(leaf: Any) -> Label:
        if hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
            return Label(f"{leaf.dtype}{list(leaf.shape)}")
        return Label(type(leaf).__name__)

    return repr(map_leaves(label, tree))
