"""`headrace inspect`: what files hold, and whether they suit shuffling."""

import argparse
import collections
import concurrent.futures
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace import _native, _storage
from headrace._cli import survey
from headrace._cli.survey import Report, columns, counted, size_text
from headrace.sources._detect import Format, Input, detect
from headrace.sources._tfds_features import TfdsFeature, leaves
from headrace.sources._tfds_folder import read_folder

_SAMPLED = 32
_READERS = 16
_SLOW_GROUP_BYTES = 8 << 10  # Below this, a random read costs about the same with any group.
_SLOW_ROW_GROUPS_BYTES = 256 << 20  # Decoded row groups of less than this in all stay in memory.
_SHOWN_NAMES = 8
_BITS = {"INT32": 32, "FLOAT": 32, "INT64": 64, "INT96": 64, "DOUBLE": 64}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    survey.add_command(parser, _inspect, _render)


def _inspect(arguments: argparse.Namespace) -> Report:
    """Files of one format make one dataset, and so does each folder and each CSV table."""
    groups: dict[object, list[Input]] = collections.defaultdict(list)
    for each in detect(survey.data_inputs(arguments.inputs), arguments.format):
        survey.refuse_split(each, arguments.split)
        is_folder = each.format in (Format.TFDS, Format.IMAGE_FOLDER)
        table = () if each.table is None else each.table.dtypes
        groups[each if is_folder else (each.format, *table)].append(each)
    return {"datasets": [_dataset(group, arguments.split) for group in groups.values()]}


def _dataset(inputs: Sequence[Input], split: str | None) -> Report:
    if inputs[0].format is Format.TFDS:
        return _tfds(inputs[0].path, split)
    if inputs[0].format is Format.IMAGE_FOLDER:
        return _image_folder(inputs[0])
    with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
        files = list(pool.map(_file, inputs))
    filled = (each for each, file in zip(inputs, files, strict=True) if file["records"])
    return _summary(inputs[0].format, files) | {"features": _features(next(filled, inputs[0]))}


def _file(each: Input, records: int | None = None) -> Report:
    size = _storage.size(each.path)
    facts: Report = {"path": each.path, "bytes": size, "compression": each.compression or "none"}
    if each.format is Format.ARRAY_RECORD:
        facts |= _array_record(each.path)
    elif each.format is Format.PARQUET:
        facts |= _parquet(each.path)
    elif records is None and each.compression and survey.is_whole_tfrecord(each):
        facts["records"] = survey.scan_tfrecord(each)[0]
    if records is None and ("records" not in facts or each.skip or each.take is not None):
        records = len(each.open())
    return facts if records is None else facts | {"records": records}


