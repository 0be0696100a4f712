"""Finds a table in the first rows of a file: its delimiter, any title, and the header."""

import collections
import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Iterator, Sequence

from headrace import _native
from headrace._errors import DataError
from headrace.sources._paths import name_and_location

# Where several fit, the first wins: commas are common within values.
_DELIMITERS = "\t;,|"
_ROWS = 100
_FEWEST_ROWS = 12
_START_BYTES = [64 << 10, 1 << 20, 16 << 20, 64 << 20]
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_OTHER_VALUE = re.compile(r"true|false|[-+]?inf(inity)?", re.IGNORECASE)
_NO_VALUE = re.compile(r"|na|#?n/a|<na>|null|none|nan|\\n|\?", re.IGNORECASE)
_DATE = re.compile(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}([ T][0-9][0-9:.+Z-]*)?")
_YEAR = re.compile(r"(19|20)[0-9]{2}(-[0-9-]+)?")
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclasses.dataclass(frozen=True)
class Given:
    """What the caller has said of the files. None is left to find out."""

    delimiter: str | None = None
    quote: str | None = '"'
    header: bool | None = None
    skip_lines: int | None = None
    encoding: str = ""
    missing: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Row:
    line: int  # From 0.
    end: int  # The line after it.
    cells: list[str]

    @functools.cached_property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


@dataclasses.dataclass(frozen=True)
class Head:
    delimiter: str  # With a space after it if spaces pad the cells.
    line_end: str
    header: Row | None
    rows: list[Row]  # The first of those below it.
    first_line: int  # Where they begin.


def fault(path: str, line: int, cause: str) -> DataError:
    return DataError(f"{path}: line {line + 1}: {cause}", path)


def read_head(path: str, given: Given) -> Head:
    for size in _START_BYTES:
        start, is_whole = _native.start_of_text(*name_and_location(path), given.encoding, size)
        text = start.decode("utf-8-sig", "surrogateescape")
        finder = _Finder(path, text, is_whole, given)
        if len(start) < size or len(finder.rows) >= _FEWEST_ROWS:
            break
    if not finder.rows and len(start) == size:
        raise fault(path, finder.line, "the first row is longer than the limit of 64 MiB")
    return finder.head()


