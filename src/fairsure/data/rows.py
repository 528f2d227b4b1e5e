"""This module reads and checks each row's label, groups, split, unit and time.

Training, audits of existing predictions, the scikit-learn estimator `SelectiveClassifier`, and the
commands `monitor` and `certify`, which test a deployed model on new rows, all get their rows from
here. So a check or a limit that is added here holds for each.

An *attribute* is one way to group the rows, such as by sex. Its column in a frame is `GROUP` plus
its name, as in "group:sex", and `attribute_columns` lists those columns. A *unit* is a set of rows
that are not independent, such as one patient's. *Calibration* rows are those on which confidence
bounds on the error rates are computed. OOD stands for out-of-distribution. Such rows have a split
like "ood_news", which `OOD_SPLIT` matches, and `read_splits` reads as the "split" "ood" and the
"ood_set" "news". A `Sheet` is a user's table as it was given: `sheet[mask]` selects rows,
`sheet.source` names the file, `sheet.lines` has the rows' line numbers, `sheet.describe` words a
warning about the rows of a mask, and `sheet.refuse` raises an error about them, if there are any.
`sheet.strings` gives a column as text, and `name in sheet` says whether there is such a column.
`file_split` is the split that a whole file was given as, or "all" for a single file.

`GroupColumns` says which `columns` of a sheet make which `attributes`, and reads them.
`normalise_name` gives the form in which names are compared, without case or surrounding spaces.
`short_list` joins the first few names for a message, and `Problems` gathers several errors into
one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError, Problems, short_list
from fairsure.data import units
from fairsure.data.copies import COPIES, copies_note
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.groups import CROSS, GROUP, UNIT, GroupColumns, attribute_columns
from fairsure.data.labels import read_labels, warn_of_unlabelled
from fairsure.data.names import match_spelling, normalise_name
from fairsure.data.sheet import Sheet
from fairsure.data.splits import OOD_SPLIT, TIME, read_splits, read_times

MAX_CLASSES = 500
MAX_GROUPS = 500  # in one attribute
MAX_CELLS = 20_000  # the number of classes times the number of groups in all attributes
# Assigned to a frame, this gives a categorical column in which every value is missing.
ALL_MISSING = pd.Series([], dtype="str").astype("category")


@dataclass(frozen=True)
class ColumnRoles:
    """The names of the columns that hold each row's label, groups, split, unit and time.

    Attributes:
        label: The label column.
        groups: The columns that define the attributes.
        cut: A threshold that makes two classes of a numeric label, if one is wanted.
        split: The split column, which a file need not have.
        unit: The unit column. With None, copies of a row are looked for and made one unit. With
            "none" or "", every row is taken to be independent.
        time: The column by which the latest rows are held out, if any.
        has_classes: Whether the labels are classes even if they look like a continuous number.
    """

    label: str = "label"
    groups: GroupColumns = GroupColumns()
    cut: float | None = None
    split: str = "split"
    unit: str | None = None
    time: str | None = None
    has_classes: bool = False

    @property
    def columns(self) -> list[str]:
        """The names of all the columns that have a role, with "" for a role that is not set."""
        return [self.label, *self.groups.columns, self.split, self.unit or "", self.time or ""]


@dataclass(frozen=True)
class KnownNames:
    """The classes and groups of a deployed model, against which new rows are read.

    Such rows are kept even if they have no label.

    Attributes:
        classes: The model's class names.
        groups: The group names of each attribute.
        is_partial: Whether the rows are just those that have come in so far, as for `monitor`.
            They may then lack the label or group columns, or have only one class or group.
    """

    classes: list[str]
    groups: dict[str, set[str]]
    is_partial: bool

    @property
    def words(self) -> list[str]:
        """The sorted values to expect in the group columns of new rows.

        A group that combines several columns has their values joined by `CROSS`. So "female ×
        black" gives "female" and "black".
        """
        values = set()
        for group_names in self.groups.values():
            for group in group_names:
                values.update(group.split(CROSS))
        return sorted(values)


@dataclass(frozen=True)
class Rows:
    """Checked rows, together with the tables that they were read from.

    Attributes:
        frame: A row for each example. "id" is its position in the source, counted on through
            several files. "split" is "all" where none was given. "ood_set" names an OOD row's set.
            "label" has its class, and "group:<attribute>" its group under each attribute. There are
            columns "time" and "unit" only if the rows have those.
        sheets: The same rows in the same order as they were given, with one sheet for each file.
        roles: The names of the columns that the frame was read from.
        notes: Warnings for the user.
        counted_by: What the units are, if there are any: a column's name, or "copies of a row".
    """

    frame: pd.DataFrame
    sheets: list[Sheet]
    roles: ColumnRoles
    notes: list[str] = field(default_factory=list)
    counted_by: str | None = None

    @classmethod
    def read(
        cls, sheets: Mapping[str, Sheet], roles: ColumnRoles, known: KnownNames | None = None
    ) -> Self:
        """Read and check the rows of one sheet under the key "all", or of a sheet for each split.

        `known` has the classes and groups of a deployed model, if the rows are read for one.
        """
        frames = []
        kept_sheets = []
        notes = []
        first_id = 0
        for file_split, sheet in sheets.items():
            file_rows = read_sheet(sheet, file_split, roles, known)
            frames.append(file_rows.frame.assign(id=file_rows.frame["id"] + first_id))
            kept_sheets += file_rows.sheets
            notes += file_rows.notes
            first_id += len(sheet)  # Rows that were left out still use up their ids.
        frame = pd.concat(frames, ignore_index=True)
        if len(sheets) > 1:
            frame = _unify_names_across_files(frame, kept_sheets, roles)
        frame = frame.astype(dict.fromkeys(["label", *attribute_columns(frame)], "category"))
        _check_class_and_group_counts(frame, roles, known)
        if known:
            notes += _adopt_known_names(frame, known)
        return cls(frame=frame, sheets=kept_sheets, roles=roles, notes=notes)

    @classmethod
    def of_arrays(
        cls, y: Any, groups: Any, unit_names: Any, times: Any, missing: Sequence[str] | None
    ) -> Self:
        """Read and check the arrays that are passed to `SelectiveClassifier.fit`.

        `y` has the labels, and `groups` is one column or a column for each attribute. `unit_names`
        and `times` have a value for each row, though `unit_names` may also be "none"
        (`units.NO_UNIT`), which says that the rows are independent. Any of these three may be None.
        The times serve to hold out the latest rows. `missing` lists the words that stand for a
        missing label or group.
        """
        table = _build_group_table(groups)
        # `bands` has the values at which to cut a numeric column into ranges, such as age groups.
        # An empty list makes each distinct number a group instead. A categorical column gets one,
        # so that it is never refused for looking like a continuous number.
        bands: dict[str, list[float]] = {name: [] for name in table.select_dtypes("category")}
        # Each column in `by` makes an attribute of its own.
        group_columns = GroupColumns(by=list(table), bands=bands)
        label_column = _add_column(table, "y", y, len(y))
        unit_column = None
        if isinstance(unit_names, str) and unit_names == units.NO_UNIT:
            unit_column = units.NO_UNIT
        elif unit_names is not None:
            series_name = getattr(unit_names, "name", None)
            name = str(series_name) if series_name else "unit"
            unit_column = _add_column(table, name, unit_names, len(y))
        time_column = None if times is None else _add_column(table, "times", times, len(y))
        # An empty name says that there is no split column.
        roles = ColumnRoles(
            label=label_column, groups=group_columns, split="", unit=unit_column, time=time_column
        )
        # `Sheet.of` wraps the frame, which messages then call "The rows".
        return cls.read({"all": Sheet.of(table, "The rows", missing)}, roles)

    def take(self, positions: np.ndarray) -> Self:
        """Return the rows at these ascending positions, without the warnings.

        The rows must have come from a single file.
        """
        frame = self.frame.iloc[positions].reset_index(drop=True)
        return replace(self, frame=frame, sheets=[self.sheets[0].take(positions)], notes=[])

    def by_file(self, mask: np.ndarray) -> Iterator[tuple[Sheet, np.ndarray]]:
        """Cut a mask of all the rows into a slice for each file, and pair it with its sheet."""
        ends = np.cumsum([len(sheet) for sheet in self.sheets])
        return zip(self.sheets, np.split(mask, ends[:-1]), strict=True)

    def describe(self, column: str, is_bad: np.ndarray, problem: str) -> list[str]:
        """Write a warning about a problem in a column, for each file that has any bad rows."""
        return [
            sheet.describe(column, is_bad_in_file, problem)
            for sheet, is_bad_in_file in self.by_file(is_bad)
            if is_bad_in_file.any()
        ]

    def refuse_unnamed_unit(self, exempt: Sequence[str] = (), remedy: str | None = None) -> None:
        """Raise an error if the option `unit` is unset, but a column looks like a repeated id.

        An example is a patient's id that occurs in several rows. Confidence bounds assume
        independent rows, so the user must say whether such rows belong together. Columns that have
        a role, or are `exempt`, are not looked at. `remedy` replaces the usual advice, and is a
        format string that takes the column's name.
        """
        if self.roles.unit is not None:
            return
        for sheet in self.sheets:
            units.refuse_unnamed_unit(sheet, [*self.roles.columns, *exempt], remedy)

    def with_units(
        self, find_copies: Callable[[np.ndarray], np.ndarray | None], fewest: int = units.FEWEST
    ) -> Self:
        """Return the rows with integer codes in a column "unit" (`UNIT`), if they have any units.

        The units come from the column `roles.unit`, which must have at least `fewest` distinct
        values. If `roles.unit` is None, they come from `find_copies`. That takes a mask of the rows
        that are not OOD, and returns a code for each of them, which copies share, or None if it
        finds no copies. Copies are duplicated rows, as after oversampling. OOD rows get the code
        −1.
        """
        in_distribution = (self.frame["split"] != "ood").to_numpy()
        if self.roles.unit is None:
            codes = find_copies(in_distribution)
            if codes is None:
                return self
            counted_by = COPIES  # "copies of a row"
            notes = [*self.notes, copies_note(codes)]  # The warning says how many are copies.
        elif units.names_a_column(self.roles.unit):  # It is neither "" nor "none".
            codes = self._read_unit_codes(self.roles.unit, in_distribution, fewest)
            counted_by = self.roles.unit
            notes = self.notes
        else:
            return self
        all_codes = np.full(len(in_distribution), -1)
        all_codes[in_distribution] = codes
        frame = self.frame.assign(**{UNIT: all_codes})
        if TIME in frame and counted_by != COPIES:
            # A unit takes the time of one of its rows, drawn at random. By its latest row, a unit
            # with many rows would look later, and each split would get units of another size.
            shuffled = frame[[UNIT, TIME]].sample(frac=1, random_state=0)
            frame[TIME] = shuffled.groupby(UNIT)[TIME].transform("first")
        return replace(self, frame=frame, notes=notes, counted_by=counted_by)

    def _read_unit_codes(self, column: str, is_selected: np.ndarray, min_units: int) -> np.ndarray:
        """Read a unit column as an integer code for each selected row.

        A row with no value there is a unit of its own. It is an error if the column has under
        `min_units` distinct values, or if the user put one unit's rows in several splits.
        """
        names = pd.concat([units.read_unit_names(sheet, column) for sheet in self.sheets])
        codes = units.encode_units(names[is_selected], column, min_units)
        units.refuse_units_across_splits(codes, self.frame["split"][is_selected], column)
        return codes


def _build_group_table(groups: Any) -> pd.DataFrame:
    """Convert an array or frame of groups, or None, to a pandas frame with text for column names.

    A single column that has no name is called "group". `as_pandas` converts a Polars or Arrow
    frame, and leaves anything else as it is.
    """
    table = pd.DataFrame(None if groups is None else as_pandas(groups))
    if table.shape[1] == 1:
        table = table.rename(columns={0: "group"})
    return table.rename(columns=lambda name: str(name).strip()).reset_index(drop=True)


def _add_column(table: pd.DataFrame, name: str, values: Any, row_count: int) -> str:
    """Add a column to the table in place, and return the name that it was given.

    Underscores are appended until the name differs from those of the other columns, and from
    `units.NO_UNIT` ("none"), which as a unit column's name would say that the rows are independent.
    """
    if np.shape(values) not in ((row_count,), (row_count, 1)):
        raise FairsureError(f"units and times take one value for each of the {row_count:,} rows.")
    reserved_names = {units.NO_UNIT, *map(normalise_name, table.columns)}
    while normalise_name(name) in reserved_names:
        name += "_"
    table[name] = pd.DataFrame(values).iloc[:, 0].reset_index(drop=True)
    return name


def read_sheet(
    sheet: Sheet, file_split: str, roles: ColumnRoles, known: KnownNames | None = None
) -> Rows:
    """Read one file's rows, without checking how many classes and groups they have.

    Rows with no label are left out, unless they are OOD. With `known`, the rows are for a deployed
    model: those with no label are then kept, and those of any split but calibration and test are
    left out. A file of training rows may have no group columns.
    """
    has_splits = bool(roles.split) and roles.split in sheet
    is_ood = np.zeros(len(sheet), bool)
    if has_splits:
        is_ood = sheet.strings(roles.split).to_pandas().str.match(OOD_SPLIT).to_numpy()
    if is_ood.all():
        raise FairsureError(f"{sheet.source} has only out-of-distribution rows.")
    frame = pd.DataFrame({"id": np.arange(len(sheet)), "split": file_split, "ood_set": None})
    problems = Problems()  # A problem in one column does not keep the others from being checked.
    is_left_out = np.zeros(len(sheet), bool)
    notes: list[str] = []
    with problems.gather():
        frame["label"] = _read_label_column(sheet, is_ood, roles, known)
        if known:
            is_left_out, notes = _find_seen_rows(sheet, roles.split if has_splits else None)
        else:
            is_unlabelled = frame["label"].isna().to_numpy() & ~is_ood
            # This raises an error instead if no row has a label.
            notes = warn_of_unlabelled(sheet[~is_ood], roles.label, is_unlabelled[~is_ood])
            is_left_out = is_unlabelled
    sheet = sheet[~is_left_out]
    is_ood = is_ood[~is_left_out]
    frame = frame[~is_left_out].reset_index(drop=True)

    if has_splits and not known:
        with problems.gather():
            # This refuses an unknown split, and one that contradicts `file_split`.
            frame[["split", "ood_set"]] = read_splits(sheet, roles.split, file_split)
    # OOD rows need no groups or times, so those columns are read for the other rows only.
    in_distribution = sheet[~is_ood]
    positions = np.flatnonzero(~is_ood)
    with problems.gather():
        groups = _read_groups(in_distribution, file_split, roles.groups, known)
        for column in (GROUP + attribute for attribute in roles.groups.attributes):
            is_present = column in groups
            frame[column] = pd.Series(groups[column], positions) if is_present else ALL_MISSING
    if roles.time:
        with problems.gather():
            # `TIME` is "time". `read_times` gives floats, with dates as seconds since 1970.
            frame[TIME] = pd.Series(read_times(in_distribution, roles.time), positions)
    problems.raise_any()
    return Rows(frame=frame, sheets=[sheet], roles=roles, notes=notes)


def _read_label_column(
    sheet: Sheet, is_ood: np.ndarray, roles: ColumnRoles, known: KnownNames | None
) -> pd.Series:
    """Read the classes of the rows that are not OOD, indexed by the rows' positions.

    A row with no label gets NaN. If `known.is_partial`, the sheet may lack the label column, and no
    row then has a label. `known` has a deployed model's classes, if the rows are read for one. Any
    other class is then an error, unless the classes come from the threshold `roles.cut`.
    """
    if roles.label not in sheet and known and known.is_partial:
        return ALL_MISSING
    model_classes = known.classes if known else []
    labels = read_labels(sheet[~is_ood], roles.label, roles.cut, roles.has_classes, model_classes)
    return pd.Series(labels, np.flatnonzero(~is_ood))


def _read_groups(
    sheet: Sheet, file_split: str, group_columns: GroupColumns, known: KnownNames | None
) -> dict[str, pd.Categorical]:
    """Read each row's groups, keyed by "group:<attribute>".

    The rows that a deployed model has received so far (`known.is_partial`) may lack any of the
    group columns. A file of training rows may lack them only if it lacks them all. The absent
    attributes are left out of the result.
    """
    is_training_without_groups = file_split == "train" and not any(
        column in sheet for column in group_columns.columns
    )
    skip_absent = is_training_without_groups or bool(known and known.is_partial)
    # Given the values that the model knows, `read` keeps one such as "NA" as a group's name, and
    # does not take it for a missing value.
    return group_columns.read(sheet, skip_absent, known.words if known else None)


def _find_seen_rows(sheet: Sheet, split_column: str | None) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the rows whose split is not calibration or test, and a warning if any is.

    The deployed model has *seen* the training and validation rows, which fitted or chose it, so it
    looks too good on them. OOD rows are marked too. It is an error if no other row remains.
    """
    if not split_column:
        return np.zeros(len(sheet), bool), []
    splits = read_splits(sheet, split_column, "all")["split"]
    is_seen = ~splits.isin(["calibration", "test"]).to_numpy()
    problem = "a training, validation or out-of-distribution row"
    if is_seen.all():
        sheet.refuse(split_column, is_seen, problem, "Give rows that the model has not seen.")
    if not is_seen.any():
        return is_seen, []
    return is_seen, [f"{sheet.describe(split_column, is_seen, problem)} Those rows are left out."]


