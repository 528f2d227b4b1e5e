"""A user's labelled file, or one file per split, as a study's rows and their model input."""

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
    """Which columns hold what, and how the file is written."""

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
    columns: list[str] = field(default_factory=list)  # where the file has no header
    cut: float | None = None
    missing: list[str] | None = None
    unit: str | None = ""  # as in `ColumnRoles`
    time: str | None = None
    bands: Bands = field(default_factory=dict)

    @property
    def layout(self) -> Layout:
        return Layout(self.encoding, self.decimal, self.columns, self.missing)

    @property
    def roles(self) -> ColumnRoles:
        groups = GroupColumns(self.group, self.by, self.identities, self.bands)
        has_classes = normalise_name(self.label) in map(normalise_name, self.categorical)
        split = self.split or "split"
        return ColumnRoles(self.label, groups, self.cut, split, self.unit, self.time, has_classes)

    @property
    def input_kind(self) -> type[Input]:
        asked = (kind for name, kind in Input.known().items() if getattr(self, name))
        return next(asked, TextInput)

    @property
    def asked_inputs(self) -> list[str]:
        return np.ravel(getattr(self, self.input_kind.name) or "text").tolist()

    def open(self, path: Path, limit: int | None = None) -> Sheet:
        wanted = [self.label, *self.roles.groups.columns, *self.asked_inputs]
        return Sheet.read(path, wanted, self.layout, limit)

    def inputs(self, sheet: Sheet) -> list[str]:
        return self.input_kind.columns_in(sheet, self.asked_inputs, self.roles.columns)

    def check(self, sheet: Sheet, split: str) -> None:
        """Refuse names that the file lacks. Only a file of training rows may have no groups."""
        groups, inputs = self.roles.groups.columns, self.inputs(sheet)
        needed = groups if split != "train" or any(name in sheet for name in groups) else []
        others = filter(
            None, [self.split, self.time, self.unit if names_a_column(self.unit) else None]
        )
        for name in (self.label, *needed, *self.categorical, *inputs, *others):
            sheet.column(name)
        if normalise_name(self.label) in map(normalise_name, [*groups, *inputs]):
            raise FairsureError(f"The label column {self.label!r} cannot be a group or input too.")


@dataclass
class Dataset:
    rows: pd.DataFrame  # split, label, group
    values: pa.Table  # as `input` reads them
    input: Input
    notes: list[str] = field(default_factory=list)
    repeated_calibration_rows: int = 0  # those whose input is also a training row's
    counted_by: str | None = None  # what the units are, if there are any


def read_dataset(
    files: dict[str, Path],
    columns: ColumnSettings,
    seed: int,
    calibration_share: float,
    min_group: int = 0,
    reweighting: bool = False,
) -> Dataset:
    """Read `files`, keyed by split, or by "all" for a single one."""
    sheets = {split: columns.open(path) for split, path in files.items()}
    for split, sheet in sheets.items():
        columns.check(sheet, split)
    rows = Rows.read(sheets, columns.roles)
    for sheet, is_ood in rows.by_file((rows.frame["split"] == "ood").to_numpy()):
        sheet.refuse(rows.roles.split, is_ood, "an OOD split", "Give those rows with --ood.")
    if calibration_share:
        rows.refuse_unnamed_unit()
    names, left_out = _input_columns(rows, columns)
    rows = rows.with_units(lambda _: _copies(rows, names))
    frame = rows.frame.assign(group=joint_groups(rows.frame, min_group))
    is_ungrouped = lacks_training_groups(frame)
    frame["split"] = split_for_study(frame, seed, calibration_share, reweighting)
    train = (frame["split"] == "train").to_numpy()
    notes = rows.notes + _check_training_rows(rows, train, has_groups=not is_ungrouped) + left_out
    if is_ungrouped:  # a held-out copy of a training row may have joined it
        frame = frame.assign(
            **{c: frame[c].mask(train) for c in ("group", *attribute_columns(frame))}
        )
    sheet, is_training = max(rows.by_file(train), key=lambda pair: pair[1].sum())
    model_input = columns.input_kind.fit(sheet[is_training], names, columns.categorical)
    parts = [model_input.read(sheet) for sheet in rows.sheets]
    notes += [note for part in parts for note in part.notes]
    values, repeated = pa.concat_tables(part.table for part in parts), np.zeros(len(frame), bool)
    if (fingerprints := model_input.fingerprints(values)) is not None:
        fitting = frame["split"].isin(FITTING).to_numpy()
        repeated = fingerprints.isin(fingerprints[fitting]).to_numpy() & ~fitting
    problem = f"a training {model_input.noun} repeated outside it"
    for text in rows.describe(names[0], repeated, problem):
        notes.append(f"{text} If they are copies, results on them are too good.")
    in_calibration = int(np.sum(repeated & (frame["split"] == "calibration")))
    return Dataset(frame, values, model_input, notes, in_calibration, rows.counted_by)


def _input_columns(rows: Rows, columns: ColumnSettings) -> tuple[list[str], list[str]]:
    """The columns that the model reads, and a warning if some were left out."""
    is_training = rows.frame["split"].isin(["train", "all"]).to_numpy()
    sheet, _ = max(rows.by_file(is_training), key=lambda pair: pair[1].sum())
    names, named = columns.inputs(sheet), [*columns.asked_inputs, *columns.categorical]
    if not (identifiers := columns.input_kind.identifiers(sheet, names, named)):
        return names, []
    warning = (
        f"Left out of the features: {short_list(identifiers)}. Nearly every row has its own "
        "value, as "
        "with an id, which can give the label away. To use such a column, name it in --features."
    )
    if len(identifiers) == len(names):
        raise FairsureError(f"{warning} No feature is left; free text goes in --text.")
    return [name for name in names if name not in identifiers], [warning]


def _copies(rows: Rows, names: list[str]) -> np.ndarray | None:
    parts = [columns_for_copies(sheet, names) for sheet in rows.sheets]
    if len(set(map(len, parts))) > 1:  # vectors of two lengths, which are refused later
        return None
    return find_copies(list(map(np.concatenate, zip(*parts, strict=True))), rows.frame)


def _check_training_rows(rows: Rows, train: np.ndarray, has_groups: bool) -> list[str]:
    """Refuse a class that has no training rows, and warn of such a group."""
    frame, notes = rows.frame, []
    for name in ["label", *attribute_columns(frame)] if has_groups else ["label"]:
        unseen = (frame[name].notna() & ~frame[name].isin(frame[name][train])).to_numpy()
        strangers = frame[name][unseen].unique()
        if name == "label" and unseen.any():
            problem = f"a class with no training rows ({short_list(map(repr, strangers))})"
            where = rows.describe(rows.roles.label, unseen, problem)[0]
            raise FairsureError(f"{where} Add training rows of it, or remove it.")
        problem = f"a group with no training rows ({short_list(strangers)})"
        notes += rows.describe(name.removeprefix(GROUP), unseen, problem)
    return notes
