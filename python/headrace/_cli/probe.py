"""One side of `headrace compare`: `probe LIBRARY FILE.py:FUNCTION STEPS REPORT`."""

import builtins
import importlib.machinery
import importlib.util
import inspect
import itertools
import json
import pathlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from headrace._cli.digest import parts_of

_LEAST_TIMED_SECONDS = 1


class _GrainFirst:
    """Grain, with Headrace's names for those that it lacks, such as `ops`."""

    def __getattr__(self, name: str) -> Any:
        grain = sys.modules["grain"]
        return getattr(grain if hasattr(grain, name) else sys.modules["headrace"], name)


def _use_grain() -> None:
    """A file in which the import has been changed already gets Grain all the same."""
    if importlib.util.find_spec("grain") is None:
        sys.exit("headrace compare needs Grain itself: pip install grain")
    importlib.import_module("grain.python")
    importlib.import_module("absl.flags").FLAGS.mark_as_parsed()  # Grain's workers insist.
    plain_import = builtins.__import__

    def redirect(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        package, _, inner = name.partition(".")
        importer = (globals or {}).get("__name__", "headrace")
        imported = plain_import(name, globals, locals, fromlist, level)
        if level or package != "headrace" or importer.partition(".")[0] == "headrace":
            return imported
        return sys.modules.get(f"grain.{inner}", imported) if inner and fromlist else _GrainFirst()

    builtins.__import__ = redirect


def _load(target: str) -> Callable[[], Any]:
    file, _, name = target.rpartition(":")
    path = pathlib.Path(file).resolve()
    sys.path.insert(0, str(path.parent))  # Workers import the file by its name.
    sys.argv[:] = [file]
    loader = importlib.machinery.SourceFileLoader(path.stem, str(path))
    spec = importlib.util.spec_from_loader(path.stem, loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    loader.exec_module(module)
    function = getattr(module, name, None)
    if not callable(function):
        sys.exit(f"{file} has no function {name}")
    try:
        inspect.signature(function).bind()
    except TypeError:  # It takes the library as its argument.
        return lambda: function(importlib.import_module("grain"))
    return function


def _state_of(iterator: Any) -> Any:
    state = iterator.get_state()
    text = state if isinstance(state, bytes) else json.dumps(state, default=repr)
    return json.loads(text, object_pairs_hook=lambda pairs: dict(sorted(pairs)))


def _has_states(iterator: Any) -> bool:
    try:
        _state_of(iterator)
    except (AttributeError, NotImplementedError):
        return False
    return True


def _rate(iterator: Iterator[Any], steps: int) -> float:
    """Leaves the start out, unless the first element is the only one."""
    began = time.perf_counter()
    count = timed = 0
    for count, _ in enumerate(iterator, 1):
        if count == 1:
            only_element, began = time.perf_counter() - began, time.perf_counter()
        timed, elapsed = count - 1, time.perf_counter() - began
        if count >= steps and elapsed >= _LEAST_TIMED_SECONDS:
            break
    return timed / elapsed if timed else 1 / only_element if count else 0.0


def main(library: str, target: str, steps: int, report: str) -> None:
    if library == "Grain":
        _use_grain()
    build = _load(target)
    iterator = iter(build())
    has_states = _has_states(iterator)
    described = []
    for element in itertools.islice(iterator, steps):
        described.append(dict(parts_of(element, "element")))
        if has_states:
            described[-1].update(parts_of(_state_of(iterator), "state"))
    del iterator
    result = {"steps": described, "has_states": has_states, "rate": _rate(iter(build()), steps)}
    pathlib.Path(report).write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
