"""Converts inputs into a folder."""

from collections.abc import Mapping
from typing import Any

from headrace import _storage
from headrace._convert import inputs, jobs, planning, tfds
from headrace._convert.encoding import Encoding
from headrace._dataset import IterDataset
from headrace.sources import _detect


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
    if isinstance(given, IterDataset):
        raise TypeError("`convert` takes files or a source. For a stream, use `records.write`.")
    if inputs.is_source(given):
        found = inputs.of_source(given)
    else:
        paths = inputs.paths_of(given, storage_options)
        files = _detect.detect(paths, input_format)
        if [file.format for file in files] == [_detect.Format.TFDS]:
            target = _mirrored(paths[0], files[0].path, folder)
            outcomes = tfds.convert(files[0].path, target, encoding, policy, shards)
            planning.warn_of_strays(target, [outcome.path for outcome in outcomes])
            return outcomes
        is_an_input = planning.place(folder) in map(planning.place, paths)
        if is_an_input and any(file.format is _detect.Format(encoding.format) for file in files):
            raise ValueError(
                f"{folder} is both input and output, and has {encoding.format} files, which may be "
                "an earlier run's. Name the inputs by a pattern, or choose another output folder."
            )
        found = inputs.of_files(files)
    targets = planning.paths_in(folder, found, encoding, shards)
    outcomes = jobs.run(planning.plan(found, targets, encoding, shards is not None), policy)
    planning.warn_of_strays(folder, targets)
    return outcomes


def _mirrored(given: str, dataset: str, output: str) -> str:
    """A dataset lies as far below the output as it lay below the input."""
    below = dataset[len(given) :] if dataset.startswith(given) else ""
    return _storage.join(output, *filter(None, below.split("/"))) if below.strip("/") else output
