"""Delimited text and workbooks: rows of values under a header. Values stay as they were typed."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairsure.common.errors import FairsureError, short_list
from fairsure.data.names import normalise_name

HEADER_WITHIN = 20  # rows; titles and notes may stand above the header
DELIMITERS = dict.fromkeys((".csv", ".data", ".dat"), ",;\t|")
DELIMITERS |= dict.fromkeys((".tsv", ".tab", ".txt"), "\t,;|")
NO_HEADER = "If the file has no header, name its columns in order: --columns a,b,c."
NO_NAME = re.compile(r"|NA|NaN|-?Inf|TRUE|FALSE|[-+\d.,:e ]+")  # what R writes with no quotes
BareNa = dict[int, list[int]]  # the lines that have it, by column
Numbered = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Header:
    """It is the row with the most `wanted` names, unless the user has `given` the names."""

    wanted: Sequence[str]
    given: Sequence[str]

    def matches(self, row: Iterable[Any]) -> int:
        return len(
            {normalise_name(str(value)) for value in row} & set(map(normalise_name, self.wanted))
        )

    def split_off(self, path: Path, opening: list[tuple[int, list[str]]]) -> tuple[list[str], int]:
        """The names, and how many of the opening rows come before the data."""
        first = opening[0][1]
        if self.given and not {*map(normalise_name, first)} <= {
            "",
            *map(normalise_name, [*self.given, *self.wanted]),
        }:
            if len(first) < len(self.given) or any(map(str.strip, first[len(self.given) :])):
                raise FairsureError(
                    f"--columns gives {len(self.given)} names, but row {opening[0][0]} of {path} "
                    f"has {len(first)} values: {short_list(first, 20, 20)}."
                )
            return list(self.given), 0
        place = max(range(len(opening)), key=lambda place: self.matches(opening[place][1]))
        line, names = opening[place]
        width = _filled_width(names)
        if place and all(len(row) >= width > 1 and all(row[:width]) for _, row in opening[:place]):
            raise FairsureError(f"{path} has full rows above its header on row {line}. {NO_HEADER}")
        return names, place + 1


def _filled_width(row: list[str]) -> int:
    return max(place + 1 for place, value in enumerate(row) if value.strip())


def read_delimited(
    path: Path, text: TextIO, delimiters: str, header: Header, limit: int | None
) -> tuple[pa.Table, np.ndarray, BareNa]:
    csv.field_size_limit(2**31 - 1)
    opening = list(islice(text, HEADER_WITHIN))

    def fit(delimiter: str) -> int:
        rows = (next(csv.reader([line], delimiter=delimiter), []) for line in opening)
        return max((header.matches(row) for row in rows), default=0)

    delimiter = max(delimiters, key=fit)
    if not fit(delimiter) and opening:  # no wanted name is there: show the names that are
        delimiter = max(delimiters, key=opening[0].count)

    def rows(**dialect: Any) -> Numbered:
        text.seek(0)
        reader = csv.reader(
            text, delimiter=delimiter, skipinitialspace=True, strict=True, **dialect
        )
        line = 1
        try:
            for row in reader:
                is_long = reader.line_num > line
                if is_long and any(_holds_rows(delimiter, len(row), value) for value in row):
                    raise csv.Error
                yield line, row
                line = reader.line_num + 1
        except csv.Error as fault:
            raise csv.Error(f"{path}, row {line}: a quote is unclosed or not doubled.") from fault

    try:
        table, lines = _tabulate(path, rows(), header, limit)
    except csv.Error as fault:
        if delimiter != "\t":
            raise FairsureError(str(fault)) from fault
        # Tab-separated files are often written with no quoting at all.
        return *_tabulate(path, rows(quoting=csv.QUOTE_NONE), header, limit), {}
    has_na = any(pc.any(pc.equal(column, "NA")).as_py() for column in table.columns)
    if not (has_na and any('"' in line for line in opening)):
        return table, lines, {}
    return table, lines, _bare_na(text, delimiter, lines)


def _bare_na(text: TextIO, delimiter: str, lines: np.ndarray) -> BareNa:
    """R quotes every name, so in a column of quoted names an NA with no quotes is missing."""
    field = re.compile(rf'{re.escape(delimiter)} *("(?:[^"]|"")*"|[^{re.escape(delimiter)}]*)')
    found: BareNa = {}
    quoted, unquoted = set(), set()
    text.seek(0)
    rest = islice(text, lines[0] - 1, None)
    for line, span in zip(lines.tolist(), [*np.diff(lines).tolist(), None], strict=True):
        record = delimiter + "".join(islice(rest, span)).rstrip()
        for place, value in enumerate(field.findall(record)):
            if value == "NA":
                found.setdefault(place, []).append(line)
            elif value.startswith('"'):
                quoted.add(place)
            elif not NO_NAME.fullmatch(value):
                unquoted.add(place)
    return {place: own for place, own in found.items() if place in quoted - unquoted}


def _holds_rows(delimiter: str, width: int, value: str) -> bool:
    """Whether a stray quote has made one value of several tab-separated rows."""
    if delimiter != "\t" or "\n" not in value:
        return False
    return value.count("\t") == (width - 1) * value.count("\n") > 0


def read_workbook(
    path: Path, file: BinaryIO, header: Header, limit: int | None
) -> tuple[pa.Table, np.ndarray]:
    import openpyxl

    def fit(sheet: Any) -> int:
        sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
        rows = sheet.iter_rows(max_row=HEADER_WITHIN, values_only=True)
        return max((header.matches(row) for row in rows), default=0)

    sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
    fits = [fit(sheet) for sheet in sheets]
    best = [sheet for sheet, count in zip(sheets, fits, strict=True) if count == max(fits)]
    if len(best) > 1 and max(fits):
        titles = ", ".join(repr(sheet.title) for sheet in best)
        raise FairsureError(f"{path} has these columns on several sheets ({titles}): keep one.")
    rows = ([_as_shown(cell) for cell in row] for row in best[0].iter_rows())
    return _tabulate(path, enumerate(rows, 1), header, limit, ragged=True)


def _as_shown(cell: Any) -> str:
    if cell.value is None:
        return ""
    if type(cell.value) is int and set(cell.number_format) == {"0"}:  # 7 shown as 007
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)


def _tabulate(
    path: Path, rows: Numbered, header: Header, limit: int | None, ragged: bool = False
) -> tuple[pa.Table, np.ndarray]:
    filled = (item for item in rows if any(map(str.strip, item[1])))
    opening = list(islice(filled, HEADER_WITHIN))
    if not opening:
        raise FairsureError(f"{path} is empty.")
    names, start = header.split_off(path, opening)
    width, named = len(names), _filled_width(names)

    def fitted(line: int, row: list[str]) -> list[str]:
        if (len(row) < named and not ragged) or any(map(str.strip, row[width:])):
            remedy = "A value that holds the separator needs quotes around it."
            raise FairsureError(
                f"{path}, row {line}: {len(row)} values, but the header has {named}. "
                + (remedy if header.matches(names) else f"{NO_HEADER} {remedy}")
            )
        return (row + [""] * width)[:width]

    body = islice(chain(opening[start:], filled), limit)
    lines: list[np.ndarray] = [np.empty(0, int)]
    columns: list[list[pa.Array]] = [[] for _ in range(width)]
    while chunk := list(islice(body, 4096)):
        lines.append(np.array([line for line, _ in chunk]))
        values = [row if len(row) == width else fitted(line, row) for line, row in chunk]
        for column, part in zip(columns, zip(*values, strict=True), strict=True):
            column.append(pa.array(part, pa.large_string()))
    arrays = [pa.chunked_array(column, pa.large_string()) for column in columns]
    while len(arrays) > named and not pc.any(pc.not_equal(arrays[-1], "")).as_py():
        arrays.pop()  # what a separator at the end of each line leaves
    return pa.table(arrays, names=names[: len(arrays)]), np.concatenate(lines)
