"""Feather and Arrow files, and the frames of Polars and Arrow."""

from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import feather


def read(file: BinaryIO, limit: int | None) -> tuple[pa.Table, np.ndarray]:
    is_stream = file.read(4) not in (b"ARRO", b"FEA1")  # as the library datasets writes them
    file.seek(0)
    table = (pa.ipc.open_stream(file).read_all() if is_stream else feather.read_table(file))[:limit]
    table.validate(full=True)  # a damaged file would otherwise be read out of bounds
    return _without_views(table), np.arange(1, len(table) + 1)


def as_pandas(rows: Any) -> Any:
    """Another library's data frame as one of pandas. Anything else stays as it is."""
    is_frame = hasattr(rows, "__arrow_c_stream__") and hasattr(rows, "columns")
    if is_frame and not isinstance(rows, pd.DataFrame):
        return _without_views(pa.table(rows)).to_pandas()
    return rows


def _without_views(table: pa.Table) -> pa.Table:
    """Polars keeps text in a type that few of Arrow's functions take."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(kind):
            return pa.dictionary(pa.int32(), plain(kind.value_type))
        if pa.types.is_struct(kind):
            return pa.struct([part.with_type(plain(part.type)) for part in kind])
        if pa.types.is_large_list(kind):
            return pa.large_list(plain(kind.value_type))
        return pa.large_string() if pa.types.is_string_view(kind) else kind

    return table.cast(pa.schema([(field.name, plain(field.type)) for field in table.schema]))
