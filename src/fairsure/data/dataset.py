"""This module reads a user's labelled files into the rows and model inputs that a study trains on.

A *study* is one run of the training pipeline. An *attribute* is one way to group the rows, such as
by sex. The frame has each row's group under it in a column such as "group:sex", and
`attribute_columns` lists those columns. A *unit* is a set of rows that are not independent, such as
one patient's or the copies of a row. *Calibration* rows are those on which confidence bounds on the
error rates are computed, and *reweighting* rows are validation rows that are set aside to refit a
network's last layer on.

A `Sheet` is one file's table as it was given. `Rows` holds the checked labels, groups and splits of
all files in its `frame`, and the files themselves in its `sheets`. An `Input` turns the columns
that a model reads, which are either a text or a table of features, into values for the model.
`rows.by_file(mask)` pairs each sheet with its own rows of a mask, and `sheet[mask]` selects those.
`rows.describe(column, mask, problem)` returns a warning for each file that has such rows, which
names the column and the problem. `rows.roles` has the names of the user's label and split columns.
The split "all" means that the user gave none.

`normalise_name` gives the form in which names are compared, without case or surrounding spaces.
`short_list` joins the first few names for a message.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError, short_list
from fairsure.data.bands import Bands
from fairsure.data.copies import columns_for_copies, find_copies
from fairsure.data.formats import Layout
from fairsure.data.groups import (
    GROUP,
    GroupColumns,
    attribute_columns,
    joint_groups,
    lacks_training_groups,
)
from fairsure.data.inputs.base import Input
from fairsure.data.inputs.text import TextInput
from fairsure.data.names import normalise_name
from fairsure.data.rows import ColumnRoles, Rows
from fairsure.data.sheet import Sheet
from fairsure.data.splits import FITTING
from fairsure.data.splitter import split_for_study
from fairsure.data.units import names_a_column


@dataclass(frozen=True)
class ColumnSettings:
    """The user's settings for which columns hold what, and for how the files are written.

    Attributes:
        label: The label column.
        group: Columns that together make one attribute, with a group for each combination.
        text: The text column, for a model that reads text.
        features: The feature columns, as names or as patterns such as "x*".
        categorical: Feature or label columns that hold categories, even if they look like numbers.
        split: The split column. With None, a column named "split" is used if there is one.
        encoding: The character encoding of a text file.
        decimal: The decimal mark, which is "." or ",".
        by: Columns that each make an attribute of their own.
        identities: Yes/no columns that each make an attribute with two groups.
        columns: The names of all columns in order, for a file that has no header.
        cut: A threshold that makes two classes of a numeric label: below it, and from it up.
        missing: The words that stand for a missing label or group, such as "NA".
        unit: The unit column. With None, copies of a row are looked for and made one unit. With
            "none" or "", every row is taken to be independent.
        time: The column by which the latest rows are held out.
        bands: By numeric group column, the values at which it is cut into ranges, such as ages.
    """

    label: str
    group: list[str]
    text: str | None
    features: list[str]
    categorical: list[str]
    split: str | None
    encoding: str
    decimal: str
    by: list[str] = field(default_factory=list)
    identities: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    cut: float | None = None
    missing: list[str] | None = None
    unit: str | None = ""
    time: str | None = None
    bands: Bands = field(default_factory=dict)

    @property
    def layout(self) -> Layout:
        """The settings that say how a file is written, in the record that the file readers take."""
        return Layout(
            encoding=self.encoding, decimal=self.decimal, columns=self.columns, missing=self.missing
        )

    @property
    def roles(self) -> ColumnRoles:
        """The settings that say which columns hold the label, groups, split, unit and time.

        `roles.columns` lists all those columns, and `roles.groups.columns` just the group columns.
        The `crossed` columns are combined into one attribute. `has_classes` says that the labels
        are classes, even if they look like a continuous number.
        """
        groups = GroupColumns(
            crossed=self.group, by=self.by, identities=self.identities, bands=self.bands
        )
        label_is_categorical = normalise_name(self.label) in map(normalise_name, self.categorical)
        return ColumnRoles(
            label=self.label,
            groups=groups,
            cut=self.cut,
            split=self.split if self.split else "split",
            unit=self.unit,
            time=self.time,
            has_classes=label_is_categorical,
        )

    @property
    def input_kind(self) -> type[Input]:
        """The subclass of `Input` that these settings ask for, which by default reads a text.

        Each subclass is registered under the name of the setting that asks for it, which is
        "features" or "text". `Input.known()` gives the subclasses by that name.
        """
        for setting_name, input_class in Input.known().items():
            if getattr(self, setting_name):
                return input_class
        return TextInput

    @property
    def asked_inputs(self) -> list[str]:
        """The names or patterns that the user gave for the input columns, by default ["text"]."""
        name_or_names = getattr(self, self.input_kind.name)  # That name is "text" or "features".
        return np.ravel(name_or_names).tolist() if name_or_names else ["text"]

    def open(self, path: Path, limit: int | None = None) -> Sheet:
        """Read a file's first `limit` rows, or all of them.

        The header is taken to be the row that has most of the expected column names.
        """
        expected_columns = [self.label, *self.roles.groups.columns, *self.asked_inputs]
        return Sheet.read(path, expected_columns, self.layout, limit)

    def inputs(self, sheet: Sheet) -> list[str]:
        """List the columns that the model is to read, with patterns such as "x*" expanded.

        A pattern never takes in one of `roles.columns`, which have another role, such as the label.
        """
        return self.input_kind.select_columns(sheet, self.asked_inputs, self.roles.columns)

    def check(self, sheet: Sheet, file_split: str) -> None:
        """Raise an error if a file lacks a column that these settings name.

        It is an error too if the label column is also a group or input column. `file_split` is the
        split that the whole file was given as, or "all". Only a file of training rows may have no
        group columns, and it must then lack all of them. `name in sheet` tests for a column.
        """
        group_columns = self.roles.groups.columns
        input_columns = self.inputs(sheet)
        required = [self.label]
        if file_split != "train" or any(name in sheet for name in group_columns):
            required += group_columns
        required += [*self.categorical, *input_columns]
        # `names_a_column` is False for None, "" and "none".
        unit_column = self.unit if names_a_column(self.unit) else None
        required += [name for name in (self.split, self.time, unit_column) if name]
        for name in required:
            sheet.column(name)  # This raises the error if the column is absent.
        if normalise_name(self.label) in map(normalise_name, [*group_columns, *input_columns]):
            raise FairsureError(f"The label column {self.label!r} cannot be a group or input too.")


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
    """

    rows: pd.DataFrame
    values: pa.Table
    input: Input
    notes: list[str] = field(default_factory=list)
    repeated_calibration_rows: int = 0
    counted_by: str | None = None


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
    rows = _read_rows(files, columns)
    if calibration_share:
        # The bounds assume independent rows. So this raises an error if a column looks like a
        # repeated id, and the user has not said whether it is the unit.
        rows.refuse_unnamed_unit()
    input_columns, id_notes = _choose_input_columns(rows, columns)
    # The units come from the user's unit column or, if `unit` is None, from copies of rows.
    # `with_units` adds them as a column "unit", and records in `counted_by` which it was. It passes
    # the function a mask of the in-distribution rows, which here are all of them.
    rows = rows.with_units(lambda _: _find_copies_by_input(rows, input_columns))

    # "group" is the combination of a row's groups under all attributes. The rare combinations share
    # one group.
    frame = rows.frame.assign(group=joint_groups(rows.frame, min_group))
    # This is False if no training row has a known group.
    has_training_groups = not lacks_training_groups(frame)
    # This keeps the splits that the user gave, and draws the others. It moves a calibration row to
    # training if its unit has training rows.
    frame["split"] = split_for_study(frame, seed, calibration_share, reweighting)
    is_training = (frame["split"] == "train").to_numpy()
    # `rows.notes` has the warnings from reading the rows.
    notes = rows.notes + _check_training_rows(rows, is_training, has_training_groups) + id_notes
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
    )


