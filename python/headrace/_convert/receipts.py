"""Notes in the cache folder that say which conversion made a file.

They only spare a resumed conversion from comparing the file with its input, so any may be lost.
"""

import contextlib
import hashlib
import json
import os

from headrace import _native, _storage
from headrace._convert.inputs import absolute

_VERSION = 1


def _note_for(path: str) -> str:
    folder = os.fsdecode(_native.cache_folder("conversions"))
    if not folder:
        raise FileNotFoundError("There is no cache folder")
    return os.path.join(folder, hashlib.sha256(os.fsencode(absolute(path))).hexdigest())


def _proof(path: str, recipe: str) -> str:
    text = json.dumps([_VERSION, recipe, _storage.stamp(path)])
    return hashlib.sha256(text.encode()).hexdigest()


def keep(path: str, recipe: str | None, records: int) -> None:
    if recipe is not None:
        with contextlib.suppress(OSError), open(_note_for(path), "w") as note:
            json.dump(
                {"version": _VERSION, "proof": _proof(path, recipe), "records": records}, note
            )


def find(path: str, recipe: str | None) -> int | None:
    """The number of the file's records, if it is as `recipe` left it."""
    if recipe is not None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            with open(_note_for(path)) as note:
                receipt = json.load(note)
            if receipt["proof"] == _proof(path, recipe):
                return int(receipt["records"])
    return None