def _unify_names_across_files(
    frame: pd.DataFrame, sheets: list[Sheet], roles: ColumnRoles
) -> pd.DataFrame:
    """Read the class and group names of several files again, as those of one table.

    Each file may be consistent in itself and yet differ from the others. Reading them together
    merges "true" with "True", and refuses "Red" beside "red". `Sheet.names` does both, and with
    `optional` allows missing values. The `identities` are skipped. They are yes/no columns, whose
    group names, such as "not muslim", were not typed by the user.
    """
    all_files = Sheet(
        source=short_list(sheet.source for sheet in sheets),
        table=pa.table(frame),
        lines=np.concatenate([sheet.lines for sheet in sheets]),
    )
    columns = [
        column
        for column in ["label", *attribute_columns(frame)]
        if column.removeprefix(GROUP) not in roles.groups.identities
    ]
    return frame.assign(**{column: all_files.names(column, optional=True) for column in columns})


def _check_class_and_group_counts(
    frame: pd.DataFrame, roles: ColumnRoles, known: KnownNames | None
) -> None:
    """Raise an error if there are too many classes or groups, or too few.

    Rows for a deployed model, whose names are `known`, may have a single group, since its
    certificate then names the others as lacking. If they are just those that have come in so far
    (`is_partial`), they may also have a single class or none.
    """
    is_partial = bool(known and known.is_partial)
    _check_distinct_count(frame["label"], roles.label, "classes", MAX_CLASSES, is_partial)
    # If the user named no group column, all rows form one group, which needs no check.
    group_columns = attribute_columns(frame) if roles.groups.columns else []
    for column in group_columns:
        attribute = column.removeprefix(GROUP)
        may_be_few = is_partial or (known is not None and frame[column].nunique() == 1)
        _check_distinct_count(frame[column], attribute, "groups", MAX_GROUPS, may_be_few)
    # A cell is the rows of one class in one group.
    cell_count = frame["label"].nunique() * frame[group_columns].nunique().sum()
    if cell_count > MAX_CELLS:
        raise FairsureError(
            f"Classes × groups is {cell_count:,}, above the limit of {MAX_CELLS:,}. Merge some "
            "classes or groups, or use fewer group columns."
        )


