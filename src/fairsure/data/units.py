"""This module reads and checks the column that says which unit each row belongs to.

A *unit* is a set of rows that are not independent, such as one patient's visits or the texts made
from one template. A unit stays in one split. It also counts only once in a *guarantee*, which is a
confidence bound on an error rate that assumes independent samples. A `Sheet` is a user's table, and
its `source` names the file in messages. `sheet.strings` gives a column as text, and
`sheet.categories` as a categorical. `sheet.parse_numbers` gives a column as floats, with a mask of
the rows that hold other text. `sheet.column` gives one unparsed, as an Arrow array, and
`sheet.columns` lists their names.

`normalise_name` gives the form in which names are compared, without case or surrounding spaces.
`setting` writes an option's name, and any value, as the user would type them.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.common.options import setting
from fairsure.data.missing import MAY_BE_MISSING
from fairsure.data.names import canonical_value, normalise_name
from fairsure.data.sheet import Sheet

NO_UNIT = "none"  # The user gives this in place of a column, to say that the rows are independent.
FEWEST = 10  # This is the least number of units by which rows can be split.
# Matches a column name that ends in a word for a person, perhaps followed by a word for an id, such
# as "customer", "patient_id" or "Account No". It does not match "patient_age".
PERSON_COLUMN = re.compile(
    r"(?i)(^|[\W_])(patient|person|user|customer|client|subject|author|member|student|employee|"
    r"applicant|account|speaker|participant|respondent|household|worker)[\W_]?"
    r"(id|uid|uuid|key|no|nr|nbr|num|number|name|code)?$"
)
# Matches a column name whose last word is "id", "uid" or "uuid", such as "id", "region_id" or
# "templateId". It does not match "paid".
ID_COLUMN = re.compile(r"(?i:(^|[\W_])(id|uid|uuid))$|[a-z](Id|ID)$")
MIN_DISTINCT_IDS = 20  # A column with fewer values is taken for a category.
MIN_DISTINCT_IDS_PER_ROW = 0.05  # So is one with fewer per row, unless named for a person.
MAX_IGNORED_REPEAT_SHARE = 0.01  # So small a share of the rows may repeat an id without concern.


def names_a_column(unit: str | None) -> bool:
    """Return whether the user's `unit` setting is a column's name, and not unset, "" or "none"."""
    return bool(unit) and unit != NO_UNIT


def read_unit_names(sheet: Sheet, column: str) -> pd.Series:
    """Read the name of each row's unit, which is NaN where it is empty or a word such as "NA".

    `MAY_BE_MISSING` matches such words. `canonical_value` gives one name to spellings that mean the
    same, such as "3" and "3.0".
    """
    values = sheet.categories(column)
    names = [
        canonical_value(value) if value and not MAY_BE_MISSING.fullmatch(value) else None
        for value in values.categories
    ]
    return pd.Series(np.array(names, object)[values.codes], dtype="str")


def encode_units(names: pd.Series, column: str, min_units: int) -> np.ndarray:
    """Give each row an integer code for its unit. A row with no unit name is a unit of its own.

    Fewer than `min_units` distinct names raise an error, which mentions the `column` they are from.
    It suggests the option `by`, which names columns of demographic groups.
    """
    codes, distinct_names = pd.factorize(names)
    if len(distinct_names) < min_units:
        raise FairsureError(
            f"The unit {column!r} has {len(distinct_names)} different values, which is too few to "
            "split the rows by. A unit is one person, author or template; for groups to compare, "
            f"use {setting('by')}."
        )
    unused_codes = len(distinct_names) + np.arange(len(codes))
    return np.where(codes < 0, unused_codes, codes)


def refuse_units_across_splits(units: np.ndarray, splits: pd.Series, column: str) -> None:
    """Raise an error if the user put one unit's rows in more than one split.

    `units` and `splits` have each row's unit code and split. `column` is the unit column's name.
    """
    divided_count = int((splits.groupby(units).nunique() > 1).sum())
    if divided_count:
        raise FairsureError(
            f"{divided_count:,} values of the unit {column!r} are in more than one of the given "
            "splits. Keep each in one split, or give no splits, so that fairsure draws them by "
            "unit."
        )


def refuse_unnamed_unit(sheet: Sheet, exempt: Iterable[str], remedy: str | None = None) -> None:
    """Raise an error if a column looks like a repeated id, since rows that share one may be a unit.

    Call this where a guarantee is wanted and the user has left the option `unit`, which names the
    unit column, unset. The `exempt` columns have another role, such as the label. `remedy` replaces
    the usual advice on what to give, and is a format string that takes the column's name.
    """
    exempt_names = set(map(normalise_name, exempt))
    for column in sheet.columns:
        if normalise_name(column) in exempt_names or not _may_hold_ids(sheet, column):
            continue
        ids = sheet.strings(column).to_pandas()
        ids = ids[ids != ""]
        distinct_count = ids.nunique()
        if not _are_repeated_ids(column, distinct_count, len(ids)):
            continue
        if remedy is None:
            choices = f"{setting('unit', column)} or {setting('unit', NO_UNIT)}"
        else:
            choices = remedy.format(column)
        raise FairsureError(
            f"{sheet.source}: the column {column!r} has {distinct_count:,} values in {len(ids):,} "
            "rows, like the id of a person with several rows. Such rows are not independent, "
            "and a guarantee that counted each would be void. Say whether they belong "
            f"together: give {choices}."
        )


def _may_hold_ids(sheet: Sheet, column: str) -> bool:
    """Return whether a column is named like an id, and holds neither lists, records nor fractions.

    Fractions show a measurement whose name only looks like an id's, such as rooms_per_household.
    """
    if not (PERSON_COLUMN.search(column) or ID_COLUMN.search(column)):
        return False
    if pa.types.is_nested(sheet.column(column).type):
        return False
    numbers, _ = sheet.parse_numbers(column)
    return not np.nansum(numbers % 1)


def _are_repeated_ids(column: str, distinct_count: int, row_count: int) -> bool:
    """Return whether a column has too many values to be a category, and yet repeats them often.

    `column` is its name. It has `distinct_count` different values in `row_count` non-empty rows.
    """
    min_distinct: float = MIN_DISTINCT_IDS
    if not PERSON_COLUMN.search(column):
        min_distinct = max(MIN_DISTINCT_IDS, MIN_DISTINCT_IDS_PER_ROW * row_count)
    return min_distinct <= distinct_count < (1 - MAX_IGNORED_REPEAT_SHARE) * row_count