class _Finder:
    def __init__(self, path: str, text: str, is_whole: bool, given: Given) -> None:
        self._path, self._given = path, given
        self._line_end = _line_end(text, given.quote)
        lines = text.split(self._line_end)
        self._lines = lines if is_whole else lines[:-1]
        self._is_whole = is_whole
        declared = _DECLARED_DELIMITER.match(text)
        self.line = max(given.skip_lines or 0, 1 if declared else 0)
        known = given.delimiter or (declared and declared[1])
        self._delimiter, self.rows = (known, self._split(known)) if known else self._best_split()

    def head(self) -> Head:
        given, rows = self._given, self.rows
        header_at = None
        if given.header is not False and rows:
            header_at = self._after_title() if given.skip_lines is None else 0
            if not (given.header or self._is_header(rows[header_at:])):
                header_at = None
        if header_at is None:
            return Head(self._delimiter, self._line_end, None, rows, self.line)
        header = rows[header_at]
        if bad := next(filter(_UNDECODED.search, header.cells), None):
            shown = bad[:40].encode(errors="surrogateescape")
            cause = f"the name {shown!r} is not UTF-8; pass the file's `encoding`, such as"
            raise fault(self._path, header.line, f'{cause} "cp1252" for Windows')
        return Head(self._delimiter, self._line_end, header, rows[header_at + 1 :], header.end)

    def _best_split(self) -> tuple[str, list[Row]]:
        start = "".join(self._lines[self.line : self.line + _ROWS])
        splits = [
            self._split_with_padding(delimiter, start)
            for delimiter in _DELIMITERS
            if delimiter in start and delimiter != self._given.quote
        ]
        best = max(splits, key=lambda split: _regularity(split[1]), default=None)
        if best is not None and _regularity(best[1]) > 0:
            return best
        single = "\t" if re.search(r"\.(tsv|tab)\b", self._path.lower()) else ","
        return single, self._split(single)

    def _split_with_padding(self, delimiter: str, start: str) -> tuple[str, list[Row]]:
        """Spaces are padding if one follows each delimiter, or else a quote does."""
        rows = self._split(delimiter)
        later = (cell for row in rows for cell in row.cells[1:] if cell)
        opening = delimiter + (self._given.quote or " ")
        bare = (cell for cell in later if cell[0] != " " and opening + cell[0] not in start)
        if delimiter != "\t" and delimiter + " " in start and not any(bare):
            padded = self._split(delimiter + " ")
            if padded != rows and any(map(_is_padded, rows[:_FEWEST_ROWS])):
                return delimiter + " ", padded
        return delimiter, rows

    def _split(self, delimiter: str) -> list[Row]:
        return list(itertools.islice(self._rows(delimiter), _ROWS))

    def _rows(self, delimiter: str) -> Iterator[Row]:
        quote, blank = self._given.quote, " \t\r".replace(delimiter[0], "")
        line = self.line
        while line < len(self._lines):
            text, first, line = self._lines[line], line, line + 1
            if quote is None or quote not in text:
                if text.strip(blank):
                    cells = text.rstrip("\r").split(delimiter[0])
                    yield Row(
                        first, line, [c.lstrip(" ") for c in cells] if delimiter[1:] else cells
                    )
                continue
            quoted_row = self._quoted_row(first, delimiter, quote)
            if quoted_row is None:
                if self._is_whole:  # The index will say what is wrong with it.
                    yield Row(first, len(self._lines), [text])
                return
            line = quoted_row.end
            yield quoted_row

    @functools.cached_property
    def _text(self) -> tuple[str, list[int]]:
        """The lines joined again, and where each begins."""
        starts = itertools.accumulate((len(line) + 1 for line in self._lines), initial=0)
        return self._line_end.join([*self._lines, ""]), list(starts)

    def _quoted_row(self, line: int, delimiter: str, quote: str) -> Row | None:
        """None if a quotation does not end."""
        text, starts = self._text
        pattern = _cell_pattern(delimiter, quote, self._line_end)
        cells, at = [], starts[line]
        while cell := pattern.match(text, at):
            quoted, rest, end = cell.groups()
            cells.append((quoted or "").replace(2 * quote, quote) + rest.rstrip("\r"))
            at = cell.end()
            if end == self._line_end:
                return Row(line, line + text.count(end, starts[line], at), cells)
        return None

    def _after_title(self) -> int:
        """The row that the table begins with. Only rows above a clear header are a title."""
        rows = self.rows
        width = _usual_width(rows)
        for at, row in enumerate(rows):
            if _is_title(row, rows[at + 1 : at + 2], width):
                continue
            if at == 0 or row.filled < 2:
                return 0
            above = rows[at - 1]
            if row.line > above.end or not above.filled or self._labels_values(rows[at:]):
                return at
            if width < 3 or any(self._is_value(cell.strip()) for cell in row.cells):
                return 0
            if not above.cells[0].startswith("#"):  # It may head one column of lists, as a|b|c.
                logging.getLogger("headrace").warning(
                    "%s: line %d is taken for the header, and what is above it for a title. Say "
                    "which in `skip_lines`, and give the `delimiter` if it is not %r.",
                    *(self._path, row.line + 1, self._delimiter),
                )
            return at
        return 0

    def _is_value(self, cell: str) -> bool:
        return any(kind.fullmatch(cell) for kind in (_NUMBER, _DATE, _OTHER_VALUE))

    def _is_missing(self, cell: str) -> bool:
        return cell in self._given.missing or bool(_NO_VALUE.fullmatch(cell))

    def _above_values(self, rows: list[Row]) -> Iterator[tuple[int, str]]:
        """The first row's cells that are no numbers, dates or booleans, but stand above such."""
        for place, cell in enumerate(map(str.strip, rows[0].cells)):
            below = (row.cells[place].strip() for row in rows[1:] if place < len(row.cells))
            sorts = (self._is_value(each) for each in below if not self._is_missing(each))
            if not self._is_value(cell) and next(sorts, False) and all(sorts):
                yield place, cell

    def _labels_values(self, rows: list[Row]) -> bool:
        return not all(self._is_missing(cell) for _, cell in self._above_values(rows))

    def _is_header(self, rows: list[Row]) -> bool:
        if not rows[0].filled:
            return False
        values = [cell for cell in map(str.strip, rows[0].cells) if self._is_value(cell)]
        labels_values = self._labels_values(rows)
        if values:
            is_series = _is_series(values)
            if labels_values == is_series and (is_series or not _may_be_names(values, rows)):
                return labels_values
            doubt = f"it has the value {values[0]!r}"
        else:
            # pandas gives its first column, the index, no name.
            gaps = (place for place, cell in self._above_values(rows) if place > 0 or cell)
            if labels_values or (gap := next(gaps, None)) is None:
                return True
            doubt = f"it has no name in column {gap + 1}"
        cause = f"this row may be a header or data, as {doubt}; pass header=True or header=False"
        raise fault(self._path, rows[0].line, cause)


