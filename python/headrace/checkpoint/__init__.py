"""Iterators in Orbax checkpoints, in Grain's files.

Orbax is imported, and the handler registered with it, when one of these names is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.checkpoint._arguments import CheckpointRestore, CheckpointSave
    from headrace.checkpoint._handler import CheckpointHandler

__all__ = ["CheckpointHandler", "CheckpointRestore", "CheckpointSave"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        # On its own first, as parts of Orbax ask for these names while they are being imported.
        importlib.import_module("orbax.checkpoint")
    except ImportError as error:
        if name != "CheckpointHandler":
            raise AttributeError(f"{name} needs the package orbax-checkpoint: {error}") from error
        return importlib.import_module(f"{__name__}._handler").CheckpointHandler
    return getattr(importlib.import_module(f"{__name__}._arguments"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