def _read_rows(files: dict[str, Path], columns: ColumnSettings) -> Rows:
    """Read and check the labels, groups and splits of the files, which are keyed by split.

    Rows that are marked as out-of-distribution (OOD) are refused, since a study takes those from
    files of their own.
    """
    sheets = {file_split: columns.open(path) for file_split, path in files.items()}
    for file_split, sheet in sheets.items():
        columns.check(sheet, file_split)
    rows = Rows.read(sheets, columns.roles)
    for sheet, is_ood in rows.by_file((rows.frame["split"] == "ood").to_numpy()):
        # If any row is marked, this raises an error with the column, the problem and the advice.
        sheet.refuse(rows.roles.split, is_ood, "an OOD split", "Give those rows with --ood.")
    return rows


def _file_with_most_selected(rows: Rows, is_selected: np.ndarray) -> tuple[Sheet, np.ndarray]:
    """Return the sheet of the file with the most selected rows, and the mask for just its rows."""
    return max(rows.by_file(is_selected), key=lambda sheet_and_mask: sheet_and_mask[1].sum())


def _choose_input_columns(rows: Rows, columns: ColumnSettings) -> tuple[list[str], list[str]]:
    """Return the columns that the model reads, and a warning if id columns were left out.

    An id column, such as a case number, identifies rows and so can leak the label. The columns are
    chosen from the file with the most training rows. Rows whose split is still "all" count as
    training rows. A column is always kept if the setting `features` or `categorical` has its exact
    name, and not just a pattern such as "x*".
    """
    sheet, _ = _file_with_most_selected(rows, rows.frame["split"].isin(["train", "all"]).to_numpy())
    candidates = columns.inputs(sheet)
    exactly_named = [*columns.asked_inputs, *columns.categorical]
    id_columns = columns.input_kind.find_id_columns(sheet, candidates, exactly_named)
    if not id_columns:
        return candidates, []
    warning = (
        f"Left out of the features: {short_list(id_columns)}. Nearly every row has its own value, "
        "as with an id, which can give the label away. To use such a column, name it in --features."
    )
    if len(id_columns) == len(candidates):
        raise FairsureError(f"{warning} No feature is left; free text goes in --text.")
    return [name for name in candidates if name not in id_columns], [warning]


def _find_copies_by_input(rows: Rows, input_columns: list[str]) -> np.ndarray | None:
    """Return an integer code for each row that its copies share, or None if there are no copies.

    Copies are rows whose inputs are equal, and too unusual to be so by chance. `columns_for_copies`
    reads the input columns as arrays that can be compared. `find_copies` also takes the frame,
    because rows of features are copies only if their labels and groups agree too.
    """
    arrays_by_file = [columns_for_copies(sheet, input_columns) for sheet in rows.sheets]
    # A column of vectors gives an array for each dimension. Files whose vectors differ in length
    # cannot be compared here, and are refused when the inputs are read.
    if len({len(arrays) for arrays in arrays_by_file}) > 1:
        return None
    arrays = [np.concatenate(pieces) for pieces in zip(*arrays_by_file, strict=True)]
    return find_copies(arrays, rows.frame)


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
