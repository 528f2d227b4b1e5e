"""A table of predictions as checked rows, one set per model and seed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.auditing import checks
from fairsure.auditing.description import described, outside
from fairsure.auditing.locate_outputs import CLASS, find_classifier, find_columns, prefixed
from fairsure.auditing.predictions import Predictions
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError, short_list
from fairsure.data.group_sizes import too_long_note
from fairsure.data.groups import UNIT
from fairsure.data.rows import Rows
from fairsure.data.sheet import Sheet
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.sources.columns import OutputColumns, finite_numbers

MAX_MODELS = 500


@dataclass(frozen=True)
class PredictionFile:
    models: list[Predictions]
    warnings: list[str]
    description: str  # which column is what


def read_predictions(
    sheet: Sheet, audit: AuditSettings, name: str, room: int, store: Path | None = None
) -> PredictionFile:
    """`name` is the model's, where no column has it. `store` is for `HuggingFaceModel.outputs`."""
    named = [c for c in (audit.probability, audit.confidence_column) if c and c in sheet]
    candidates = [*prefixed(sheet, "prob").values(), *named]
    shares = [name for name in candidates if not sheet.column(name).type.num_fields]
    if audit.threshold is None:  # first, since 1,0 is then a label 1
        sheet = sheet.with_shares_in(shares)
    columns = max(len(prefixed(sheet, prefix)) for prefix in ("prob", "logit"))
    roles = replace(audit.roles, has_classes=columns > 2 or CLASS in (audit.probability or ""))
    checked = Rows.read({"all": sheet}, roles)
    (sheet,), rows = checked.sheets, checked.frame
    if "id" in sheet:
        rows["key"] = sheet.categories("id")
    labels = list(rows["label"].cat.categories)
    find = find_classifier if audit.model else find_columns
    source, notes = find(sheet, labels, audit)
    stray = (rows["label"].notna() & ~rows["label"].isin(source.classes)).to_numpy()
    remedy = f"The columns are for {short_list(source.classes)}."
    sheet.refuse(audit.label, stray, "a label with no column", remedy)
    rows["label"] = rows["label"].cat.set_categories(source.classes)
    owners = pd.DataFrame({"model": name, "seed": -1}, index=rows.index)
    if isinstance(source, HuggingFaceModel):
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
    if isinstance(source, HuggingFaceModel):
        outputs, given = source.outputs(sheet, audit.device, store), {}
    else:
        outputs, given = source.outputs(sheet), source.own_scores(sheet)
    whole = Predictions(name, None, rows, outputs, given, source)
    _refuse(sheet, checks.of_columns(whole, sheet, audit))
    if audit.prompt and (share := outside(outputs.logits)) > 0.5:
        notes.append(
            f"The model gives {100 * share:.1f}% of its probability to other answers than the "
            "classes' words. Ask for those in the prompt, or spell them as it does with --classes."
        )
    if whole.outputs.unreadable.any():
        notes.append(too_long_note(whole.outputs.unreadable))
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
    models = [_with_units(m, checked.take(at), audit) for m, at in zip(models, places, strict=True)]
    return PredictionFile(models, checked.notes + notes, described(whole, sheet, audit))


def _refuse(sheet: Sheet, doubts: Iterator[str]) -> None:
    if doubt := next(doubts, None):
        raise FairsureError(f"{sheet.source}: {doubt}")


def _with_units(model: Predictions, rows: Rows, audit: AuditSettings) -> Predictions:
    """Each model has units of its own, since a file may hold the same examples for several."""
    if audit.goals.promises:
        rows.refuse_unnamed_unit([audit.model_column or ""])
    (sheet,), outputs = rows.sheets, model.outputs
    rows = rows.with_units(lambda at: model.source.copies(sheet[at], outputs[at], rows.frame[at]))
    frame = model.rows.assign(**rows.frame.filter([UNIT]))
    return replace(model, rows=frame, counted_by=rows.counted_by)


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


def _seeds(sheet: Sheet) -> np.ndarray:
    seeds = finite_numbers(sheet, "seed")
    is_odd = (seeds % 1 != 0) | (seeds < 0) | (seeds > 2**53)
    sheet.refuse("seed", is_odd, "not a whole number from 0")
    return seeds.astype(np.int64)
