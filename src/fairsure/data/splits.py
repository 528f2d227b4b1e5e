"""This module names the splits, reads them from a file, and builds the two evaluation splits.

Besides the training, validation and test rows there are *calibration* rows, on which confidence
bounds on the error rates are computed, and *reweighting* rows: validation rows that are set aside
so that a debiasing method can refit a network's last layer on them. Out-of-distribution (OOD) rows
have the split "ood".

An *evaluation split* is a version of the held-out rows. "imbalanced" is those rows as given, and
"balanced" is a subsample in which each class has equally many rows of each group. A *cell* is the
rows of one class in one group. A group or cell is *tiny* if it has too few rows to be compared.

`rows` is a frame with each example's "split", its class in "label", and in "group" the combination
of all its demographic groups. A `Sheet` is a user's table, and `sheet.refuse` raises an error that
points to the rows of a mask, if it has any. `sheet.texts` gives a column as text, and refuses an
empty value. `sheet.parse_numbers` gives a column as floats, with a mask of the rows that hold other
text.
"""

import numpy as np
import pandas as pd

from fairsure.data.groups import attribute_of, mark_tiny
from fairsure.data.sheet import Sheet

REWEIGHTING = "reweighting"
SPLITS = ("train", "validation", REWEIGHTING, "calibration", "test")
# Rows of these splits fit a model's weights, and are never used to choose or to evaluate it.
FITTING = ("train", REWEIGHTING)
# This maps each word that a user may write for a split to the split's name.
SPLIT_NAMES = (
    {split: split for split in SPLITS if split != REWEIGHTING}
    | dict.fromkeys(("dev", "val", "valid", "development"), "validation")
    | {"training": "train", "testing": "test", "calib": "calibration"}
)
EVAL_SPLITS = ("imbalanced", "balanced")
# Matches the start of an OOD row's split, such as "ood" or "OOD_news", but not "oodles".
OOD_SPLIT = "(?i)ood(_|$)"
TIME = "time"  # the column that holds each row's time, until the rows have been split


def read_splits(sheet: Sheet, column: str, file_split: str) -> pd.DataFrame:
    """Read a split column into a frame with each row's "split" and, for OOD rows, "ood_set".

    The value "ood_news" gives the split "ood" and the set "news". `file_split` is the split that
    the whole file was given as, or "all". A training file may mark any split but "test", and a file
    of another split may mark only that one. An "audit", in the error message, is the analysis of an
    existing model's predictions.
    """
    values = sheet.texts(column).to_pandas()
    is_ood = values.str.match(OOD_SPLIT)
    splits = values.str.casefold().map(SPLIT_NAMES).mask(is_ood, "ood")
    remedy = "Use train, validation (or dev), calibration or test; in an audit also ood_<name>."
    sheet.refuse(column, splits.isna().to_numpy(), "an unknown split", remedy)
    if file_split != "all":
        contradicts_file = (splits == "test") if file_split == "train" else (splits != file_split)
        problem = f"a split at odds with the {file_split} file"
        remedy = "Remove those rows, or give just the one file."
        sheet.refuse(column, contradicts_file.to_numpy(), problem, remedy)
    prefix_length = len("ood_")
    # The value "ood", with no name after it, gives the set "ood".
    ood_sets = values.str[prefix_length:].where(values.str.len() > prefix_length, values)
    return pd.DataFrame({"split": splits, "ood_set": ood_sets.where(is_ood)})


def class_and_group_names(rows: pd.DataFrame) -> dict[str, list[str]]:
    """Return the names of the classes and of the groups, in the order of their integer codes."""
    return {
        "classes": list(rows["label"].cat.categories),
        "groups": list(rows["group"].cat.categories),
    }


def with_eval_splits(rows: pd.DataFrame, min_group: int, seed: int | None) -> pd.DataFrame:
    """Return the frame with a boolean column for each evaluation split, and tiny groups marked.

    A group is tiny in a split where it has under `min_group` rows. `mark_tiny` adds the columns
    that say which rows are in a tiny group or cell. A column "imbalanced" that the frame has
    already is kept, and otherwise every row is in it. `seed` decides which rows are in "balanced".
    """
    rows = mark_tiny(rows, min_group)
    return rows.assign(imbalanced=rows.get("imbalanced", True), balanced=_draw_balanced(rows, seed))


def _draw_balanced(rows: pd.DataFrame, seed: int | None) -> np.ndarray:
    """Return a mask that selects, in each class of each held-out set, equally many rows per group.

    The validation and test sets are balanced separately. Each cell is cut to the size of its
    class's smallest cell that is not tiny. Rows of unknown group are left out, but a class that has
    only tiny cells is kept whole. With a seed the rows are drawn at random, since a user's file may
    be sorted. With None they are each cell's first rows.
    """
    is_balanced = np.zeros(len(rows), bool)
    for split_number, split in enumerate(("validation", "test")):
        positions = np.flatnonzero(rows["split"] == split)
        if seed is not None:
            positions = np.random.default_rng([seed, split_number]).permutation(positions)
        # This sorts the rows into cells. In its result, `groups` has the known groups' names, and
        # `large_cell_sizes` the row counts as classes × groups. `cells.members()` maps the codes of
        # a class and a group to the positions of that cell's rows.
        grouping = attribute_of(rows.iloc[positions])
        unknown_group = len(grouping.groups)  # the code after those of the named groups
        for (label, group), cell_rows in grouping.cells.members().items():
            sizes_by_group = grouping.large_cell_sizes[label]  # 0 where the cell is tiny
            if not sizes_by_group.any():
                is_balanced[positions[cell_rows]] = True
            elif group != unknown_group:
                smallest_size = sizes_by_group[sizes_by_group > 0].min()
                is_balanced[positions[cell_rows[:smallest_size]]] = True
    return is_balanced


def in_split(rows: pd.DataFrame, split: str, eval_split: str) -> np.ndarray:
    """Return a mask of the rows that are in a split, such as "test", and in an evaluation split.

    The frame has a boolean column for each evaluation split. Rows that fit a model's weights count
    as being in both. Calibration rows are never balanced, and so are only in "imbalanced".
    """
    return ((rows["split"] == split) & (rows[eval_split] | (split in FITTING))).to_numpy()


def read_times(sheet: Sheet, column: str) -> np.ndarray:
    """Read a time column as floats: plain numbers as they are, and dates as seconds since 1970.

    A date must begin with its year, since in 03/04/2024 the month could be either number.
    """
    texts = sheet.texts(column).to_pandas()
    numbers, is_not_number = sheet.parse_numbers(column)
    if not is_not_number.any():
        sheet.refuse(column, ~np.isfinite(numbers), "no time", "Fill in or remove them.")
        return numbers
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    remedy = "Write dates with the year first, as in 2024-03-31, or give plain numbers."
    sheet.refuse(column, dates.isna().to_numpy(), "no date that can be ordered", remedy)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
