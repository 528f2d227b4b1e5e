"""A predictions file as checked rows, one set per model and seed."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.data.formats import fold
from fairsure.data.groups import GroupColumns
from fairsure.data.labelled import check_sizes
from fairsure.data.sheet import Sheet
from fairsure.data.splits import SPLIT_NAMES
from fairsure.errors import FairsureError, listing
from fairsure.uncertainty.base import Outputs

ROUNDING = 0.005  # how far each probability may have been rounded


@dataclass(frozen=True)
class Predictions:
    """One model and seed."""

    model: str
    seed: int | None
    rows: pd.DataFrame  # id, split, label, the groups, ood_set
    logits: np.ndarray
    hidden: np.ndarray | None
    given: dict[str, np.ndarray]  # the user's own scores
    from_probabilities: bool

    def has(self, split: str) -> bool:
        return bool((self.rows["split"] == split).any())

    def outputs(self, keep: np.ndarray) -> Outputs:
        found = Outputs(logits=self.logits[keep])
        return found if self.hidden is None else replace(found, hidden=self.hidden[keep])


def read_predictions(
    path: Path, label: str, groups: GroupColumns, encoding: str, decimal: str, name: str
) -> list[Predictions]:
    """`name` is the model's where the file has no `model` column."""
    sheet = Sheet.read(path, [label, *groups.columns], encoding, decimal)
    for column in (label, *groups.columns):
        sheet.column(column)
    classes, logits, from_probabilities = _logits(sheet, label)
    rows = _rows(sheet, label, groups, classes)
    hidden = _hidden(sheet)
    # The name "ensemble" stands for a predictor of its own in every table.
    given = {
        key + " (given)" * (key == "ensemble"): _finite(sheet, column)
        for key, column in _prefixed(sheet, "uncertainty").items()
    }
    owners = pd.DataFrame(
        {"model": sheet.names("model") if "model" in sheet else name}, index=rows.index
    )
    owners["seed"] = _seeds(sheet) if "seed" in sheet else -1
    return [
        Predictions(
            model,
            seed if seed >= 0 else None,
            rows.iloc[part.index].assign(id=np.arange(len(part))).reset_index(drop=True),
            logits[part.index],
            None if hidden is None else hidden[part.index],
            {key: values[part.index] for key, values in given.items()},
            from_probabilities,
        )
        for (model, seed), part in owners.groupby(["model", "seed"], sort=False, observed=True)
    ]


def _prefixed(sheet: Sheet, prefix: str) -> dict[str, str]:
    """Columns named `prefix_<key>`, by key."""
    found = (
        re.fullmatch(rf"{prefix}[_ ](.+)", c, re.IGNORECASE | re.DOTALL) for c in sheet.columns
    )
    return {match[1].strip(): match[0] for match in found if match}


def _finite(sheet: Sheet, column: str) -> np.ndarray:
    values = sheet.numbers(column)
    sheet.refuse(column, ~np.isfinite(values), "NaN, an infinite value or none")
    return values


def _as_labelled(columns: dict[str, str], labels: list[str]) -> dict[str, str]:
    """Class columns under their labels' spelling: PROB_NOT_SURE is for the label "not sure"."""

    def loose(name: str) -> str:
        return fold(name).replace("_", " ")

    spellings = {loose(label): label for label in labels}
    renamed = {
        key if key in labels else spellings.get(loose(key), key): c for key, c in columns.items()
    }
    return renamed if len(renamed) == len(columns) else columns


def _logits(sheet: Sheet, label: str) -> tuple[list[str], np.ndarray, bool]:
    logit, prob = _prefixed(sheet, "logit"), _prefixed(sheet, "prob")
    columns = logit if len(logit) >= len(prob) else prob
    if len(columns) < 2:
        raise FairsureError(
            f"{sheet.source} needs a prob_<class> or logit_<class> column for each of two or more "
            f"classes. It has {listing(sheet.columns, 12)}."
        )
    are_logits = columns is logit
    columns = _as_labelled(columns, sheet.strings(label).unique().to_pylist())
    classes = sorted(columns)
    values = np.column_stack([_finite(sheet, columns[name]) for name in classes])
    if are_logits:
        return classes, values, False
    for name, column in zip(classes, values.T, strict=True):
        sheet.refuse(
            columns[name], (column < 0) | (column > 1 + 1e-6), "a probability outside 0 to 1"
        )
    off = abs(values.sum(axis=1) - 1) > min(ROUNDING * len(classes), 0.05) + 1e-9
    remedy = (
        f"There {listing(columns.values())} sum to {values[off.argmax()].sum():.4g}. "
        "Is a class missing?"
    )
    sheet.refuse(columns[classes[0]], off, "probabilities that do not sum to 1", remedy)
    return classes, np.log(values.clip(1e-300)), True


def _rows(sheet: Sheet, label: str, groups: GroupColumns, classes: list[str]) -> pd.DataFrame:
    rows = pd.DataFrame(
        {"split": "all", "ood_set": pd.Series(dtype="str")}, index=range(len(sheet))
    )
    if "split" in sheet:
        given = sheet.texts("split").to_pandas().astype("category")
        ood = {
            n: n[4:] or n for n in given.cat.categories if re.match("ood(_|$)", n, re.IGNORECASE)
        }
        known = {
            n: "ood" if n in ood else SPLIT_NAMES.get(n.casefold()) for n in given.cat.categories
        }
        rows["split"], rows["ood_set"] = given.map(known), given.map(ood.get)
        remedy = "Use train, validation (or dev), calibration, test, or ood_<name>."
        sheet.refuse("split", rows["split"].isna().to_numpy(), "an unknown split", remedy)
    labelled = (rows["split"] != "ood").to_numpy()
    if not labelled.any():
        raise FairsureError(f"{sheet.source} has only out-of-distribution rows.")
    part = sheet[labelled]
    named = pd.DataFrame({"label": part.names(label), **groups.read(part)}, rows.index[labelled])
    check_sizes(named, label)
    remedy = f"The columns are for {listing(classes)}."
    part.refuse(label, ~named["label"].isin(classes).to_numpy(), "a label with no column", remedy)
    return rows.join(named.assign(label=named["label"].cat.set_categories(classes)))


def _hidden(sheet: Sheet) -> np.ndarray | None:
    columns = [column for key, column in _prefixed(sheet, "hidden").items() if key.isdecimal()]
    if not columns:
        return None
    hidden = np.empty((len(sheet), len(columns)), np.float32)
    for place, column in enumerate(columns):
        hidden[:, place] = _finite(sheet, column)
    return hidden


def _seeds(sheet: Sheet) -> np.ndarray:
    seeds = _finite(sheet, "seed")
    sheet.refuse(
        "seed", (seeds % 1 != 0) | (seeds < 0) | (seeds > 2**53), "not a whole number from 0"
    )
    return seeds.astype(np.int64)