def _line_end(text: str, quote: str | None) -> str:
    """CR if only that ends rows. Excel for Mac wrote LF within the cells of such files."""
    if "\r" in text.rstrip("\r\n"):
        text = text.rstrip("\n")  # An editor may have added it.
    if quote is not None and "\r" in text and "\n" in text:
        outside = "".join(text.split(quote)[::2])
        text = outside if outside.count("\r") > 1 else text
    return "\r" if "\r" in text.removesuffix("\r") and "\n" not in text else "\n"


@functools.cache
def _cell_pattern(delimiter: str, quote: str, line_end: str) -> re.Pattern[str]:
    mark, ends = re.escape(quote), re.escape(delimiter[0] + line_end)
    quotation = f"{mark}((?:[^{mark}]++|{mark}{mark})*+){mark}"
    return re.compile(
        f"{' *+' * len(delimiter[1:])}(?:{quotation}|(?!{mark}))([^{ends}]*+)([{ends}])"
    )


def _is_padded(row: Row) -> bool:
    return len(row.cells) > 1 and all(cell.startswith(" ") for cell in row.cells[1:])


def _usual_width(rows: list[Row]) -> int:
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _regularity(rows: list[Row]) -> float:
    """The share of the rows that are of the usual width; none if they are not really split."""
    width = _usual_width(rows)
    if width < 2:
        return 0
    return sum(len(row.cells) == width for row in rows) / len(rows)


def _is_title(row: Row, following: list[Row], width: int) -> bool:
    if not following:
        return False
    if row.filled == 0 or (row.filled == 1 and row.cells[0].strip() and width > 1):
        return True
    is_apart = following[0].line > row.end or not following[0].filled
    is_comment = row.cells[0].startswith("#") and len(row.cells) != width
    return is_comment or (is_apart and row.filled < width - 1)


def _is_series(values: list[str]) -> bool:
    """Whether they are dates or years in order, or 0, 1, 2 and so on, as names of columns are."""
    if len(values) < 2 or len(set(values)) < len(values):
        return False
    are_times = all(map(_YEAR.fullmatch, values))
    is_in_order = values in (sorted(values), sorted(values, reverse=True))
    return (are_times and is_in_order) or _counts_from(0, values)


def _may_be_names(values: list[str], rows: list[Row]) -> bool:
    """Whether the first row's numbers, beside words, are 1, 2, 3, or a year above no other."""
    first = [cell.strip() for cell in rows[0].cells]
    if len(values) == len(first) or len(rows) < 2:
        return False
    if len(values) == 1 and _YEAR.fullmatch(values[0]):
        place = first.index(values[0])
        below = (row.cells[place].strip() for row in rows[1:] if place < len(row.cells))
        return not any(map(_YEAR.fullmatch, below))
    return len(values) > 2 and _counts_from(1, values)


def _counts_from(start: int, values: list[str]) -> bool:
    return values == [str(start + step) for step in range(len(values))]
