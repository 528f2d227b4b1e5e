"""Checked labels, groups, splits, units and times.

Studies, audits, `SelectiveClassifier`, `monitor` and `certify` all get their rows from here, so a
check or a limit that is added here holds for each of them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError, short_list
from fairsure.data import units
from fairsure.data.copies import COPIES, copies_note
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.groups import CROSS, GROUP, UNIT, GroupColumns, attribute_columns
from fairsure.data.labels import read_labels, unlabelled_note
from fairsure.data.names import match_spelling, normalise_name
from fairsure.data.sheet import Sheet
from fairsure.data.splits import OOD, TIME, read_splits, read_times

MAX_CLASSES = MAX_GROUPS = 500
MAX_CELLS = 20_000
NO_NAMES = pd.Series([], dtype="str").astype("category")  # stands for a column that a file lacks


@dataclass(frozen=True)
class ColumnRoles:
    """Which columns say what about a row."""

    label: str = "label"
    groups: GroupColumns = GroupColumns()
    cut: float | None = None
    split: str = "split"  # a file need not have it
    unit: str | None = None  # None looks for copies of a row; "none" or "" takes each row alone
    time: str | None = None
    has_classes: bool = False  # whether labels that look like a measurement are classes

    @property
    def columns(self) -> list[str]:
        return [self.label, *self.groups.columns, self.split, self.unit or "", self.time or ""]


@dataclass(frozen=True)
class KnownNames:
    """The names that a deployed policy knows. Rows read for it may have no label."""

    classes: list[str]
    groups: dict[str, set[str]]  # by attribute
    is_partial: bool  # whether the rows may also lack columns, classes or groups

    @property
    def words(self) -> list[str]:
        """The values of the group columns, of which a group may cross several."""
        groups = (group for names in self.groups.values() for group in names)
        return sorted({word for group in groups for word in group.split(CROSS)})


@dataclass(frozen=True)
class Rows:
    """The frame has id, split, ood_set, label and the groups, and any time and unit.

    `id` is a row's place in its source. The split is "all" where none was given.
    """

    frame: pd.DataFrame
    sheets: list[Sheet]  # the same rows as they were given, file by file
    roles: ColumnRoles
    notes: list[str] = field(default_factory=list)
    counted_by: str | None = None  # what the units are, if there are any

    @classmethod
    def read(
        cls, sheets: Mapping[str, Sheet], roles: ColumnRoles, known: KnownNames | None = None
    ) -> Self:
        """Read one sheet under the key "all", or one for each split."""
        parts = [read_sheet(sheet, split, roles, known) for split, sheet in sheets.items()]
        starts = np.cumsum([0, *map(len, sheets.values())])
        frames = [
            part.frame.assign(id=part.frame["id"] + starts[n]) for n, part in enumerate(parts)
        ]
        frame, kept = pd.concat(frames, ignore_index=True), [part.sheets[0] for part in parts]
        named = ["label", *attribute_columns(frame)]
        if len(parts) > 1:  # each file may be consistent in itself and differ from the others
            lines = np.concatenate([sheet.lines for sheet in kept])
            together = Sheet(short_list(sheet.source for sheet in kept), pa.table(frame), lines)
            typed = [n for n in named if n.removeprefix(GROUP) not in roles.groups.identities]
            frame = frame.assign(**{name: together.names(name, optional=True) for name in typed})
        frame = frame.astype(dict.fromkeys(named, "category"))
        _check_sizes(frame, roles, is_partial=bool(known and known.is_partial))
        notes = [note for part in parts for note in part.notes]
        if known:
            notes += _match_known_names(frame, known)
        return cls(frame, kept, roles, notes)

    @classmethod
    def of_arrays(
        cls, y: Any, groups: Any, unit_names: Any, times: Any, missing: Sequence[str] | None
    ) -> Self:
        """Read what `SelectiveClassifier.fit` is given. Categorical groups are no measurement."""
        table = pd.DataFrame(None if groups is None else as_pandas(groups))
        table = table.rename(columns={0: "group"}) if table.shape[1] == 1 else table
        table = table.rename(columns=lambda name: str(name).strip()).reset_index(drop=True)
        codes: dict[str, list[float]] = {name: [] for name in table.select_dtypes("category")}
        roles = ColumnRoles(groups=GroupColumns(by=list(table), bands=codes), split="")

        def added(name: str, values: Any) -> str:
            """Add a column to the table, under a name that no other has."""
            if np.shape(values) not in ((len(y),), (len(y), 1)):
                raise FairsureError(
                    f"units and times take one value for each of the {len(y):,} rows."
                )
            while normalise_name(name) in (units.NO_UNIT, *map(normalise_name, table.columns)):
                name += "_"
            table[name] = pd.DataFrame(values).iloc[:, 0].reset_index(drop=True)
            return name

        roles = replace(roles, label=added("y", y))
        if isinstance(unit_names, str) and unit_names == units.NO_UNIT:
            roles = replace(roles, unit=units.NO_UNIT)
        elif unit_names is not None:
            name = str(getattr(unit_names, "name", None) or "unit")
            roles = replace(roles, unit=added(name, unit_names))
        if times is not None:
            roles = replace(roles, time=added("times", times))
        return cls.read({"all": Sheet.of(table, "The rows", missing)}, roles)

    def take(self, places: np.ndarray) -> Self:
        """The rows at these ascending places, of a single file."""
        frame = self.frame.iloc[places].reset_index(drop=True)
        return replace(self, frame=frame, sheets=[self.sheets[0].take(places)], notes=[])

    def by_file(self, marks: np.ndarray) -> Iterator[tuple[Sheet, np.ndarray]]:
        """Each file's sheet, with its part of an array that has a value for every row."""
        ends = np.cumsum([len(sheet) for sheet in self.sheets])
        return zip(self.sheets, np.split(marks, ends[:-1]), strict=True)

    def describe(self, column: str, bad: np.ndarray, problem: str) -> list[str]:
        """A warning for each file that has some of the `bad` rows."""
        return [s.describe(column, own, problem) for s, own in self.by_file(bad) if own.any()]

    def refuse_unnamed_unit(self, taken: Sequence[str] = (), remedy: str = units.REMEDY) -> None:
        """Rows that are to certify a goal must say whether those with one id belong together."""
        for sheet in self.sheets if self.roles.unit is None else []:
            units.refuse_unnamed_unit(sheet, [*self.roles.columns, *taken], remedy)

    def with_units(
        self, find_copies: Callable[[np.ndarray], np.ndarray | None], fewest: int = units.FEWEST
    ) -> Self:
        """Add the unit that is named, or else what `find_copies` finds among the marked rows.

        Out-of-distribution rows have the unit −1.
        """
        name, inside, notes = self.roles.unit, (self.frame["split"] != "ood").to_numpy(), self.notes
        codes: np.ndarray | None = None
        if name is None and (codes := find_copies(inside)) is not None:
            name, notes = COPIES, [*notes, copies_note(codes)]
        elif name and name != units.NO_UNIT:
            names = pd.concat([units.unit_names(sheet, name) for sheet in self.sheets])
            codes = units.unit_codes(names[inside], name, fewest)
            units.refuse_units_across_splits(codes, self.frame["split"][inside], name)
        if codes is None:
            return self
        column = np.full(len(inside), -1)
        column[inside] = codes
        frame = self.frame.assign(**{UNIT: column})
        return replace(self, frame=frame, notes=notes, counted_by=name)


