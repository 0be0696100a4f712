"""Tells the user's own modules, whose code may change, from installed libraries."""

import os
from collections.abc import Iterable
from typing import Any


def is_users(module: Any) -> bool:
    """Whether it is Python source that belongs to no installed library."""
    # A lazy module would load on a `getattr`.
    attributes = getattr(module, "__dict__", {})
    name, file = attributes.get("__name__", ""), attributes.get("__file__")
    is_script = name in ("__main__", "__mp_main__")
    return is_script or is_users_place(name, file, attributes.get("__path__"))


def is_users_place(name: str, file: str | None, folders: Any) -> bool:
    """A package without `__init__.py` has only folders."""
    place: str = file or next(iter(folders if isinstance(folders, Iterable) else ()), "")
    is_installed = "/site-packages/" in place or "/dist-packages/" in place
    is_standard = place.startswith(os.path.dirname(os.__file__) + "/")
    is_source = file.endswith(".py") if file else os.path.isdir(place)
    return is_source and not (is_installed or is_standard or name.partition(".")[0] == "headrace")
