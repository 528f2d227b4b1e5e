"""This module reads the rows' demographic groups, and marks those that are too small to compare.

An *attribute* is one way to group the rows, such as by sex. A *cell* is the rows of one class in
one group. A *unit* is a set of rows that are not independent, such as one patient's. A group or
cell is *tiny* if it has too few rows (or units) in its split to be compared, and *large* otherwise.

`rows` is always a frame with a row for each example, and with these columns as they are added:

- "label" and "split": its class and its split. The split is "all" until one has been assigned.
- "group:<attribute>": its group under each attribute, which is NaN where that is unknown.
- "group": its *joint group*, the combination of all its groups. It is used in training, and to
  subsample the held-out rows so that each class has equally many of each group.
- "unit": a code for its unit, if the rows have units.
- "tiny:<attribute>" and "tiny": the *tiny marks* for the two kinds of group column. A mark is
  "group" if the row's group is tiny, "cell" if only its cell is, and "" otherwise.

A `Sheet` is the user's table, from which the groups are read. `normalise_name` gives the form in
which names are compared, without case or surrounding spaces. `setting` writes an option's name, and
any value, as the user would type them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, Problems
from fairsure.common.options import setting
from fairsure.data.bands import Bands, read_bands, refuse_measurement
from fairsure.data.missing import read_names_or_missing
from fairsure.data.names import normalise_name
from fairsure.data.sheet import Sheet
from fairsure.metrics.cells import Attribute, Cells

GROUP = "group:"  # the prefix of an attribute's column
TINY_PREFIX = "tiny:"  # the prefix of the column with an attribute's tiny marks
UNIT = "unit"  # the name of the column with the units
CROSS = " × "  # the separator in a combined name, such as "female × black"
EVERYONE = "all rows"  # the name of the only group, where there are no group columns
MIN_GROUP = 30  # By default, a group with fewer rows in a split is tiny.
MIN_CELL = 5  # A cell with fewer rows in a split is tiny.
MIN_JOINT_GROUP_SHARE = 0.01  # A combination with a smaller share of the training rows is rare.
RARE_GROUP = "rarer combinations"  # the name of the joint group that the rare combinations share
MAX_ATTRIBUTES = 50
MEMBERSHIP_BY_WORD = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
TINY_MARKS = ["", "cell", "group"]


@dataclass(frozen=True)
class GroupColumns:
    """The columns of a user's table that define the attributes.

    Attributes:
        crossed: Columns that together make one attribute, with a group for each combination.
        by: Columns that each make an attribute of their own.
        identities: Yes/no columns that each make an attribute with two groups, such as "muslim"
            and "not muslim".
        bands: For a numeric column in `crossed` or `by`, the values at which it is cut into ranges,
            such as age groups. An empty list says that each of its numbers is a group.
    """

    crossed: Sequence[str] = ()
    by: Sequence[str] = ()
    identities: Sequence[str] = ()
    bands: Bands = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Refuse a repeated attribute, too many, and bands for a column not in `crossed` or `by`.

        The user's option for `crossed` is called `group`.
        """
        normalised = [normalise_name(name) for name in self.attributes]
        for name in self.attributes:
            if normalised.count(normalise_name(name)) > 1:
                raise FairsureError(f"The attribute {name!r} is given twice.")
        if len(normalised) > MAX_ATTRIBUTES:
            raise FairsureError(
                f"Give 1 to {MAX_ATTRIBUTES} attributes, as group, by or identities."
            )
        may_have_bands = set(map(normalise_name, [*self.crossed, *self.by]))
        for name in self.bands:
            if normalise_name(name) not in may_have_bands:
                raise FairsureError(
                    f"{setting('bands')} names {name!r}: give it as {setting('group')} or "
                    f"{setting('by')} too."
                )

    @property
    def attributes(self) -> list[str]:
        """The attributes' names. With no columns there is one, "group", with all rows together."""
        if not self.columns:
            return ["group"]
        crossed = [CROSS.join(self.crossed)] if self.crossed else []
        return [*crossed, *self.by, *self.identities]

    @property
    def columns(self) -> list[str]:
        """The names of all the columns that the groups are read from."""
        return [*self.crossed, *self.by, *self.identities]

    def read(
        self, sheet: Sheet, skip_absent: bool = False, known: Sequence[str] | None = None
    ) -> dict[str, pd.Categorical]:
        """Read each row's group under each attribute, keyed by "group:<attribute>".

        `skip_absent` leaves out an attribute whose columns the sheet lacks, which is otherwise an
        error. `known` lists the group names of a trained model, if the rows are read for one. A
        value such as "NA" that is among them is a name, unless the user said that it means missing.
        """
        if not self.columns:
            everyone = pd.Categorical.from_codes(np.zeros(len(sheet), int), [EVERYONE])
            return {GROUP + "group": everyone}

        def should_read(*columns: str) -> bool:
            """Return whether to read the attribute that is made from these columns."""
            return not skip_absent or all(column in sheet for column in columns)

        crossed = self.crossed if should_read(*self.crossed) else ()
        problems = Problems()  # This gathers the errors of all the columns into one.
        groups_by_column = {}
        for column in (*crossed, *filter(should_read, self.by)):
            with problems.gather():
                groups_by_column[column] = self._read_column(sheet, column, known)
        identities = {}
        for column in filter(should_read, self.identities):
            with problems.gather():
                identities[GROUP + column] = _read_identity(sheet, column)
        problems.raise_any()

        groups = {}
        if crossed:
            uncrossed = [groups_by_column[column] for column in crossed]
            groups[GROUP + CROSS.join(crossed)] = _cross_columns(uncrossed)
        for column in filter(should_read, self.by):
            groups[GROUP + column] = groups_by_column[column]
        return groups | identities

    def _read_column(
        self, sheet: Sheet, column: str, known: Sequence[str] | None
    ) -> pd.Categorical:
        """Read one column as groups: as numeric ranges if it has bands, and otherwise as names.

        The *edges* are the values at which it is cut, and the ranges get names such as "under 35".

        A column with many distinct numbers is refused as a continuous measurement, unless the user
        has said that each is a group, or `known` gives the group names of a trained model.
        """
        edges_by_column = {normalise_name(name): edges for name, edges in self.bands.items()}
        edges = edges_by_column.get(normalise_name(column))
        if edges:
            return read_bands(sheet, column, edges)
        # This reads the values as names, with NaN for those that are empty or mean missing.
        groups = read_names_or_missing(sheet, column, known or ())
        if known is None and edges is None:
            refuse_measurement(sheet, column, groups)
        return groups


