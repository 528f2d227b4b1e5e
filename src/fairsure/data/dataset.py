"""This module reads a user's labelled files into the rows and model inputs that a study trains on.

A *study* is one run of the training pipeline. An *attribute* is one way to group the rows, such as
by sex. The frame has each row's group under it in a column such as "group:sex", and
`attribute_columns` lists those columns. A *unit* is a set of rows that are not independent, such as
one patient's or the copies of a row. *Calibration* rows are those on which confidence bounds on the
error rates are computed, and *reweighting* rows are validation rows that are set aside to refit a
network's last layer on.

A `Sheet` is one file's table as it was given. `Rows` holds the checked labels, groups and splits of
all files in its `frame`, and the files themselves in its `sheets`. An `Input` turns the columns
that a model reads, which are a text, an image or a table of features, into values for the model.
`rows.by_file(mask)` pairs each sheet with its own rows of a mask, and `sheet[mask]` selects those.
`rows.describe(column, mask, problem)` returns a warning for each file that has such rows, which
names the column and the problem. `rows.roles` has the names of the user's label and split columns.
The split "all" means that the user gave none.

`ColumnSettings` says which columns hold what. `Problems` gathers the errors of several checks into
one. `short_list` joins the first few names for a message, and `setting` writes an option as the
user would type it.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError, Problems, short_list
from fairsure.common.options import setting
from fairsure.data.columns import ColumnSettings
from fairsure.data.copies import find_copies
from fairsure.data.groups import (
    GROUP,
    attribute_columns,
    joint_groups,
    lacks_training_groups,
)
from fairsure.data.ids import read_id_columns
from fairsure.data.inputs.base import Input
from fairsure.data.inputs.unfit import leave_out_ids_and_dates, refuse_label_leaks
from fairsure.data.interpolated import refuse_interpolated_rows
from fairsure.data.labels import read_labels
from fairsure.data.rows import Rows
from fairsure.data.sheet import Sheet
from fairsure.data.splits import FITTING
from fairsure.data.splitter import split_for_study
from fairsure.data.units import NO_UNIT, refuse_unnamed_unit


@dataclass
class Dataset:
    """A study's labelled rows in their splits, with the model's input for each.

    Attributes:
        rows: A row for each example, with at least its "split", "label" and "group".
        values: The model's input for the same rows, as `input` has read it.
        input: The reader of the input columns, fitted to the training rows.
        notes: Warnings for the user.
        repeated_calibration_rows: How many calibration rows have the input of a training row.
        counted_by: What the units are, if there are any: a column's name, or "copies of a row".
        ids: The columns by which the user identifies the same rows, by name.
    """

    rows: pd.DataFrame
    values: pa.Table
    input: Input
    notes: list[str] = field(default_factory=list)
    repeated_calibration_rows: int = 0
    counted_by: str | None = None
    ids: dict[str, pa.Array] = field(default_factory=dict)


def read_dataset(
    files: dict[str, Path],
    columns: ColumnSettings,
    seed: int,
    calibration_share: float,
    min_group: int = 0,
    reweighting: bool = False,
) -> Dataset:
    """Read a study's files, assign rows to any splits not given, and read the model's inputs.

    Args:
        files: A file for each split, or a single file under the key "all".
        columns: Which columns hold what, and how the files are written.
        seed: The seed with which the splits are drawn.
        calibration_share: The share of the training rows to hold out for calibration, or 0.
        min_group: With several attributes, the training rows that a combination of their groups
            needs in order to be a group of its own in training.
        reweighting: Whether to set reweighting rows aside.
    """
    sheets = {file_split: columns.open(path) for file_split, path in files.items()}
    for file_split, sheet in sheets.items():
        columns.check(sheet, file_split)
    try:
        return _build_dataset(sheets, columns, seed, calibration_share, min_group, reweighting)
    except FairsureError:
        _refuse_all_problems(sheets, columns, has_goal=bool(calibration_share))
        raise


def _refuse_all_problems(sheets: dict[str, Sheet], columns: ColumnSettings, has_goal: bool) -> None:
    """Run each check that needs no splits on the whole files, and raise all failures together.

    Reading stops at its first problem. This finds the others, so that the user can settle them all
    in one go. `sheets` are keyed by split, or by "all".
    """
    problems = Problems()
    labelled_sheets = list(sheets.values())
    with problems.gather():
        labelled_sheets = _read_rows(sheets, columns).sheets
    largest_sheet = max(labelled_sheets, key=len)
    if has_goal and columns.unit is None:
        with problems.gather():
            refuse_unnamed_unit(largest_sheet, columns.roles.columns)
    with problems.gather():
        input_columns, _ = _choose_input_columns(largest_sheet, columns)
        with problems.gather():
            _refuse_label_leaks(largest_sheet, input_columns, columns)
        model_input = columns.input_kind.fit(largest_sheet, input_columns, columns.categorical)
        for sheet in labelled_sheets:
            with problems.gather():
                model_input.refuse_unusable(sheet, input_columns)
                model_input.read(sheet)
    problems.raise_any()


def _build_dataset(
    sheets: dict[str, Sheet],
    columns: ColumnSettings,
    seed: int,
    calibration_share: float,
    min_group: int,
    reweighting: bool,
) -> Dataset:
    """Do the work of `read_dataset` on the opened files, and stop at the first problem."""
    rows = _read_rows(sheets, columns)
    if calibration_share:
        # The bounds assume independent rows. So this raises an error if a column looks like a
        # repeated id, and the user has not said whether it is the unit.
        rows.refuse_unnamed_unit()
    # The rows whose split is still "all" will mostly be training rows.
    may_train = rows.frame["split"].isin(["train", "all"]).to_numpy()
    main_sheet, _ = _file_with_most_selected(rows, may_train)
    input_columns, column_notes = _choose_input_columns(main_sheet, columns)
    _refuse_label_leaks(main_sheet, input_columns, columns)
    for sheet in rows.sheets:
        columns.input_kind.refuse_unusable(sheet, input_columns)
    # With `unit` set, the user has said which rows belong together, so no inputs are compared.
    input_arrays = []
    if columns.unit is None:
        input_arrays = _read_input_arrays(rows, columns.input_kind, input_columns)
    # The units come from the user's unit column or, if `unit` is None, from copies of rows.
    # `with_units` adds them as a column "unit", and records in `counted_by` which it was. It passes
    # the function a mask of the in-distribution rows, which here are all of them.
    rows = rows.with_units(lambda _: find_copies(input_arrays, rows.frame))

    # "group" is the combination of a row's groups under all attributes. The rare combinations share
    # one group.
    frame = rows.frame.assign(group=joint_groups(rows.frame, min_group))
    # This is False if no training row has a known group.
    has_training_groups = not lacks_training_groups(frame)
    # This keeps the splits that the user gave, and draws the others. It moves a calibration row to
    # training if its unit has training rows.
    frame["split"] = split_for_study(frame, seed, calibration_share, reweighting)
    is_training = (frame["split"] == "train").to_numpy()
    remedy = (
        "Give the rows as they were before that, or mark the splits in a column and oversample "
        f"only `train`. If all are real, and none is a copy, give {setting('unit', NO_UNIT)}."
    )
    refuse_interpolated_rows(input_arrays, frame, ~is_training, remedy)
    # `rows.notes` has the warnings from reading the rows.
    notes = rows.notes + _check_training_rows(rows, is_training, has_training_groups) + column_notes
    if not has_training_groups:
        # A row that was just moved to training may have groups. They are erased, to match the rest.
        for column in ("group", *attribute_columns(frame)):
            frame[column] = frame[column].mask(is_training)

    sheet, is_training_in_file = _file_with_most_selected(rows, is_training)
    training_sheet = sheet[is_training_in_file]
    model_input = columns.input_kind.fit(training_sheet, input_columns, columns.categorical)
    # For each file, `read` gives the model's input as a `table`, and warnings as `notes`.
    inputs_by_file = [model_input.read(sheet) for sheet in rows.sheets]
    for file_inputs in inputs_by_file:
        notes += file_inputs.notes
    values = pa.concat_tables(file_inputs.table for file_inputs in inputs_by_file)

    is_repeated = _find_repeated_training_inputs(frame["split"], model_input, values)
    # `noun` is the word for one row's input, such as "text".
    problem = f"a training {model_input.noun} repeated outside it"
    for description in rows.describe(input_columns[0], is_repeated, problem):
        notes.append(f"{description} If they are copies, results on them are too good.")
    return Dataset(
        rows=frame,
        values=values,
        input=model_input,
        notes=notes,
        repeated_calibration_rows=int(np.sum(is_repeated & (frame["split"] == "calibration"))),
        counted_by=rows.counted_by,
        ids=read_id_columns(rows.sheets, also=[columns.unit] if columns.unit else []),
    )


def _read_rows(sheets: dict[str, Sheet], columns: ColumnSettings) -> Rows:
    """Read and check the labels, groups and splits of the files, which are keyed by split.

    Rows that are marked as out-of-distribution (OOD) are refused, since a study takes those from
    files of their own.
    """
    rows = Rows.read(sheets, columns.roles)
    for sheet, is_ood in rows.by_file((rows.frame["split"] == "ood").to_numpy()):
        # If any row is marked, this raises an error with the column, the problem and the advice.
        sheet.refuse(rows.roles.split, is_ood, "an OOD split", "Give those rows with --ood.")
    return rows


def _file_with_most_selected(rows: Rows, is_selected: np.ndarray) -> tuple[Sheet, np.ndarray]:
    """Return the sheet of the file with the most selected rows, and the mask for just its rows."""
    return max(rows.by_file(is_selected), key=lambda sheet_and_mask: sheet_and_mask[1].sum())


def _choose_input_columns(sheet: Sheet, columns: ColumnSettings) -> tuple[list[str], list[str]]:
    """Return the columns that the model reads, and warnings about any ids and dates left out."""
    input_columns = columns.inputs(sheet)
    return leave_out_ids_and_dates(sheet, input_columns, columns.taken_by_pattern(input_columns))


def _refuse_label_leaks(sheet: Sheet, input_columns: list[str], columns: ColumnSettings) -> None:
    """Raise an error if a pattern has taken in a column that gives the label away."""
    if suspects := columns.taken_by_pattern(input_columns):
        labels = read_labels(sheet, columns.label, columns.cut, columns.roles.has_classes)
        refuse_label_leaks(sheet, suspects, labels, columns.features)


def _read_input_arrays(rows: Rows, kind: type[Input], input_columns: list[str]) -> list[np.ndarray]:
    """Read the input columns of all the files as arrays by which rows can be compared.

    A column of vectors gives an array for each dimension. Files whose vectors differ in length give
    no arrays, and are refused when the inputs are read.
    """
    arrays_by_file = [kind.arrays_to_compare(sheet, input_columns) for sheet in rows.sheets]
    if len({len(arrays) for arrays in arrays_by_file}) > 1:
        return []
    return [np.concatenate(pieces) for pieces in zip(*arrays_by_file, strict=True)]


def _check_training_rows(rows: Rows, is_training: np.ndarray, has_groups: bool) -> list[str]:
    """Raise an error for a class with no training rows, and return warnings for groups with none.

    The groups are checked only if `has_groups` says that some training row has one.
    """
    labels = rows.frame["label"]
    is_unseen = _is_absent_from_training(labels, is_training)
    if is_unseen.any():
        unseen_classes = short_list(map(repr, labels[is_unseen].unique()))
        problem = f"a class with no training rows ({unseen_classes})"
        description = rows.describe(rows.roles.label, is_unseen, problem)[0]
        raise FairsureError(f"{description} Add training rows of it, or remove it.")
    if not has_groups:
        return []
    notes = []
    for column in attribute_columns(rows.frame):
        groups = rows.frame[column]
        is_unseen = _is_absent_from_training(groups, is_training)
        problem = f"a group with no training rows ({short_list(groups[is_unseen].unique())})"
        attribute = column.removeprefix(GROUP)  # "group:sex" is the column of the attribute "sex".
        notes += rows.describe(attribute, is_unseen, problem)
    return notes


def _is_absent_from_training(values: pd.Series, is_training: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose value is not missing, and occurs in no training row."""
    return (values.notna() & ~values.isin(values[is_training])).to_numpy()


def _find_repeated_training_inputs(
    splits: pd.Series, model_input: Input, values: pa.Table
) -> np.ndarray:
    """Return a mask of the held-out rows whose input equals that of a row that fits the model.

    `splits` and `values` have each row's split and input. No row is marked where equal inputs are
    to be expected, as when every feature is a category.
    """
    # This gives each row's text or a hash of its features, or None if equal inputs are expected.
    texts_or_hashes = model_input.equality_keys(values)
    if texts_or_hashes is None:
        return np.zeros(len(splits), bool)
    fits_model = splits.isin(FITTING).to_numpy()  # the training and reweighting rows
    return texts_or_hashes.isin(texts_or_hashes[fits_model]).to_numpy() & ~fits_model
