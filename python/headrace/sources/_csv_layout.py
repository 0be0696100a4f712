"""From the heads of a table's files to its columns, and their places in each file."""

import dataclasses
import difflib
import logging
import re
from collections.abc import Iterable, Mapping, Sequence

from headrace._errors import DataError
from headrace.sources._csv_head import Head, fault

# A number as a report shows it: with a currency, brackets, groups of digits or a percent sign.
_AMOUNT = re.compile(
    r"[-+(\u2212]?[$€£¥]? ?(0|(?!0)\d+([,.'\u00a0\u202f ]\d{3})*)([.,\uff0e]\d+)?( ?[%$€£]|[-)])?"
)
_IDENTIFIER = re.compile("'[0-9a-fA-F]+'")
_DECIMAL = re.compile(r"\s*[-+]?([0-9]*)([.,])([0-9]+)([eE][-+]?[0-9]+)?\s*")


@dataclasses.dataclass(frozen=True)
class FileColumns:
    """What is kept of a file's head."""

    path: str
    delimiter: str
    line_end: str
    first_line: int
    places: dict[str, int]  # Empty for a file with no rows at all.
    width: int
    fewest_cells: int
    numeric: frozenset[str]  # The columns whose first cells are mostly like numbers.
    decimal_marks: dict[str, set[str]]  # By column, those that can be nothing else.
    doubtful_numbers: dict[str, tuple[int, str]]  # By column, a line with one such as 1,234.


def columns_of(path: str, head: Head, names: Sequence[str] | None) -> FileColumns:
    rows = [row.cells for row in head.rows if row.filled]
    labels = [cell.strip() for cell in head.header.cells] if head.header else []
    widths = {len(cells) for cells in rows}
    if names is not None:
        if rows and not head.header and [cell.strip() for cell in rows[0]] == list(names):
            cause = "this row is a header, but `names` means that there is none; pass header=True"
            raise fault(path, head.rows[0].line, cause)
        labels = list(names)
        if rows and all("".join(cells[len(labels) :]).strip() for cells in rows):
            cause = f"the rows have {len(rows[0])} cells, but `names` has {len(labels)} names"
            raise fault(path, head.rows[0].line, cause)
    elif not labels:
        labels = [""] * len(rows[0]) if rows else []
    # Some programs end each row but the header with a delimiter.
    is_closed = len(widths) == 1 and not any(
        "".join(cells[len(labels) :]).strip() for cells in rows
    )
    width = max(len(labels), *widths) if is_closed else len(labels)

    def is_used(place: int) -> bool:
        if labels[place] or (names is None and head.header is None):
            return True
        return any(cells[place].strip() for cells in rows if place < len(cells))

    def is_numeric(place: int) -> bool:
        cells = [cell for row in rows[:20] if place < len(row) and (cell := row[place].strip())]
        return 2 * sum(1 for cell in cells if _AMOUNT.fullmatch(cell)) > len(cells)

    used = [place for place in range(len(labels)) if is_used(place)]
    distinct = _distinct([labels[place] or f"column_{place + 1}" for place in used])
    places = dict(zip(distinct, used, strict=True))
    return FileColumns(
        path,
        head.delimiter,
        head.line_end,
        head.first_line,
        places,
        max(width, 1),
        used[-1] + 1 if used else 1,
        frozenset(name for name, place in places.items() if is_numeric(place)),
        *_decimal_marks(head, places),
    )


def _distinct(labels: list[str]) -> list[str]:
    """A name that comes again gets a number."""
    taken, numbers, names = set(labels), dict[str, int](), []
    for label in labels:
        name = label
        while label in numbers and name in taken:
            numbers[label] += 1
            name = f"{label}_{numbers[label]}"
        numbers.setdefault(label, 1)
        taken.add(name)
        names.append(name)
    return names


def _decimal_marks(
    head: Head, places: dict[str, int]
) -> tuple[dict[str, set[str]], dict[str, tuple[int, str]]]:
    marks, doubtful = dict[str, set[str]](), dict[str, tuple[int, str]]()
    names = {place: name for name, place in places.items()}
    for row in head.rows:
        for place, number in enumerate(map(_DECIMAL.fullmatch, row.cells)):
            if number is None or place not in names:
                continue
            whole, mark, fraction, exponent = number.groups()
            if len(fraction) == 3 and 1 <= len(whole) <= 3 and whole[0] != "0" and not exponent:
                doubtful.setdefault(names[place], (row.line, number[0].strip()))
            else:
                marks.setdefault(names[place], set()).add(mark)
    return marks, doubtful


