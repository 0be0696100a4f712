"""Writes a dataset's elements to one file or several."""

import errno
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

from headrace import _storage
from headrace._convert import copying, inputs, planning
from headrace._convert.encoding import Encoding
from headrace._dataset import MapDataset
from headrace._errors import file_error

_SHARD_COUNT = re.compile(r"(.*)@([0-9]+)", re.DOTALL)
_NAME = "The dataset"


def write(
    elements: Any, path: str, format: str | None, options: str | None, overwrite: bool
) -> list[str]:
    if isinstance(elements, str | bytes | os.PathLike | dict):
        raise TypeError(f"`write` takes a dataset or an iterable, not {type(elements).__name__}")
    paths = [path]
    if sharded := _SHARD_COUNT.fullmatch(path):
        path = _storage.like(path, sharded[1])
        paths = planning.numbered(path, planning.checked_shards(int(sharded[2])) or 1)
    encoding = Encoding.by_name(path, format, options)
    if not isinstance(elements, MapDataset) and inputs.is_source(elements):
        elements = MapDataset.source(elements)
    inputs.refuse_endless(elements)
    for each in () if overwrite else paths:
        if _storage.exists(each):
            raise file_error(errno.EEXIST, each, "The file exists; `overwrite=True` replaces it")
    folder = _storage.parent(inputs.absolute(path))
    _storage.make_folders(folder)
    if len(paths) == 1:
        _write_file(elements, paths[0], encoding)
        return paths

    # Local shards wait for one another, so that a failure leaves no mix of old ones and new.
    is_local = not _storage.is_url(folder)
    with tempfile.TemporaryDirectory(
        prefix=".headrace-", dir=folder if is_local else None
    ) as stage:
        staged = [os.path.join(stage, str(index)) for index in range(len(paths))]
        parts = _divide(elements, len(paths), os.path.join(stage, "all"))
        for target, (part, first) in zip(staged if is_local else paths, parts, strict=True):
            _write_file(part, target, encoding, first)
        for waiting, final in zip(staged, paths, strict=True) if is_local else ():
            os.replace(waiting, final)
    return paths


def _write_file(elements: Iterable[Any], path: str, encoding: Encoding, first: int = 0) -> None:
    with copying.writing(path, encoding) as copier:
        copier.copy(elements, _NAME, first)


def _divide(elements: Iterable[Any], count: int, spool: str) -> Iterator[tuple[Any, int]]:
    """Consecutive parts, each with the number of its first element."""
    whole: Any = elements
    if not isinstance(elements, MapDataset | list | tuple):
        # Only its end tells where a stream is to be cut.
        spooled = Encoding.of("array_record", "snappy")
        _write_file(elements, spool, spooled)
        whole = spooled.read(spool)
    for span in planning.even_spans(len(whole), count):
        yield whole[span.start : span.stop] if span else (), span.start
