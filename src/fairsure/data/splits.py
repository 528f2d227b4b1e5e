"""The splits: their names, the times that order them, and the two evaluation splits."""

import numpy as np
import pandas as pd

from fairsure.data.groups import attribute_of, mark_tiny
from fairsure.data.sheet import Sheet

REWEIGHTING = "reweighting"  # validation rows set aside, on which a method refits its last layer
SPLITS = ("train", "validation", REWEIGHTING, "calibration", "test")
FITTING = ("train", REWEIGHTING)  # these rows fit weights, and choose, certify and measure nothing
SPLIT_NAMES = (
    {split: split for split in SPLITS if split != REWEIGHTING}
    | dict.fromkeys(("dev", "val", "valid", "development"), "validation")
    | {"training": "train", "testing": "test", "calib": "calibration"}
)
EVAL_SPLITS = ("imbalanced", "balanced")
OOD = "(?i)ood(_|$)"  # starts the split of an out-of-distribution row
TIME = "time"  # in a frame of rows, until they are split


def read_splits(sheet: Sheet, name: str, file_holds: str) -> pd.DataFrame:
    """Read each row's split, and for the split "ood" its `ood_set`.

    `file_holds` is the split that the whole file was given as, or "all".
    """
    given = sheet.texts(name).to_pandas()
    is_ood = given.str.match(OOD)
    splits = given.str.casefold().map(SPLIT_NAMES).mask(is_ood, "ood")
    remedy = "Use train, validation (or dev), calibration or test; in an audit also ood_<name>."
    sheet.refuse(name, splits.isna().to_numpy(), "an unknown split", remedy)
    if file_holds != "all":
        at_odds = (splits == "test") if file_holds == "train" else (splits != file_holds)
        remedy = "Remove those rows, or give just the one file."
        problem = f"a split at odds with the {file_holds} file"
        sheet.refuse(name, at_odds.to_numpy(), problem, remedy)
    sets = given.str[4:].where(given.str.len() > 4, given)
    return pd.DataFrame({"split": splits, "ood_set": sets.where(is_ood)})


def class_and_group_names(rows: pd.DataFrame) -> dict[str, list[str]]:
    """The class and group names, in the order of their codes."""
    return {
        "classes": list(rows["label"].cat.categories),
        "groups": list(rows["group"].cat.categories),
    }


def with_eval_splits(rows: pd.DataFrame, minimum: int, seed: int | None) -> pd.DataFrame:
    """With the tiny groups marked, and a column for each evaluation split."""
    rows = mark_tiny(rows, minimum)
    return rows.assign(imbalanced=rows.get("imbalanced", True), balanced=_balanced(rows, seed))


def _balanced(rows: pd.DataFrame, seed: int | None) -> np.ndarray:
    """Mark, in each class of the validation and test sets, equally many rows of each group.

    With no seed they are the first rows; a user's file may be sorted, so there they are drawn.
    A tiny group or cell gives up to as many rows as the others, and the unknown one none.
    """
    keep = np.zeros(len(rows), bool)
    for number, name in enumerate(("validation", "test")):
        pool = np.flatnonzero(rows["split"] == name)
        if seed is not None:
            pool = np.random.default_rng([seed, number]).permutation(pool)
        joint = attribute_of(rows.iloc[pool])
        for (label, group), members in joint.cells.members().items():
            sizes = joint.large_cell_sizes[label]
            if not sizes.any():  # nothing to balance the class by
                keep[pool[members]] = True
            elif group < len(joint.groups):
                keep[pool[members[: sizes[sizes > 0].min()]]] = True
    return keep


def in_split(rows: pd.DataFrame, split: str, eval_split: str) -> np.ndarray:
    """Rows that fit weights serve both evaluation splits; calibration rows only the natural one."""
    return ((rows["split"] == split) & (rows[eval_split] | (split in FITTING))).to_numpy()


def read_times(sheet: Sheet, column: str) -> np.ndarray:
    """Numbers, or dates that begin with the year: in 03/04/2024 the month could be either."""
    texts = sheet.texts(column).to_pandas()
    numbers, not_numbers = sheet.parse_numbers(column)
    if not not_numbers.any():
        sheet.refuse(column, ~np.isfinite(numbers), "no time", "Fill in or remove them.")
        return numbers
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    remedy = "Write dates with the year first, as in 2024-03-31, or give plain numbers."
    sheet.refuse(column, dates.isna().to_numpy(), "no date that can be ordered", remedy)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
