"""JSON Lines, or an array of objects."""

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

SHAPE = 'Write an object a row, as lines or in an array; in pandas, to_json(orient="records").'


def read(path: Path, text: TextIO, limit: int | None) -> tuple[pa.Table, np.ndarray]:
    records = dict(islice(_records(path, text), limit))
    for line, record in records.items():
        if not isinstance(record, dict):
            raise FairsureError(f"{path}, row {line}: not a JSON object. {SHAPE}")
        if len(records) == 1 and {type(value) for value in record.values()} == {dict}:
            raise FairsureError(f"{path} is one JSON object. {SHAPE}")
    names = dict.fromkeys(name for record in records.values() for name in record)
    columns = {name: _column([record.get(name) for record in records.values()]) for name in names}
    return pa.table(columns), np.array(list(records))


def field_of(column: pa.ChunkedArray, key: str) -> pa.ChunkedArray | None:
    """One field of a column of records, which may be JSON text."""
    if pa.types.is_struct(column.type):
        return pc.struct_field(column, [key]) if column.type.get_field_index(key) >= 0 else None
    try:
        records = [
            json.loads(text or "{}", parse_constant=_constant) for text in column.to_pylist()
        ]
        values = [record.get(key) for record in records]
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    return pa.chunked_array([_column(values)]) if any(key in own for own in records) else None


def _records(path: Path, text: TextIO) -> Iterator[tuple[int, Any]]:
    is_array = text.read(4096).lstrip().startswith("[")
    text.seek(0)
    for line, content in enumerate([text.read()] if is_array else text, 1):
        if not content.strip():
            continue
        try:
            value = json.loads(content, parse_constant=_constant)
        except (ValueError, RecursionError) as fault:
            where = "" if is_array else f", row {line}"
            raise FairsureError(f"{path}{where}: not valid JSON ({fault}). {SHAPE}") from fault
        yield from enumerate(value, 1) if is_array else [(line, value)]


def _constant(name: str) -> float | None:
    return None if name == "NaN" else float(name)  # Python writes a missing value as NaN


def _column(values: list[Any]) -> pa.Array:
    """In their own type if they have just one that Arrow holds unchanged, and else as JSON text."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {list}:
        kinds = {type(item) for value in values for item in value or () if item is not None}
        kinds = {float} if kinds == {int, float} else kinds  # a vector, with 0 written as 0
    if len(kinds) == 1 and kinds <= {str, int, float, bool}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    texts = [
        v if v is None or type(v) is str else json.dumps(v, ensure_ascii=False) for v in values
    ]
    return pa.array(texts, pa.large_string())
