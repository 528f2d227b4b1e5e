"""`fairsure predict`: a file of new rows to the same file with the policy's decisions."""

import json
import re
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fairsure.data.formats import USUAL, Layout
from fairsure.data.names import fold
from fairsure.data.sheet import Sheet
from fairsure.data.writing import write_csv
from fairsure.decision.policy import ADDED, Policy
from fairsure.errors import FairsureError
from fairsure.storage import write_table

SEPARATORS = {".csv": ",", ".tsv": "\t"}
THEIRS = "model_prediction"


def decide_file(policy: Policy, source: Path, out: Path, layout: Layout = USUAL) -> pd.DataFrame:
    """Returns the decisions."""
    _check_place(source, out)
    sheet = Sheet.read(source, policy.wanted, layout)
    table, generated = sheet.table, policy.generated_data
    # An audited model's own predictions stay, but `prediction` is always what was certified.
    renames = policy.reads_predictions and "prediction" in sheet
    if taken := [name for name in ([THEIRS, *ADDED[1:]] if renames else ADDED) if name in sheet]:
        raise FairsureError(f"{source} already has a column {taken[0]!r}: rename or remove it.")
    table = table.rename_columns(
        [THEIRS if fold(name) == "prediction" else name for name in table.column_names]
    )
    decisions = policy.decide(sheet)
    if generated:
        decisions["note"] = "model trained on generated data"
    for name, values in decisions.items():
        clashes = name in sheet and name not in ADDED  # the file's own column keeps its name
        table = table.append_column("fairsure_" * clashes + name, pa.array(values))
    if out.suffix == ".parquet":
        write_table(out, table, {"produced_by": "fairsure predict", "generated_data": generated})
    elif guarded := write_csv(out, _as_text(table), SEPARATORS[out.suffix]):
        warnings.warn(
            f"{guarded:,} values that a spreadsheet would run as formulas got a leading "
            "apostrophe. A .parquet file keeps them unchanged.",
            stacklevel=2,
        )
    return decisions


def _check_place(source: Path, out: Path) -> None:
    if out.suffix not in (*SEPARATORS, ".parquet"):
        raise FairsureError(f"{out} must end in .csv, .tsv or .parquet.")
    if out.resolve().is_relative_to(source.resolve()):
        raise FairsureError(f"{out} is the input file, or in it: write the decisions to another.")
    if out.exists() and out.stat().st_size and not _holds_decisions(out):
        raise FairsureError(
            f"{out} is in the way: only an earlier file of decisions is replaced. Move it away, or "
            "choose another --out."
        )


def _as_text(table: pa.Table) -> pd.DataFrame:
    """Lists and records become JSON, and whole numbers stay whole beside a gap."""
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if "binary" in str(column.type):
            raise FairsureError(f"The column {name!r} holds binary data: write a .parquet file.")
        if pa.types.is_nested(column.type):
            values = (
                None if value is None else json.dumps(value, ensure_ascii=False, default=str)
                for value in column.to_pylist()
            )
            column = pa.array(values, pa.large_string())
        columns.append(column.to_pandas(integer_object_nulls=True))
    return pd.concat(columns, axis=1).set_axis(table.column_names, axis=1)


def _holds_decisions(path: Path) -> bool:
    """Whether `predict` wrote this file, and nobody has added a column since."""
    try:
        columns = Sheet.read(path, ADDED, limit=1).columns
    except FairsureError:
        return False
    theirs = [c for c in columns if not re.fullmatch(r"(fairsure_)?(reason|note|prob_.+)", c)]
    return theirs[-len(ADDED) :] == [*ADDED]
