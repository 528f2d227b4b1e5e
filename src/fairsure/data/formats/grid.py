"""This module reads delimited text (CSV and TSV) and Excel workbooks: rows under a header row.

Every value is kept as the text that was typed, so that "007" stays "007". A row's *line* is its
number in the file, from 1, as an editor or a spreadsheet shows it. Each reader takes a `limit` on
the number of data rows, where None reads them all, and a `path` that only names the file in
messages. It returns a `NumberedTable`, which has an Arrow `table`, and each row's line in `lines`.

The *wanted* names are the column names that the caller expects, such as the label's.
`normalise_name` gives the form in which names are compared, without case or surrounding spaces.
`short_list` joins the first few names for a message. `setting` writes an option's name, and any
value, as the user would type them.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairsure.common.errors import FairsureError, short_list
from fairsure.common.options import setting
from fairsure.data.formats.base import NumberedTable
from fairsure.data.names import normalise_name

HEADER_SEARCH_ROWS = 20  # Titles and notes may stand above the header.
ROWS_PER_CHUNK = 4096  # Rows are converted to Arrow so many at a time, which saves memory.
# Each character is a delimiter that such a file may use. The first wins a tie.
DELIMITERS_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".data", ".dat"), ",;\t|"),
    **dict.fromkeys((".tsv", ".tab", ".txt"), "\t,;|"),
}
# Matches what the R language writes without quotes: nothing at all, "NA", "NaN", "-Inf", "TRUE", or
# a number or date such as "1.5e-3" or "2024-03-31 12:00".
UNQUOTED_IN_R = re.compile(r"|NA|NaN|-?Inf|TRUE|FALSE|[-+\d.,:e ]+")

NumberedRow = tuple[int, list[str]]  # a row's line, and its values


def no_header_advice() -> str:
    """Return the sentence that tells the user how to read a file that has no header row.

    The option `columns` takes the names, for which "a", "b" and "c" are placeholders.
    """
    example = setting("columns", ["a", "b", "c"])
    return f"If the file has no header, name its columns in order: {example}."


@dataclass(frozen=True)
class HeaderFinder:
    """Finds the column names among a file's first rows.

    Attributes:
        wanted: The column names that the caller expects. The header is the row with most of them.
        user_names: The names of all columns in order, if the user gave them for want of a header.
    """

    wanted: Sequence[str]
    user_names: Sequence[str]

    def count_wanted(self, row: Iterable[Any]) -> int:
        """Count the wanted names that occur in a row, ignoring case and surrounding spaces."""
        values = {normalise_name(str(value)) for value in row}
        return len(values & set(map(normalise_name, self.wanted)))

    def find(self, path: Path, first_rows: list[NumberedRow]) -> tuple[list[str], int]:
        """Return the column names, and how many of the first rows come before the data.

        `user_names`, if there are any, are used unless the file turns out to begin with a header
        after all.
        """
        first_line, first_values = first_rows[0]
        if self.user_names and not self._has_only_column_names(first_values):
            self._check_user_names_fit(path, first_line, first_values)
            return list(self.user_names), 0
        match_counts = [self.count_wanted(values) for _, values in first_rows]
        position = match_counts.index(max(match_counts))
        line, names = first_rows[position]
        width = _filled_width(names)
        # The rows above the header are dropped, since they may be a title, which leaves some
        # columns empty. Rows with a value in every column are data, which must not be dropped.
        rows_above = [values for _, values in first_rows[:position]]
        are_full = all(len(values) >= width and all(values[:width]) for values in rows_above)
        if rows_above and width > 1 and are_full:
            raise FairsureError(
                f"{path} has full rows above its header on row {line}. {no_header_advice()}"
            )
        return names, position + 1

    def _has_only_column_names(self, row: list[str]) -> bool:
        """Return whether every value in the row is empty, or is in `wanted` or `user_names`."""
        column_names = {"", *map(normalise_name, [*self.user_names, *self.wanted])}
        return set(map(normalise_name, row)) <= column_names

    def _check_user_names_fit(self, path: Path, line: int, row: list[str]) -> None:
        """Raise an error unless the row has a value for each of `user_names`, and no more.

        The user gave those names in the option `columns`. The error quotes up to 20 values, each
        cut to 20 characters.
        """
        name_count = len(self.user_names)
        if len(row) < name_count or _has_text(row[name_count:]):
            raise FairsureError(
                f"{setting('columns')} gives {name_count} names, but row {line} of {path} "
                f"has {len(row)} values: {short_list(row, 20, 20)}."
            )


def _has_text(values: list[str]) -> bool:
    """Return whether any of the values is more than white space."""
    return any(map(str.strip, values))


def _filled_width(row: list[str]) -> int:
    """Count a row's values up to and including the last one that is not blank."""
    return max(position + 1 for position, value in enumerate(row) if value.strip())