def _cross_columns(columns: Sequence[pd.Categorical]) -> pd.Categorical:
    """Join each row's names, as in "female × black". The result is unknown if any of them is."""
    names = [pd.Series(groups).astype("str") for groups in columns]
    if len(names) == 1:
        return pd.Categorical(names[0])
    return pd.Categorical(names[0].str.cat(names[1:], sep=CROSS))


def _read_identity(sheet: Sheet, column: str) -> pd.Categorical:
    """Read an *identity*, which is a yes/no column such as "muslim", as two groups.

    They are "<column>" and "not <column>", and a missing value gives NaN. A value is 0 or 1, a word
    such as "yes", or the share of raters who said yes. A share of a half or more makes the row a
    member. Any other value raises an error.
    """
    remedy = f"Use 0 or 1, true or false, or a share from 0 to 1; for names, {setting('by')}."
    shares = read_yes_or_no(sheet, column, "no membership", remedy)
    names = pd.Series(np.where(shares >= 0.5, column, f"not {column}"))
    return pd.Categorical(names.mask(np.isnan(shares)), sorted([column, f"not {column}"]))


def read_yes_or_no(sheet: Sheet, column: str, problem: str, remedy: str) -> np.ndarray:
    """Read a column as 1 for yes or true, 0 for no or false, or a share between; NaN if missing.

    Any other value raises an error, which calls it the `problem` and ends with the `remedy`.
    """
    # `with_shares_in` returns the sheet set to a decimal comma, if the column has one.
    # `parse_numbers` gives the column as floats, with a mask of the rows that hold other text.
    # `strings` gives it as text.
    numbers, is_not_number = sheet.with_shares_in([column]).parse_numbers(column)
    words = sheet.strings(column).to_pandas().str.casefold()
    shares_from_words = words.map(MEMBERSHIP_BY_WORD).to_numpy(float)
    shares = np.where(is_not_number, shares_from_words, numbers)
    is_invalid = (is_not_number & np.isnan(shares_from_words)) | (shares < 0) | (shares > 1)
    sheet.refuse(column, is_invalid, problem, remedy)
    return shares


