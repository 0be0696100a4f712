"""Grain's experimental names."""

import importlib
from typing import Any

_MODULES = ["_streams", "_rare_maps", "_options", "_dataset", "_packing", "_rare_iterators", "_specs", "_readers", "_elastic", "_operations", "_device", "_performance", "_testing"]


def __getattr__(name: str) -> Any:
    alias = {"FlatMapTransform": "FlatMap", "MapWithIndexTransform": "MapWithIndex"}
    if name in alias:
        return getattr(importlib.import_module("headrace.transforms"), alias[name])
    for module in _MODULES:
        try:
            return getattr(importlib.import_module(f"headrace.{module}"), name)
        except (ImportError, AttributeError, SyntaxError):
            pass
    raise AttributeError(name)
