"""`fairsure predict`: a file of new rows to the same file with the policy's decisions."""

import json
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.formats import USUAL, Layout
from fairsure.data.names import normalise_name
from fairsure.data.sheet import Sheet
from fairsure.data.writing import write_csv
from fairsure.decision.deployed.predictor import ADDED, Predictor
from fairsure.store.files import write_table
from fairsure.store.ownership import OutputFile
from fairsure.store.scratch import check_writable

SEPARATORS = {".csv": ",", ".tsv": "\t"}
THEIRS = "model_prediction"


def decide_file(
    policy: Predictor, source: Path, out: Path, layout: Layout = USUAL, force: bool = False
) -> pd.DataFrame:
    """Returns the decisions."""
    _check_place(source, out)
    output = OutputFile(out, force)
    output.check()
    sheet = Sheet.read(source, policy.source.wanted, layout)
    table, generated = sheet.table, policy.manifest.generated_data
    # An audited model's own predictions stay, but `prediction` is always what was certified.
    renames = policy.source.is_audited and "prediction" in sheet
    if taken := [name for name in ([THEIRS, *ADDED[1:]] if renames else ADDED) if name in sheet]:
        raise FairsureError(f"{source} already has a column {taken[0]!r}: rename or remove it.")
    table = table.rename_columns(
        [THEIRS if normalise_name(name) == "prediction" else name for name in table.column_names]
    )
    decisions = policy.warned(policy.decide(policy.signals(sheet)))
    if generated:
        decisions["note"] = "model trained on generated data"
    for name, values in decisions.items():
        clashes = name in sheet and name not in ADDED  # the file's own column keeps its name
        table = table.append_column("fairsure_" * clashes + name, pa.array(values))
    with output.writing() as draft:
        if out.suffix == ".parquet":
            write_table(
                draft, table, {"produced_by": "fairsure predict", "generated_data": generated}
            )
            return decisions
        guarded = write_csv(draft, _as_text(table), SEPARATORS[out.suffix])
    if guarded:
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
    check_writable(out.parent)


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
