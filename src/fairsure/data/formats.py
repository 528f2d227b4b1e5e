"""The file formats that users bring. Values in a text format stay as they were typed."""

import csv
import gzip
import io
import json
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairsure.errors import FairsureError

MAX_BYTES = 8 * 2**30
HEADER_WITHIN = 20  # rows; titles and notes may stand above the header
DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|", ".txt": "\t,;|"}
SUFFIXES = (*DELIMITERS, ".jsonl", ".ndjson", ".parquet", ".xlsx")
Numbered = Iterator[tuple[int, list[str]]]


def fold(name: str) -> str:
    """Column names match whatever their case and the spaces around them."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def read(
    path: Path, wanted: Sequence[str], encoding: str, limit: int | None
) -> tuple[pa.Table, np.ndarray]:
    """A file's first `limit` rows, and the number that an editor shows for each."""
    zipped = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if zipped else path).suffix.lower()
    if not path.is_file():
        raise FairsureError(f"There is no file {path}.")
    if suffix not in SUFFIXES:
        raise FairsureError(f"{path} must end in one of {', '.join(SUFFIXES)}, or that and .gz.")
    if path.stat().st_size > MAX_BYTES:
        raise FairsureError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GB.")
    try:
        with cast(BinaryIO, gzip.open(path) if zipped else path.open("rb")) as file:
            if suffix == ".parquet":
                return _parquet(file, limit)
            if suffix == ".xlsx":
                return _tabulate(path, _worksheet(path, file, wanted), wanted, limit, ragged=True)
            text = io.TextIOWrapper(
                file, "utf-8-sig" if encoding == "utf-8" else encoding, newline=""
            )
            if suffix in DELIMITERS:
                return _delimited(path, text, DELIMITERS[suffix], wanted, limit)
            return _json_lines(path, text, limit)
    except UnicodeError as fault:
        raise FairsureError(
            f"{path} is not {encoding} text ({fault}). Save it as UTF-8, or name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from fault
    except (
        OSError,
        EOFError,
        LookupError,
        pa.ArrowException,
        zipfile.BadZipFile,
        zlib.error,
    ) as fault:
        raise FairsureError(f"{path} cannot be read as {suffix[1:]}: {fault}") from fault


def _parquet(file: BinaryIO, limit: int | None) -> tuple[pa.Table, np.ndarray]:
    source = pq.ParquetFile(file)
    if limit is None:
        table = source.read()
    else:
        table = pa.Table.from_batches(islice(source.iter_batches(limit), 1), source.schema_arrow)
    return table.replace_schema_metadata(), np.arange(1, len(table) + 1)


def _matches(row: Iterable[Any], wanted: Sequence[str]) -> int:
    return len({fold(str(value)) for value in row} & {fold(name) for name in wanted})


def _delimited(
    path: Path, text: io.TextIOWrapper, delimiters: str, wanted: Sequence[str], limit: int | None
) -> tuple[pa.Table, np.ndarray]:
    csv.field_size_limit(2**31 - 1)
    opening = list(islice(text, HEADER_WITHIN))

    def fit(delimiter: str) -> int:
        rows = (next(csv.reader([line], delimiter=delimiter), []) for line in opening)
        return max((_matches(row, wanted) for row in rows), default=0)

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
                if reader.line_num > line and any(
                    map(partial(_holds_rows, delimiter, len(row)), row)
                ):
                    raise csv.Error
                yield line, row
                line = reader.line_num + 1
        except csv.Error as fault:
            raise csv.Error(f"{path}, row {line}: a quote is unclosed or not doubled.") from fault

    try:
        return _tabulate(path, rows(), wanted, limit)
    except csv.Error as fault:
        if delimiter != "\t":
            raise FairsureError(str(fault)) from fault
        # Tab-separated files are often written with no quoting at all.
        return _tabulate(path, rows(quoting=csv.QUOTE_NONE), wanted, limit)


def _holds_rows(delimiter: str, width: int, value: str) -> bool:
    """Whether a stray quote has made one value of several tab-separated rows."""
    return (
        delimiter == "\t"
        and "\n" in value
        and value.count("\t") == (width - 1) * value.count("\n") > 0
    )


def _worksheet(path: Path, file: BinaryIO, wanted: Sequence[str]) -> Numbered:
    import openpyxl

    def fit(sheet: Any) -> int:
        sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
        rows = sheet.iter_rows(max_row=HEADER_WITHIN, values_only=True)
        return max((_matches(row, wanted) for row in rows), default=0)

    sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
    fits = [fit(sheet) for sheet in sheets]
    best = [sheet for sheet, count in zip(sheets, fits, strict=True) if count == max(fits)]
    if len(best) > 1 and max(fits):
        titles = ", ".join(repr(sheet.title) for sheet in best)
        raise FairsureError(f"{path} has these columns on several sheets ({titles}): keep one.")
    for line, row in enumerate(best[0].iter_rows(), 1):
        yield line, [_as_shown(cell) for cell in row]


def _as_shown(cell: Any) -> str:
    if cell.value is None:
        return ""
    if type(cell.value) is int and set(cell.number_format) == {"0"}:  # 7 shown as 007
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)


