"""A table of predictions as checked rows, one set per model and seed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.auditing import checks
from fairsure.auditing.classifier import Classifier
from fairsure.auditing.columns import OutputColumns, finite
from fairsure.auditing.description import described, outside
from fairsure.auditing.finding import CLASS, find_columns, prefixed
from fairsure.auditing.predictions import Predictions, Source
from fairsure.auditing.settings import Audit
from fairsure.common.errors import FairsureError, listing
from fairsure.data.census import too_long_note
from fairsure.data.copies import columns_for_copies, copies, copies_by_model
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

MAX_MODELS = 500


@dataclass(frozen=True)
class Reading:
    models: list[Predictions]
    warnings: list[str]
    description: str  # which column is what


def read_predictions(
    sheet: Sheet, audit: Audit, name: str, room: int, store: Path | None = None
) -> Reading:
    """`name` is the model's, where no column has it. `store` is for `Classifier.outputs`."""
    named = [c for c in (audit.probability, audit.confidence_column) if c and c in sheet]
    shares = [
        c
        for c in (*prefixed(sheet, "prob").values(), *named)
        if not sheet.column(c).type.num_fields
    ]
    if audit.threshold is None:  # first, since 1,0 is then a label 1
        sheet = sheet.with_shares_in(shares)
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
        has_models = source.model_column and (audit.model_column or "model" in sheet)
        owners["model"] = sheet.names(source.model_column) if has_models else name
        owners["seed"] = _seeds(sheet) if "seed" in sheet else -1
    parts = owners.groupby(["model", "seed"], sort=False, observed=True)
    if parts.ngroups > room:
        count = MAX_MODELS - room + parts.ngroups
        raise FairsureError(f"There are {count:,} models and seeds; the limit is {MAX_MODELS}.")
    outputs = (
        source.outputs(sheet, audit.device, store)
        if isinstance(source, Classifier)
        else source.outputs(sheet)
    )
    whole = Predictions(name, None, rows, outputs, source.own_scores(sheet), source)
    _refuse(sheet, checks.of_columns(whole, sheet, audit))
    if audit.prompt and (share := outside(outputs.logits)) > 0.5:
        notes.append(
            f"The model gives {100 * share:.1f}% of its probability to other answers than the "
            "classes' words. Ask for those in the prompt, or spell them as it does with --classes."
        )
    if whole.outputs.too_long.any():
        notes.append(too_long_note(whole.outputs.too_long))
    if doubt := checks.reversal(whole):
        if audit.positive is None and not audit.worse_than_chance:
            raise FairsureError(
                f"{sheet.source}: {doubt} Say whose it is with --positive CLASS; if it is "
                "misnamed, rename it."
            )
        notes.append(doubt)
    models, places = [], []
    for (model, seed), part in parts:
        own = replace(whole[part.index], model=model, seed=seed if seed >= 0 else None)
        models.append(_simplified(own))
        places.append(part.index.to_numpy())
    _refuse(sheet, checks.of_models(models, places, sheet, audit))
    models = [_with_units(m, sheet, at, audit) for m, at in zip(models, places, strict=True)]
    return Reading(models, left_out + notes, described(whole, sheet, audit))


def _refuse(sheet: Sheet, doubts: Iterator[str]) -> None:
    if doubt := next(doubts, None):
        raise FairsureError(f"{sheet.source}: {doubt}")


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
            refuse_unnamed_unit(
                own,
                [audit.label, *audit.groups.columns, audit.time or "", audit.model_column or ""],
            )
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
    return copies_by_model(outputs.hidden, outputs.logits, rows)


def _simplified(model: Predictions) -> Predictions:
    """Predictions that are always the likeliest class add nothing, and would bar an ensemble."""
    source, outputs = model.source, model.outputs
    if not (isinstance(source, OutputColumns) and source.by_class and source.prediction):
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
    part, columns = sheet[labelled], max(len(prefixed(sheet, p)) for p in ("prob", "logit"))
    are_classes = columns > 2 or CLASS in (audit.probability or "")
    labels = read_labels(part, audit.label, audit.cut, are_classes)
    named = pd.DataFrame(
        {"label": labels, **audit.groups.read(part, is_new=True)}, rows.index[labelled]
    )
    check_sizes(named if audit.groups.columns else named[["label"]], audit.label)
    if audit.time:
        named[TIME] = read_times(part, audit.time)
    return rows.join(named)


def _seeds(sheet: Sheet) -> np.ndarray:
    seeds = finite(sheet, "seed")
    sheet.refuse(
        "seed", (seeds % 1 != 0) | (seeds < 0) | (seeds > 2**53), "not a whole number from 0"
    )
    return seeds.astype(np.int64)