def read_sheet(
    sheet: Sheet, file_holds: str, roles: ColumnRoles, known: KnownNames | None = None
) -> Rows:
    """Parse one file, with no check of its size. A file of training rows may have no groups."""
    has_splits, is_partial = bool(roles.split) and roles.split in sheet, known and known.is_partial
    is_ood = np.zeros(len(sheet), bool)
    if has_splits:
        is_ood = sheet.strings(roles.split).to_pandas().str.match(OOD).to_numpy()
    if is_ood.all():
        raise FairsureError(f"{sheet.source} has only out-of-distribution rows.")
    labels = NO_NAMES
    if roles.label in sheet or not is_partial:
        classes = known.classes if known else []
        values = read_labels(sheet[~is_ood], roles.label, roles.cut, roles.has_classes, classes)
        labels = pd.Series(values, np.flatnonzero(~is_ood))
    frame = pd.DataFrame({"id": np.arange(len(sheet)), "split": file_holds, "ood_set": None})
    frame["label"] = labels
    if known:
        left_out, notes = _used_rows(sheet, roles.split if has_splits else None)
    else:
        left_out = frame["label"].isna().to_numpy() & ~is_ood
        notes = unlabelled_note(sheet[~is_ood], roles.label, left_out[~is_ood])
    sheet = sheet[~left_out]
    is_ood = is_ood[~left_out]
    frame = frame[~left_out].reset_index(drop=True)
    if has_splits and not known:
        frame[["split", "ood_set"]] = read_splits(sheet, roles.split, file_holds)
    lacks_groups = file_holds == "train" and not any(c in sheet for c in roles.groups.columns)
    inside, index = sheet[~is_ood], np.flatnonzero(~is_ood)
    may_lack = bool(lacks_groups or is_partial)
    groups = roles.groups.read(inside, may_lack, known.words if known else None)
    for column in (GROUP + attribute for attribute in roles.groups.attributes):
        frame[column] = pd.Series(groups[column], index) if column in groups else NO_NAMES
    if roles.time:
        frame[TIME] = pd.Series(read_times(inside, roles.time), index)
    return Rows(frame, [sheet], roles, notes)


