"""`headrace head`: the first records."""

import argparse
import base64
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace import ops
from headrace._cli import survey, targets
from headrace._cli.survey import Report, columns, size_text
from headrace.sources._detect import Format, Input, expand, recognise
from headrace.sources._tfds_features import leaves
from headrace.sources._tfds_folder import read_folder

_SHOWN_CHARACTERS = 200
_SHOWN_ITEMS = 8
_SHOWN_BYTES = 16
_DEEPEST_SHOWN = 6

ClassNames = dict[str, tuple[str, ...]]
Found = tuple[str, int, Any, ClassNames]  # The file, the record's number, and its value.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    survey.add_command(parser, _head, _render)
    parser.add_argument("-n", "--records", type=int, default=5, metavar="N", help="5 by default")
    targets.add_arguments(parser)


def _head(arguments: argparse.Namespace) -> Report:
    if arguments.records < 0:
        raise ValueError(f"-n cannot be {arguments.records}")
    pipeline = targets.pipeline_among(arguments.inputs, arguments)
    records = []
    for path, number, value, names in (
        _of_files(arguments) if pipeline is None else _of_pipeline(pipeline, arguments)
    ):
        shown = _as_json(value) if arguments.json else list(_rows("", value, names))
        records.append({"path": path, "record": number, "value": shown})
    return {"records": records}


def _of_pipeline(pipeline: Any, arguments: argparse.Namespace) -> Iterator[Found]:
    if arguments.format or arguments.split:
        raise ValueError("--format and --split are for data; a pipeline file names its own source")
    with contextlib.closing(iter(pipeline)) as elements:
        for number, element in enumerate(itertools.islice(elements, arguments.records)):
            yield arguments.inputs[0], number, element, {}


def _of_files(arguments: argparse.Namespace) -> Iterator[Found]:
    wanted = arguments.records
    for found in expand(arguments.inputs, arguments.format):
        each = recognise(found, arguments.format)
        survey.refuse_split(each, arguments.split)
        for record in _first(each, wanted, arguments):
            wanted -= 1
            yield record
        if wanted == 0:
            break


def _first(each: Input, count: int, arguments: argparse.Namespace) -> Iterator[Found]:
    if each.format is Format.IMAGE_FOLDER:
        source = each.open()
        for index in range(min(count, len(source))):
            yield source.paths[index], index, source[index], {"label": source.classes}
        return
    files, names = [each], {}
    parse: Callable[[Any], Any] = survey.as_example
    if each.format is Format.TFDS:
        folder = read_folder(each.path)
        format = survey.shard_format(folder)
        files = [
            Input(
                p.filename, format, None, p.skip, None if p.take == p.examples_in_shard else p.take
            )
            for p in folder.instructions(arguments.split or "all", format)
        ]
        names = {leaf.key: leaf.names for _, leaf in leaves(folder.features)}
        with contextlib.suppress(ValueError):  # Features that it refuses are shown as stored.
            parse = ops.ParseTfds(folder.features, decode_images=False)
    for file in files:
        elements = survey.first_elements(file, count) if count else []
        count -= len(elements)
        for number, element in enumerate(elements, file.skip):
            yield file.path, number, parse(element), names


def _as_json(value: Any) -> Any:
    """Bytes are a string if they are UTF-8, and so is a number that JSON lacks."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _as_json(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or value is None or isinstance(value, int | str) else str(value)


def _rows(key: str, value: Any, names: ClassNames, depth: int = 0) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value and depth < _DEEPEST_SHOWN:
        for name, member in value.items():
            yield from _rows(f"{key}/{name}" if depth else str(name), member, names, depth + 1)
    elif isinstance(value, int | np.integer) and 0 <= value < len(names.get(key, ())):
        yield key, f"{value} ({names[key][value]})"
    else:
        yield key, _abridged(value)


def _abridged(value: Any, depth: int = 0) -> str:
    if isinstance(value, np.ndarray):
        if value.shape in ((), (1,)):
            return _abridged(value.flat[0], depth)
        dtype = "" if value.dtype == object else value.dtype
        return f"{dtype}{list(value.shape)}: {_listed(value.ravel(), depth)}".rstrip(": ")
    if isinstance(value, list | tuple):
        return f"[{_listed(value, depth)}]"
    if isinstance(value, bytes):
        return _abridged_bytes(value)
    if isinstance(value, str):
        rest = f"... ({len(value):,} characters)" if len(value) > _SHOWN_CHARACTERS else ""
        return repr(str(value[:_SHOWN_CHARACTERS])) + rest
    return str(value)[:_SHOWN_CHARACTERS]


def _listed(items: Any, depth: int) -> str:
    shown: list[str] = []
    for item in items[: _SHOWN_ITEMS if depth < _DEEPEST_SHOWN else 0]:
        if sum(map(len, shown)) < _SHOWN_CHARACTERS // 3:
            shown.append(_abridged(item, depth + 1))
    return ", ".join([*shown, "..."] if len(shown) < len(items) else shown)


def _abridged_bytes(content: bytes) -> str:
    if image := survey.image_format(content):
        return f"<{image}, {size_text(len(content))}>"
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in (text := content.decode()):
            return _abridged(text)
    more = " ..." if len(content) > _SHOWN_BYTES else ""
    return f"<{size_text(len(content))}: {content[:_SHOWN_BYTES].hex(' ')}{more}>"


def _render(report: Report) -> Iterator[str]:
    for record in report["records"]:
        yield f"{record['path']}, record {record['record']}"
        rows = record["value"]
        yield from columns(rows if rows[0][0] or len(rows) > 1 else [rows[0][1:]])
