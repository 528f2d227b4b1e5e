"""This module reads a parquet file, or a folder of shards: files that each hold some of the rows.

Each reader takes a `limit` on the number of rows, where None reads them all. It returns a
`NumberedTable`, which is an Arrow `table` with a number for each row that messages can quote.
`number_from_one` makes one whose rows are numbered 1, 2, 3 and so on.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from fairsure.common.errors import FairsureError
from fairsure.data.formats import embedded
from fairsure.data.formats.base import NumberedTable
from fairsure.store.files import files_in

SUFFIXES = (".parquet", ".pq")
# Matches a shard that is named for its split, such as "test.parquet" or
# "train-00000-of-00002.parquet". The first group captures the split.
SPLIT_SHARD = re.compile(r"(train|validation|dev|calibration|test)(-\d+-of-\d+.*)?\.(parquet|pq)")
# Hive and Spark write this in a folder's name, as in "region=<this>", where the value is missing.
MISSING_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read(file: BinaryIO | Path, limit: int | None, wanted: Sequence[str] = ()) -> NumberedTable:
    """Read one parquet file, without the metadata that its writer stored.

    If the file is given by its path, the images in any of the `wanted` columns stay in it, and the
    table has links to them.
    """
    with pq.ParquetFile(file) as parquet_file:
        schema = parquet_file.schema_arrow
        linked = embedded.image_columns(schema, wanted) if isinstance(file, Path) else []
        # Reading a column's paths keeps its place in the table, and leaves its bytes in the file.
        columns = [f"{name}.path" if name in linked else name for name in schema.names]
        selection = {"columns": columns} if linked else {}
        if limit is None or not parquet_file.metadata.num_rows:
            table = parquet_file.read(**selection)
        else:
            table = pa.Table.from_batches([next(parquet_file.iter_batches(limit, **selection))])
    for name in linked:
        links = embedded.link_to_records(Path(str(file)), name, len(table))
        table = table.set_column(table.column_names.index(name), name, links)
    return NumberedTable.number_from_one(table.replace_schema_metadata())


def list_shards(folder: Path) -> list[Path]:
    """List the parquet files in a folder and its subfolders, with "part-9" before "part-10".

    Files and folders whose names begin with "_" are skipped, since Spark keeps its unfinished files
    under `_temporary`. `files_in` lists the files at any depth that are not hidden, as relative
    paths.
    """
    relative_paths = [
        path for path in files_in(folder) if path.endswith(SUFFIXES) and "/_" not in f"/{path}"
    ]
    return [folder / path for path in sorted(relative_paths, key=_pad_numbers)]


def _pad_numbers(name: str) -> str:
    """Pad each run of digits with zeros, such as the 9 of "part-9", so that names sort by value."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def read_folder(folder: Path, limit: int | None, wanted: Sequence[str]) -> NumberedTable:
    """Read a folder of shards as one table.

    A subfolder named `column=value` adds that column to its shards. If every shard is named for a
    split, as "train.parquet" is, and two or more splits occur, the names add a column "split".
    """
    shards = list_shards(folder)
    if not shards:
        raise FairsureError(f"The folder {folder} holds no .parquet file.")
    split_matches = [SPLIT_SHARD.fullmatch(shard.name) for shard in shards]
    splits = [match[1] for match in split_matches if match]
    are_named_for_splits = len(splits) == len(shards) and len(set(splits)) > 1
    tables: list[pa.Table] = []
    for position, shard in enumerate(shards):
        subfolders = shard.relative_to(folder).parts[:-1]
        values_in_path = dict(name.split("=", 1) for name in subfolders if "=" in name)
        if are_named_for_splits:
            values_in_path["split"] = splits[position]
        table = _add_path_columns(read(shard, limit, wanted).table, values_in_path)
        if tables and set(table.column_names) != set(tables[0].column_names):
            raise FairsureError(
                f"{shard} has other columns than {shards[0]}. A folder is read as one table, so "
                "move any file that is not part of it."
            )
        tables.append(table)
    joined = pa.concat_tables(tables, promote_options="permissive")
    return NumberedTable.number_from_one(joined[:limit])


def _add_path_columns(table: pa.Table, values_in_path: dict[str, str]) -> pa.Table:
    """Add a constant column for each name and value in a shard's path, unless the table has it.

    `values_in_path` has the pairs from folder names such as "region=north". The values are
    percent-encoded, as in "New%20York".
    """
    for name, encoded in values_in_path.items():
        if name not in table.column_names:
            value = None if encoded == MISSING_PARTITION_VALUE else unquote(encoded)
            table = table.append_column(name, pa.array([value] * len(table), pa.string()))
    return table
