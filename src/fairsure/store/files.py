"""Versioned parquet and JSON files, written atomically."""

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
Json = dict[str, Any]


@contextmanager
def reporting_damage(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turn a failure to read one of our own files into an error that names it."""
    expected: tuple[type[Exception], ...] = (OSError, ValueError, KeyError, *faults)
    try:
        yield
    except FairsureError:
        raise
    except expected as fault:
        job = next((p for p in path.parents if p.parent.parent.name == "cache"), None)
        remedy = f"the folder {job}" if job else "it"
        raise FairsureError(
            f"{path} is missing, truncated or damaged ({fault}). Delete {remedy} and run again."
        ) from fault


def check_version(path: Path, meta: Json) -> Json:
    if int(meta["format_version"]) > FORMAT_VERSION:
        raise FairsureError(
            f"{path} has format {meta['format_version']}, and this fairsure reads up to "
            f"{FORMAT_VERSION}. Upgrade fairsure to open it."
        )
    return meta


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(text.encode())


def write_json(path: Path, content: Json, indent: int | None = 1) -> None:
    text = json.dumps({**content, "format_version": FORMAT_VERSION}, indent=indent)
    write_text(path, text + "\n")


def read_json(path: Path) -> Json:
    with reporting_damage(path):
        return check_version(path, json.loads(path.read_bytes()))


def read_record(path: Path, kind: type[Record]) -> Record:
    with reporting_damage(path, TypeError):
        return from_json(kind, read_json(path))


def write_table(path: Path, table: pa.Table, meta: Json) -> None:
    stamp = json.dumps({**meta, "format_version": FORMAT_VERSION})
    table = table.replace_schema_metadata({**(table.schema.metadata or {}), b"fairsure": stamp})
    # Dictionaries cost time and save nothing on vectors.
    scalars = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    with atomic(path) as scratch:
        pq.write_table(
            table, scratch, use_dictionary=scalars, write_page_checksum=True, row_group_size=16384
        )


def read_meta(path: Path) -> Json:
    with reporting_damage(path):
        return check_version(path, json.loads((pq.read_schema(path).metadata or {})[b"fairsure"]))


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    read_meta(path)
    with reporting_damage(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        return file.read(columns)


def read_vectors(path: Path, column: str) -> np.ndarray:
    """One column of vectors, read piecewise so that it is held in memory once."""
    read_meta(path)
    with reporting_damage(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        shape = from_vectors(file.schema_arrow.empty_table()[column]).shape[1:]
        values = np.empty((file.metadata.num_rows, *shape), np.float32)
        start = 0
        for batch in file.iter_batches(4096, columns=[column]):
            values[start : start + len(batch)] = from_vectors(batch[column])
            start += len(batch)
        return values


def to_vectors(values: np.ndarray) -> pa.Array:
    """An array of two or more dimensions as nested fixed-size lists."""
    column = pa.array(values.reshape(-1))
    for width in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, width)
    return column


def from_vectors(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    shape = [len(column)]
    while pa.types.is_fixed_size_list(column.type):
        shape.append(column.type.list_size)
        column = column.flatten()
    return column.to_numpy(zero_copy_only=False).reshape(shape)


def files_in(folder: Path) -> list[str]:
    """The names of the visible files under a folder, relative to it."""
    names = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return [name.as_posix() for name in names if not any(p.startswith(".") for p in name.parts)]


def digest(value: Any) -> str:
    """A short hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def checksum(path: Path) -> str:
    """The SHA-256 of a file, or one over the visible files of a folder."""
    if path.is_dir():
        lines = "".join(f"{name} {checksum(path / name)}\n" for name in files_in(path))
        return hashlib.sha256(lines.encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
