"""This module counts the rows of each cell, and warns where results will rest on too few.

A *cell* is the rows of one class in one group. An *attribute* is one way to group the rows, such as
by sex. A group or cell is *tiny* if it has too few rows to be compared, and *large* otherwise. An
*evaluation split* is a version of the held-out rows: "imbalanced" is those rows as given, and
"balanced" is a subsample in which each class has equally many rows of each group.

The `SPLITS` are "train", "validation", "reweighting" (rows to refit a network's last layer on),
"calibration" (rows to compute confidence bounds on) and "test". A *debiasing method* changes
training so that the model treats the groups more equally. `full_list` joins names for a warning.

The rows that have no value for an attribute make up its *unknown group*.

`cells` is always a data frame from `count_cells`, or a part of one. Its own rows are called *lines*
here, to tell them from the examples. It has a line for each cell of each attribute, split and
evaluation split, and these columns:

- "eval_split", "split", "attribute", "label" (the class) and "group" (NaN for the unknown group).
- "rows": the number of rows in the cell.
- "counted": whether the cell's group is large.
- "compared": whether the cell itself is large and not empty, so that fairness metrics use it.
- "title": the name under which its group is shown, once `with_titles` has added it.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, full_list
from fairsure.common.notes import Note, Tags
from fairsure.common.options import setting
from fairsure.data.groups import attributes_of, group_display_names
from fairsure.data.splits import EVAL_SPLITS, FITTING, REWEIGHTING, SPLITS, in_split
from fairsure.metrics.cells import Attribute

SMALL_CLASS_ROWS = 100  # A class that balancing leaves with fewer rows gets a warning.
SMALL_CELL_ROWS = 20  # A cell that is compared with fewer rows gets a warning.
# This says what follows when a group is tiny in each split. A guarantee is a confidence bound on a
# group's error rate, and the headline is the report's main finding.
TINY_GROUP_EFFECTS = {
    "train": "The debiasing methods take them for rows of unknown group",
    REWEIGHTING: "The last layer is refitted without them",
    "validation": "They do not count in the choice of a model, and no guarantee covers them",
    "test": "They are shown, but set no fairness figure or headline",
}


def count_cells(rows: pd.DataFrame) -> pd.DataFrame:
    """Build the table of cells from a frame with each example's class, groups and splits.

    Empty cells are listed too, except those of the unknown group. `in_split` gives the mask of the
    rows that are in both a split and an evaluation split, and `attributes_of` sorts those rows into
    cells, once for each attribute.
    """
    tables = []
    for eval_split in EVAL_SPLITS:
        for split in SPLITS:
            is_in_split = in_split(rows, split, eval_split)
            if not is_in_split.any():
                continue
            for attribute in attributes_of(rows[is_in_split]):
                table = _tabulate_cells(attribute, rows["label"].cat.categories)
                tables.append(table.assign(eval_split=eval_split, split=split))
    cells = pd.concat(tables, ignore_index=True)
    return cells[cells["group"].notna() | (cells["rows"] > 0)].reset_index(drop=True)


def _tabulate_cells(attribute: Attribute, class_names: pd.Index) -> pd.DataFrame:
    """Build the lines of the table of cells for one attribute of one split's rows.

    An `Attribute` has its `name`, its known `groups`' names, and which groups are large.
    `cells.sizes` has its row counts as classes × groups, where the last group is the unknown one.
    `large_cell_sizes` is the same, with 0 for the cells that are not large.
    """
    class_codes, group_codes = np.indices(attribute.cells.sizes.shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "attribute": attribute.name,
            "label": class_names[class_codes],
            "group": pd.array([*attribute.groups, None], "str")[group_codes],
            "rows": attribute.cells.sizes.ravel(),
            "counted": attribute.is_large_group[group_codes],
            "compared": attribute.large_cell_sizes.ravel() > 0,
        }
    )


def with_titles(frame: pd.DataFrame) -> pd.DataFrame:
    """Add a column "title" to a frame that has the columns "attribute" and "group".

    A title is the group's name, or "(unknown)". If there are several attributes, it says which one
    the group belongs to, as in "sex: female".
    """
    has_several_attributes = frame["attribute"].nunique() > 1
    groups = frame["group"].fillna("(unknown)")
    titles = group_display_names(frame["attribute"], groups, has_several_attributes)
    return frame.assign(title=pd.array(list(titles), "str"))


def row_count(selected_cells: pd.DataFrame, cells: pd.DataFrame) -> int:
    """Count the examples in a selection from the table of cells, such as the cells of one split.

    Every attribute counts each example once, so the sum is divided by the number of attributes.
    """
    return int(selected_cells["rows"].sum()) // max(cells["attribute"].nunique(), 1)


def cell_warnings(cells: pd.DataFrame, tags: Tags, min_group: int = 0) -> Iterator[Note]:
    """Yield warnings about unknown groups, tiny groups, and empty or small cells.

    `tags` says which data set or model the warnings belong to, and `tags.note` makes a `Note`, a
    stored warning, from a category, a text, and any evaluation split and split that it is about.
    The category "data" is for the rows as the user gave them, and "few_rows" for results that rest
    on few. `min_group` is the size below which groups were marked as tiny.
    """
    cells = with_titles(cells)
    for text in _describe_unknown_groups(cells[cells["eval_split"] == "imbalanced"]):
        yield tags.note("data", text)
    cells_by_split = cells.dropna(subset="group").groupby(["eval_split", "split"], sort=False)
    for (eval_split, split), split_cells in cells_by_split:
        if split == "train" and not split_cells["rows"].any():
            continue  # No training row has a group.
        if eval_split == "imbalanced":
            for text in _describe_tiny_groups(split_cells, split, min_group):
                yield tags.note("few_rows", text, split=split)
        if eval_split == "imbalanced" and split == "train":
            for text in _describe_empty_training_cells(split_cells):
                yield tags.note("few_rows", text, split=split)
        if split in ("validation", "test"):
            for text in _describe_small_cells(split_cells, eval_split, split):
                yield tags.note("few_rows", text, eval_split, split)


def _describe_unknown_groups(cells: pd.DataFrame) -> Iterator[str]:
    """Yield a warning for each attribute under which some rows have no group.

    If no training row has a group at all, the training rows are not counted.
    """
    is_known_training_cell = cells["group"].notna() & (cells["split"] == "train")
    if not cells.loc[is_known_training_cell, "rows"].any():
        cells = cells[cells["split"] != "train"]
    for attribute, attribute_cells in cells.groupby("attribute", sort=False):
        unknown_count = attribute_cells.loc[attribute_cells["group"].isna(), "rows"].sum()
        if unknown_count:
            yield (
                f"{unknown_count:,} of {attribute_cells['rows'].sum():,} rows have no value for "
                f"{attribute}. They count in the overall results, and in none by its groups."
            )


def _describe_tiny_groups(cells: pd.DataFrame, split: str, min_group: int) -> Iterator[str]:
    """Yield a warning that lists one split's tiny groups and their effect, if it has any.

    `min_group` is the size below which a group was marked as tiny.
    """
    tiny_sizes = cells[~cells["counted"]].groupby("title", sort=False)["rows"].sum()
    if tiny_sizes.empty or split not in TINY_GROUP_EFFECTS:
        return
    # `FITTING` is "train" and "reweighting". There a row's group is the combination of its groups
    # under all attributes. So with several, the size of one attribute's group decides nothing.
    if split in FITTING and cells["attribute"].nunique() > 1:
        return
    effect = TINY_GROUP_EFFECTS[split]
    if split == "train" and cells.loc[cells["counted"], "title"].nunique() < 2:
        # Debiasing by group needs at least two large groups. So suggest the methods that need no
        # groups in training: Just Train Twice (jtt), Automatic Feature Reweighting (afr) and Deep
        # Feature Reweighting (dfr).
        effect = f"{effect}. The methods jtt, afr and dfr need no groups there"
    names = full_list(f"{title} ({size})" for title, size in tiny_sizes.items())
    # A tiny group with enough rows must have too few units, which are sets of dependent rows such
    # as one patient's. The sizes in brackets are still numbers of rows.
    counted_noun = "units, and their rows" if tiny_sizes.max() >= min_group else "rows"
    yield f"Groups with under {min_group} {split} {counted_noun}: {names}. {effect}."


def _describe_empty_training_cells(cells: pd.DataFrame) -> Iterator[str]:
    """Yield a warning that lists the empty training cells of large groups, if there are any.

    `cells` has only training cells. The "methods" in the warning are the debiasing methods.
    """
    empty_cells = cells[(cells["rows"] == 0) & cells["counted"]]
    if len(empty_cells):
        names = full_list(empty_cells["label"] + " / " + empty_cells["title"])
        yield f"No training rows for {names}; methods use the other cells."


def _describe_small_cells(cells: pd.DataFrame, eval_split: str, split: str) -> Iterator[str]:
    """Yield warnings about the empty, tiny and small cells of one held-out set's large groups.

    A *small* cell is large enough to be compared, but has under `SMALL_CELL_ROWS` rows. A balanced
    set also gets a warning about the classes that it has few rows of.
    """
    set_name = f"the {eval_split} {split} set"
    large_group_cells = cells[cells["counted"]]
    sizes = large_group_cells["rows"]
    names = large_group_cells["label"] + " / " + large_group_cells["title"]
    with_sizes = names + " (" + sizes.astype(str) + ")"
    is_empty = sizes == 0
    is_tiny = ~large_group_cells["compared"] & ~is_empty
    is_small = large_group_cells["compared"] & (sizes < SMALL_CELL_ROWS)
    subject = f"Fairness on {set_name}"
    if is_empty.any():
        yield f"{subject} leaves out the empty cells {full_list(names[is_empty])}."
    if is_tiny.any():
        yield f"{subject} leaves out the tiny cells {full_list(with_sizes[is_tiny])}."
    if is_small.any():
        yield f"{subject} rests on a handful of rows: {full_list(with_sizes[is_small])}."
    if eval_split != "balanced":
        return
    # The attribute with the fewest unknown groups gives the fullest count of a class's rows.
    class_sizes = cells.groupby(["label", "attribute"])["rows"].sum().groupby("label").max()
    small_classes = class_sizes[class_sizes < SMALL_CLASS_ROWS]
    if len(small_classes):
        class_list = full_list(f"{label} ({size})" for label, size in small_classes.items())
        yield f"Balancing leaves under {SMALL_CLASS_ROWS} rows in {set_name} of {class_list}."


def require_comparable(cells: pd.DataFrame, splits: tuple[str, ...], of_model: str = "") -> None:
    """Raise an error unless, in each of these splits, some class has rows of at least two groups.

    Tiny groups count here, but the unknown group does not. Fairness compares the groups of one
    attribute within a class, so it cannot be measured otherwise. `of_model` is a phrase that names
    the model in the message, such as " of 'model_a'".
    """
    filled_cells = cells[(cells["eval_split"] == "imbalanced") & (cells["rows"] > 0)]
    for split in splits:
        split_cells = filled_cells[filled_cells["split"] == split]
        has_two_groups = split_cells.dropna(subset="group").duplicated(["attribute", "label"]).any()
        if not has_two_groups:
            raise FairsureError(
                f"No class has rows of two groups among the {row_count(split_cells, cells):,} "
                f"{split} rows{of_model}, so fairness cannot be measured."
            )


def too_long_note(is_too_long: np.ndarray) -> str:
    """Write the warning about texts above the model's token limit, given a mask of those texts.

    In it, the "tables" are the results, the "policy" is the deployed decision rule, and "review"
    means that a person decides the row. `setting` writes the option `max_tokens`, which cuts every
    text to that many tokens, as the user would type it.
    """
    return (
        f"{is_too_long.sum():,} of {len(is_too_long):,} texts are longer than the model can read. "
        "The tables measure it on their beginnings, and a policy sends them to review. "
        f"{setting('max_tokens')} cuts them on purpose."
    )