def attribute_columns(rows: pd.DataFrame) -> list[str]:
    """List the frame's "group:<attribute>" columns."""
    return [column for column in rows if column.startswith(GROUP)]


def grouping_columns(rows: pd.DataFrame) -> list[str]:
    """List the frame's columns that hold groups, joint groups, tiny marks or units."""
    return [
        column
        for column in rows
        if column in ("group", "tiny", UNIT) or column.startswith((GROUP, TINY_PREFIX))
    ]


def lacks_training_groups(rows: pd.DataFrame) -> bool:
    """Return whether there are rows to train on, and none of them has a known group."""
    training_groups = rows.loc[rows["split"].isin(["train", "all"]), attribute_columns(rows)]
    return not training_groups.empty and not training_groups.notna().to_numpy().any()


def joint_groups(rows: pd.DataFrame, min_group: int) -> pd.Categorical:
    """Return each row's joint group. With a single attribute, that is simply its group.

    With several, an unknown group is one more value, "?", and only a row with no known group has no
    joint group. Combinations that are rare among the training rows share one joint group. They are
    those with under `min_group` rows, or under `MIN_JOINT_GROUP_SHARE` of them. If no training row
    has a group, the validation rows are counted instead.
    """
    counted_splits = ["validation"] if lacks_training_groups(rows) else ["train", "all"]
    is_counted = rows["split"].isin(counted_splits)
    # An attribute that is unknown in all the counted rows is skipped. It would make the combination
    # of every other row that has it look rare.
    columns = [column for column in attribute_columns(rows) if rows[column][is_counted].count()]
    if not columns:
        columns = attribute_columns(rows)
    if len(columns) == 1:
        return pd.Categorical(rows[columns[0]])
    names = [rows[column].astype("str").fillna("?") for column in columns]
    has_known_group = rows[columns].notna().any(axis=1)
    joint = names[0].str.cat(names[1:], sep=CROSS).where(has_known_group)
    sizes = (joint[is_counted] if is_counted.any() else joint).value_counts()
    common = sizes.index[sizes >= max(min_group, MIN_JOINT_GROUP_SHARE * sizes.sum())]
    return pd.Categorical(joint.where(joint.isin(common) | joint.isna(), RARE_GROUP))


def mark_tiny(rows: pd.DataFrame, min_group: int) -> pd.DataFrame:
    """Return the frame with tiny marks for the joint group and for each attribute.

    A group is tiny in a split where it has under `min_group` rows. If that is 0, no marks are
    added.
    """
    columns = ["group", *attribute_columns(rows)] if min_group else []
    marks = {_marks_column(column): _find_tiny(rows, column, min_group) for column in columns}
    return rows.assign(**marks)


def _find_tiny(rows: pd.DataFrame, column: str, min_group: int) -> pd.Categorical:
    """Return each row's tiny mark for one group column. A row of unknown group gets ""."""
    # Each group and each cell of each split gets a number of its own, its key. pandas codes a
    # missing value as −1, so 1 is added to keep the keys from being negative.
    split_codes = pd.factorize(rows["split"])[0] + 1
    label_codes = pd.factorize(rows["label"])[0] + 1
    group_codes, group_names = pd.factorize(rows[column])
    group_keys = split_codes * len(group_names) + group_codes + 1
    cell_keys = group_keys * (label_codes.max() + 1) + label_codes
    has_group = group_codes >= 0
    in_tiny_group = _count_with_same_key(rows, group_keys, has_group) < min_group
    in_tiny_cell = _count_with_same_key(rows, cell_keys, has_group) < min(min_group, MIN_CELL)
    if column == "group":
        # The rare combinations are trained on as one group. The held-out rows are later subsampled
        # by cutting each cell to the size of its class's smallest large cell. The cells of the rare
        # combinations are marked as tiny, so that they do not set that size.
        in_tiny_cell |= (rows[column] == RARE_GROUP).to_numpy()
    mark_codes = np.select(
        [has_group & in_tiny_group, has_group & in_tiny_cell],
        [TINY_MARKS.index("group"), TINY_MARKS.index("cell")],
        default=TINY_MARKS.index(""),
    )
    return pd.Categorical.from_codes(mark_codes, TINY_MARKS)


