"""`fairsure predict`: a file of new rows to the same file with the model's decisions."""

import re
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fairsure.data.sheet import Sheet
from fairsure.data.writing import write_csv
from fairsure.decision.model import ADDED, Model
from fairsure.errors import FairsureError
from fairsure.storage import write_table

SEPARATORS = {".csv": ",", ".tsv": "\t"}


def decide_file(model: Model, source: Path, out: Path, encoding: str, decimal: str) -> pd.DataFrame:
    """Returns the decisions."""
    if out.suffix not in (*SEPARATORS, ".parquet"):
        raise FairsureError(f"{out} must end in .csv, .tsv or .parquet.")
    if out.resolve() == source.resolve():
        raise FairsureError(f"{out} is the input file: write the decisions to another.")
    if out.exists() and out.stat().st_size and not _holds_decisions(out):
        raise FairsureError(
            f"{out} is in the way: only an earlier file of decisions is replaced. Move it away, or "
            "choose another --out."
        )
    sheet = Sheet.read(source, model._wanted, encoding, decimal)
    if taken := [name for name in ADDED if name in sheet]:
        raise FairsureError(f"{source} already has a column {taken[0]!r}: rename or remove it.")
    table, generated = sheet.table, model._about.generated_data
    decisions = model._decide(sheet)
    if generated:
        decisions["note"] = "model trained on generated data"
    for name, values in decisions.items():
        own = f"fairsure_{name}" if name in sheet else name  # the file's own column keeps its name
        table = table.append_column(own, pa.array(values))
    if out.suffix == ".parquet":
        write_table(out, table, {"produced_by": "fairsure predict", "generated_data": generated})
    else:
        if guarded := write_csv(
            out, table.to_pandas(integer_object_nulls=True), SEPARATORS[out.suffix]
        ):
            warnings.warn(
                f"{guarded:,} values that a spreadsheet would run as formulas got a leading "
                "apostrophe. A .parquet file keeps them unchanged.",
                stacklevel=2,
            )
    return decisions


def _holds_decisions(path: Path) -> bool:
    """Whether `predict` wrote this file, and nobody has added a column since."""
    try:
        columns = Sheet.read(path, ADDED, limit=1).columns
    except FairsureError:
        return False
    theirs = [c for c in columns if not re.fullmatch(r"(fairsure_)?(reason|note|prob_.+)", c)]
    return theirs[-len(ADDED) :] == [*ADDED]
