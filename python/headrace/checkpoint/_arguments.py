"""What Orbax's classic API passes to the handler. Importing this registers all three with it."""

import dataclasses
from typing import Any

import orbax.checkpoint as ocp

from headrace.checkpoint._handler import CheckpointHandler


@dataclasses.dataclass
class CheckpointSave(ocp.args.CheckpointArgs):  # type: ignore[misc]
    """Asks Orbax to save the state of the iterator `item`."""

    item: Any


@dataclasses.dataclass
class CheckpointRestore(ocp.args.CheckpointArgs):  # type: ignore[misc]
    """Asks Orbax to restore the iterator `item`, in place."""

    item: Any


ocp.args.register_with_handler(CheckpointHandler, for_save=True)(CheckpointSave)
ocp.args.register_with_handler(CheckpointHandler, for_restore=True)(CheckpointRestore)