def read_delimited(
    path: Path, text: TextIO, delimiters: str, header_finder: HeaderFinder, limit: int | None
) -> NumberedTable:
    """Read a CSV or TSV file, whose delimiter is one of the characters in `delimiters`.

    In `unquoted_na_lines`, the result also lists the lines that have NA without quotes in a column
    of quoted words, which is how the R language writes a missing value.
    """
    csv.field_size_limit(2**31 - 1)  # The default limit would refuse a long text.
    first_lines = list(islice(text, HEADER_SEARCH_ROWS))
    delimiter = _choose_delimiter(first_lines, delimiters, header_finder)
    try:
        numbered = _build_table(path, _parse_rows(path, text, delimiter), header_finder, limit)
    except csv.Error as error:
        if delimiter != "\t":
            raise FairsureError(str(error)) from error
        # Tab-separated files are often written with no quoting, so that a quote is just text.
        rows = _parse_rows(path, text, delimiter, quoting=csv.QUOTE_NONE)
        return _build_table(path, rows, header_finder, limit)
    has_na = any(pc.any(pc.equal(column, "NA")).as_py() for column in numbered.table.columns)
    has_quotes = any('"' in line for line in first_lines)
    if not (has_na and has_quotes):
        return numbered
    return replace(numbered, unquoted_na_lines=_find_unquoted_na(text, delimiter, numbered.lines))


def _choose_delimiter(first_lines: list[str], delimiters: str, header_finder: HeaderFinder) -> str:
    """Choose the delimiter that reveals the most wanted column names in any one line.

    If none reveals any, the commonest in the first line is chosen, so that the error about an
    unknown column can list the names that the file does have.
    """

    def count_wanted_with(delimiter: str) -> int:
        """Count the wanted names in the line that has most of them, given this delimiter."""
        rows = (next(csv.reader([line], delimiter=delimiter), []) for line in first_lines)
        return max((header_finder.count_wanted(row) for row in rows), default=0)

    best = max(delimiters, key=count_wanted_with)
    if first_lines and not count_wanted_with(best):
        return max(delimiters, key=first_lines[0].count)
    return best


def _parse_rows(path: Path, text: TextIO, delimiter: str, **dialect: Any) -> Iterator[NumberedRow]:
    """Yield each row with the line on which it starts, and raise `csv.Error` at a stray quote.

    `dialect` holds further options for `csv.reader`.
    """
    text.seek(0)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True, **dialect)
    line = 1
    try:
        for row in reader:
            spans_lines = reader.line_num > line
            if spans_lines and any(_is_merged_rows(value, delimiter, len(row)) for value in row):
                raise csv.Error
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"{path}, row {line}: a quote is unclosed or not doubled.") from error


def _is_merged_rows(value: str, delimiter: str, column_count: int) -> bool:
    """Return whether two stray quotes have merged several tab-separated rows into this value.

    The sign is that the value has exactly one row's worth of tabs for each of its line breaks.
    """
    if delimiter != "\t" or "\n" not in value:
        return False
    tab_count = value.count("\t")
    return tab_count > 0 and tab_count == (column_count - 1) * value.count("\n")


def _find_unquoted_na(text: TextIO, delimiter: str, lines: np.ndarray) -> dict[int, list[int]]:
    """Find the lines that have NA without quotes, for each column whose other words are quoted.

    The R language quotes every string, so in such a column NA is a missing value and "NA" is plain
    text. The csv module drops quotes, so the file is read again. `lines` has the line on which
    each data row starts, and the result is keyed by column position.
    """
    # Matches a delimiter and the value after it, and captures the value with any quotes. With a
    # comma, the text ,"a ""b"", c",NA gives the two values "a ""b"", c" and NA.
    escaped = re.escape(delimiter)
    value_pattern = re.compile(rf'{escaped} *("(?:[^"]|"")*"|[^{escaped}]*)')
    na_lines: dict[int, list[int]] = {}
    columns_with_quotes = set()
    columns_with_unquoted_words = set()
    text.seek(0)
    data_lines = islice(text, lines[0] - 1, None)
    line_counts = [*np.diff(lines).tolist(), None]  # The last row takes all remaining lines.
    for line, line_count in zip(lines.tolist(), line_counts, strict=True):
        row_text = "".join(islice(data_lines, line_count)).rstrip()
        for column, value in enumerate(value_pattern.findall(delimiter + row_text)):
            if value == "NA":
                na_lines.setdefault(column, []).append(line)
            elif value.startswith('"'):
                columns_with_quotes.add(column)
            elif not UNQUOTED_IN_R.fullmatch(value):
                columns_with_unquoted_words.add(column)
    always_quoted = columns_with_quotes - columns_with_unquoted_words
    return {column: na_lines[column] for column in na_lines if column in always_quoted}


