"""This module finds which uncertainty scores an audited model allows, and feeds them its outputs.

A `Score` declares the outputs that it `reads()`, such as "logits" or "hidden" states, and the
splits of the data, such as "train", that it `fits_on`. What a model gives is its `source.kind`:
"logits", "probabilities", a "score" on any scale with a threshold, a predicted class with its
"confidence", or only "decisions", which are predicted classes. Its `user_scores` are uncertainty
scores that came with its file.

An *audit* analyses an existing classifier by its predictions. A `Predictions` holds one model's
`rows` (a data frame) and `outputs` (arrays), for one random seed. A score is *registered* if
fairsure or a user's plug-in defines it. `Score.known()` gives the classes of those by name.
"""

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

SCORE_IS_NO_PROBABILITY = "a score with a threshold is not taken for a probability"
NEEDS_CONFIDENCE = "it needs a probability or a confidence"
# What a user would have to provide for each output that a score can read, in a message's words.
REQUIREMENT_BY_OUTPUT = {
    "hidden": "hidden_<i> columns",  # the last hidden layer's activations
    # These are the logits from before the debiasing method called "joint" reweights them.
    "plain_logits": "a model trained by the method joint",
    "mc_logits": "dropout passes of the network",  # the logits of Monte Carlo dropout
    "output_weights": "the network's weights",  # those of its last layer
    # This is the size of the change to the classification head's input that flips the prediction.
    "head_distance": "the network's weights",
}
# These need no probability but the predicted class's: softmax response, which is 1 minus it, and
# hybrid uncertainty quantification, which mixes that with a distance between hidden states.
SCORES_OF_PREDICTED_CLASS = ("sr", "huq")


def why_unavailable(score: Score, model: Predictions) -> str | None:
    """Return the reason why this score is not computed for this model, or None if it is.

    `model.outputs` has an array for each output, such as "hidden", which is empty if the model
    lacks it. A score `takes_probabilities` if it can be computed from probabilities, and does not
    need the raw logits.
    """
    if score.name in model.user_scores:
        return "the file has its own column of that name"
    needed_outputs = score.reads()
    available_outputs = {name for name, values in vars(model.outputs).items() if values.size}
    if missing_outputs := sorted(needed_outputs - available_outputs):
        return f"it needs {REQUIREMENT_BY_OUTPUT.get(missing_outputs[0], missing_outputs[0])}"
    output_kind = model.source.kind
    if "logits" in needed_outputs:
        needs_every_class = score.name not in SCORES_OF_PREDICTED_CLASS
        if output_kind == "decisions":
            return NEEDS_CONFIDENCE
        if output_kind == "score" and needs_every_class:
            return SCORE_IS_NO_PROBABILITY
        if output_kind == "confidence" and needs_every_class:
            return "it needs the probability of every class"
    if output_kind != "logits" and not score.takes_probabilities:
        return "it needs logits, not probabilities"
    # Validation rows are separate from the test rows too, so they may replace training rows.
    if score.fits_on == ("train",) and model.has_split("validation"):
        return None
    if missing_splits := [split for split in score.fits_on if not model.has_split(split)]:
        return f"it must be fitted on separate rows, and none has the split {missing_splits[0]}"
    return None


def single_model_scores() -> dict[str, Score]:
    """Return every registered score by name, except those that need an ensemble of seeds.

    Those have `across_seeds` set.
    """
    return {
        name: score_class()
        for name, score_class in Score.known().items()
        if not score_class.across_seeds
    }


def available_scores(model: Predictions) -> dict[str, Score]:
    """Return the registered scores that can be computed for this model, by name."""
    scores = single_model_scores()
    return {name: score for name, score in scores.items() if not why_unavailable(score, model)}


def can_score_new_rows(model: Predictions) -> bool:
    """Return whether the model has an uncertainty score that future rows could be given too.

    That is one from the user's file, or one that needs no fitting, since an audit saves no fitted
    score.
    """
    if model.user_scores:
        return True
    return any(not score.fits_on for score in available_scores(model).values())


def as_model_run(model: Predictions, setup: str, eval_split: str) -> ModelRun:
    """Wrap a model so that its rows and outputs can be read one split at a time.

    `setup` is the data set's name in the results. `eval_split` is "imbalanced" for all the
    validation and test rows, or "balanced" for a subsample of them with equally large demographic
    groups in each class. The `ModelRun` holds the two functions that give a split's rows and
    outputs, and `Tags` that say which model its results are for.
    """

    def row_mask(split: str) -> np.ndarray:
        """Mark the rows of a split. All validation rows serve as training rows if there are none.

        The out-of-distribution rows, whose split is "ood", are never subsampled. `in_split` marks a
        split's rows: all of them for "imbalanced", and those in the subsample for "balanced".
        Training rows are never subsampled either.
        """
        if split == "train" and not model.has_split("train"):
            return in_split(model.rows, "validation", "imbalanced")
        return in_split(model.rows, split, "imbalanced" if split == "ood" else eval_split)

    def rows(split: str) -> pd.DataFrame:
        """Return a split's rows with the user's scores, and with their labels and groups.

        Out-of-distribution rows have the name of their set ("ood_set") in place of labels and
        groups. "id" is a row's position. A score's column is named "uncertainty_" (`PREFIX`) and
        then the score's name. `grouping_columns` lists the columns that say which demographic
        groups a row is in, whether those are too small to be compared, and which rows belong
        together, as one patient's do.
        """
        columns = ["ood_set"] if split == "ood" else ["label", *grouping_columns(model.rows)]
        mask = row_mask(split)
        score_columns = {PREFIX + name: values[mask] for name, values in model.user_scores.items()}
        return model.rows.loc[mask, ["id", *columns]].assign(**score_columns)

    # The results have a model's name in the column "debiasing".
    tags = Tags(setup=setup, debiasing=model.name, seed=model.seed, eval_split=eval_split)
    return ModelRun(tags=tags, rows=rows, outputs=lambda split: model.outputs[row_mask(split)])


def replace_zero_probabilities(log_probabilities: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Replace each probability of 0 with half of its class's smallest positive validation one.

    The arrays hold log-probabilities as rows × classes, by split. A 0 in a file has been rounded.
    If it were taken literally, one such error would dominate the log loss that temperature scaling
    minimises, and set the temperature for all rows. With no validation rows no temperature is
    fitted, so nothing is replaced.
    """
    if "validation" not in log_probabilities:
        return log_probabilities
    # When the file was read, each 0 was raised to `LEAST_PROBABILITY` to keep its logarithm finite.
    # Adding 1 to that logarithm leaves a margin for rounding.
    zero_cutoff = np.log(LEAST_PROBABILITY) + 1
    validation = log_probabilities["validation"]
    smallest_by_class = validation.min(axis=0, where=validation > zero_cutoff, initial=0)
    return {
        split: np.where(values > zero_cutoff, values, smallest_by_class - np.log(2))
        for split, values in log_probabilities.items()
    }