def decimal_mark_after_semicolons(
    files: Sequence[FileColumns], wanted: Iterable[str], dtypes: Mapping[str, str]
) -> str:
    """Spreadsheets write semicolons where the comma is the decimal mark; but with tabs, too.

    Refuses a column of numbers such as 1.234, if the other columns leave its meaning open.
    """
    unless_text = {name for name in wanted if dtypes.get(name) not in ("str", "bytes")}
    marks = {(name, m) for file in files for name, ms in file.decimal_marks.items() for m in ms}
    anywhere = {mark for _, mark in marks}
    has_commas = any((name, ",") in marks for name in unless_text)
    for file in files:
        is_decided = file.delimiter[0] == ";" and anywhere == {","}
        is_open = file.delimiter[0] == ";" and not anywhere
        for name, (line, number) in file.doubtful_numbers.items():
            may_be_thousands = has_commas and "." in number and (name, ".") not in marks
            if name in unless_text and (is_open or (may_be_thousands and not is_decided)):
                cause = f"{number!r} may have decimals or thousands; pass decimal=','"
                raise fault(file.path, line, f"{cause} or decimal='.'")
    return "," if anywhere == {","} else "."


def common_names(files: Sequence[FileColumns], wanted: Sequence[str] | None) -> list[str]:
    """The columns to read. Files may order them differently, but none may lack one."""
    tables = [file for file in files if file.places]
    if not tables:
        return list(wanted or ())
    model = min(tables, key=lambda file: file.path)  # The same for any order of the files.
    names = list(model.places if wanted is None else wanted)
    check_known("columns", names, model)
    for file in tables:
        lacking = [name for name in names if name not in file.places]
        extra = [name for name in file.places if name not in model.places and wanted is None]
        if lacking or extra:
            found = [f"lacks {_listed(lacking)}"] * bool(lacking)
            found += [f"has {_listed(extra)}"] * bool(extra)
            raise DataError(
                f"{file.path}: its columns differ from those of {model.path}: it "
                f"{', and '.join(found)}; pass the `columns` that all the files have",
                file.path,
            )
    return names


def warn_of_numbers_as_text(
    files: Sequence[FileColumns], causes: Iterable[tuple[str, str, str]]
) -> None:
    """A cause is a column, the quoted cell that has made it text, and that cell's place."""
    numeric = {name for file in files for name in file.numeric}
    odd = [each for each in causes if each[0] in numeric and not _IDENTIFIER.fullmatch(each[1])]
    if odd:
        name, cell, place = odd[0]
        advice = (
            "If that is a decimal comma, pass decimal=','."
            if "," in cell and _DECIMAL.fullmatch(cell.strip("'"))
            else "If that stands for no value, list it in `missing`; if the row is no data, remove "
            "it, or give `skip_lines`."
        )
        likewise = f" Likewise {_listed([each[0] for each in odd[1:]])}." if odd[1:] else ""
        logging.getLogger("headrace").warning(
            "%scolumn %r looks like numbers, but is read as text because of %s.%s %s If text is "
            "right, say so in `dtypes`.",
            *(place, name, cell, likewise, advice),
        )


def warn_of_late_decimals(files: Sequence[FileColumns], floats: Sequence[str]) -> None:
    """Between semicolons, 1.200 may be a whole number, unless the first rows show the mark."""
    path = next((file.path for file in files if file.delimiter[0] == ";"), None)
    if floats and path and not any(file.decimal_marks for file in files):
        logging.getLogger("headrace").warning(
            "%s: the first rows show no decimal mark, and '.' is taken for it in %s. Pass "
            "decimal='.', or decimal=',' if points separate thousands.",
            *(path, _listed(floats)),
        )


def check_known(argument: str, names: Iterable[str], file: FileColumns) -> None:
    for name in names:
        if name not in file.places:
            near = difflib.get_close_matches(name, file.places, 1)
            hint = f"did you mean {near[0]!r}?" if near else f"it has {_listed(list(file.places))}"
            raise ValueError(f"`{argument}` names {name!r}, which {file.path} lacks; {hint}")


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:8]))
    return shown if len(names) <= 8 else f"{shown} and {len(names) - 8} more"
