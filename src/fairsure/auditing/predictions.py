"""A table of predictions as checked rows, one set per model and seed."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.auditing.classifier import Classifier
from fairsure.auditing.columns import OutputColumns, find_columns, finite, prefixed
from fairsure.auditing.settings import Audit
from fairsure.common.errors import FairsureError, listing
from fairsure.data.census import too_long_note
from fairsure.data.copies import columns_for_copies, copies, copies_by_output
from fairsure.data.dataset import check_sizes
from fairsure.data.groups import UNIT
from fairsure.data.labels import read_labels, unlabelled_note
from fairsure.data.sheet import Sheet
from fairsure.data.splits import SPLIT_NAMES
from fairsure.data.times import TIME, read_times
from fairsure.data.units import (
    NO_UNIT,
    refuse_units_across_splits,
    refuse_unnamed_unit,
    unit_codes,
    unit_names,
)
from fairsure.metrics.ood import roc_auc
from fairsure.uncertainty.base import Outputs

MAX_MODELS = 500
Source = OutputColumns | Classifier


@dataclass(frozen=True)
class Predictions:
    """One model and seed."""

    model: str
    seed: int | None
    rows: pd.DataFrame  # id, split, label, the groups, ood_set; the file's id as key
    outputs: Outputs
    given: dict[str, np.ndarray]  # the user's own scores
    source: Source

    def __getitem__(self, places: np.ndarray) -> "Predictions":
        rows = self.rows.iloc[places].assign(id=np.arange(len(places))).reset_index(drop=True)
        given = {name: values[places] for name, values in self.given.items()}
        return replace(self, rows=rows, outputs=self.outputs[places], given=given)

    def has(self, split: str) -> bool:
        return bool((self.rows["split"] == split).any())

    @property
    def has_logits(self) -> bool:
        return self.source.kind in ("logits", "probabilities")

    @property
    def decides_itself(self) -> bool:
        """Whether a column of predictions decides, and not the largest logit."""
        return bool(self.outputs.decisions.size)


def read_predictions(
    sheet: Sheet, audit: Audit, name: str, room: int
) -> tuple[list[Predictions], list[str]]:
    """The models, and any warnings. `name` is the model's where the rows have no `model` column."""
    shares = [*prefixed(sheet, "prob").values(), audit.probability, audit.confidence_column]
    sheet = sheet.with_shares_in(filter(None, shares))  # first, since 1,0 is then a label 1
    rows = _rows(sheet, audit)
    unlabelled = (rows["label"].isna() & (rows["split"] != "ood")).to_numpy()
    left_out = unlabelled_note(sheet, audit.label, unlabelled)
    sheet, rows = sheet[~unlabelled], rows[~unlabelled].reset_index(drop=True)
    labels = list(rows["label"].cat.categories)
    source: Source
    source, notes = (
        Classifier.of(audit, labels) if audit.model else find_columns(sheet, labels, audit)
    )
    stray = (rows["label"].notna() & ~rows["label"].isin(source.classes)).to_numpy()
    remedy = f"The columns are for {listing(source.classes)}."
    sheet.refuse(audit.label, stray, "a label with no column", remedy)
    rows["label"] = rows["label"].cat.set_categories(source.classes)
    owners = pd.DataFrame({"model": name, "seed": -1}, index=rows.index)
    if isinstance(source, Classifier):
        owners["model"] = Path(source.name).name
    else:
        sheet = source.with_decimal_mark(sheet)
        owners["model"] = sheet.names("model") if "model" in sheet else name
        owners["seed"] = _seeds(sheet) if "seed" in sheet else -1
    parts = owners.groupby(["model", "seed"], sort=False, observed=True)
    if parts.ngroups > room:
        count = MAX_MODELS - room + parts.ngroups
        raise FairsureError(f"There are {count:,} models and seeds; the limit is {MAX_MODELS}.")
    whole = Predictions(name, None, rows, source.outputs(sheet), source.own_scores(sheet), source)
    if whole.outputs.too_long.any():
        notes.append(too_long_note(whole.outputs.too_long))
    if doubt := _reversal(whole):
        if audit.positive is None:
            raise FairsureError(
                f"{sheet.source}: {doubt} Say whose it is with --positive CLASS; if it is "
                "misnamed, rename it."
            )
        notes.append(doubt)
    models = []
    for (model, seed), part in parts:
        own = replace(whole[part.index], model=model, seed=seed if seed >= 0 else None)
        models.append(_with_units(_simplified(own), sheet, part.index.to_numpy(), audit))
    return models, left_out + notes


