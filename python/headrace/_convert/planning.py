"""Which records go to which file."""

import bisect
import contextlib
import dataclasses
import itertools
import operator
import os
import re
import warnings
from collections.abc import Sequence

from headrace import _storage
from headrace._convert.encoding import Encoding
from headrace._convert.inputs import Input
from headrace._convert.jobs import Job, in_threads

_MOST_SHARDS = 1_000_000
_NUMBERS = re.compile(r"-\d+-of-\d+")


def checked_shards(shards: int | None) -> int | None:
    if shards is not None and not 1 <= operator.index(shards) <= _MOST_SHARDS:
        raise ValueError(f"The number of shards must be from 1 to {_MOST_SHARDS:,}, not {shards}")
    return shards


def numbered(prefix: str, count: int, suffix: str = "") -> list[str]:
    names = (f"{prefix}-{index:05d}-of-{count:05d}{suffix}" for index in range(count))
    return [_storage.like(prefix, name) for name in names]


def even_spans(total: int, count: int) -> list[range]:
    bounds = (total * index // count for index in range(count + 1))
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


def paths_in(
    folder: str, inputs: Sequence[Input], encoding: Encoding, shards: int | None
) -> list[str]:
    names = [encoding.rename(os.path.basename(_without_query(each.name))) for each in inputs]
    if shards is None:
        return [_storage.join(folder, name) for name in names]
    stems = [_NUMBERS.sub("", name).partition(encoding.format)[0] for name in names]
    stem = os.path.commonprefix(stems)  # noqa: RUF071
    stem = stem.rstrip("-_." if len(set(stems)) == 1 else "-_.0123456789")
    prefix = _storage.join(folder, f"{stem or 'data'}.{encoding.format}{encoding.ending}")
    return numbered(prefix, shards)


def _without_query(path: str) -> str:
    return path.partition("?")[0] if path.startswith(("http://", "https://")) else path.rstrip("/")


def plan(
    inputs: Sequence[Input], paths: Sequence[str], encoding: Encoding, reshards: bool
) -> list[Job]:
    """Without `reshards`, there is a path for each input."""
    _refuse_clashes(inputs, paths)
    parts = _divide(inputs, len(paths)) if reshards else [(each,) for each in inputs]
    return [Job(path, part, encoding) for path, part in zip(paths, parts, strict=True)]


def _divide(inputs: Sequence[Input], count: int) -> list[tuple[Input, ...]]:
    counted = in_threads(Input.counted, inputs)
    spans = [each.span or range(0) for each in counted]
    starts = list(itertools.accumulate(map(len, spans), initial=0))
    parts = []
    for wanted in even_spans(starts[-1], count):
        pieces = []
        first = bisect.bisect_right(starts, wanted.start) - 1
        for at in range(first, bisect.bisect_left(starts, wanted.stop)):
            if span := spans[at][max(wanted.start - starts[at], 0) : wanted.stop - starts[at]]:
                pieces.append(dataclasses.replace(counted[at], span=span))
        parts.append(tuple(pieces))
    return parts


def place(path: str) -> str:
    """The same for all names of one file or folder."""
    return path.rstrip("/") if _storage.is_url(path) else os.path.realpath(path)


def _refuse_clashes(inputs: Sequence[Input], paths: Sequence[str]) -> None:
    read = {place(each.name) for each in inputs}
    written: dict[str, int] = {}
    for index, path in enumerate(paths):
        target = place(path)
        if target in read:
            raise ValueError(f"{path} is an input, so it cannot be written. Choose another folder.")
        other = written.setdefault(target, index)
        if paths[other] != path:
            raise ValueError(f"{paths[other]} and {path} are both names of {target}")
        if other != index:
            raise ValueError(
                f"{inputs[other].name} and {inputs[index].name} would both become {path}. "
                "Convert them into different folders, or give a number of shards."
            )


def warn_of_strays(folder: str, paths: Sequence[str]) -> None:
    """Shards of another division would give a glob each record twice."""

    def without_index(name: str) -> str:
        return re.sub(r"-\d+-of-", "-of-", name)

    names = list(map(os.path.basename, paths))
    kinds, divisions = {_NUMBERS.sub("", name) for name in names}, set(map(without_index, names))
    with contextlib.suppress(OSError):  # A store may let its objects be written, but not listed.
        for name in _storage.list_folder(folder):
            if _NUMBERS.sub("", name) in kinds and without_index(name) not in divisions:
                warnings.warn(
                    f"{folder} also holds {name}, of another number of shards. A pattern that "
                    "matches both sets may read records twice.",
                    RuntimeWarning,
                    stacklevel=4,
                )
                return
