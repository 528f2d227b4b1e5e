"""This module writes and reads fairsure's own JSON and parquet files, and computes checksums.

Each such file holds the version of the storage format that it was written in, so that a release
can refuse a file that is too new for it. Files are written atomically: `atomic` gives a temporary
path, and renames it to the real one when the writing has succeeded.

`Record` stands for any dataclass, and `from_json` builds one from JSON values. A `FairsureError` is
an error whose message is meant for the user.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairsure.common.errors import FairsureError
from fairsure.records import Record, from_json
from fairsure.store.scratch import atomic

FORMAT_VERSION = 5
METADATA_KEY = b"fairsure"  # where a parquet file's schema holds fairsure's metadata, as JSON
Json = dict[str, Any]


@contextmanager
def reporting_damage(path: Path, *more_error_types: type[Exception]) -> Iterator[None]:
    """Turn a failure to read one of fairsure's own files into an error that says what to delete.

    A step of the pipeline caches its files together, in `cache/<type of step>/<name of step>/`, and
    can only make all of them again. So for a file in there, the user is told to delete that whole
    folder.
    """
    error_types: tuple[type[Exception], ...] = (OSError, ValueError, KeyError, *more_error_types)
    try:
        yield
    except FairsureError:
        raise
    except error_types as error:
        job_folders = [folder for folder in path.parents if folder.parent.parent.name == "cache"]
        to_delete = f"the folder {job_folders[0]}" if job_folders else "it"
        raise FairsureError(
            f"{path} is missing, truncated or damaged ({error}). Delete {to_delete} and run again."
        ) from error


def check_version(path: Path, meta: Json) -> Json:
    """Return a file's metadata unchanged, or raise an error if a newer format wrote the file."""
    if int(meta["format_version"]) > FORMAT_VERSION:
        raise FairsureError(
            f"{path} has format {meta['format_version']}, and this fairsure reads up to "
            f"{FORMAT_VERSION}. Upgrade fairsure to open it."
        )
    return meta


def write_text(path: Path, text: str) -> None:
    """Write text atomically as UTF-8, leaving its line endings as they are."""
    with atomic(path) as temporary_path:
        temporary_path.write_bytes(text.encode())


def write_json(path: Path, content: Json, indent: int | None = 1) -> None:
    """Write a JSON object atomically, with the current format version as one more key."""
    text = json.dumps({**content, "format_version": FORMAT_VERSION}, indent=indent)
    write_text(path, text + "\n")


def read_json(path: Path) -> Json:
    """Read a file that `write_json` wrote, and refuse one that is damaged or too new."""
    with reporting_damage(path):
        return check_version(path, json.loads(path.read_bytes()))


def read_record(path: Path, record_type: type[Record]) -> Record:
    """Read a JSON file as an instance of this dataclass."""
    with reporting_damage(path, TypeError):
        return from_json(record_type, read_json(path))


def write_table(path: Path, table: pa.Table, meta: Json) -> None:
    """Write a parquet file atomically, with this metadata and the format version in its schema."""
    metadata_json = json.dumps({**meta, "format_version": FORMAT_VERSION})
    other_metadata = table.schema.metadata or {}
    table = table.replace_schema_metadata({**other_metadata, METADATA_KEY: metadata_json})
    # Parquet's dictionary encoding costs time and saves no space on columns of vectors.
    scalar_columns = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    with atomic(path) as temporary_path:
        pq.write_table(
            table,
            temporary_path,
            use_dictionary=scalar_columns,
            write_page_checksum=True,
            row_group_size=16384,
        )


def read_meta(path: Path) -> Json:
    """Read the metadata that `write_table` stored, and refuse a file that is damaged or too new."""
    with reporting_damage(path):
        schema_metadata = pq.read_schema(path).metadata or {}
        return check_version(path, json.loads(schema_metadata[METADATA_KEY]))


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    """Read a parquet file that `write_table` wrote, verifying its checksums.

    A name in `columns` that the file does not have is ignored.
    """
    read_meta(path)  # checks the format version
    with reporting_damage(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        return file.read(columns)


def read_vectors(path: Path, column: str) -> np.ndarray:
    """Read a parquet column of vectors as a float32 array, whose first axis is the rows.

    The column is read in batches, so that it is never in memory twice.
    """
    read_meta(path)  # checks the format version
    with reporting_damage(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        row_shape = from_vectors(file.schema_arrow.empty_table()[column]).shape[1:]
        values = np.empty((file.metadata.num_rows, *row_shape), np.float32)
        start = 0
        for batch in file.iter_batches(4096, columns=[column]):
            values[start : start + len(batch)] = from_vectors(batch[column])
            start += len(batch)
        return values


def to_vectors(values: np.ndarray) -> pa.Array:
    """Convert a NumPy array to an Arrow column, with one entry for each index of its first axis.

    Each further axis becomes one level of nested fixed-size lists.
    """
    column = pa.array(values.reshape(-1))
    for width in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, width)
    return column


def from_vectors(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert an Arrow column of nested fixed-size lists to a NumPy array, undoing `to_vectors`."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    shape = [len(column)]
    while pa.types.is_fixed_size_list(column.type):
        shape.append(column.type.list_size)
        column = column.flatten()
    return column.to_numpy(zero_copy_only=False).reshape(shape)


def files_in(folder: Path) -> list[str]:
    """List the files at any depth under a folder, as sorted paths relative to it.

    Hidden files, and all files in hidden subfolders, are left out.
    """
    paths = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return [path.as_posix() for path in paths if not _is_hidden(path)]


def _is_hidden(relative_path: Path) -> bool:
    """Return whether the file's name, or that of any folder on its path, starts with a dot."""
    return any(name.startswith(".") for name in relative_path.parts)


def digest(value: Any) -> str:
    """Hash a JSON value to 12 hexadecimal digits, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def checksum(path: Path) -> str:
    """Return the SHA-256 of a file, or of the names and contents of a folder's visible files."""
    if path.is_dir():
        lines = "".join(f"{name} {checksum(path / name)}\n" for name in files_in(path))
        return hashlib.sha256(lines.encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