def _with_units(model: Predictions, sheet: Sheet, places: np.ndarray, audit: Audit) -> Predictions:
    """`places` are the model's rows in the sheet."""
    rows, labelled = model.rows, (model.rows["split"] != "ood").to_numpy()
    if audit.unit in (NO_UNIT, ""):
        return model
    own = sheet.take(places[labelled])
    if audit.unit:
        units: np.ndarray | None = unit_codes(unit_names(own, audit.unit), audit.unit)
    else:
        if audit.goals.promises:
            refuse_unnamed_unit(own, [audit.label, *audit.groups.columns, audit.time or ""])
        units = _copies(model, own, labelled)
    if units is None:
        return model
    rows = rows.assign(
        **{UNIT: pd.Series(units, rows.index[labelled]).reindex(rows.index, fill_value=-1)}
    )
    if audit.unit:
        refuse_units_across_splits(rows[labelled], audit.unit)
    return replace(model, rows=rows)


def _copies(model: Predictions, sheet: Sheet, labelled: np.ndarray) -> np.ndarray | None:
    rows, outputs = model.rows[labelled], model.outputs[labelled]
    if isinstance(model.source, Classifier):
        return copies(columns_for_copies(sheet, model.source.wanted), rows)
    if outputs.hidden.size:
        return copies(list(outputs.hidden.T), rows)
    return copies_by_output(outputs.logits, rows)


def _reversal(model: Predictions) -> str | None:
    """A lone probability that is clearly lower in the rows of its class may be the other's."""
    if not isinstance(source := model.source, OutputColumns) or len(source.by_class) != 1:
        return None
    ((positive, column),) = source.by_class.items()
    labels, code = model.rows["label"].cat.codes.to_numpy(), source.classes.index(positive)
    lead = model.outputs.logits[:, code] - model.outputs.logits[:, 1 - code]
    others, own = lead[labels == 1 - code], lead[labels == code]
    if not (len(others) and len(own)):
        return None
    noise = 100 * np.sqrt((1 / len(own) + 1 / len(others)) / 12)  # of the AUC
    if roc_auc(others, own) >= min(45, 50 - 2 * noise):
        return None
    return f"{column!r} is read as that of {positive!r}, but is lower in rows of that class."


def _simplified(model: Predictions) -> Predictions:
    """Predictions that are always the likeliest class add nothing, and would bar an ensemble."""
    source, outputs = model.source, model.outputs
    if not (isinstance(source, OutputColumns) and source.by_class and model.decides_itself):
        return model
    chosen = np.take_along_axis(outputs.logits, outputs.decisions[:, None], axis=1)
    if ((outputs.logits >= chosen).sum(axis=1) > 1).any():
        return model
    outputs = replace(outputs, decisions=np.empty(0))
    return replace(model, outputs=outputs, source=replace(source, prediction=None, spelt={}))


def _rows(sheet: Sheet, audit: Audit) -> pd.DataFrame:
    for column in (audit.label, *audit.groups.columns):
        sheet.column(column)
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
    if "id" in sheet:
        rows["key"] = sheet.categories("id")
    labelled = (rows["split"] != "ood").to_numpy()
    if not labelled.any():
        raise FairsureError(f"{sheet.source} has only out-of-distribution rows.")
    part, are_classes = sheet[labelled], max(len(prefixed(sheet, p)) for p in ("prob", "logit")) > 2
    labels = read_labels(part, audit.label, audit.cut, are_classes)
    named = pd.DataFrame({"label": labels, **audit.groups.read(part)}, rows.index[labelled])
    check_sizes(named, audit.label)
    if audit.time:
        named[TIME] = read_times(part, audit.time)
    return rows.join(named)


def _seeds(sheet: Sheet) -> np.ndarray:
    seeds = finite(sheet, "seed")
    sheet.refuse(
        "seed", (seeds % 1 != 0) | (seeds < 0) | (seeds > 2**53), "not a whole number from 0"
    )
    return seeds.astype(np.int64)
