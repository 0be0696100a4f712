"""Converts inputs into a folder."""

import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

from headrace import _storage
from headrace._convert import inputs, jobs, planning, tfds
from headrace._convert.encoding import Encoding
from headrace.sources import _detect

_NUMBERS = re.compile(r"-\d+-of-\d+")


def convert(
    given: Any,
    output: _storage.Path,
    encoding: Encoding,
    policy: jobs.Policy,
    shards: int | None,
    input_format: str | None,
    storage_options: Mapping[str, Any] | None,
) -> list[jobs.Outcome]:
    folder = _storage.as_path(output, storage_options)
    if not folder:
        raise ValueError("The name of the output folder is empty")
    planning.checked_shards(shards)
    if inputs.is_source(given):
        found = inputs.of_source(given)
    else:
        paths = inputs.paths_of(given, storage_options)
        files = _detect.detect(paths, input_format)
        if [file.format for file in files] == [_detect.Format.TFDS]:
            target = _mirrored(paths[0], files[0].path, folder)
            outcomes = tfds.convert(files[0].path, target, encoding, policy, shards)
            _warn_of_strays(target, outcomes)
            return outcomes
        found = inputs.of_files(files)
    targets = planning.paths_in(folder, found, encoding, shards)
    outcomes = jobs.run(planning.plan(found, targets, encoding, shards is not None), policy)
    _warn_of_strays(folder, outcomes)
    return outcomes


def _mirrored(given: str, dataset: str, output: str) -> str:
    """A dataset lies as far below the output as it lay below the input."""
    below = dataset[len(given) :] if dataset.startswith(given) else ""
    return _storage.join(output, *filter(None, below.split("/"))) if below.strip("/") else output


def _warn_of_strays(folder: str, outcomes: list[jobs.Outcome]) -> None:
    """Shards of another division would give a glob each record twice."""

    def without_index(name: str) -> str:
        return re.sub(r"-\d+-of-", "-of-", name)

    names = [os.path.basename(outcome.path) for outcome in outcomes]
    kinds, divisions = {_NUMBERS.sub("", name) for name in names}, set(map(without_index, names))
    for name in _storage.list_folder(folder):
        if _NUMBERS.sub("", name) in kinds and without_index(name) not in divisions:
            warnings.warn(
                f"{folder} also holds {name}, of another number of shards. A pattern that matches "
                "both sets may read records twice.",
                RuntimeWarning,
                stacklevel=4,
            )
            return
