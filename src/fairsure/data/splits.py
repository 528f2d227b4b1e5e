"""Which rows train, validate, calibrate and test. The training seed plays no part."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairsure.cells import Cells
from fairsure.errors import FairsureError, listing
from fairsure.notes import Note, Tags

SPLITS = ("train", "validation", "calibration", "test")
SPLIT_NAMES = (
    {split: split for split in SPLITS}
    | dict.fromkeys(("dev", "val", "valid", "development"), "validation")
    | {"training": "train", "testing": "test", "calib": "calibration"}
)
EVAL_SPLITS = ("imbalanced", "balanced")
HELD_OUT = 0.15
SMALL_CLASS = 100
SMALL_CELL = 20


def cells_of(rows: pd.DataFrame) -> Cells:
    labels, groups = rows["label"].cat, rows["group"].cat
    codes = labels.codes.to_numpy(np.int64), groups.codes.to_numpy(np.int64)
    return Cells(*codes, len(labels.categories), len(groups.categories))


def names_of(rows: pd.DataFrame) -> dict[str, list[str]]:
    """The class and group names, in the order of their codes."""
    return {
        "classes": list(rows["label"].cat.categories),
        "groups": list(rows["group"].cat.categories),
    }


def fill_splits(rows: pd.DataFrame, seed: int, calibration_share: float) -> np.ndarray:
    """Honour the given splits, and take the missing ones from training. "all" is no split."""
    split = rows["split"].to_numpy(object, copy=True)
    missing = [name for name in ("test", "validation") if name not in split]
    if "all" in split:
        split[:] = "train"
    elif absent := [name for name in ("train", "test") if name not in split]:
        raise FairsureError(f"The splits given have no {absent[0]} rows.")
    rng = np.random.default_rng(seed)
    pool = np.flatnonzero(split == "train")
    for members in cells_of(rows.iloc[pool]).members().values():
        shuffled = rng.permutation(pool[members])
        for name in missing:
            # A cell of three rows still gets one in each split.
            size = max(round(HELD_OUT * len(members)), len(members) >= 3)
            split[shuffled[:size]], shuffled = name, shuffled[size:]
    if calibration_share and "calibration" not in split:
        # Not per cell: the guarantee assumes a plain random sample.
        pool = np.flatnonzero(split == "train")
        split[rng.permutation(pool)[: round(calibration_share * len(pool))]] = "calibration"
    return split


def balanced(rows: pd.DataFrame, seed: int | None) -> np.ndarray:
    """Mark, in each class of the validation and test sets, equally many rows of each group.

    With no seed they are the first rows; a user's file may be sorted, so there they are drawn.
    """
    keep = np.zeros(len(rows), bool)
    for number, name in enumerate(("validation", "test")):
        pool = np.flatnonzero(rows["split"] == name)
        if seed is not None:
            pool = np.random.default_rng([seed, number]).permutation(pool)
        cells = cells_of(rows.iloc[pool])
        for (label, _), members in cells.members().items():
            sizes = cells.sizes[label]
            keep[pool[members[: sizes[sizes > 0].min()]]] = True
    return keep


def in_split(rows: pd.DataFrame, split: str, eval_split: str) -> np.ndarray:
    """Training rows serve both evaluation splits; calibration rows only the natural one."""
    return ((rows["split"] == split) & (rows[eval_split] | (split == "train"))).to_numpy()


def count_cells(rows: pd.DataFrame, eval_splits: tuple[str, ...] = EVAL_SPLITS) -> pd.DataFrame:
    """The size of every cell, empty ones too, in every split."""
    counts = [
        rows[chosen]
        .groupby(["label", "group"], observed=False)
        .size()
        .reset_index(name="rows")
        .astype({"label": str, "group": str})
        .assign(eval_split=eval_split, split=split)
        for eval_split in eval_splits
        for split in SPLITS
        if (chosen := in_split(rows, split, eval_split)).any()
    ]
    return pd.concat(counts, ignore_index=True)


def cell_warnings(cells: pd.DataFrame, owner: Tags) -> Iterator[Note]:
    """Where figures rest on few rows or none."""
    for (eval_split, split), part in cells.groupby(["eval_split", "split"], sort=False):
        names = part["label"] + " / " + part["group"]
        sized = names + " (" + part["rows"].astype(str) + ")"
        empty, small = part["rows"] == 0, part["rows"].between(1, SMALL_CELL - 1)
        if split == "train" and empty.any() and eval_split == "imbalanced":
            text = f"No training rows for {listing(names[empty])}; methods use the other cells."
            yield owner.note("few_rows", text, split=split)
        if split not in ("validation", "test"):
            continue
        where, texts = f"the {eval_split} {split} set", []
        if empty.any():
            texts.append(f"Fairness on {where} leaves out the empty cells {listing(names[empty])}.")
        if small.any():
            texts.append(
                f"Fairness on {where} rests on a handful of rows: {listing(sized[small])}."
            )
        classes = part.groupby("label")["rows"].sum()
        if eval_split == "balanced" and len(few := classes[classes < SMALL_CLASS]):
            shown = listing(f"{label} ({size})" for label, size in few.items())
            texts.append(f"Balancing leaves under 100 rows in {where} of {shown}.")
        yield from (owner.note("few_rows", text, eval_split, split) for text in texts)


def require_comparable(cells: pd.DataFrame, splits: tuple[str, ...]) -> None:
    """Fairness compares groups within a class, so some class needs two in each split."""
    natural = cells[(cells["eval_split"] == "imbalanced") & (cells["rows"] > 0)]
    for split in splits:
        part = natural[natural["split"] == split]
        if not part["label"].duplicated().any():
            raise FairsureError(
                f"No class has rows of two groups among the {part['rows'].sum():,} {split} rows, "
                "so fairness cannot be measured."
            )
