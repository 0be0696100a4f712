"""Makes `grain` and `array_record` resolve to Headrace.

The folder `path` holds two modules of those names that call `install_as_grain`. It goes at the
front of PYTHONPATH, which is how child processes come to do the same.
"""

import importlib.abc
import importlib.machinery
import os
import sys
from types import ModuleType
from typing import Any

from headrace._alias import _modules

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if not _modules.exists(name):
            return None
        return importlib.machinery.ModuleSpec(name, self, origin=__file__, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        _modules.fill(module)


def search_path(with_alias: bool) -> str:
    """PYTHONPATH for a child process."""
    given = os.environ.get("PYTHONPATH")
    others = [entry for entry in given.split(os.pathsep) if entry != FOLDER] if given else []
    return os.pathsep.join([FOLDER, *others] if with_alias else others)


def install_as_grain() -> None:
    """From now on `import grain` and `import array_record` give Headrace, in child processes too.

    Raises:
        RuntimeError: If the real package has been imported already.
    """
    for name in ("grain", "array_record"):
        loader = getattr(sys.modules.get(name), "__loader__", None)
        if name in sys.modules and not isinstance(loader, _Finder):
            raise RuntimeError(f"`{name}` is imported already; call `install_as_grain()` sooner.")
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    if FOLDER not in sys.path:
        sys.path.insert(0, FOLDER)  # multiprocessing hands this list to its children.
    os.environ["PYTHONPATH"] = search_path(with_alias=True)


def take_over(name: str) -> None:
    """Replaces the stand-in of that name, which is being imported."""
    del sys.modules[name]
    install_as_grain()
    importlib.import_module(name)
