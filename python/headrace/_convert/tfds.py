"""Converts a folder of TensorFlow Datasets: its shards, and then the files that describe them."""

import copy
import errno
import itertools
import json
import warnings

from headrace import _storage
from headrace._convert import jobs, planning
from headrace._convert.encoding import Encoding
from headrace._convert.inputs import Input
from headrace._errors import file_error
from headrace.sources import _detect
from headrace.sources._tfds_folder import INFO_FILE, TfdsFolder


def convert(
    directory: str, output: str, encoding: Encoding, policy: jobs.Policy, shards: int | None
) -> list[jobs.Outcome]:
    """With `shards`, each split gets that many."""
    folder = TfdsFolder(directory)
    if folder.file_format not in ("tfrecord", "array_record"):
        raise ValueError(f"{directory} is stored as {folder.file_format}, which cannot be read")
    if encoding.ending:
        raise ValueError("TFDS reads no compressed TFRecord files, so leave out the options")
    if planning.place(directory) == planning.place(output):
        raise ValueError(f"{output} is the input, so it cannot be written. Choose another folder.")
    splits = _splits_at_hand(folder)
    converted = copy.copy(folder)
    converted.directory = output
    converted.splits = {
        split: folder.splits[split]
        if shards is None
        else tuple(map(len, planning.even_spans(sum(folder.splits[split]), shards)))
        for split in splits
    }
    planned = [
        planning.plan(
            _inputs_of(folder, split),
            list(map(converted.path, converted.file_names(split, encoding.format))),
            encoding,
            reshards=shards is not None,
        )
        for split in splits
    ]
    metadata = _metadata_to_write(folder, converted, encoding, policy.overwrite)
    outcomes = jobs.run(list(itertools.chain.from_iterable(planned)), policy)
    _storage.make_folders(output)
    for path, content in metadata.items():
        _storage.write_bytes(path, content)
    return outcomes


def _splits_at_hand(folder: TfdsFolder) -> list[str]:
    """People often fetch only the splits that they need."""
    absent = [
        split
        for split, lengths in folder.splits.items()
        if lengths and not any(map(_storage.exists, map(folder.path, folder.file_names(split))))
    ]
    if len(absent) == len(folder.splits):
        raise file_error(errno.ENOENT, folder.directory, "There are no shards of any split in")
    for split in absent:
        message = f"The split {split!r} is left out, as {folder.directory} has none of its files"
        warnings.warn(message, RuntimeWarning, stacklevel=5)
    return [split for split in folder.splits if split not in absent]


def _inputs_of(folder: TfdsFolder, split: str) -> list[Input]:
    stored_as = _detect.Format(folder.file_format)
    paths = map(folder.path, folder.file_names(split))
    return [
        Input(path, _detect.Input(path, stored_as), expected=length)
        for path, length in zip(paths, folder.splits[split], strict=True)
    ]


def _metadata_to_write(
    folder: TfdsFolder, converted: TfdsFolder, encoding: Encoding, overwrite: bool
) -> dict[str, bytes]:
    """dataset_info.json comes last, so that the folder is no dataset until it is complete."""
    info = {key: value for key, value in folder.info.items() if key != "alternativeFileFormats"}
    info["fileFormat"] = encoding.format
    info["splits"] = [
        split | {"shardLengths": list(map(str, converted.splits[split["name"]]))}
        for split in folder.info["splits"]
        if split["name"] in converted.splits
    ]
    for split in info["splits"]:
        split.pop("numShards", None)
    names = [name for name in folder.metadata_files() if name != INFO_FILE]
    contents = {name: _storage.read_bytes(folder.path(name)) for name in names}
    contents[INFO_FILE] = json.dumps(info, indent=2).encode()
    missing = {}
    for name, content in contents.items():
        path = converted.path(name)
        if _storage.exists(path):
            if _storage.read_bytes(path) == content:
                continue
            if not overwrite:
                raise jobs.in_the_way(path, "holds something else")
        missing[path] = content
    return missing