def _used_rows(sheet: Sheet, split: str | None) -> tuple[np.ndarray, list[str]]:
    """Mark the rows that trained or chose a deployed model, which looks too good on those."""
    if not split:
        return np.zeros(len(sheet), bool), []
    is_used = ~read_splits(sheet, split, "all")["split"].isin(["calibration", "test"]).to_numpy()
    problem = "a training, validation or out-of-distribution row"
    if is_used.all():
        sheet.refuse(split, is_used, problem, "Give rows that the model has not seen.")
    notes = [f"{sheet.describe(split, is_used, problem)} Those rows are left out."]
    return is_used, notes if is_used.any() else []


def _check_sizes(frame: pd.DataFrame, roles: ColumnRoles, is_partial: bool) -> None:
    """Refuse too many classes or groups, and unless the rows are partial, too few."""
    attributes = attribute_columns(frame) if roles.groups.columns else []
    limits = [(name, name.removeprefix(GROUP), "groups", MAX_GROUPS) for name in attributes]
    for name, column, kind, most in [("label", roles.label, "classes", MAX_CLASSES), *limits]:
        names, size = frame[name].cat.categories, frame[name].count()
        if len(names) > most or (len(names) > max(size / 2, 10) and not is_partial):
            raise FairsureError(
                f"Column {column!r} has {len(names):,} different values in {size:,} rows "
                f"({short_list(names, 3)}). Is it an id or a measurement? The limit is {most} "
                f"{kind}, with several rows each."
            )
        if not size and not is_partial:
            raise FairsureError(f"Column {column!r} is empty in all {len(frame):,} rows.")
        if len(names) < 2 and not is_partial:
            raise FairsureError(
                f"Column {column!r} has the one value {names[0]!r} in all {size:,} rows "
                f"that have any; two or more {kind} are needed."
            )
    if (cells := frame["label"].nunique() * frame[attributes].nunique().sum()) > MAX_CELLS:
        raise FairsureError(f"Classes × groups is {cells:,}, above the limit of {MAX_CELLS:,}.")


def _match_known_names(frame: pd.DataFrame, known: KnownNames) -> Iterator[str]:
    """Give the frame the policy's classes and its spelling of the groups, and say what differs."""
    frame["label"] = frame["label"].cat.set_categories(known.classes)
    for attribute, usual in known.groups.items():
        groups = frame[GROUP + attribute].cat
        names = match_spelling(groups.categories, usual)
        frame[GROUP + attribute] = groups.rename_categories(names)
        if frame[GROUP + attribute].isna().all():
            yield f"The file has no {attribute!r}, so its groups cannot be tested."
        elif new := sorted(set(names) - usual):
            new_names, usual_names = short_list(new), short_list(sorted(usual))
            text = f"The study has no {new_names} in {attribute!r}, but {usual_names}."
            if set(map(normalise_name, new)) & set(map(normalise_name, usual)):
                raise FairsureError(f"{text} Spell the groups as it does.")
            yield text
