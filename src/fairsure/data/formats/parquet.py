"""A parquet file, or a folder of shards."""

import re
from itertools import islice
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairsure.common.errors import FairsureError
from fairsure.store.files import files_in

SUFFIXES = (".parquet", ".pq")
SPLIT_SHARD = re.compile(r"(train|validation|dev|calibration|test)(-\d+-of-\d+.*)?\.(parquet|pq)")
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read(file: BinaryIO | Path, limit: int | None) -> tuple[pa.Table, np.ndarray]:
    with pq.ParquetFile(file) as source:
        if limit is None:
            table = source.read()
        else:
            batches = islice(source.iter_batches(limit), 1)
            table = pa.Table.from_batches(batches, source.schema_arrow)
    return table.replace_schema_metadata(), np.arange(1, len(table) + 1)


def shards(folder: Path) -> list[Path]:
    """In the order of their numbers. Spark keeps its unfinished files under `_temporary`."""
    names = [n for n in files_in(folder) if n.endswith(SUFFIXES) and "/_" not in f"/{n}"]
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [folder / name for name in names]


def read_folder(folder: Path, limit: int | None) -> tuple[pa.Table, np.ndarray]:
    """Folders named `column=value` give a column, as do shards named for two or more splits."""
    if not (files := shards(folder)):
        raise FairsureError(f"The folder {folder} holds no .parquet file.")
    splits = [match[1] for file in files if (match := SPLIT_SHARD.fullmatch(file.name))]
    named_for_splits = len(splits) == len(files) and len(set(splits)) > 1
    parts: list[pa.Table] = []
    for place, file in enumerate(files):
        table, _ = read(file, limit)
        implied = dict(p.split("=", 1) for p in file.relative_to(folder).parts[:-1] if "=" in p)
        implied |= {"split": splits[place]} if named_for_splits else {}
        for name, value in implied.items():
            if name not in table.column_names:
                values = [None if value == NO_PARTITION else unquote(value)] * len(table)
                table = table.append_column(name, pa.array(values, pa.string()))
        if parts and set(table.column_names) != set(parts[0].column_names):
            raise FairsureError(f"{file} has other columns than {files[0]}: is it a shard?")
        parts.append(table)
    whole = pa.concat_tables(parts, promote_options="permissive")[:limit]
    return whole, np.arange(1, len(whole) + 1)
