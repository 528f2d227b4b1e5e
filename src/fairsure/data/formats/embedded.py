"""This module leaves the images that are embedded in a parquet file there, and reads them later.

The Hugging Face Hub stores an image as a record with the fields "bytes" and "path". Loading such a
column would take memory for all its images. So each record is replaced by a *link*, a text such as
"/data/photos.parquet#image/12/9f86d081884c/cat.jpg". That has the file, the column, the row from 0,
a hash of the record, and for people also its own path. `predict` writes links out, and by the hash
a file that was rewritten since is never taken to hold the same images.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairsure.common.errors import FairsureError
from fairsure.data.names import normalise_name

LINK = re.compile(
    r"(.+?\.(?:parquet|pq))#([^/]+)/(\d+)/([0-9a-f]{12})/.*", re.IGNORECASE | re.DOTALL
)
RECORDS_PER_BATCH = 16
READ_BUFFER_BYTES = 2**20


class Link(NamedTuple):
    """Where one record is."""

    file: Path
    column: str
    row: int
    record_hash: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Read a link, or return None if the text is not one."""
        match = LINK.fullmatch(text)
        return cls(Path(match[1]), unquote(match[2]), int(match[3]), match[4]) if match else None


def holds_image_records(data_type: pa.DataType) -> bool:
    """Return whether a column of this type has records with the fields "bytes" and "path"."""
    return pa.types.is_struct(data_type) and {field.name for field in data_type} == {
        "bytes",
        "path",
    }


def image_columns(schema: pa.Schema, wanted: Sequence[str]) -> list[str]:
    """List those of the `wanted` columns that hold image records, as the file spells them."""
    wanted_names = set(map(normalise_name, wanted))
    return [
        field.name
        for field in schema
        if holds_image_records(field.type) and normalise_name(field.name) in wanted_names
    ]


def link_to_records(file: Path, column: str, n_rows: int) -> pa.Array:
    """Return a link for each of a column's first rows, or null where it has no record."""
    start = f"{file.absolute()}#{quote(column, safe='')}"
    records = map(RecordReader(file, column).read, range(n_rows))
    links = [
        f"{start}/{row}/{_hash_of(record)}/{record['path'] or ''}" if record else None
        for row, record in enumerate(records)
    ]
    return pa.array(links, pa.large_string())


def _hash_of(record: dict[str, Any]) -> str:
    """Return twelve hexadecimal digits for a record's image: its bytes, or with none its path."""
    return hashlib.sha256(record["bytes"] or str(record["path"]).encode()).hexdigest()[:12]


class RecordReader:
    """Reads one column's records by their rows. It is fast if they are asked for in order."""

    def __init__(self, file: Path, column: str) -> None:
        self.file = file
        self.column = column
        self._parquet = pq.ParquetFile(file, buffer_size=READ_BUFFER_BYTES, pre_buffer=False)
        metadata = self._parquet.metadata
        group_sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
        self._group_starts = np.cumsum([0, *group_sizes])
        self._group = -1  # the row group that `_batches` runs through
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._records: Sequence[Any] = ()  # the latest batch
        self._first_row = 0  # of that batch

    def follow(self, link: Link) -> dict[str, Any]:
        """Return the record of a link into this column. It is an error if that has changed."""
        is_there = link.row < self._group_starts[-1]
        is_there &= bool(image_columns(self._parquet.schema_arrow, [self.column]))
        record = self.read(link.row) if is_there else None
        if not record or _hash_of(record) != link.record_hash:
            raise FairsureError(
                f"{self.file} no longer has the image that a link to its row {link.row + 1} was "
                "made for. Put back the file as it was when `predict` read it."
            )
        return record

    def read(self, row: int) -> dict[str, Any] | None:
        """Return a row's record."""
        group = int(np.searchsorted(self._group_starts, row, side="right")) - 1
        if group != self._group or row < self._first_row:
            self._batches = self._parquet.iter_batches(
                RECORDS_PER_BATCH, [group], [self.column], use_threads=False
            )
            self._group, self._first_row, self._records = group, self._group_starts[group], ()
        while row >= self._first_row + len(self._records):
            self._first_row += len(self._records)
            self._records = next(self._batches)[self.column]
        return self._records[row - self._first_row].as_py()
