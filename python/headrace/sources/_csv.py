"""The source over CSV files."""

import concurrent.futures
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from headrace import _native
from headrace._storage.urls import StorageOptions, is_url
from headrace.sources._paths import Paths, find_shards
from headrace.sources._records import RecordDataSource
from headrace.sources._text import _column_names, _iconv_name

_REMOTE_READERS = 32


class CsvDataSource(RecordDataSource[dict[str, Any]]):
    """The rows of CSV or TSV files as dicts, with random access. A missing value is None.

    Files are indexed and decompressed as by `TextLineDataSource`. What is not given is inferred;
    a column is of numbers only if that alters none of its values.

    Args:
        paths: As for `ArrayRecordDataSource`.
        names: The names of all the columns, for files without a header row.
        dtypes: The type of every column, a list of types, or a dict for some columns: `str`,
            `bytes`, `bool`, `int`, `float`, or NumPy's integers, `float32` or `float64`.
        delimiter: One character. With a space after it, spaces at the start of a cell are dropped.
        columns: The columns to read, which each file must have. None gives all of them.
        header: Whether the files have a header row. With `names`, True replaces it.
        skip_lines: The number of lines above the table in each file.
        missing: The cells that stand for no value, in any column. None means an empty cell and,
            among numbers or booleans, the likes of `NA` and `null`. There, a gap always does.
        decimal: The decimal mark, "." or ",".
        quote: The character around quoted cells. None makes quotes ordinary text.
        pad_rows: Whether a row may leave out its last cells, which are then empty.
        encoding: That of files without a byte order mark. None means UTF-8.
        storage_options: For the fsspec file system of the URLs.
    """

    _REPR_NAME = "CsvDataSource"

    def __init__(
        self,
        paths: Paths,
        *,
        names: Sequence[str] | None = None,
        dtypes: Any = None,
        delimiter: str | None = None,
        columns: Sequence[str] | None = None,
        header: bool | None = None,
        skip_lines: int | None = None,
        missing: Sequence[str] | None = None,
        decimal: str | None = None,
        quote: str | None = '"',
        pad_rows: bool = False,
        encoding: str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        from headrace.sources import _csv_head, _csv_layout

        names, dtypes = _checked_names(names), _dtype_names(dtypes)
        columns = None if columns is None else _column_names(columns)
        self._missing = _checked_marks(missing)
        self._encoding = _iconv_name(encoding)
        _check_syntax(delimiter, quote, decimal, header, skip_lines)
        options = {
            "names": names,
            "dtypes": dtypes,
            "delimiter": delimiter,
            "columns": columns,
            "header": header,
            "skip_lines": None if skip_lines is None else operator.index(skip_lines),
            "missing": self._missing,
            "decimal": decimal,
            "pad_rows": bool(pad_rows) or None,
            "encoding": self._encoding or None,
            "quote": None if quote == '"' else quote or "",
        }
        self._options = {key: value for key, value in options.items() if value is not None}

        has_header = False if header is None and names is not None else header
        given = _csv_head.Given(
            delimiter, quote, has_header, skip_lines, self._encoding, self._missing or ()
        )

        def look_at(path: str) -> _csv_layout.FileColumns:
            return _csv_layout.columns_of(path, _csv_head.read_head(path, given), names)

        shards = find_shards(paths, storage_options)
        self._paths = [shard.name for shard in shards]
        if any(map(is_url, self._paths)):
            with concurrent.futures.ThreadPoolExecutor(_REMOTE_READERS) as pool:
                files = list(pool.map(look_at, self._paths))
        else:
            files = list(map(look_at, self._paths))

        wanted = _csv_layout.common_names(files, columns)
        if isinstance(dtypes, dict) and wanted:
            knows_most = max(files, key=lambda file: len(dtypes.keys() & file.places.keys()))
            _csv_layout.check_known("dtypes", dtypes, knows_most)
        known = _by_column(dtypes, wanted)
        self._fields = [(name, known.get(name), name not in known) for name in wanted]
        after_semicolons = decimal or _csv_layout.decimal_mark_after_semicolons(
            files, wanted, known
        )
        self._layouts: list[dict[str, Any]] = [
            {
                "delimiter": file.delimiter[0],
                "quote": quote,
                "line_end": file.line_end,
                "skips_spaces": len(file.delimiter) > 1,
                "width": file.width,
                "fewest_cells": 1 if pad_rows else file.fewest_cells,
                "decimal_mark": after_semicolons if file.delimiter[0] == ";" else decimal or ".",
                "places": [file.places.get(name, 0) for name in wanted],
                "unnamed": sorted(set(range(file.width)) - set(file.places.values())),
                "first_line": file.first_line,
            }
            for file in files
        ]
        self._open_shards(shards)
        types = list(zip(wanted, self._records.types(), strict=True))
        self._fields = [(name, dtype, name not in known) for name, (dtype, _, _) in types]
        causes = ((name, cell, place) for name, (_, cell, place) in types if place)
        _csv_layout.warn_of_numbers_as_text(files, causes)
        if decimal is None:
            floats = [name for name, dtype in self.dtypes.items() if dtype.startswith("float")]
            _csv_layout.warn_of_late_decimals(files, floats)

    @property
    def dtypes(self) -> dict[str, str]:
        """The columns in order, each with the name of its type."""
        return {name: str(dtype) for name, dtype, _ in self._fields}

    def _reading(self) -> list[Any]:
        """What inference has decided, which the files' names or another release may change.

        Fingerprints hold it, so its spelling must last.
        """
        decided = ("delimiter", "skips_spaces", "decimal_mark", "first_line", "places")
        files = [[layout[key] for key in decided] for layout in self._layouts]
        return [list(map(list, self.dtypes.items())), files]

    def _of_shard(self, index: int) -> Self:
        """One of the files alone, with the same columns and types."""
        state = self.__getstate__()
        for name in ("_paths", "_shards", "_versions", "_layouts"):
            state[name] = [state[name][index]]
        part = object.__new__(type(self))
        part.__setstate__(state)
        return part

    def _open(self, shards: Sequence[tuple[Any, ...]], versions: Sequence[int | None] = ()) -> Any:
        layouts = [_native.csv_layout(**layout) for layout in self._layouts]
        return _native.open_csv(
            shards, versions, layouts, self._encoding, self._fields, self._missing
        )


def column_names_in(path: str) -> frozenset[str]:
    from headrace.sources import _csv_head, _csv_layout

    head = _csv_head.read_head(path, _csv_head.Given())
    return frozenset(_csv_layout.columns_of(path, head, None).places)


def _checked_names(names: Sequence[str] | None) -> list[str] | None:
    if names is None:
        return None
    listed = [] if isinstance(names, str) else list(names)
    if not listed or not all(isinstance(name, str) and name for name in listed):
        raise ValueError(f"`names` must be a list with a name for each column, not {names!r}")
    if len(set(listed)) < len(listed):
        raise ValueError(f"`names` must be distinct, unlike {names!r}")
    return list(map(str, listed))


def _checked_marks(missing: Sequence[str] | None) -> list[str] | None:
    if missing is None:
        return None
    marks = list(missing) if isinstance(missing, list | tuple | set | frozenset) else [missing]
    if not all(isinstance(mark, str) for mark in marks):
        raise TypeError(f"`missing` must hold the cells' text, such as '-999', not {missing!r}")
    return sorted(set(map(str, marks)))


def _check_syntax(
    delimiter: Any, quote: Any, decimal: Any, header: Any, skip_lines: int | None
) -> None:
    def is_mark(text: Any) -> bool:
        return isinstance(text, str) and len(text) == 1 and text.isascii() and text not in "\0\r\n"

    mark = delimiter
    if isinstance(delimiter, str) and delimiter[1:] == " " and delimiter[0] != " ":
        mark = delimiter[0]
    if delimiter is not None and not is_mark(mark):
        raise ValueError(f"`delimiter` must be one ASCII character, not {delimiter!r}")
    if quote is not None and (not is_mark(quote) or quote in (mark, *" \t,;")):
        raise ValueError(f"`quote` must be None or a character that is no delimiter, not {quote!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"`decimal` must be '.' or ',', not {decimal!r}")
    if header is not None and not isinstance(header, bool):
        raise TypeError(
            f"`header` must be True, False or None, not {header!r}; `skip_lines` says where it is"
        )
    if skip_lines is not None and operator.index(skip_lines) < 0:
        raise ValueError(f"`skip_lines` cannot be negative, but is {skip_lines}")


def _dtype_names(dtypes: Any) -> dict[str, str] | list[str] | str | None:
    if isinstance(dtypes, Mapping):
        return dict(sorted((str(name), _dtype_name(dtype)) for name, dtype in dtypes.items()))
    if isinstance(dtypes, list | tuple):
        return list(map(_dtype_name, dtypes))
    return None if dtypes is None else _dtype_name(dtypes)


def _dtype_name(given: Any) -> str:
    try:
        dtype = np.dtype(object if given is None else given)
    except TypeError:
        dtype = np.dtype(object)
    if dtype.kind in "biuUS" or dtype.name in ("float32", "float64"):
        return {"U": "str", "S": "bytes"}.get(dtype.kind, dtype.name)
    raise ValueError(
        f"A column cannot be read as {given!r}, but as str, bytes, bool, an integer type, float32 "
        "or float64"
    )


def _by_column(dtypes: dict[str, str] | list[str] | str | None, names: list[str]) -> dict[str, str]:
    if isinstance(dtypes, list):
        if names and len(dtypes) != len(names):
            raise ValueError(f"`dtypes` lists {len(dtypes)} types for {len(names)} columns")
        return dict(zip(names, dtypes, strict=False))
    return dict.fromkeys(names, dtypes) if isinstance(dtypes, str) else dtypes or {}
