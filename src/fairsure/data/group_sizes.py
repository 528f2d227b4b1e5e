"""How many rows each cell has, and the warnings that follow from that."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, full_list
from fairsure.common.notes import Note, Tags
from fairsure.data.groups import attributes_of, group_display_names
from fairsure.data.splits import EVAL_SPLITS, FITTING, REWEIGHTING, SPLITS, in_split

SMALL_CLASS = 100
SMALL_CELL = 20


def count_cells(rows: pd.DataFrame) -> pd.DataFrame:
    """The size of every cell, empty ones too, in every split. An empty group is the unknown one."""
    counts = []
    for eval_split in EVAL_SPLITS:
        for split in SPLITS:
            if not (chosen := in_split(rows, split, eval_split)).any():
                continue
            for attribute in attributes_of(rows[chosen]):
                labels, groups = np.indices(attribute.cells.sizes.shape).reshape(2, -1)
                cells = {
                    "attribute": attribute.name,
                    "label": rows["label"].cat.categories[labels],
                    "group": pd.array([*attribute.groups, None], "str")[groups],
                    "rows": attribute.cells.sizes.ravel(),
                    "counted": attribute.is_large_group[groups],
                    "compared": attribute.large_cell_sizes.ravel() > 0,
                }
                counts.append(pd.DataFrame(cells).assign(eval_split=eval_split, split=split))
    found = pd.concat(counts, ignore_index=True)
    return found[found["group"].notna() | (found["rows"] > 0)].reset_index(drop=True)


def with_titles(frame: pd.DataFrame) -> pd.DataFrame:
    """With a column `title` that tells the groups of several attributes apart."""
    several = frame["attribute"].nunique() > 1
    groups = frame["group"].fillna("(unknown)")
    return frame.assign(
        title=pd.array(list(group_display_names(frame["attribute"], groups, several)), "str")
    )


def row_count(part: pd.DataFrame, cells: pd.DataFrame) -> int:
    """The rows in some of the cells. Each attribute counts every row."""
    return int(part["rows"].sum()) // max(cells["attribute"].nunique(), 1)


def cell_warnings(cells: pd.DataFrame, owner: Tags, minimum: int = 0) -> Iterator[Note]:
    """Where figures rest on few rows or none."""
    cells = with_titles(cells)
    for text in _unknown(cells[cells["eval_split"] == "imbalanced"]):
        yield owner.note("data", text)
    known = cells.dropna(subset="group")
    for (eval_split, split), part in known.groupby(["eval_split", "split"], sort=False):
        if split == "train" and not part["rows"].any():
            continue
        if eval_split == "imbalanced" and (text := _tiny(part, split, minimum)):
            yield owner.note("few_rows", text, split=split)
        if split == "train" and eval_split == "imbalanced":
            empty = part[(part["rows"] == 0) & part["counted"]]
            if len(empty):
                names = full_list(empty["label"] + " / " + empty["title"])
                text = f"No training rows for {names}; methods use the other cells."
                yield owner.note("few_rows", text, split=split)
        if split in ("validation", "test"):
            texts = _small_cells(part, f"the {eval_split} {split} set", eval_split == "balanced")
            yield from (owner.note("few_rows", text, eval_split, split) for text in texts)


def _unknown(cells: pd.DataFrame) -> Iterator[str]:
    if not cells.loc[cells["group"].notna() & (cells["split"] == "train"), "rows"].any():
        cells = cells[cells["split"] != "train"]  # the choice of methods has said so
    for name, part in cells.groupby("attribute", sort=False):
        if count := part.loc[part["group"].isna(), "rows"].sum():
            yield (
                f"{count:,} of {part['rows'].sum():,} rows have no value for {name}. They count in "
                "the overall results, and in none by its groups."
            )


def _tiny(cells: pd.DataFrame, split: str, minimum: int) -> str:
    sizes = cells[~cells["counted"]].groupby("title", sort=False)["rows"].sum()
    effect = {
        "train": "The debiasing methods take them for rows of unknown group",
        REWEIGHTING: "The last layer is refitted without them",
        "validation": "They do not count in the choice of a model, and no guarantee covers them",
        "test": "They are shown, but set no fairness figure or headline",
    }.get(split)
    if split == "train" and cells.loc[cells["counted"], "title"].nunique() < 2:
        effect = f"{effect}. The methods jtt, afr and dfr need no groups there"
    if sizes.empty or not effect or (split in FITTING and cells["attribute"].nunique() > 1):
        return ""
    names = full_list((f"{title} ({size})" for title, size in sizes.items()))
    kind = "units, and their rows" if sizes.max() >= minimum else "rows"
    return f"Groups with under {minimum} {split} {kind}: {names}. {effect}."


def _small_cells(cells: pd.DataFrame, where: str, balanced: bool) -> Iterator[str]:
    counted = cells[cells["counted"]]
    names = counted["label"] + " / " + counted["title"]
    sized, empty = names + " (" + counted["rows"].astype(str) + ")", counted["rows"] == 0
    if empty.any():
        yield f"Fairness on {where} leaves out the empty cells {full_list(names[empty])}."
    if (tiny := ~counted["compared"] & ~empty).any():
        yield f"Fairness on {where} leaves out the tiny cells {full_list(sized[tiny])}."
    if (small := counted["compared"] & (counted["rows"] < SMALL_CELL)).any():
        yield f"Fairness on {where} rests on a handful of rows: {full_list(sized[small])}."
    classes = cells.groupby(["label", "attribute"])["rows"].sum().groupby("label").max()
    if balanced and len(few := classes[classes < SMALL_CLASS]):
        shown = full_list(f"{label} ({size})" for label, size in few.items())
        yield f"Balancing leaves under {SMALL_CLASS} rows in {where} of {shown}."


def require_comparable(cells: pd.DataFrame, splits: tuple[str, ...], whose: str = "") -> None:
    """Fairness compares groups within a class, so some class needs two in each split."""
    natural = cells[(cells["eval_split"] == "imbalanced") & (cells["rows"] > 0)]
    for split in splits:
        part = natural[natural["split"] == split]
        if not part.dropna(subset="group").duplicated(["attribute", "label"]).any():
            size = row_count(part, cells)
            raise FairsureError(
                f"No class has rows of two groups among the {size:,} {split} rows{whose}, "
                "so fairness cannot be measured."
            )


def too_long_note(too_long: np.ndarray) -> str:
    return (
        f"{too_long.sum():,} of {len(too_long):,} texts are longer than the model can read. The "
        "tables measure it on their beginnings, and a policy sends them to review. --max-tokens "
        "cuts them on purpose."
    )