def _check_distinct_count(
    values: pd.Series, column: str, noun: str, max_distinct: int, is_partial: bool
) -> None:
    """Raise an error if a categorical column has too many or too few distinct values.

    It needs at least two. If it has more than ten, they must average two rows each, or it is
    probably an id. `is_partial` waives both rules and leaves only `max_distinct`, for rows that may
    be very few. `noun` is what the messages call the values: "classes" or "groups".
    """
    names = values.cat.categories
    filled_count = values.count()
    looks_like_id = len(names) > max(filled_count / 2, 10)
    if len(names) > max_distinct or (looks_like_id and not is_partial):
        raise FairsureError(
            f"Column {column!r} has {len(names):,} different values in {filled_count:,} rows "
            f"({short_list(names, 3)}). Is it an id or a measurement? The limit is {max_distinct} "
            f"{noun}, with several rows each."
        )
    if is_partial:
        return
    if not filled_count:
        raise FairsureError(f"Column {column!r} is empty in all {len(values):,} rows.")
    if len(names) < 2:
        raise FairsureError(
            f"Column {column!r} has the one value {names[0]!r} in all {filled_count:,} rows "
            f"that have any; two or more {noun} are needed."
        )


def _adopt_known_names(frame: pd.DataFrame, known: KnownNames) -> list[str]:
    """Give the frame, in place, a deployed model's classes and its spelling of the groups.

    The result is a warning for each attribute that is absent, or that has groups new to the model.
    A new group that differs from a known one only in case is an error. The "study" in the warning
    is the training run that made the model.
    """
    notes = []
    frame["label"] = frame["label"].cat.set_categories(known.classes)
    for attribute, known_groups in known.groups.items():
        column = GROUP + attribute
        # A name that means the same as a known one takes its spelling, as "3.0" does for "3".
        names = match_spelling(frame[column].cat.categories, known_groups)
        frame[column] = frame[column].cat.rename_categories(names)
        new_groups = sorted(set(names) - known_groups)
        if frame[column].isna().all():
            notes.append(f"The file has no {attribute!r}, so its groups cannot be tested.")
        elif new_groups:
            note = (
                f"The study has no {short_list(new_groups)} in {attribute!r}, "
                f"but {short_list(sorted(known_groups))}."
            )
            if set(map(normalise_name, new_groups)) & set(map(normalise_name, known_groups)):
                raise FairsureError(f"{note} Spell the groups as it does.")
            notes.append(note)
    return notes