def read_workbook(
    path: Path, file: BinaryIO, header_finder: HeaderFinder, limit: int | None
) -> NumberedTable:
    """Read the worksheet of an Excel file that has the most wanted column names."""
    import openpyxl

    def count_wanted_in(sheet: Any) -> int:
        """Count the wanted names in that one of a worksheet's first rows which has the most."""
        sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
        rows = sheet.iter_rows(max_row=HEADER_SEARCH_ROWS, values_only=True)
        return max((header_finder.count_wanted(row) for row in rows), default=0)

    sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
    counts = [count_wanted_in(sheet) for sheet in sheets]
    best = [sheet for sheet, count in zip(sheets, counts, strict=True) if count == max(counts)]
    if len(best) > 1 and max(counts):
        titles = ", ".join(repr(sheet.title) for sheet in best)
        raise FairsureError(f"{path} has these columns on several sheets ({titles}): keep one.")
    rows = (list(map(_cell_text, cells)) for cells in best[0].iter_rows())
    return _build_table(path, enumerate(rows, 1), header_finder, limit, allow_short_rows=True)


def _cell_text(cell: Any) -> str:
    """Return a spreadsheet cell's value as text, with the leading zeros that its format shows."""
    if cell.value is None:
        return ""
    if type(cell.value) is int and set(cell.number_format) == {"0"}:  # "000" shows 7 as 007.
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)


def _build_table(
    path: Path,
    rows: Iterator[NumberedRow],
    header_finder: HeaderFinder,
    limit: int | None,
    allow_short_rows: bool = False,
) -> NumberedTable:
    """Find the header among the rows, and put the rows under it into a table of text columns.

    Blank rows are skipped. A row that ends before the header's last name is refused, unless
    `allow_short_rows` is set, as for a workbook, which does not store a row's last empty cells.
    """
    filled_rows = ((line, values) for line, values in rows if _has_text(values))
    first_rows = list(islice(filled_rows, HEADER_SEARCH_ROWS))
    if not first_rows:
        raise FairsureError(f"{path} is empty.")
    names, data_start = header_finder.find(path, first_rows)
    width = len(names)
    named_width = _filled_width(names)  # The header may end in blank names.

    def fit_to_header(line: int, row: list[str]) -> list[str]:
        """Pad or cut a row to the header's width, or refuse it if values are lacking or extra."""
        if (len(row) < named_width and not allow_short_rows) or _has_text(row[width:]):
            remedy = "A value that holds the separator needs quotes around it."
            if not header_finder.count_wanted(names):
                remedy = f"{no_header_advice()} {remedy}"
            raise FairsureError(
                f"{path}, row {line}: {len(row)} values, but the header has {named_width}. {remedy}"
            )
        return (row + [""] * width)[:width]

    data_rows = islice(chain(first_rows[data_start:], filled_rows), limit)
    line_chunks: list[np.ndarray] = [np.empty(0, int)]
    chunks_by_column: list[list[pa.Array]] = [[] for _ in range(width)]
    while chunk := list(islice(data_rows, ROWS_PER_CHUNK)):
        line_chunks.append(np.array([line for line, _ in chunk]))
        fitted = [row if len(row) == width else fit_to_header(line, row) for line, row in chunk]
        values_by_column = zip(*fitted, strict=True)
        for column_chunks, values in zip(chunks_by_column, values_by_column, strict=True):
            column_chunks.append(pa.array(values, pa.large_string()))
    columns = [pa.chunked_array(chunks, pa.large_string()) for chunks in chunks_by_column]
    # A delimiter at the end of each line leaves a last column with no name and no values.
    while len(columns) > named_width and not pc.any(pc.not_equal(columns[-1], "")).as_py():
        columns.pop()
    table = pa.table(columns, names=names[: len(columns)])
    return NumberedTable(table=table, lines=np.concatenate(line_chunks))