def _array_record(path: str) -> Report:
    located = _storage.name_and_location(path)
    records, decoded, chunks, is_compressed, options = _native.describe_array_record(*located)
    codec = re.search(r"\b(zstd|brotli|snappy)\b", options)
    return {
        "records": records,
        "compression": codec[1] if codec else "unnamed" if is_compressed and chunks else "none",
        "decoded_bytes": decoded,
        "groups": chunks,
        "group_size": -(-records // chunks) if chunks else 0,
    }


def _parquet_file(path: str) -> Any:
    from headrace.sources._parquet_files import OpenedFile

    return OpenedFile(path, _storage.name_and_location(path))


def _decoded_bytes(group: Any, schema: Any) -> int:
    """A group states its encoded size, in which a dictionary makes numbers such as tokens small."""
    total = 0
    for index in range(min(group.num_columns, len(schema))):
        chunk = group.column(index)
        width = re.fullmatch(r"U?INT_(\d+)", schema.column(index).converted_type)
        bits = int(width[1]) if width else _BITS.get(chunk.physical_type, 0)
        total += max(chunk.total_uncompressed_size, chunk.num_values * bits // 8)
    return total


def _parquet(path: str) -> Report:
    metadata = _parquet_file(path).metadata
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    codecs = {group.column(i).compression for group in groups[:1] for i in range(group.num_columns)}
    return {
        "records": metadata.num_rows,
        "compression": ", ".join(sorted(codecs)).lower().replace("uncompressed", "none") or "none",
        "decoded_bytes": sum(_decoded_bytes(group, metadata.schema) for group in groups),
        "groups": len(groups),
        "group_size": max((group.num_rows for group in groups), default=0),
    }


def _summary(format: Format, files: list[Report]) -> Report:
    return {
        "format": format,
        "records": sum(file["records"] for file in files),
        "bytes": sum(file["bytes"] for file in files),
        "compression": sorted({file["compression"] for file in files}),
        "files": files,
        "warnings": list(_shuffle_warnings(format, files)),
    }


def _shuffle_warnings(format: Format, files: list[Report]) -> Iterator[str]:
    slow = [
        file
        for file in files
        if file.get("group_size", 0) > 1
        and file["decoded_bytes"] >= _SLOW_GROUP_BYTES * file["groups"]
    ]
    decoded = sum(file["decoded_bytes"] for file in slow)
    is_parquet = format is Format.PARQUET
    if slow and (not is_parquet or decoded > _SLOW_ROW_GROUPS_BYTES):
        yield (
            f"Shuffling will be slow: in {counted(len(slow), 'file')}, a random read decodes a "
            f"group of up to {max(file['group_size'] for file in slow):,} records, about "
            f"{size_text(decoded / sum(file['groups'] for file in slow))}. "
            "`headrace convert` writes groups of one"
            + (", and `BlockShuffleMapDataset` shuffles in place." if is_parquet else ".")
        )
    packed = [file for file in files if "groups" not in file and file["compression"] != "none"]
    if packed:
        yield (
            "A compressed file cannot seek, so random access first unpacks "
            f"{counted(len(packed), 'file')} into the cache folder."
        )


def _tfds(directory: str, split: str | None) -> Report:
    folder = read_folder(directory)
    format = survey.shard_format(folder)
    taken: collections.Counter[str] = collections.Counter()
    for part in folder.instructions(split or "all", format):
        taken[part.filename] += part.take

    def file_if_present(path: str) -> Report | None:
        return _file(Input(path, format), taken[path]) if _storage.exists(path) else None

    with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
        files = dict(zip(taken, pool.map(file_if_present, taken), strict=True))
    summary = _summary(Format.TFDS, [file for file in files.values() if file])
    if missing := [path for path, file in files.items() if not file]:
        summary["warnings"].append(
            f"Missing: {counted(len(missing), 'file')}, such as {missing[0]}"
        )
    return summary | {
        "path": folder.directory,
        "name": folder.name,
        "version": folder.version,
        "file_format": format,
        "splits": {
            name: {"records": sum(lengths), "files": len(lengths)}
            for name, lengths in folder.splits.items()
        },
        "features": {leaf.key: _tfds_feature(leaf) for _, leaf in leaves(folder.features)},
    }


def _tfds_feature(leaf: TfdsFeature) -> Report:
    facts = {"type": leaf.dtype or "not supported", "shape": [*leaf.lengths, *leaf.shape]}
    kind = f"{leaf.kind} ({leaf.encoding})" if leaf.encoding in ("bytes", "zlib") else leaf.kind
    classes = leaf.names or range(leaf.num_classes or 0)
    labels = {"num_classes": len(classes), "classes": leaf.names} if classes else {}
    return facts | {"kind": kind} | labels


def _image_folder(folder: Input) -> Report:
    source = folder.open()
    with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
        shares = (source.paths[first::_READERS] for first in range(_READERS))
        size = sum(pool.map(lambda paths: sum(map(_storage.size, paths)), shares))
    classes = {"num_classes": len(source.classes), "classes": source.classes}
    return {
        "format": folder.format,
        "path": folder.path,
        "records": len(source),
        "bytes": size,
        "compression": [],
        "files": [],
        "warnings": [],
        "features": {
            "image": {"type": "bytes", "shape": []},
            "label": {"type": "int64", "shape": []} | classes,
        },
    }


def _features(each: Input) -> dict[str, Report]:
    """Those of the first records, with None for a size that varies among them."""
    if each.format is Format.PARQUET:
        schema = _parquet_file(each.path).schema
        return {field.name: {"type": str(field.type), "shape": []} for field in schema}
    if each.format is Format.CSV:
        return {name: {"type": dtype, "shape": []} for name, dtype in each.table.dtypes.items()}
    elements = list(map(survey.as_example, survey.first_elements(each, _SAMPLED)))
    seen = collections.defaultdict(list)
    for element in elements:
        for key, value in element.items() if isinstance(element, dict) else ():
            seen[key].append(value)
    return {
        key: _sampled_feature(values) | ({"optional": True} if len(values) < len(elements) else {})
        for key, values in seen.items()
    }


def _sampled_feature(values: list[Any]) -> Report:
    shapes = [value.shape if isinstance(value, np.ndarray) else () for value in values]
    axes = zip(*shapes, strict=False)
    return {
        "type": " or ".join(sorted(set(map(_type_name, values)))),
        "shape": [sizes[0] if len(set(sizes)) == 1 else None for sizes in axes],
    }


def _type_name(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return _type_name(value.flat[0] if value.size else b"")
    if isinstance(value, bytes) and (image := survey.image_format(value)):
        return f"bytes ({image})"
    if isinstance(value, np.ndarray):
        return str(value.dtype)
    return "null" if value is None else type(value).__name__


def _render(report: Report) -> Iterator[str]:
    for number, dataset in enumerate(report["datasets"]):
        files = dataset["files"]
        if number:
            yield ""
        more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        yield dataset.get("path") or files[0]["path"] + more
        yield from columns(list(_facts(dataset)))
        splits = [
            (name, counted(split["records"], "record"), counted(split["files"], "file"))
            for name, split in dataset.get("splits", {}).items()
        ]
        features = [_feature_row(*feature) for feature in dataset["features"].items()]
        for title, rows in (("splits", splits), ("features", features)):
            if rows:
                yield f"  {title}"
                yield from columns(rows, "    ")
        yield from (f"Warning: {warning}" for warning in dataset["warnings"])


def _facts(dataset: Report) -> Iterator[tuple[str, str]]:
    files, records = dataset["files"], dataset["records"]
    if dataset["format"] is Format.TFDS:
        yield "format", f"tfds, in {dataset['file_format']} files"
        yield "dataset", f"{dataset['name']} {dataset['version']}"
    else:
        yield "format", dataset["format"]
    yield "records", f"{records:,}" + (f" in {counted(len(files), 'file')}" if files else "")
    each = f", {size_text(dataset['bytes'] / records)} a record" if records else ""
    yield "size", size_text(dataset["bytes"]) + each
    if files:
        yield "compression", ", ".join(dataset["compression"])
    if groups := sorted({file["group_size"] for file in files if file.get("group_size")}):
        yield "group size", " to ".join(f"{size:,}" for size in sorted({groups[0], groups[-1]}))


def _feature_row(key: str, feature: Report) -> tuple[str, str, str]:
    sizes = ", ".join("?" if size is None else str(size) for size in feature["shape"])
    notes = [feature["kind"]] if "kind" in feature else []
    if feature.get("optional"):
        notes.append("not in every record")
    if count := feature.get("num_classes"):
        names = ", ".join(feature["classes"][:_SHOWN_NAMES])
        more = ", ..." if count > _SHOWN_NAMES else ""
        notes.append(f"{count:,} classes" + (f": {names}{more}" if names else ""))
    return key, feature["type"] + (f"[{sizes}]" if sizes else ""), ", ".join(notes)
