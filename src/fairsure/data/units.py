"""Rows that are not independent: those of one person or template, and copies of one row.

A frame of rows has the column `unit` only where some unit has several rows.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.groups import UNIT, attribute_columns
from fairsure.data.names import fold, meaning
from fairsure.data.sheet import MAY_BE_MISSING, Sheet

NO_UNIT = "none"  # what a user gives to say that the rows are independent
COPIES = "copies of a row"
FEWEST_UNITS = 10
PERSON = re.compile(
    r"(?i)(^|[\W_])(patient|person|user|customer|client|subject|author|member|student|employee|"
    r"applicant|account|speaker|participant|respondent|household|worker)[\W_]?"
    r"(id|uid|uuid|key|no|nr|nbr|num|number|name|code)?$"
)
ANY_ID = re.compile(r"(?i:(^|[\W_])(id|uid|uuid))$|[a-z](Id|ID)$")
LEAST_PEOPLE, LEAST_IDS_A_ROW, STRAY_IDS = 20, 0.05, 0.01
# A row has copies if chance would give it a twin less often than this.
TWINS_BY_CHANCE = 0.01
WORD = re.compile(r"[^\W\u0e00-\u0e7f\u3040-\u9fff]+|\w")  # or a sign, in scripts with no spaces
MOST_TEXTS = 20_000  # from which to learn how common words are
MOST_MIXED, STRAY_COPIES, MOST_COLUMNS = 0.05, 0.001, 64


def is_named(unit: str | None) -> bool:
    """Whether this setting names a column."""
    return bool(unit) and unit != NO_UNIT


def unit_names(sheet: Sheet, column: str) -> pd.Series:
    """Empty where the unit is unknown."""
    typed = sheet.categories(column)
    names = [None if MAY_BE_MISSING.fullmatch(n) else meaning(n) or None for n in typed.categories]
    return pd.Series(np.array(names, object)[typed.codes], dtype="str")


def unit_codes(names: pd.Series, column: str, fewest: int = FEWEST_UNITS) -> np.ndarray:
    """A row of no known unit is a unit of its own."""
    codes, known = pd.factorize(names)
    if len(known) < fewest:
        raise FairsureError(
            f"The unit {column!r} has {len(known)} different values, which is too few to split the "
            "rows by. A unit is one person, author or template; for groups to compare, use --by."
        )
    return np.where(codes < 0, len(known) + np.arange(len(codes)), codes)


def refuse_units_across_splits(rows: pd.DataFrame, column: str) -> None:
    splits = rows.groupby(UNIT)["split"].nunique()
    if count := int((splits > 1).sum()):
        raise FairsureError(
            f"{count:,} values of the unit {column!r} are in more than one of the given splits. "
            "Keep each in one split, or give no splits, so that fairsure draws them by unit."
        )


def refuse_unnamed_unit(
    sheet: Sheet, taken: Iterable[str], remedy: str = "--unit {} or --unit none"
) -> None:
    """A goal is ambiguous where a column that is not `taken` looks like the id of a person."""
    known = set(map(fold, taken))
    for name in sheet.columns:
        if fold(name) in known or not (PERSON.search(name) or ANY_ID.search(name)):
            continue
        if pa.types.is_nested(sheet.column(name).type):
            continue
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


def columns_for_copies(sheet: Sheet, names: Iterable[str]) -> list[np.ndarray]:
    """Those of these columns that the sheet has, as numbers where they hold nothing else."""
    found: list[np.ndarray] = []
    for name in (name for name in dict.fromkeys(names) if name in sheet):
        if pa.types.is_nested(sheet.column(name).type):
            found += list(sheet.vectors(name).T)
            continue
        numbers, not_numbers = sheet.parse_numbers(name)
        found.append(sheet.strings(name).to_numpy() if not_numbers.any() else numbers)
    return found


def copies(inputs: Sequence[np.ndarray], rows: pd.DataFrame) -> np.ndarray | None:
    """A unit for each row, shared by rows whose `inputs` are equal beyond chance. None if few are.

    `inputs` has an array for each column, and `rows` the labels and groups.
    """
    table = pd.DataFrame(dict(enumerate(inputs)))
    if table.empty:
        return None
    patterns = pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]
    sizes = np.bincount(patterns)
    if len(table) - len(sizes) <= STRAY_COPIES * len(table):
        return None
    distinct, is_copied = table[~pd.Series(patterns).duplicated().to_numpy()], sizes > 1
    chances = [_chance_of_value(distinct[c], is_copied) for c in distinct.columns[:MOST_COLUMNS]]
    is_copied[is_copied] = len(table) * np.prod(chances, axis=0) < TWINS_BY_CHANCE
    if np.sum(sizes[is_copied] - 1) <= STRAY_COPIES * len(table):
        return None
    # Copies agree on the label and groups. Rows in one leaf of a tree, or one town, do not.
    cells = pd.util.hash_pandas_object(rows[["label", *attribute_columns(rows)]], index=False)
    is_mixed = cells.groupby(patterns).nunique().to_numpy() > 1
    is_text = len(inputs) == 1 and not pd.api.types.is_numeric_dtype(table[0])
    if not is_text and is_mixed[is_copied].mean() > MOST_MIXED:
        return None
    return np.where(is_copied[patterns], patterns, len(sizes) + np.arange(len(table)))


def _chance_of_value(column: pd.Series, asked: np.ndarray) -> np.ndarray:
    """For the distinct rows that are `asked`, the chance that another has their value here."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    counts = np.bincount(codes)[codes[asked]]
    chances = counts / len(column)
    if not pd.api.types.is_numeric_dtype(column):
        chances[counts == 1] = _chance_of_words(column[asked][counts == 1], column)
    elif len(ordered := np.sort(np.asarray(values.dropna(), float))) > 1:
        # The finer a number is written, the less likely it is to come up twice.
        chances[counts == 1] = min(np.diff(ordered).min() / ordered.std(), 1 / len(column))
    return chances


def _chance_of_words(texts: pd.Series, among: pd.Series) -> list[float]:
    """That a text has all of each one's words, if they came one by one."""
    sample = among.iloc[:: 1 + len(among) // MOST_TEXTS] if len(texts) else []
    holders = Counter(word for text in sample for word in set(WORD.findall(str(text))))
    return [
        math.prod((holders[word] or 1) / len(sample) for word in set(WORD.findall(str(text))))
        for text in texts
    ]


def copies_note(units: np.ndarray) -> str:
    extra = len(units) - len(np.unique(units))
    return (
        f"{extra:,} of {len(units):,} rows are copies of another. A row and its copies are one "
        "unit: they stay in one split, and count once in a guarantee. --unit none counts each."
    )