def _tabulate(
    path: Path, rows: Numbered, wanted: Sequence[str], limit: int | None, ragged: bool = False
) -> tuple[pa.Table, np.ndarray]:
    filled = (item for item in rows if any(map(str.strip, item[1])))
    opening = list(islice(filled, HEADER_WITHIN))
    if not opening:
        raise FairsureError(f"{path} is empty.")
    place = max(range(len(opening)), key=lambda place: _matches(opening[place][1], wanted))
    header = opening[place][1]
    width = max((place + 1 for place, name in enumerate(header) if name.strip()))
    if place and all(len(row) >= width > 1 and all(row[:width]) for _, row in opening[:place]):
        raise FairsureError(f"{path} has full rows above its header on row {opening[place][0]}.")

    def fitted(line: int, row: list[str]) -> list[str]:
        if (len(row) < width and not ragged) or any(map(str.strip, row[len(header) :])):
            raise FairsureError(
                f"{path}, row {line}: {len(row)} values, but the header has {width}. "
                "A value that holds the separator needs quotes around it."
            )
        return (row + [""] * width)[:width]

    body = islice((item for part in (opening[place + 1 :], filled) for item in part), limit)
    lines: list[np.ndarray] = [np.empty(0, int)]
    columns: list[list[pa.Array]] = [[] for _ in range(width)]
    while chunk := list(islice(body, 4096)):
        lines.append(np.array([line for line, _ in chunk]))
        values = [row if len(row) == width else fitted(line, row) for line, row in chunk]
        for column, part in zip(columns, zip(*values, strict=True), strict=True):
            column.append(pa.array(part, pa.large_string()))
    arrays = [pa.chunked_array(column, pa.large_string()) for column in columns]
    return pa.table(arrays, names=header[:width]), np.concatenate(lines)


def _json_lines(path: Path, text: Iterable[str], limit: int | None) -> tuple[pa.Table, np.ndarray]:
    records = {}
    for line, content in islice((item for item in enumerate(text, 1) if item[1].strip()), limit):
        try:
            record = json.loads(content, parse_int=str, parse_float=str, parse_constant=_constant)
        except json.JSONDecodeError as fault:
            raise FairsureError(f"{path}, row {line}: not one JSON object ({fault}).") from fault
        if not isinstance(record, dict):
            raise FairsureError(f"{path}, row {line}: each line must be a JSON object.")
        records[line] = record
    names = dict.fromkeys(name for record in records.values() for name in record)
    columns = {name: _json_column([r.get(name) for r in records.values()]) for name in names}
    return pa.table(columns), np.array(list(records))


def _constant(name: str) -> str | None:
    return None if name == "NaN" else name  # Python writes a missing value as NaN


def _json_column(values: list[Any]) -> pa.Array:
    if values and all(isinstance(value, list) for value in values):
        try:
            return pa.array(values, pa.list_(pa.string())).cast(pa.list_(pa.float32()))
        except pa.ArrowException:
            pass  # not vectors, so they are kept as JSON text below
    texts = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
    return pa.array(texts, pa.large_string())