def _count_with_same_key(
    rows: pd.DataFrame, keys: np.ndarray, is_counted: np.ndarray
) -> np.ndarray:
    """Return, for each row, how many rows share its integer key. A unit counts once for each key.

    A key is the number of the row's group or cell. Only the rows that the mask `is_counted` selects
    are counted.
    """
    if UNIT in rows:
        repeats_unit = rows[[UNIT]].assign(key=keys).duplicated().to_numpy()
        is_counted = is_counted & ~repeats_unit
    return np.bincount(keys, is_counted)[keys]


def _marks_column(group_column: str) -> str:
    """Name the column of tiny marks: "tiny:sex" for "group:sex", and "tiny" for "group"."""
    return "tiny" + group_column.removeprefix("group")


def attribute_of(rows: pd.DataFrame, column: str = "group") -> Attribute:
    """Describe one group column, by default the joint group, in arrays for the fairness metrics.

    The rows must be of one split. The result is an `Attribute`. Its `Cells` record has each row's
    class and group as integer codes, and it says which groups and cells are large. Rows of unknown
    group make up one more group, the last, which is never large. If the frame has no tiny marks,
    all the other groups and cells are.
    """
    labels = rows["label"].cat
    groups = rows[column].cat
    unknown_code = len(groups.categories)
    group_codes = groups.codes.to_numpy(np.int64)
    cells = Cells(
        labels=labels.codes.to_numpy(np.int64),
        groups=np.where(group_codes < 0, unknown_code, group_codes),
        n_classes=len(labels.categories),
        n_groups=unknown_code + 1,
    )
    # `cells.sizes` counts rows as classes × groups, and `cells[mask]` keeps some of the rows.
    marks = rows.get(_marks_column(column))
    if marks is None:
        is_large_group = np.ones(cells.n_groups, bool)
        is_large_cell = np.ones(cells.sizes.shape, bool)
    else:
        is_large_group = cells[(marks != "group").to_numpy()].sizes.sum(axis=0) > 0
        is_large_cell = cells[(marks == "").to_numpy()].sizes > 0
    is_large_group[unknown_code] = False
    is_large_cell[:, unknown_code] = False
    return Attribute(
        name=column.removeprefix(GROUP),
        groups=list(groups.categories),
        cells=cells,
        is_large_group=is_large_group,
        is_large_cell=is_large_cell,
        units=rows[UNIT].to_numpy() if UNIT in rows else None,
    )


def attributes_of(rows: pd.DataFrame) -> list[Attribute]:
    """Describe each attribute of one split's rows, as `attribute_of` does.

    If the frame has no "group:<attribute>" column, the joint group is the only one.
    """
    columns = attribute_columns(rows)
    if not columns:
        return [attribute_of(rows)]
    return [attribute_of(rows, column) for column in columns]


def group_display_names(
    attributes: Sequence[str], groups: Sequence[str], several: bool
) -> Iterator[str]:
    """Yield the name under which to show each group, given the attribute of each.

    `several` says that the data has more than one attribute. A group is then shown with its
    attribute, as in "sex: female", unless its name gives that already, as "not muslim" does.
    """
    for attribute, group in zip(attributes, groups, strict=True):
        names_its_attribute = group in (attribute, f"not {attribute}")
        yield f"{attribute}: {group}" if several and not names_its_attribute else group
