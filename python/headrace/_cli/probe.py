"""One side of `headrace compare`: `probe LIBRARY FILE.py:FUNCTION STEPS REPORT`."""

import builtins
import importlib.util
import inspect
import itertools
import json
import pathlib
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from headrace import _alias, transforms
from headrace._cli.digest import parts_of
from headrace._cli.targets import import_file
from headrace._loader._state import _portable

_TIMED_SECONDS = 1
# A stream that ends sooner may have come straight from a prefetch buffer.
_LEAST_TIMED_SECONDS = 0.1

# In a DataLoader's state, Headrace adds these where a repr holds only an address.
_ADDED_KEYS = ("sampler_length", "data_source_length")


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
    grain = sys.modules["grain"]
    grain.transforms.Map.register(transforms.Map)  # For `ops`, in `apply` and a DataLoader.
    # `distribute` promises the stream of the dataset itself.
    grain.IterDataset.distribute = lambda ds, *_, **__: ds
    grain.MapDataset.distribute = lambda ds, *_, **__: ds.to_iter_dataset()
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
    function = getattr(import_file(file), name, None)
    if not callable(function):
        sys.exit(f"{file} has no function {name}")
    try:
        inspect.signature(function).bind()
    except TypeError:  # It takes the library as its argument.
        return lambda: function(importlib.import_module("grain"))
    return function


def _state_of(iterator: Any) -> Any:
    state = iterator.get_state()
    if isinstance(state, bytes):
        items = json.loads(state).items()
        state = {key: _portable(value) for key, value in items if key not in _ADDED_KEYS}
    text = json.dumps(state, default=repr)
    return json.loads(text, object_pairs_hook=lambda pairs: dict(sorted(pairs)))


def _has_states(iterator: Any) -> bool:
    try:
        _state_of(iterator)
    except (AttributeError, NotImplementedError):
        return False
    return True


def _rate(dataset: Iterable[Any], steps: int) -> dict[str, Any]:
    """Leaves the start out, unless the stream is too short for that."""
    started = first = time.perf_counter()
    count, elapsed = 0, 0.0
    for count, _ in enumerate(dataset, 1):
        now = time.perf_counter()
        first = now if count == 1 else first
        elapsed = now - first
        if count >= steps and elapsed >= _TIMED_SECONDS:
            break
    if elapsed >= _LEAST_TIMED_SECONDS:
        return {"rate": (count - 1) / elapsed, "includes_start": False}
    return {"rate": count / (first + elapsed - started) if count else 0.0, "includes_start": True}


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
    result = {"steps": described, "has_states": has_states, **_rate(build(), steps)}
    pathlib.Path(report).write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
elif __name__ == "__mp_main__" and _alias.FOLDER not in sys.path:
    _use_grain()  # Grain's workers import the user's file anew.
