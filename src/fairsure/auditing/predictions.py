"""One audited model's rows and outputs, and the pairing of several models' rows.

Models can only be compared row by row, or averaged into an ensemble, if they list the same
examples in the same order. `pair_rows` brings them into one order, and `have_same_rows` says
whether they then agree.

An *audit* analyses an existing classifier by its predictions. A *group* is a demographic group,
such as women. An *attribute* is one way to divide rows into groups, such as sex, and
`attribute_columns` lists the columns of those.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairsure.data.groups import attribute_columns
from fairsure.data.names import WHOLE, match_spelling
from fairsure.sources.classifier import HuggingFaceModel
from fairsure.sources.columns import OutputColumns
from fairsure.uncertainty.base import Outputs

# A probability that is computed back from the logits is rounded, so that 0 and 1 come out exactly.
PROBABILITY_DECIMALS = 12


@dataclass(frozen=True)
class Predictions:
    """The rows and outputs of one model with one random seed.

    Attributes:
        name: The model's name, which its seeds share.
        seed: Its seed, or None if the file gives none.
        rows: A frame with the columns "id" (the row's position), "split", "label", "ood_set" (the
            name of the out-of-distribution set that the row is from, if any), and a column of
            groups for each attribute, such as sex. "key" identifies the example across models, and
            is there only if the user's file has a column "id".
        outputs: The logits, as rows × classes, and any hidden states. Its `decisions` are the
            predicted classes if a column or a threshold gives them, and are otherwise empty.
        user_scores: The uncertainty scores that came with the file, by name, with a value per row.
        source: Where the outputs came from: columns of the user's table, or a Hugging Face
            model that fairsure ran. Its `kind` says what the model gave: "logits", "probabilities",
            a "score" on any scale with a threshold, a predicted class with its "confidence", or
            only "decisions", which are predicted classes.
        unit_name: What links rows that are not independent, if any are: the name of a column such
            as a patient's id, or "copies of a row".
    """

    name: str
    seed: int | None
    rows: pd.DataFrame
    outputs: Outputs
    user_scores: dict[str, np.ndarray]
    source: OutputColumns | HuggingFaceModel
    unit_name: str | None = None

    def __getitem__(self, positions: np.ndarray) -> "Predictions":
        """Return the rows at these positions with their outputs, numbered from 0 again."""
        rows = self.rows.iloc[positions].assign(id=np.arange(len(positions))).reset_index(drop=True)
        user_scores = {name: values[positions] for name, values in self.user_scores.items()}
        return replace(self, rows=rows, outputs=self.outputs[positions], user_scores=user_scores)

    def has_split(self, split: str) -> bool:
        """Return whether any row is in this split, such as "validation"."""
        return bool((self.rows["split"] == split).any())

    @property
    def has_logits(self) -> bool:
        """Whether the model gives logits, or probabilities or a score that were turned into logits.

        It is false if the model gives only a predicted class, with or without its confidence.
        """
        return self.source.has_logits

    @property
    def has_confidence(self) -> bool:
        """Whether the probability of the predicted class is known, as calibration metrics need."""
        if self.source.kind == "score":
            return self.thresholded_probabilities is not None
        return self.source.kind != "decisions"

    @property
    def has_probabilities(self) -> bool:
        """Whether the probability of every class is known."""
        return self.has_logits and self.has_confidence

    @cached_property
    def thresholded_probabilities(self) -> np.ndarray | None:
        """The probabilities behind a score with a threshold, as rows × classes, or else None.

        Such a score is taken for a probability if it lies between 0 and 1 in every row.
        """
        scale = self.source.scale
        if self.source.kind != "score" or scale is None:
            return None
        scores = scale.score_from(self.outputs.logits).round(PROBABILITY_DECIMALS)
        if scores.min() < 0 or scores.max() > 1:
            return None
        return np.column_stack(
            [scores, 1 - scores] if scale.positive == 0 else [1 - scores, scores]
        )

    @property
    def has_explicit_predictions(self) -> bool:
        """Whether a column or a threshold gives the predicted class, and not the largest logit."""
        return bool(self.outputs.decisions.size)


def pair_rows(models: list[Predictions]) -> tuple[list[Predictions], list[str]]:
    """Put the models' rows in a common order, and return the models with any warnings.

    Rows are paired by the user's ids (the column "key") if every model has them, and otherwise by
    position.
    """
    models = _unify_group_names(models)
    has_ids = ["key" in model.rows for model in models]
    if len(models) >= 2 and all(has_ids):
        return _sort_by_id(models)
    warnings = []
    if len(models) >= 2 and any(has_ids):
        warnings.append("Not every file has a column id, so rows are paired by position.")
    without_ids = [
        replace(model, rows=model.rows.drop(columns="key", errors="ignore")) for model in models
    ]
    return without_ids, warnings


def _sort_by_id(models: list[Predictions]) -> tuple[list[Predictions], list[str]]:
    """Give each example one integer "key" in all models, sort by it, and return any warnings too.

    An example is identified by its id, its split and its out-of-distribution set. If a model has
    several rows with all of those equal, its nth such row is paired with the other models' nth.

    On the way in, "key" has the ids from the user's file. `WHOLE` is a regular expression for a
    whole number that is written with a trailing ".0".
    """
    id_frames = [model.rows[["key", "split", "ood_set"]].astype("str") for model in models]
    ids = pd.concat(id_frames).fillna("")
    ids["key"] = ids["key"].str.replace(WHOLE, r"\1", regex=True)  # This turns "3.0" into "3".
    model_of_row = np.repeat(np.arange(len(models)), [len(model.rows) for model in models])
    ids["occurrence"] = ids.groupby([model_of_row, "key", "split", "ood_set"]).cumcount().to_numpy()
    all_keys = ids.groupby(list(ids), sort=False).ngroup().to_numpy()
    keys_by_model = np.split(all_keys, np.flatnonzero(np.diff(model_of_row)) + 1)
    sorted_models = [
        replace(model, rows=model.rows.assign(key=keys))[np.argsort(keys)]
        for model, keys in zip(models, keys_by_model, strict=True)
    ]
    warnings = []
    if n_repeats := int(ids["occurrence"].astype(bool).sum()):
        warnings.append(
            f"{n_repeats:,} rows repeat an id of their model, or have none; those are paired in "
            "turn."
        )
    # The keys count up from 0, so this is true if no two rows have the same one.
    if all_keys.max() + 1 == len(all_keys):
        warnings.append(
            "No two models share an id. If that column only numbers the rows, remove it."
        )
    return sorted_models, warnings


def _unify_group_names(models: list[Predictions]) -> list[Predictions]:
    """Give each column of groups the same categories in all models, so that their codes agree.

    Spellings of one value, such as "1" and "1.0", become that of the first model that has it.
    """
    frames = [model.rows.copy() for model in models]
    for column in attribute_columns(frames[0]):
        all_groups: list[str] = []
        for frame in frames:
            # This replaces each name by any one in `all_groups` that means the same.
            respelled = match_spelling(frame[column].cat.categories, all_groups)
            frame[column] = frame[column].cat.rename_categories(respelled)
            all_groups = sorted({*all_groups, *respelled})
        for frame in frames:
            frame[column] = frame[column].cat.set_categories(all_groups)
    return [replace(model, rows=frame) for model, frame in zip(models, frames, strict=True)]


def have_same_rows(models: list[Predictions], split: str | None = None) -> bool:
    """Return whether the models list the same ids, splits, labels and groups in the same order.

    If `split` is given, only the rows of that split are compared. The ids are in the column "key",
    and are skipped if it is absent.
    """
    if len(models) < 2:
        return True

    def columns_to_compare(model: Predictions) -> pd.DataFrame:
        """Return the model's ids, splits, labels and groups, as plain values."""
        rows = model.rows[model.rows["split"] == split] if split else model.rows
        columns = ["key", "split", "label", *attribute_columns(rows)]
        return rows.filter(columns).astype(object).reset_index(drop=True)

    first = columns_to_compare(models[0])
    return all(columns_to_compare(model).equals(first) for model in models[1:])
