"""This module reads JSON with one object for each row, either one to a line or in one array.

A *record* is one such object, as a dict.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairsure.common.errors import FairsureError
from fairsure.data.formats.base import NumberedTable

SHAPE_ADVICE = (
    'Write one object for each row, as lines or in an array; in pandas, to_json(orient="records").'
)


def read(path: Path, text: TextIO, limit: int | None) -> NumberedTable:
    """Read the first `limit` rows, or all rows, into a table with a column for each key.

    `text` is the open file, and `path` only names it in messages. A `NumberedTable` is an Arrow
    table, with each row's number in `lines` for messages to quote.
    """
    records_by_line = dict(islice(_parse_records(path, text), limit))
    records = list(records_by_line.values())
    for line, record in records_by_line.items():
        if not isinstance(record, dict):
            raise FairsureError(f"{path}, row {line}: not a JSON object. {SHAPE_ADVICE}")
        # By default pandas writes a whole frame as one object, with an object for each column.
        if len(records) == 1 and {type(value) for value in record.values()} == {dict}:
            raise FairsureError(f"{path} is one JSON object. {SHAPE_ADVICE}")
    names = dict.fromkeys(name for record in records for name in record)
    columns = {name: _build_column(records, name) for name in names}
    return NumberedTable(table=pa.table(columns), lines=np.array(list(records_by_line)))


def extract_field(column: pa.ChunkedArray, key: str) -> pa.ChunkedArray | None:
    """Return one field from a column of records, which are Arrow structs or JSON objects as text.

    The result is None if the column holds no records, or if none of them has the key.
    """
    if pa.types.is_struct(column.type):
        has_key = column.type.get_field_index(key) >= 0
        return pc.struct_field(column, [key]) if has_key else None
    try:
        records: list[Any] = [_parse_json(text) if text else {} for text in column.to_pylist()]
    except (ValueError, TypeError, RecursionError):
        return None
    if not all(isinstance(record, dict) for record in records):
        return None
    if not any(key in record for record in records):
        return None
    return pa.chunked_array([_build_column(records, key)])


def _parse_records(path: Path, text: TextIO) -> Iterator[tuple[int, Any]]:
    """Yield each row's number and parsed value. The number is its line, or its place in the array.

    Both count from 1, and blank lines are skipped.
    """
    is_array = text.read(4096).lstrip().startswith("[")
    text.seek(0)
    if is_array:
        yield from enumerate(_parse_or_refuse(text.read(), where=str(path)), 1)
        return
    for line, content in enumerate(text, 1):
        if content.strip():
            yield line, _parse_or_refuse(content, where=f"{path}, row {line}")


def _parse_or_refuse(content: str, where: str) -> Any:
    """Parse JSON text, or raise an error that begins with `where`: the file, and perhaps a row."""
    try:
        return _parse_json(content)
    except (ValueError, RecursionError) as error:
        raise FairsureError(f"{where}: not valid JSON ({error}). {SHAPE_ADVICE}") from error


def _parse_json(content: str) -> Any:
    """Parse JSON text, in which NaN is read as None."""
    return json.loads(content, parse_constant=_parse_non_finite)


def _parse_non_finite(word: str) -> float | None:
    """Parse "Infinity" or "-Infinity" as a float, and "NaN", a missing value, as None."""
    return None if word == "NaN" else float(word)


def _build_column(records: list[dict[str, Any]], key: str) -> pa.Array:
    """Collect one key's values into an Arrow column, with nulls for the records that lack it.

    The values keep their type if they all have the same one of str, int, float and bool, or are all
    lists of it, and Arrow can hold them unchanged. Otherwise the column is text, and what is not a
    string already is written as JSON.
    """
    values = [record.get(key) for record in records]
    types = {type(value) for value in values if value is not None}
    if types == {list}:
        items = (item for value in values if value is not None for item in value)
        types = {type(item) for item in items if item is not None}
        if types == {int, float}:  # A vector of floats may have 0.0 written as 0.
            types = {float}
    if len(types) == 1 and types <= {str, int, float, bool}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    texts = [
        value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)
        for value in values
    ]
    return pa.array(texts, pa.large_string())
