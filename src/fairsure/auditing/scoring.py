"""The scores that an audited model's columns and splits allow."""

import numpy as np
import pandas as pd

from fairsure.auditing.predictions import Predictions
from fairsure.common.notes import Tags
from fairsure.data.groups import grouping_columns
from fairsure.data.splits import in_split
from fairsure.results.analysis import ModelRun
from fairsure.results.scored import PREFIX
from fairsure.sources.base import LEAST_PROBABILITY
from fairsure.uncertainty.base import Score

NO_PROBABILITY = "a score with a threshold is not taken for a probability"
NEEDS = {
    "hidden": "hidden_<i> columns",
    "plain_logits": "a model trained by the method joint",
    "mc_logits": "dropout passes of the network",
    "output_weights": "the network's weights",
    "head_distance": "the network's weights",
}


def obstacle(score: Score, model: Predictions) -> str | None:
    """Why the score cannot be had, if it cannot."""
    if score.name in model.given:
        return "the file has its own column of that name"
    kind, reads = model.source.kind, score.reads()
    available = {name for name, values in vars(model.outputs).items() if values.size}
    if missing := sorted(reads - available):
        return f"it needs {NEEDS.get(missing[0], missing[0])}"
    if kind == "decisions" and "logits" in reads:
        return "it needs a probability or a confidence"
    if kind in ("confidence", "score") and "logits" in reads and score.name not in ("sr", "huq"):
        return NO_PROBABILITY if kind == "score" else "it needs the probability of every class"
    if kind != "logits" and not score.takes_probabilities:
        return "it needs logits, not probabilities"
    # Validation rows are separate from the test rows too, so they may stand in for training rows.
    if score.fits_on == ("train",) and model.has("validation"):
        return None
    if missing := [split for split in score.fits_on if not model.has(split)]:
        return f"it must be fitted on separate rows, and none has the split {missing[0]}"
    return None


def single_scores() -> dict[str, Score]:
    return {name: kind() for name, kind in Score.known().items() if not kind.across_seeds}


def possible_scores(model: Predictions) -> dict[str, Score]:
    return {name: score for name, score in single_scores().items() if not obstacle(score, model)}


def repeatable(model: Predictions) -> bool:
    """Whether it has a score that new rows could be given, which is one that needs no fitting."""
    return bool(model.given) or any(not s.fits_on for s in possible_scores(model).values())


def run_of(model: Predictions, setup: str, eval_split: str) -> ModelRun:
    def keep(split: str) -> np.ndarray:
        if split == "train" and not model.has("train"):
            return in_split(model.rows, "validation", "imbalanced")
        return in_split(model.rows, split, "imbalanced" if split == "ood" else eval_split)

    def rows(split: str) -> pd.DataFrame:
        own = ["ood_set"] if split == "ood" else ["label", *grouping_columns(model.rows)]
        given = {PREFIX + name: values[keep(split)] for name, values in model.given.items()}
        return model.rows.loc[keep(split), ["id", *own]].assign(**given)

    tags = Tags(setup=setup, debiasing=model.model, seed=model.seed, eval_split=eval_split)
    return ModelRun(tags, rows, lambda split: model.outputs[keep(split)])


def without_zeros(logits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Log-probabilities by split, with half of a class's least one on validation for each 0.

    A 0 has been rounded. Taken at its word, one error would set the temperature for all rows.
    """
    if "validation" not in logits:
        return logits
    zero = np.log(LEAST_PROBABILITY) + 1
    least = logits["validation"].min(axis=0, where=logits["validation"] > zero, initial=0)
    return {split: np.where(own > zero, own, least - np.log(2)) for split, own in logits.items()}
