"""Each model's checked rows and outputs, brought into one order so that they can be compared."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.data.groups import attribute_columns
from fairsure.data.names import WHOLE, match_spelling
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.sources.columns import OutputColumns
from fairsure.uncertainty.base import Outputs

Source = OutputColumns | HuggingFaceModel


@dataclass(frozen=True)
class Predictions:
    """One model and seed."""

    model: str
    seed: int | None
    rows: pd.DataFrame  # id, split, label, the groups, ood_set; the file's id as key
    outputs: Outputs
    given: dict[str, np.ndarray]  # the user's own scores
    source: Source
    counted_by: str | None = None  # what the rows' units are, if they have any

    def __getitem__(self, places: np.ndarray) -> "Predictions":
        rows = self.rows.iloc[places].assign(id=np.arange(len(places))).reset_index(drop=True)
        given = {name: values[places] for name, values in self.given.items()}
        return replace(self, rows=rows, outputs=self.outputs[places], given=given)

    def has(self, split: str) -> bool:
        return bool((self.rows["split"] == split).any())

    @property
    def has_logits(self) -> bool:
        return self.source.has_logits

    @property
    def has_confidence(self) -> bool:
        return self.source.kind not in ("decisions", "score")

    @property
    def decides_itself(self) -> bool:
        """Whether a column of predictions decides, and not the largest logit."""
        return bool(self.outputs.decisions.size)


def paired(models: list[Predictions]) -> tuple[list[Predictions], list[str]]:
    """By the column `id` where all have one, and else by position. Also gives any warnings."""
    models = _with_shared_groups(models)
    by_position = [replace(m, rows=m.rows.drop(columns="key", errors="ignore")) for m in models]
    if len(models) < 2 or not any("key" in model.rows for model in models):
        return by_position, []
    if not all("key" in model.rows for model in models):
        return by_position, ["Not every file has a column id, so rows are paired by position."]
    keys = pd.concat([m.rows[["key", "split", "ood_set"]].astype("str") for m in models]).fillna("")
    keys["key"] = keys["key"].str.replace(WHOLE, r"\1", regex=True)
    owner = np.repeat(np.arange(len(models)), [len(model.rows) for model in models])
    keys["turn"] = keys.groupby([owner, "key", "split", "ood_set"]).cumcount().to_numpy()
    codes = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    own_codes = np.split(codes, np.flatnonzero(np.diff(owner)) + 1)
    ordered = [
        replace(model, rows=model.rows.assign(key=own))[np.argsort(own)]
        for model, own in zip(models, own_codes, strict=True)
    ]
    repeats = int(keys["turn"].astype(bool).sum())
    text = f"{repeats:,} rows repeat an id of their model, or have none; those are paired in turn."
    apart = "No two models share an id. If that column only numbers the rows, remove it."
    return ordered, [text] * bool(repeats) + [apart] * bool(codes.max() + 1 == len(codes))


def _with_shared_groups(models: list[Predictions]) -> list[Predictions]:
    rows = [model.rows.copy() for model in models]
    for column in attribute_columns(rows[0]):
        known: list[str] = []
        for frame in rows:
            spelled = match_spelling(frame[column].cat.categories, known)
            frame[column] = frame[column].cat.rename_categories(spelled)
            known = sorted({*known, *spelled})
        for frame in rows:
            frame[column] = frame[column].cat.set_categories(known)
    return [replace(model, rows=frame) for model, frame in zip(models, rows, strict=True)]


def same_rows(models: list[Predictions], split: str | None = None) -> bool:
    """Whether the models list the same ids, splits, labels and groups in the same order."""

    def described(model: Predictions) -> pd.DataFrame:
        rows = model.rows[model.rows["split"] == split] if split else model.rows
        columns = ["key", "split", "label", *attribute_columns(rows)]
        return rows.filter(columns).astype(object).reset_index(drop=True)

    first = described(models[0]) if models[1:] else None
    return all(described(model).equals(first) for model in models[1:])
