"""Writes a dataset's elements to one file or several."""

import contextlib
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from typing import Any

from headrace import _storage
from headrace._convert import copying, inputs, planning
from headrace._convert.encoding import Encoding
from headrace._dataset import MapDataset
from headrace._errors import file_error

_SHARD_COUNT = re.compile(r"(.*)@([0-9]+)", re.DOTALL)
_NAME = "The dataset"
_STAGE_PREFIX = ".headrace-"
_SLICEABLE = (MapDataset, list, tuple)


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
    _refuse_existing(() if overwrite else paths)
    folder = _storage.parent(inputs.absolute(path))
    _storage.make_folders(folder)
    if len(paths) == 1:
        _write_file(elements, paths[0], encoding, overwrite)
    elif _storage.is_url(folder):
        _write_remote_shards(elements, paths, encoding, overwrite)
    else:
        try:
            _write_local_shards(elements, paths, folder, encoding, overwrite)
        except OSError as error:
            if str(error.filename).startswith(os.path.join(folder, _STAGE_PREFIX)):
                error.filename = path
            raise
    if sharded:
        planning.warn_of_strays(folder, paths)
    return paths


def _refuse_existing(paths: Iterable[str]) -> None:
    for path in paths:
        if _storage.exists(path):
            raise file_error(errno.EEXIST, path, "The file exists; `overwrite=True` replaces it")


def _write_file(
    elements: Iterable[Any], path: str, encoding: Encoding, overwrite: bool, first: int = 0
) -> None:
    with copying.writing(path, encoding) as copier:
        copier.copy(elements, _NAME, first)
        _refuse_existing(() if overwrite else [path])  # One may have appeared meanwhile.


def _write_local_shards(
    elements: Iterable[Any], paths: list[str], folder: str, encoding: Encoding, overwrite: bool
) -> None:
    """They wait for one another, so that a failure leaves no mix of old ones and new."""
    with tempfile.TemporaryDirectory(prefix=_STAGE_PREFIX, dir=folder) as stage:
        staged = [os.path.join(stage, str(index)) for index in range(len(paths))]
        whole = elements if isinstance(elements, _SLICEABLE) else _spooled(elements, stage)
        _write_shards(whole, staged, encoding, overwrite=True)
        _refuse_existing(() if overwrite else paths)
        for waiting, final in zip(staged, paths, strict=True):
            with contextlib.suppress(OSError):  # What was private stays so.
                shutil.copymode(final, waiting)
            os.replace(waiting, final)


def _write_remote_shards(
    elements: Iterable[Any], paths: list[str], encoding: Encoding, overwrite: bool
) -> None:
    with tempfile.TemporaryDirectory(prefix=_STAGE_PREFIX) as stage:
        # The dataset may be reading the shards that it replaces.
        if not isinstance(elements, _SLICEABLE) or (overwrite and any(map(_storage.exists, paths))):
            elements = _spooled(elements, stage)
        _write_shards(elements, paths, encoding, overwrite)


def _write_shards(whole: Any, paths: list[str], encoding: Encoding, overwrite: bool) -> None:
    for path, span in zip(paths, planning.even_spans(len(whole), len(paths)), strict=True):
        part = whole[span.start : span.stop] if span else ()
        _write_file(part, path, encoding, overwrite, span.start)


def _spooled(elements: Iterable[Any], folder: str) -> Any:
    """A copy that can be sliced, since only its end tells where a stream is to be cut."""
    path, encoding = os.path.join(folder, "all"), Encoding.of("array_record", "snappy")
    _write_file(elements, path, encoding, overwrite=True)
    return encoding.read(path)
