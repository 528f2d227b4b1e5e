"""Rows that are not independent: those of one person or template, or `copies.py`'s.

A frame of rows has the column `unit` only where some unit has several rows.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.names import canonical_value, normalise_name
from fairsure.data.sheet import MAY_BE_MISSING, Sheet

NO_UNIT = "none"  # what a user gives to say that the rows are independent
FEWEST = 10  # units, by which rows can be split
REMEDY = "--unit {} or --unit none"
PERSON = re.compile(
    r"(?i)(^|[\W_])(patient|person|user|customer|client|subject|author|member|student|employee|"
    r"applicant|account|speaker|participant|respondent|household|worker)[\W_]?"
    r"(id|uid|uuid|key|no|nr|nbr|num|number|name|code)?$"
)
ANY_ID = re.compile(r"(?i:(^|[\W_])(id|uid|uuid))$|[a-z](Id|ID)$")
LEAST_PEOPLE, LEAST_IDS_A_ROW, STRAY_IDS = 20, 0.05, 0.01


def names_a_column(unit: str | None) -> bool:
    """Whether this setting names a column."""
    return bool(unit) and unit != NO_UNIT


def unit_names(sheet: Sheet, column: str) -> pd.Series:
    """Empty where the unit is unknown."""
    typed = sheet.categories(column)
    names = [
        None if MAY_BE_MISSING.fullmatch(n) else canonical_value(n) or None
        for n in typed.categories
    ]
    return pd.Series(np.array(names, object)[typed.codes], dtype="str")


def unit_codes(names: pd.Series, column: str, fewest: int) -> np.ndarray:
    """A row of no known unit is a unit of its own."""
    codes, known = pd.factorize(names)
    if len(known) < fewest:
        raise FairsureError(
            f"The unit {column!r} has {len(known)} different values, which is too few to split the "
            "rows by. A unit is one person, author or template; for groups to compare, use --by."
        )
    return np.where(codes < 0, len(known) + np.arange(len(codes)), codes)


def refuse_units_across_splits(units: np.ndarray, splits: pd.Series, column: str) -> None:
    if count := int((splits.groupby(units).nunique() > 1).sum()):
        raise FairsureError(
            f"{count:,} values of the unit {column!r} are in more than one of the given splits. "
            "Keep each in one split, or give no splits, so that fairsure draws them by unit."
        )


def refuse_unnamed_unit(sheet: Sheet, taken: Iterable[str], remedy: str = REMEDY) -> None:
    """A goal is ambiguous where a column that is not `taken` looks like the id of a person."""
    known = set(map(normalise_name, taken))
    for name in sheet.columns:
        if normalise_name(name) in known or not (PERSON.search(name) or ANY_ID.search(name)):
            continue
        is_nested = pa.types.is_nested(sheet.column(name).type)
        if is_nested or np.nansum(sheet.parse_numbers(name)[0] % 1):
            continue  # a measurement, such as rooms_per_household
        values = sheet.strings(name).to_pandas()
        values = values[values != ""]
        distinct = values.nunique()
        least = max(LEAST_PEOPLE, 0 if PERSON.search(name) else LEAST_IDS_A_ROW * len(values))
        if least <= distinct < (1 - STRAY_IDS) * len(values):
            raise FairsureError(
                f"{sheet.source}: the column {name!r} has {distinct:,} values in {len(values):,} "
                "rows, like the id of a person with several rows. Such rows are not independent, "
                "and a guarantee that counted each would be void. Say whether they belong "
                f"together: give {remedy.format(name)}."
            )
