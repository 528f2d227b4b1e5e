"""This module runs `fairsure predict`, which copies a file of rows and adds a policy's decisions.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
review, which is called *abstaining*, and a `Predictor` applies a saved one. Its model was either
trained by fairsure, or is *audited*: it is the user's own, and the file may hold its outputs. A
`Sheet` is a user's table: `name in sheet` says whether it has a column, in any letter case, and
`sheet.table` is its Arrow table. A `Layout` is what a file does not say about itself, such as its
encoding and its decimal mark.

`decisions` is a frame with a row for each input row. Its MAIN_COLUMNS are "prediction" (the class),
"uncertainty" (a score) and "abstain" (whether the row goes to review).
"""

import json
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.common.options import setting
from fairsure.data.formats import DEFAULT_LAYOUT, Layout
from fairsure.data.names import normalise_name
from fairsure.data.sheet import Sheet
from fairsure.data.writing import write_csv
from fairsure.decision.deployed.predictor import MAIN_COLUMNS, Predictor
from fairsure.decision.deployed.spot_checks import SPOT_CHECK, draw_spot_checks
from fairsure.store.files import write_table
from fairsure.store.ownership import OutputFile
from fairsure.store.scratch import check_writable

SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}
# An audited model's own column "prediction" gets this name, since the policy may decide otherwise.
MODEL_PREDICTION = "model_prediction"


def decide_file(
    predictor: Predictor,
    input_path: Path,
    out: Path,
    layout: Layout = DEFAULT_LAYOUT,
    force: bool = False,
    spot_check: float | None = None,
) -> pd.DataFrame:
    """Write the input's rows to `out` with the policy's decisions added, and return the decisions.

    An existing `out` is replaced only if fairsure wrote it and nobody has changed it since, or with
    `force`. If the model was trained on generated (synthetic) data, every row gets a note that says
    so. `spot_check` is a share of the rows to mark at random for labelling.
    """
    _check_output_path(input_path, out)
    # An `OutputFile` records what fairsure wrote. `check` refuses to replace anything else.
    output_file = OutputFile(out, force)
    output_file.check()
    # These name the columns that the model reads, or that hold its outputs. `Sheet.read` reads all
    # columns, and uses the names to find the header line.
    input_columns = predictor.source.wanted
    sheet = Sheet.read(input_path, input_columns, layout)
    _check_names_are_free(sheet, input_path, predictor.source.is_audited)
    # The signals are the model's outputs and uncertainty on the rows.
    signals = predictor.signals(sheet)
    decisions = predictor.decide(signals)
    predictor.warn_if_unreliable(signals, decisions)  # as when unexpectedly many rows go to review
    if spot_check is not None:
        if SPOT_CHECK in sheet:
            raise FairsureError(
                f"{input_path} already has a column {SPOT_CHECK!r}. Remove it, or leave out "
                f"{setting(SPOT_CHECK)} to keep it."
            )
        decisions[SPOT_CHECK] = draw_spot_checks(len(sheet), spot_check)
    is_generated = predictor.manifest.generated_data  # The manifest describes the saved policy.
    if is_generated:
        decisions["note"] = "model trained on generated data"
    table = _append_decisions(sheet, decisions)
    with output_file.writing() as temporary_path:  # It is renamed to `out` on success.
        if out.suffix == ".parquet":
            metadata = {"produced_by": "fairsure predict", "generated_data": is_generated}
            write_table(temporary_path, table, metadata)
            return decisions
        # `write_csv` escapes the values that look like formulas, and returns their number.
        n_escaped = write_csv(temporary_path, _to_csv_frame(table), SEPARATOR_BY_SUFFIX[out.suffix])
    if n_escaped:
        warnings.warn(
            f"{n_escaped:,} values that a spreadsheet would run as formulas got a leading "
            "apostrophe. A .parquet file keeps them unchanged.",
            stacklevel=2,
        )
    return decisions


def _check_output_path(input_path: Path, out: Path) -> None:
    """Raise an error unless `out` is of a known format, is not the input, and can be written.

    The input may be a folder of parquet files, so `out` must not lie inside it either.
    """
    if out.suffix not in (*SEPARATOR_BY_SUFFIX, ".parquet"):
        raise FairsureError(f"{out} must end in .csv, .tsv or .parquet.")
    if out.resolve().is_relative_to(input_path.resolve()):
        raise FairsureError(f"{out} is the input file, or in it: write the decisions to another.")
    check_writable(out.parent)


def _check_names_are_free(sheet: Sheet, input_path: Path, is_audited: bool) -> None:
    """Raise an error if the input has a column "prediction", "uncertainty" or "abstain".

    Those names must be free for the policy's decisions. An audited model's column "prediction" is
    allowed, since it will be renamed to MODEL_PREDICTION. That name must then be free instead.
    """
    reserved_names = list(MAIN_COLUMNS)
    if is_audited and "prediction" in sheet:
        reserved_names[reserved_names.index("prediction")] = MODEL_PREDICTION
    for name in reserved_names:
        if name in sheet:
            raise FairsureError(f"{input_path} already has a column {name!r}: rename or remove it.")


def _append_decisions(sheet: Sheet, decisions: pd.DataFrame) -> pa.Table:
    """Return the input's table with the columns of the decisions added.

    The input's own "prediction" is renamed, whatever its letter case and surrounding spaces, which
    `normalise_name` ignores. Its other columns keep their names, and an added column that would
    clash with one gets the prefix "fairsure_".
    """
    input_names = [
        MODEL_PREDICTION if normalise_name(name) == "prediction" else name
        for name in sheet.table.column_names
    ]
    table = sheet.table.rename_columns(input_names)
    for name, values in decisions.items():
        clashes = name in sheet and name not in MAIN_COLUMNS
        table = table.append_column(f"fairsure_{name}" if clashes else name, pa.array(values))
    return table


def _to_csv_frame(table: pa.Table) -> pd.DataFrame:
    """Convert a table into a data frame whose values can be written to a CSV file as they are.

    Lists and records become JSON. Integers stay integers even if their column has missing values.
    """
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if "binary" in str(column.type):
            raise FairsureError(f"The column {name!r} holds binary data: write a .parquet file.")
        if pa.types.is_nested(column.type):
            json_texts = (
                None if value is None else json.dumps(value, ensure_ascii=False, default=str)
                for value in column.to_pylist()
            )
            column = pa.array(json_texts, pa.large_string())
        columns.append(column.to_pandas(integer_object_nulls=True))
    return pd.concat(columns, axis=1).set_axis(table.column_names, axis=1)
