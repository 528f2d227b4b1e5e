"""This module reads Feather and Arrow files, and converts data frames to and from pandas."""

from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow import feather

from fairsure.data.formats.base import NumberedTable

# An Arrow or Feather file begins with one of these. Any other is taken to be in Arrow's streaming
# format, which Hugging Face's `datasets` library writes.
FILE_SIGNATURES = (b"ARRO", b"FEA1")


def read(file: BinaryIO, limit: int | None) -> NumberedTable:
    """Read the first `limit` rows, or all rows, of a Feather or Arrow file and number them.

    A `NumberedTable` is an Arrow table with a number for each row, from 1, that messages can quote.
    """
    is_stream = file.read(4) not in FILE_SIGNATURES
    file.seek(0)
    table = pa.ipc.open_stream(file).read_all() if is_stream else feather.read_table(file)
    table = table[:limit]
    table.validate(full=True)  # A damaged file would otherwise be read out of bounds.
    return NumberedTable.number_from_one(_replace_string_views(table))


def as_pandas(rows: Any) -> Any:
    """Convert a Polars or Arrow data frame to pandas, and return anything else unchanged."""
    # `__arrow_c_stream__` is the standard method by which a library exports its data to Arrow.
    is_frame = hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "columns")
    if is_frame and not isinstance(rows, pd.DataFrame):
        return _replace_string_views(pa.table(rows)).to_pandas()
    return rows


def from_pandas(frame: pd.DataFrame) -> pa.Table:
    """Convert a pandas frame to an Arrow table, without its index, whatever its columns hold."""
    columns = [_to_arrow(values) for _, values in frame.items()]
    return pa.table(columns, names=[str(name) for name in frame.columns])


def _to_arrow(values: pd.Series) -> pa.Array:
    """Convert a pandas column to Arrow. Intervals (from `pd.cut`) and mixed types become text."""
    value_dtype = getattr(values.dtype, "categories", values).dtype  # of a categorical's values too
    if isinstance(value_dtype, pd.IntervalDtype):
        values = values.astype("str").where(values.notna())
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array(values.astype("str"), from_pandas=True)


def _replace_string_views(table: pa.Table) -> pa.Table:
    """Cast text of Arrow's `string_view` type to ordinary strings.

    Polars keeps text in that type, and few of Arrow's functions accept it.
    """
    fields = [(field.name, _type_without_string_views(field.type)) for field in table.schema]
    return table.cast(pa.schema(fields))


def _type_without_string_views(data_type: pa.DataType) -> pa.DataType:
    """Return the type with `large_string` in place of `string_view`, inside nested types too."""
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(pa.int32(), _type_without_string_views(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct(
            [field.with_type(_type_without_string_views(field.type)) for field in data_type]
        )
    if pa.types.is_large_list(data_type):
        return pa.large_list(_type_without_string_views(data_type.value_type))
    return pa.large_string() if pa.types.is_string_view(data_type) else data_type
