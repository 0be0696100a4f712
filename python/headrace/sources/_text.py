"""Sources over the lines of text files."""

import codecs
from collections.abc import Sequence
from typing import Any

from headrace import _native
from headrace._storage.urls import StorageOptions
from headrace.sources._paths import Paths
from headrace.sources._records import RecordDataSource


class TextLineDataSource(RecordDataSource[str]):
    """The lines of plain, gzip or zstd text files, without their ends, with random access.

    A file is indexed when it is first opened, and the index kept in the cache folder. A compressed
    file cannot seek, so it is decompressed into that folder, once.

    Args:
        paths: As for `ArrayRecordDataSource`.
        skip_blank_lines: Whether to leave out the lines that hold nothing but spaces and tabs.
            Files whose lines must stay aligned need False.
        encoding: That of files without a byte order mark, such as "cp1252". None means UTF-8.
        storage_options: For the fsspec file system of the URLs.
    """

    _FORMAT = _native.RecordFormat.TEXT_LINES
    _REPR_NAME = "TextLineDataSource"

    def __init__(
        self,
        paths: Paths,
        *,
        skip_blank_lines: bool = True,
        encoding: str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__(
            paths,
            storage_options,
            skip_blank_lines=bool(skip_blank_lines),
            **_encoding_option(encoding),
        )


class JsonlDataSource(RecordDataSource[dict[str, Any]]):
    """The objects in JSON Lines files, which are read as by `TextLineDataSource`.

    Values are those of `json.loads`, but a key's flat list of numbers or booleans is a NumPy array.
    Blank lines are no records.

    Args:
        paths: As for `ArrayRecordDataSource`.
        columns: The keys to parse, which each line must have. None gives all of a line's keys.
        encoding: As for `TextLineDataSource`.
        storage_options: For the fsspec file system of the URLs.
    """

    _FORMAT = _native.RecordFormat.JSON_LINES
    _REPR_NAME = "JsonlDataSource"

    def __init__(
        self,
        paths: Paths,
        columns: Sequence[str] | None = None,
        *,
        encoding: str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__(
            paths,
            storage_options,
            **({} if columns is None else {"columns": _column_names(columns)}),
            **_encoding_option(encoding),
        )


def _iconv_name(encoding: str | None) -> str:
    """The engine's name for one of Python's encodings. UTF-8 has none, as it needs no decoding."""
    try:
        name = codecs.lookup(encoding or "utf-8").name.replace("_", "-")
    except LookupError:
        raise ValueError(f"`encoding` is {encoding!r}, which is no encoding's name") from None
    renamed = {"utf-8": "", "utf-8-sig": "", "mac-roman": "macintosh"}
    return renamed.get(name, name.replace("-le", "le").replace("-be", "be"))


def _encoding_option(encoding: str | None) -> dict[str, str]:
    return {"encoding": name} if (name := _iconv_name(encoding)) else {}


def _column_names(columns: Sequence[str]) -> list[str]:
    names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"`columns` must be a list of keys or None, not {columns!r}")
    if not names:
        raise ValueError("`columns` is empty; None gives every key")
    return [str(name) for name in names]
